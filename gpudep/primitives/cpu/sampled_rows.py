"""The sampled rows as upper bounds, from packed entries of four bytes.

Moving cache lines is what a pass costs, so the entries are int32. Each product is raised by more
than rounding can take from it, so a row that stays under the threshold here does in float64 too.
The global correlation needs no ranks, and comes exactly from half of the pairs.

A *panel* is eight rows of y, transposed, so that permuting the columns costs one load for eight
pairs. Only the histogram's update goes pair by pair, a tile behind the products.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, summing_loop, tight_loop
from gpudep.primitives.cpu.inner import permuted_inner
from gpudep.primitives.cpu.regions import Scan, correlate_row, threshold_of
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.permuted_regions import Crossings
from gpudep.primitives.regions import Scales, Smoothing, local_correlations
from gpudep.primitives.sampled_rows import sampled_rows
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

# A tile holds eight rows of one vector of int32.
ROWS = 8
COLUMNS = 16
TILE = ROWS * COLUMNS
LARGEST = 2.0**31 - 2.0**17  # of a value, so that its rank's bits cannot carry it past int32
PRODUCT_SCALE = 2.0**-32  # which brings the product of two entries back within int32
SECONDS_PER_PAIR = 0.5e-9


class _Short(NamedTuple):
    """Both matrices as int32: the nearest integers to their values that end in their ranks."""

    x: Array  # (panels, n, 8), ranked by sampled row
    y: Array  # (m, m). Both are padded with zeros to whole tiles
    samples: Array  # (n,) the order of x's rows and columns
    x_mask: int
    y_mask: int
    raised_by: np.float32  # of each scaled product


class _Work(NamedTuple):
    """One thread's memory."""

    histogram: Array  # int64
    panel: Array  # (8 m,) of y
    row_starts: Array  # (16,) of this panel's rows in y, and of the next one's
    places: Array  # (n,) of each sample's point in the panel
    pending: Array  # (2 TILE,) products that wait to be added, each above 32 bits of cell


def _int32_zeros(*shape: int) -> Array:
    return simd.aligned_zeros(*shape[:-1], shape[-1] // 2).view(np.int32)


@inline
def _short_entry(value: float, rank: int, bits: int) -> np.int64:
    return ((np.int64(value) - rank + ((1 << bits) >> 1)) & -(1 << bits)) + rank


@tight_loop
def _lay_out_x(
    x: Neighbours, position: Array, per_step: float, bits: int, values: Array, panels: Array
) -> None:
    """The panels have each sample's row and column at its `position`."""
    for centre in range(len(values)):
        i = position[centre]
        for s in range(len(values)):
            j = position[x.order[centre, s]]
            value = x.distance[centre, s]
            values[centre, x.order[centre, s]] = value
            panels[i >> 3, j, i & 7] = _short_entry(value * per_step, x.rank[centre, s], bits)


@tight_loop
def _lay_out_y(y: PackedRanks, per_step: float, values: Array, short: Array) -> None:
    for i in range(len(values)):
        for j in range(len(values)):
            values[i, j] = (y.entries[i, j] >> y.bits) * y.step
            rank = y.entries[i, j] & ((1 << y.bits) - 1)
            short[i, j] = _short_entry(values[i, j] * per_step, rank, y.bits)


@tight_loop
def _symmetrise(values: Array) -> None:
    for top in range(0, len(values), COLUMNS):
        for j in range(top, len(values)):
            for i in range(top, min(top + COLUMNS, j)):
                values[i, j] = (values[i, j] + values[j, i]) / 2
                values[j, i] = values[i, j]


class _Split(NamedTuple):
    """A matrix that was centred one way, as `symmetric[i, j] + effects[i] - effects[j]`."""

    symmetric: Array
    effects: Array

    @classmethod
    def of(cls, values: Array) -> "_Split":
        """It overwrites the values."""
        effects = (values[:, 0] - values[0]) / 2
        _symmetrise(values)
        return cls(values, effects)


@summing_loop
def _permuted_dots(a: Array, b: Array, index: Array) -> Array:
    dots = np.empty(len(index))
    for row in range(len(index)):
        total = 0.0
        for i in range(len(a)):
            total += a[i] * b[np.uint32(index[row, i])]
        dots[row] = total
    return dots


@inline
def _add(histogram: Array, pending: Array, at: int) -> None:
    for lane in range(COLUMNS):
        entry = pending[np.uint64(at + lane)]
        histogram[np.uint32(entry)] += entry >> 32


@tight_loop
def _add_products(short: _Short, points: Array, stride: int, work: _Work) -> None:
    n = len(points)
    width = short.x.shape[1]
    m = short.y.shape[1]
    half = 0  # of `pending`, which takes this tile's products
    for i in range(n):
        work.places[i] = ROWS * points[short.samples[i]]
    for panel in range(len(short.x)):
        for row in range(2 * ROWS):
            work.row_starts[row] = work.places[min(ROWS * panel + row, n - 1)] // ROWS * m
        for first in range(0, m, COLUMNS):
            simd_integers.transpose(short.y, first, work.row_starts, work.panel, ROWS * first)
        for first in range(0, width, COLUMNS):
            half ^= TILE
            for step in range(ROWS):  # two columns at a time
                j = np.uint64(first + 2 * step)
                at = (panel * width + first) * ROWS + COLUMNS * step
                simd.prefetch(short.y, work.row_starts[ROWS + step] + min(first, m))
                simd.prefetch(short.x, at + 4 * TILE)
                a = simd_integers.load(short.x, at)
                second = work.places[j + np.uint64(1)]
                b = simd_integers.load_halves(work.panel, work.places[j], second)
                cells = (a & short.x_mask) * stride + (b & short.y_mask)
                products = simd_integers.rough_products(a, b, PRODUCT_SCALE, short.raised_by)
                simd_integers.store_pairs(work.pending, half + COLUMNS * step, cells, products)
                _add(work.histogram, work.pending, (half ^ TILE) + COLUMNS * step)
    for step in range(ROWS):
        _add(work.histogram, work.pending, half + COLUMNS * step)
    for at in range(2 * TILE):
        work.pending[at] = 0


@tight_loop
def _find_crossings(short: _Short, index: Array, work: _Work, scan: Scan, out: Crossings) -> None:
    """Set each reach to the number of sampled rows up to the last that may cross."""
    stride = len(scan.sums)
    bounds = work.histogram.view(np.float64)  # converted in place, and left at 0 by the scan
    for b in range(len(index)):
        _add_products(short, index[b], stride, work)
        for cell in range(len(bounds)):
            bounds[cell] = work.histogram[cell]
        threshold = threshold_of(out.overall[b], scan)
        for k in range(len(scan.x.total)):
            if correlate_row(bounds, k * stride, k, threshold, scan):
                out.reach[b] = k + 1


class _UpperBounds:
    def __init__(self, x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> None:
        n = len(x.order)
        m = len(y.entries)
        self.spacing, self.sampled = sampled_rows(smoothing)
        x_bits = (self.sampled.shape[0] - 1).bit_length()
        # Centring within strata can leave nothing but zeros, for which any step will do.
        x_step = (max(x.distance.max(), -x.distance.min()) or 1) / LARGEST
        y_steps = max(y.entries.max() >> y.bits, -(y.entries.min() >> y.bits)) or 1
        y_step = y_steps * y.step / LARGEST
        self.unit = float(x_step * y_step / PRODUCT_SCALE)
        # An entry is off by half its rank's range, and float32 by 2⁻²² of the largest product.
        error = 2.0**30 * (2**x_bits + 2**y.bits + 8) + 2.0**41
        self.short = _Short(
            x=_int32_zeros(-(-n // ROWS), n + -n % COLUMNS, ROWS),
            y=_int32_zeros(m, m + -m % COLUMNS),
            # In order from an outermost sample, the pairs of a tile tend to share a sampled row.
            samples=x.order[x.order[0, -1]],
            x_mask=(1 << x_bits) - 1,
            y_mask=(1 << y.bits) - 1,
            raised_by=np.float32(error * PRODUCT_SCALE + 1.001),  # 1 for the cut to an integer
        )
        x_values = np.empty((n, n))
        y_values = np.empty((m, m))
        coarse = x._replace(rank=x.rank // self.spacing)
        position = np.argsort(self.short.samples)
        jobs = (
            partial(_lay_out_x, coarse, position, 1 / x_step, x_bits, x_values, self.short.x),
            partial(_lay_out_y, y, 1 / y_step, y_values, self.short.y),
        )
        spread(lambda job: job(), jobs)
        self.x, self.y = spread(_Split.of, (x_values, y_values))

    def _global_correlations(self, index: Array) -> Array:
        """The two parts of the matrices are orthogonal, and their products add up."""
        totals = permuted_inner(self.x.symmetric, self.y.symmetric, index)
        x_effects = self.x.effects - self.x.effects.mean()
        totals += 2 * index.shape[1] * _permuted_dots(x_effects, self.y.effects, index)
        x, y = (Scales(*(part[-1:] for part in side)) for side in (self.sampled.x, self.sampled.y))
        return local_correlations(totals[:, None, None], x, y)[:, 0, 0]

    def __call__(self, index: Array) -> Crossings:
        index = np.ascontiguousarray(index)
        count, n = index.shape
        overall = self._global_correlations(index)
        rows = np.zeros(count, dtype=np.int64)

        def find(batch: slice) -> None:
            scan = Scan.of(self.sampled, self.unit)
            cells = self.sampled.shape[0] * len(scan.sums)
            work = _Work(
                histogram=np.zeros(cells, dtype=np.int64),
                panel=_int32_zeros(ROWS * self.short.y.shape[1]),
                row_starts=np.empty(2 * ROWS, dtype=np.int64),
                places=np.zeros(self.short.x.shape[1], dtype=np.uint32),
                pending=simd.aligned_zeros(2 * TILE).view(np.int64),
            )
            out = Crossings(overall[batch], rows[batch])
            _find_crossings(self.short, index[batch], work, scan, out)

        spread(find, blocks(count, index, item_seconds=SECONDS_PER_PAIR * n**2))
        # A region may go on until just before the next sampled row.
        return Crossings(overall, np.where(rows, (rows + 1) * self.spacing - 1, 0))


def first_pass(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> Callable[[Array], Crossings]:
    return _UpperBounds(x, y, smoothing)

"""The sampled rows as upper bounds, from packed entries of four bytes.

Moving cache lines is what a pass costs, so the entries and the histogram are int32. Each product is
raised by more than rounding can take from it, so a row that stays under the threshold here does in
float64 too. The global correlation needs no ranks, and comes exactly from half of the pairs.

Eight rows of y are transposed into a panel, where permuting the columns costs one load for eight
pairs. Only the histogram's update goes pair by pair.
"""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, loop, summing_loop, tight_loop
from gpudep.primitives.cpu.inner import permuted_inner
from gpudep.primitives.cpu.permuted_regions import fill_maxima, permuted_maxima
from gpudep.primitives.cpu.regions import (
    outputs,
    rows_with_runs,
    scan_rows,
    scanner,
    stride_of,
    threshold_for,
)
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Scales, Smoothing, local_correlations
from gpudep.primitives.sampled_rows import sampled_rows, tried
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import can_spare
from gpudep.runtime.threads import spread

# A tile holds eight rows of one vector of int32.
ROWS = 8
COLUMNS = 16
TILE = ROWS * COLUMNS
LARGEST = 2.0**31 - 2.0**17  # of a value, so that its rank's bits cannot carry it past int32
BYTES_PER_PAIR = 24
MOST_SAMPLES = 1 << 14  # beyond this, int32 has no room for the pairs of one rank
SECONDS_PER_PAIR = 0.5e-9
CACHED_SAMPLES = 1200  # whose entries stay in the last cache, where prefetching only slows them
FEWEST = 32  # permutations that repay laying out the entries


@inline
def _pack_short(value: float, rank: int, bits: int) -> int:
    """The nearest integer to `value` that has `rank` in its low bits."""
    return ((np.int64(value) - rank + ((1 << bits) >> 1)) & -(1 << bits)) + rank  # type: ignore[return-value]


@tight_loop
def _lay_out_x(x: Any, means: Array, packing: Any, rows: Any, out: Any) -> None:
    """x centred both ways, and its packed entries in the order in which they meet the panels."""
    distance, order, rank = x
    per_step, row_of, bits = packing
    symmetric, short = out
    for i in range(rows[0], rows[1]):
        for s in range(len(order)):
            j = order[i, s]
            value = distance[i, s]
            symmetric[i, j] = (value - means[j]) * (i != j)
            short[i >> 3, j, i & 7] = _pack_short(value * per_step, row_of[rank[i, s]], bits)


@tight_loop
def _lay_out_y(y: Any, means: Array, counts: Array, per_step: float, rows: Any, out: Any) -> None:
    """y centred both ways, its packed entries, and by rank their absolute sum and their number."""
    table, step, bits = y
    symmetric, short, by_rank = out
    for c in range(rows[0], rows[1]):
        for i in range(len(table)):
            value = (table[c, i] >> bits) * step
            symmetric[c, i] = value - means[c]
            short[c, i] = _pack_short(value * per_step, table[c, i] & ((1 << bits) - 1), bits)
        for i in range(len(table)):
            rank = np.uint64(short[c, i] & ((1 << bits) - 1))
            pairs = counts[c] * counts[i]
            by_rank[rank, 0] += pairs * abs(np.float64(short[c, i]))
            by_rank[rank, 1] += pairs


@summing_loop
def _add_linear(a: Array, b: Array, index: Array, out: Array) -> None:
    for t in range(len(index)):
        total = 0.0
        for i in range(len(a)):
            total += a[i] * b[np.uint32(index[t, i])]
        out[t] += total


@inline
def _add(histogram: Array, pending: Array, at: int) -> None:
    for lane in range(COLUMNS):
        entry = pending[np.uint64(at + lane)]
        histogram[np.uint32(entry)] += np.int32(entry >> 32)


@tight_loop
def _add_products(x: Array, y: Array, points: Array, packing: Any, work: Any) -> None:
    x_mask, stride, y_mask, scale, shift = packing
    histogram, panel, starts, places, pending = work
    n = len(points)
    m = y.shape[1]
    half = 0
    for i in range(n):
        places[i] = ROWS * points[i]
    for group in range(len(x)):
        for r in range(2 * ROWS):
            starts[r] = points[min(ROWS * group + r, n - 1)] * m
        for c in range(0, m, COLUMNS):
            simd_integers.transpose(y, c, starts, panel, ROWS * c)
        for c in range(0, x.shape[1], COLUMNS):
            half ^= TILE  # one tile of products is added up while the next is worked out
            for t in range(ROWS):
                j = np.uint64(c + 2 * t)
                at = (group * x.shape[1] + c) * ROWS + COLUMNS * t
                if n > CACHED_SAMPLES:
                    simd.prefetch(y, starts[ROWS + t] + min(c, m))
                    simd.prefetch(x, at + 4 * TILE)
                a = simd_integers.load(x, at)
                b = simd_integers.load_halves(panel, places[j], places[j + np.uint64(1)])
                cells = (a & x_mask) * stride + (b & y_mask)
                products = simd_integers.rough_products(a, b, scale, shift)
                simd_integers.store_pairs(pending, half + COLUMNS * t, cells, products)
                _add(histogram, pending, (half ^ TILE) + COLUMNS * t)
    for t in range(ROWS):
        _add(histogram, pending, half + COLUMNS * t)
    for at in range(2 * TILE):
        pending[at] = 0


@loop
def _last_crossings(short: Any, work: Any, batch: Any, scan: Any, out: Any) -> None:
    """For each permutation, how many sampled rows there are up to the last that may cross."""
    x, y, packing, unit = short
    index, totals, found = batch
    histogram = work[0]
    bounds = np.empty(len(work[0]))
    for b in range(len(index)):
        _add_products(x, y, index[b], packing, work)
        for cell in range(len(bounds)):
            bounds[cell] = histogram[cell] * unit
            histogram[cell] = 0
        threshold = threshold_for(scan, totals[b], b, out)
        rows = 0, len(scan[0][0])
        found[b] = rows_with_runs(scan, scan_rows(bounds, rows, threshold, (0, 0), scan, b, out))


def _int32(*shape: int) -> Array:
    return simd.aligned_zeros(*shape[:-1], shape[-1] // 2).view(np.int32)


class _UpperBounds:
    """Gives each permutation's sum of products, and a row of its map that no region reaches."""

    def __init__(self, x: Neighbours, y: Reverse, codes: Array, smoothing: Smoothing) -> None:
        self.spacing, self.sampled = sampled_rows(smoothing)
        x_bits = (len(self.sampled.x.total) - 1).bit_length()
        stride = stride_of(smoothing)
        x_step = self._prepare_x(x, x_bits)
        y_step, mass, pairs = self._prepare_y(y, codes, stride)
        # An entry is off by half its rank's range, and float32 by 2⁻²² of the largest product.
        error = 2.0**30 * (2**x_bits + 2**y.bits + 8) + 2.0**41
        # No cell passes int32, even if all pairs of one rank in y meet x's largest value in it.
        scale = np.float32((LARGEST - 3 * pairs.max()) / (2.0**31 * mass + error * pairs).max())
        shift = np.float32(error * scale + 1.001)
        packing = (1 << x_bits) - 1, stride, (1 << y.bits) - 1, scale, shift
        self.short = self.x, self.y, packing, x_step * y_step / float(scale)

    def _prepare_x(self, x: Neighbours, bits: int) -> float:
        n = len(x.order)
        first_row = np.empty(n)
        first_row[x.order[0]] = x.distance[0]
        self.x_means = first_row - x.distance[x.order == 0]  # each less the first
        self.x_means -= self.x_means.mean()
        self.x_symmetric = np.empty((n, n))
        self.x = _int32(-(-n // ROWS), n + -n % COLUMNS, ROWS)
        step = max(float(x.distance.max()), -float(x.distance.min())) / LARGEST
        packing = 1 / step, (np.arange(n) // self.spacing).astype(np.uint8), bits
        out = self.x_symmetric, self.x

        def lay_out(rows: slice) -> None:
            _lay_out_x(tuple(x), self.x_means, packing, (rows.start, rows.stop), out)

        spread(lay_out, blocks(n, x.order, item_seconds=n * 3e-9))
        self.x_sums = self.x_symmetric.sum(axis=1)
        return step

    def _prepare_y(self, y: Reverse, codes: Array, stride: int) -> tuple[float, Array, Array]:
        m = len(y.packed)
        counts = np.bincount(codes, minlength=len(y.packed)).astype(np.float64)
        self.y_means = ((y.packed[:, 0] >> y.bits) - (y.packed[0] >> y.bits)) * y.step
        self.y_means -= self.y_means[codes].mean()
        self.y_symmetric = np.empty((m, m))
        self.y = _int32(m, m + -m % COLUMNS)
        largest = max(int(y.packed.max()) >> y.bits, -(int(y.packed.min()) >> y.bits))
        step = largest * y.step / LARGEST

        def lay_out(rows: slice) -> Array:
            out = self.y_symmetric, self.y, np.zeros((stride, 2))
            _lay_out_y(tuple(y), self.y_means, counts, 1 / step, (rows.start, rows.stop), out)
            return out[2]

        mass, pairs = np.sum(spread(lay_out, blocks(m, codes, item_seconds=m * 3e-9)), axis=0).T
        self.y_sums = np.einsum("ci,i->c", self.y_symmetric, counts) - self.y_symmetric.diagonal()
        return step, mass, pairs

    def _totals(self, index: Array) -> Array:
        """The sum over i ≠ j of (D[i, j] + u[j]) (E[i, j] + v[i]), where D and E are symmetric."""
        linear = np.zeros(len(index))
        _add_linear(self.x_sums - self.x_means, self.y_means, index, linear)
        _add_linear(self.x_means, self.y_sums, index, linear)
        return permuted_inner(self.x_symmetric, self.y_symmetric, index) + linear

    def __call__(self, index: Array) -> tuple[Array, Array]:
        totals = self._totals(index)
        found = np.empty(len(index), dtype=np.int64)

        def first_pass(batch: slice) -> None:
            cells = len(self.sampled.x.total) * stride_of(self.sampled)
            work = (
                _int32(cells),
                _int32(ROWS * self.y.shape[1]),
                np.empty(2 * ROWS, dtype=np.int64),
                np.zeros(self.x.shape[1], dtype=np.uint32),
                simd.aligned_zeros(2 * TILE).view(np.int64),
            )
            out = tuple(outputs(batch.stop - batch.start, self.sampled, False))
            given = index[batch], totals[batch], found[batch]
            _last_crossings(self.short, work, given, scanner(self.sampled), out)

        spread(
            first_pass,
            blocks(len(index), index, item_seconds=SECONDS_PER_PAIR * index.shape[1] ** 2),
        )
        return totals, np.where(found, (found + 1) * self.spacing - 1, 0)


def sampled_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    scratch: dict[str, Any],
) -> Array:
    def make() -> _UpperBounds | None:
        fits = n < MOST_SAMPLES and can_spare(BYTES_PER_PAIR * n * n, index, 2)
        return _UpperBounds(x, y, index[0], smoothing) if fits else None

    def whole(batch: slice) -> Array:
        return permuted_maxima(x, y, index[batch], smoothing, False, scratch).statistic

    index = np.ascontiguousarray(index)
    n = index.shape[1]
    seconds = 2.5 * SECONDS_PER_PAIR * n * n
    wanted = len(index) >= FEWEST or "first_pass" in scratch
    first_pass = tried(make, index, scratch) if wanted else None
    if first_pass is None:
        return np.concatenate(spread(whole, blocks(len(index), index, item_seconds=seconds)))
    totals, reaches = first_pass(index)
    last = (Scales(*(part[-1:] for part in scales)) for scales in smoothing[:2])
    values = local_correlations(totals[:, None, None], *last)[:, 0, 0]
    rest = np.flatnonzero(reaches)

    def settle(batch: slice) -> None:
        chosen = rest[batch]
        out = outputs(batch.stop - batch.start, smoothing, False)
        known = totals[chosen], reaches[chosen]
        fill_maxima(x, y, index[chosen], smoothing, out, scratch, known)
        values[chosen] = out.statistic

    spread(settle, blocks(len(rest), index, item_seconds=seconds))
    return values

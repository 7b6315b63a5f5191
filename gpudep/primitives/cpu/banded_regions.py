"""MGC's permutations for a map larger than the cache, in two passes that stay inside it.

A *band* is a few consecutive rows of the histogram. The first pass goes sample by sample, gathers
within one row of y, and files each eight products under their band, with their cells in the low
bits. The second adds up a band and scans it. The low bits cost a product at most 2⁻³⁷ of itself up
to n = 4,096, which averages out to about 1e-14 in a correlation.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.regions import (
    Scan,
    empty_maxima,
    global_correlation,
    pick_region,
    scan_rows,
    stride_of,
)
from gpudep.primitives.cpu.simd import LANES
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.permuted_regions import Crossings, PermutedMaxima
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.memory import can_spare
from gpudep.runtime.threads import spans, spread, stop_if_failed, workers

CACHED_CELLS = 1 << 12  # a band has more than eight rows only within these
AHEAD = 768  # entries by which prefetching leads
TINY = 1e-290  # keeps a product of 0 from borrowing from its sign when its low bits are set


class Bands(NamedTuple):
    """Where each vector of eight neighbours is filed: under the band of the first one's rank."""

    slots: Array  # (n, vectors) uint32
    starts: Array  # (bands,) each band's first slot
    stops: Array  # (bands,)
    height: int  # a power of two
    held_rows: int  # those of two bands if ties let a vector reach into the next, or else of one
    stride: int
    cell_mask: int  # the low bits of a filed product

    @classmethod
    def of(cls, rank: Array, smoothing: Smoothing) -> "Bands":
        n = len(rank)
        stride = stride_of(smoothing)
        shift = max(CACHED_CELLS // stride, LANES).bit_length() - 1
        count = ((len(smoothing.x.total) - 1) >> shift) + 1
        first_bands = rank[:, ::LANES] >> shift  # (n, vectors)
        last_bands = rank[:, np.append(np.arange(LANES - 1, n - 1, LANES), n - 1)] >> shift
        held_rows = 1 << shift if np.array_equal(first_bands, last_bands) else 2 << shift
        # Odd sizes, since bands a power of two apart would compete for the same cache sets.
        sizes = np.bincount(first_bands.ravel(), minlength=count) | 1
        starts = np.cumsum(sizes) - sizes
        stops = starts.copy()
        slots = np.empty(first_bands.shape, dtype=np.uint32)
        _assign_slots(first_bands.ravel(), stops, slots.ravel())
        cell_mask = (1 << (held_rows * stride - 1).bit_length()) - 1
        return cls(slots, starts, stops, 1 << shift, held_rows, stride, cell_mask)


@tight_loop
def _assign_slots(bands: Array, stops: Array, slots: Array) -> None:
    for vector in range(len(bands)):
        slots[vector] = stops[bands[vector]]
        stops[bands[vector]] += 1


@tight_loop
def _file_products(
    x: Neighbours, y: PackedRanks, points: Array, bands: Bands, stop: int, filed: Array
) -> float:
    """The first pass, for the slots before `stop`. Returns their sum, in units of y's step."""
    n = len(points)
    m = len(y.entries)
    total = 0.0
    for i in range(n):
        y_row = points[i] * m
        next_y_row = points[min(i + 1, n - 1)] * m
        slots = bands.slots[i]
        row_total = simd.splat(0.0)
        for s in range(0, n, LANES):
            simd.prefetch(y.entries, next_y_row + s)
            slot = slots[np.uint64(s >> 3)]
            if slot >= stop:
                continue
            at = i * n + min(s, n - LANES)  # the last vector ends with the row
            simd.prefetch(x.distance, at + AHEAD)
            simd.prefetch(x.order, at + AHEAD)
            simd.prefetch(x.rank, at + AHEAD)
            entries = simd_integers.gather(y.entries, y_row, points, x.order, at)
            products = simd_integers.to_floats(entries >> y.bits) * simd.load(x.distance, at)
            if s > n - LANES:  # leave out what it repeats
                products = simd.masked(products, -256 >> (n - s))
            row_total = row_total + products
            rows = simd_integers.load(x.rank, at) & (bands.held_rows - 1)
            cells = rows * bands.stride + (entries & ((1 << y.bits) - 1))
            # The nearest floats that have their cells in the low bits.
            bits = simd_integers.bits_of(products + simd.splat(TINY))
            nearest = ((bits - cells + (bands.cell_mask >> 1)) & ~bands.cell_mask) + cells
            simd_integers.store(filed, LANES * slot, nearest)
        total += simd.lane_sum(row_total)
    return total


@inline
def _add_band(filed: Array, band: int, bands: Bands, cells: Array) -> None:
    for at in range(LANES * bands.starts[band], LANES * bands.stops[band], LANES):
        simd.prefetch(filed, at + AHEAD)
        for lane in range(LANES):
            entry = filed[np.uint64(at + lane)]
            cells[np.uint64(entry & bands.cell_mask)] += np.int64(entry).view(np.float64)


@tight_loop
def _add_and_scan(
    filed: Array,
    bands: Bands,
    used: int,
    cells: Array,
    overall: float,
    scan: Scan,
    b: int,
    out: Maxima,
) -> None:
    """The second pass, over the first `used` bands of map b."""
    runs = 0
    for band in range(used):
        _add_band(filed, band, bands, cells)
        top = band * bands.height
        rows = range(top, min(top + bands.height, len(scan.x.total)))
        from_top = cells[top % bands.held_rows * bands.stride :]
        runs = scan_rows(from_top, rows, overall, runs, scan, b, out.maps)
    pick_region(overall, runs, scan, b, out)


def maxima_in_bands(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> PermutedMaxima:
    bands = Bands.of(x.rank, smoothing)
    size = LANES * int(bands.stops[-1])
    spare: list[Array] = []  # room to file in is kept, since fresh pages cost as much as a pass

    def fill(index: Array, known: Crossings | None, out: Maxima, share: slice) -> None:
        try:
            filed = spare.pop()
        except IndexError:
            filed = simd.aligned_zeros(size).view(np.int64)
        scan = Scan.of(smoothing, y.step)
        for b in range(share.start, share.stop):
            stop_if_failed()
            used = len(bands.starts)
            if known:
                used = min(math.ceil(known.reach[b] / bands.height), used)
            total = _file_products(x, y, index[b], bands, bands.stops[used - 1], filed)
            overall = known.overall[b] if known else global_correlation(total * y.step, scan)
            cells = simd.aligned_zeros(bands.held_rows * bands.stride)
            _add_and_scan(filed, bands, used, cells, overall, scan, b, out)
        spare.append(filed)

    def maxima(index: Array, keep_maps: bool, known: Crossings | None = None) -> Maxima:
        threads = workers.get()
        while threads > 1 and not can_spare((threads - len(spare)) * 8 * size, index, 2):
            threads -= 1
        out = empty_maxima(len(index), smoothing, keep_maps)
        shares = spans(len(index), math.ceil(len(index) / threads))
        spread(partial(fill, np.ascontiguousarray(index), known, out), shares)
        return out

    return maxima

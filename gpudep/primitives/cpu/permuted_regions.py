"""MGC's permutations: in one pass over the pairs if the histogram is small, or else in two."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.banded_regions import maxima_in_bands
from gpudep.primitives.cpu.compiler import inline, summing_loop, tight_loop
from gpudep.primitives.cpu.regions import Scan, empty_maxima, global_correlation, scan_map
from gpudep.primitives.cpu.simd import LANES
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.permuted_regions import SECONDS_PER_PAIR, Crossings, PermutedMaxima
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

CACHED_CELLS = 1 << 16
FEW_ROWS = 64  # so few rows are faster in one pass even from the last-level cache


class _BySample(NamedTuple):
    """x's (n, n) matrices with their columns back in the samples' order."""

    distance: Array
    rank: Array


@tight_loop
def _unsort(x: Neighbours, out: _BySample) -> None:
    for i in range(len(x.order)):
        for s in range(len(x.order)):
            out.distance[i, x.order[i, s]] = x.distance[i, s]
            out.rank[i, x.order[i, s]] = x.rank[i, s]


@inline
def _add_pair(distance: float, row_start: int, entry: int, bits: int, histogram: Array) -> None:
    cell = row_start + (entry & ((1 << bits) - 1))
    histogram[np.uint64(cell)] += distance * (entry >> bits)


@inline
def _add_products(
    x: _BySample, y: PackedRanks, points: Array, stride: int, histogram: Array
) -> None:
    """In units of y's step. Fetching the next rows early gives 4x on matrices beyond the cache."""
    n = len(points)
    m = len(y.entries)
    for i in range(n):
        y_row = y.entries[points[i]]
        next_y_row = points[min(i + 1, n - 1)] * m
        distance = x.distance[i]
        rank = x.rank[i]
        for first in range(0, n - LANES + 1, LANES):
            simd.prefetch(y.entries, next_y_row + min(first, m))
            simd.prefetch(x.distance, (i + 1) * n + first)
            for lane in range(LANES):
                j = np.uint64(first + lane)
                entry = y_row[np.uint32(points[j])]
                _add_pair(distance[j], rank[j] * stride, entry, y.bits, histogram)
        for last in range(n - n % LANES, n):
            entry = y_row[np.uint32(points[last])]
            _add_pair(distance[last], rank[last] * stride, entry, y.bits, histogram)


@summing_loop
def _sum(values: Array) -> float:
    total = 0.0
    for at in range(len(values)):
        total += values[at]
    return total


@tight_loop
def _add_and_scan(
    x: _BySample, y: PackedRanks, index: Array, histogram: Array, scan: Scan, out: Maxima
) -> None:
    for b in range(len(index)):
        _add_products(x, y, index[b], len(scan.sums), histogram)
        scan_map(histogram, global_correlation(_sum(histogram) * y.step, scan), scan, b, out)


def _maxima_in_one_pass(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> PermutedMaxima:
    by_sample = _BySample(np.empty_like(x.distance), np.empty_like(x.rank))
    _unsort(x, by_sample)

    def of_batch(index: Array, keep_maps: bool) -> Maxima:
        out = empty_maxima(len(index), smoothing, keep_maps)
        scan = Scan.of(smoothing, y.step)
        histogram = simd.aligned_zeros(smoothing.x.size * len(scan.sums))
        _add_and_scan(by_sample, y, np.ascontiguousarray(index), histogram, scan, out)
        return out

    def maxima(index: Array, keep_maps: bool, known: Crossings | None = None) -> Maxima:
        batches = blocks(len(index), index, item_seconds=SECONDS_PER_PAIR * by_sample.rank.size)
        return Maxima.of_batches(spread(lambda batch: of_batch(index[batch], keep_maps), batches))

    return maxima


def permuted_maxima(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> PermutedMaxima:
    rows, columns = smoothing.shape
    if rows * columns > CACHED_CELLS and rows > FEW_ROWS:
        return maxima_in_bands(x, y, smoothing)
    return _maxima_in_one_pass(x, y, smoothing)

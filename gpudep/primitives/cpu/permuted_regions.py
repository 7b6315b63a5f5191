"""MGC's permutations in one pass over the pairs, where the histogram fits in cache."""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.banded_regions import maxima_in_bands
from gpudep.primitives.cpu.compiler import loop, summing_loop
from gpudep.primitives.cpu.regions import outputs, scan_map, scanner, stride_of
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

CACHED_CELLS = 1 << 17
FEW_ROWS = 64  # so few rows are faster in one pass even from the last-level cache


@loop
def _unsort(x: Any, values: Array, ranks: Array, rows: Any) -> None:
    distance, order, rank = x
    for j in range(rows[0], rows[1]):
        for s in range(len(order)):
            values[j, order[j, s]] = distance[j, s]
            ranks[j, order[j, s]] = rank[j, s]


@loop
def _add_products(x: Any, y: Any, points: Array, stride: int, histogram: Array) -> None:
    values, ranks = x
    packed, _, bits = y
    n = len(points)
    mask = (1 << bits) - 1
    m = len(packed)
    for j in range(n):
        row = packed[points[j]]
        value = values[j]
        rank = ranks[j]
        upcoming = points[min(j + 1, n - 1)] * m
        for group in range(n >> 3):
            simd.prefetch(packed, upcoming + min(8 * group, m))
            simd.prefetch(values, (j + 1) * n + 8 * group)
            for t in range(8):
                i = np.uint64(8 * group + t)
                entry = row[np.uint32(points[i])]
                histogram[np.uint64(rank[i] * stride + (entry & mask))] += (entry >> bits) * value[
                    i
                ]
        for t in range(n & 7):
            i = np.uint64(n - 1 - t)
            entry = row[np.uint32(points[i])]
            histogram[np.uint64(rank[i] * stride + (entry & mask))] += (entry >> bits) * value[i]


@summing_loop
def _rescale(histogram: Array, step: float) -> float:
    """Scale the histogram in place, and return its sum."""
    total = 0.0
    for cell in range(len(histogram)):
        histogram[cell] *= step
        total += histogram[cell]
    return total


@loop
def _add_and_scan(x: Any, y: Any, index: Array, histogram: Array, scan: Any, out: Any) -> None:
    rows = len(scan[0][0])
    for b in range(len(index)):
        _add_products(x, y, index[b], len(histogram) // rows, histogram)
        scan_map(histogram, _rescale(histogram, y[1]), scan, b, out)


def fill_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    out: Maxima,
    scratch: dict[str, Any],
    known: tuple[Array, Array] | None = None,
) -> None:
    """The map's shape alone picks the way, so that equal pairings round alike."""
    n = index.shape[1]
    rows = len(smoothing.x.total)
    stride = stride_of(smoothing)
    if rows * stride > CACHED_CELLS and rows > FEW_ROWS:
        maxima_in_bands(x, y, index, smoothing, out, scratch, known)
        return
    if "unsorted" not in scratch:
        unsorted = np.empty((n, n)), np.empty((n, n), dtype=np.uint16)
        tasks = blocks(n, x.order, item_seconds=n * 2e-9)
        spread(lambda part: _unsort(tuple(x), *unsorted, (part.start, part.stop)), tasks)
        scratch["unsorted"] = unsorted
    histogram = simd.aligned_zeros(rows * stride)
    _add_and_scan(scratch["unsorted"], tuple(y), index, histogram, scanner(smoothing), tuple(out))


def permuted_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    keep_maps: bool,
    scratch: dict[str, Any],
) -> Maxima:
    out = outputs(len(index), smoothing, keep_maps)
    fill_maxima(x, y, np.ascontiguousarray(index), smoothing, out, scratch)
    return out

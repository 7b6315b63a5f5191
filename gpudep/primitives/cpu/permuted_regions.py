"""MGC's permutations: in one pass over the pairs if the histogram is small, or else in two."""

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.banded_regions import maxima_in_bands
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.regions import Scan, empty_maxima, global_correlation, scan_map
from gpudep.primitives.neighbours import Neighbours, Packed
from gpudep.primitives.permuted_regions import SECONDS_PER_PAIR, Crossings
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

CACHED_CELLS = 1 << 16
FEW_ROWS = 64  # so few rows are faster in one pass even from the last-level cache


@inline
def _add_products(x: Neighbours, y: Packed, points: Array, stride: int, histogram: Array) -> None:
    """In units of y's step."""
    for i in range(len(points)):
        y_row = y.entries[points[i]]
        distance = x.distance[i]
        order = x.order[i]
        rank = x.rank[i]
        for s in range(len(points)):
            entry = y_row[np.uint32(points[order[s]])]
            product = distance[s] * (entry >> y.bits)
            histogram[np.uint64(rank[s] * stride + (entry & ((1 << y.bits) - 1)))] += product


@tight_loop
def _add_and_scan(
    x: Neighbours, y: Packed, index: Array, histogram: Array, scan: Scan, out: Maxima
) -> None:
    for b in range(len(index)):
        _add_products(x, y, index[b], len(scan.sums), histogram)
        totals = simd.splat(0.0)
        for at in range(0, len(histogram), simd.LANES):
            totals = totals + simd.load(histogram, at)
        scan_map(histogram, global_correlation(simd.lane_sum(totals) * y.step, scan), scan, b, out)


def permuted_maxima(
    x: Neighbours,
    y: Packed,
    index: Array,
    smoothing: Smoothing,
    keep_maps: bool,
    known: Crossings | None = None,
) -> Maxima:
    index = np.ascontiguousarray(index)
    count, n = index.shape
    rows, columns = smoothing.shape
    if rows * columns > CACHED_CELLS and rows > FEW_ROWS:
        return maxima_in_bands(x, y, index, smoothing, keep_maps, known)

    def maxima(batch: slice) -> Maxima:
        out = empty_maxima(batch.stop - batch.start, smoothing, keep_maps)
        scan = Scan.of(smoothing, y.step)
        _add_and_scan(x, y, index[batch], simd.aligned_zeros(rows * len(scan.sums)), scan, out)
        return out

    batches = blocks(count, index, item_seconds=SECONDS_PER_PAIR * n**2)
    return Maxima.of_batches(spread(maxima, batches))

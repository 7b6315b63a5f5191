"""A proof, from fifty rows of the map, that a permutation has no region.

A connected region with 2% of the map's cells spans 2% of its rows, so it crosses one of fifty
evenly spaced rows. If they are all under the threshold, MGC is the global correlation. Their
histogram fits in cache, which halves the cost of a permutation.
"""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.cpu.regions import outputs, scan_rows, scanner, stride_of, threshold_for
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Scales, Smoothing
from gpudep.runtime.arrays import Array

FEWEST_CELLS = 1 << 16  # a smaller map is in cache anyway
TRIALS = 8


@loop
def _unsort(x: Any, spacing: int, values: Array, bands: Array) -> None:
    distance, order, rank = x
    for j in range(len(order)):
        for s in range(len(order)):
            values[j, order[j, s]] = distance[j, s]
            bands[j, order[j, s]] = np.uint32(rank[j, s]) // np.uint32(spacing)


@loop
def _add_products(x: Any, words: Array, bits: int, points: Array, histogram: Array) -> None:
    (values, bands), n, m = x, len(points), len(words)
    stride, mask, flat = histogram.shape[1], (1 << bits) - 1, histogram.reshape(-1)
    for j in range(n):
        row, value, band = words[points[j]], values[j], bands[j]
        upcoming = points[min(j + 1, n - 1)] * m
        for group in range(n >> 3):
            simd.prefetch(words, upcoming + min(8 * group, m))
            simd.prefetch(values, (j + 1) * n + 8 * group)
            for t in range(8):
                i = np.uint64(8 * group + t)
                word = row[np.uint32(points[i])]
                flat[np.uint64(band[i] * stride + (word & mask))] += (word >> bits) * value[i]
        for t in range(n & 7):
            i = np.uint64(n - 1 - t)
            word = row[np.uint32(points[i])]
            flat[np.uint64(band[i] * stride + (word & mask))] += (word >> bits) * value[i]


class SampledRows:
    """x in the samples' order, with each rank replaced by the next sampled row."""

    def __init__(self, x: Neighbours, spacing: int, scales: int) -> None:
        self.x = np.empty(x.order.shape), np.empty(x.order.shape, dtype=np.uint8)
        _unsort(tuple(x), spacing, *self.x)
        self.rows = np.append(np.arange(spacing - 1, scales - 1, spacing), scales - 1)

    @classmethod
    def if_useful(
        cls, x: Neighbours, y: Reverse, points: Array, smoothing: Smoothing
    ) -> "SampledRows | None":
        """None for a small map or a grid, or where skewed data leave most permutations open."""
        rows, columns = len(smoothing.x.total), len(smoothing.y.total)
        every_scale = (rows, columns) == (smoothing.x.edges[-1], smoothing.y.edges[-1])
        spacing = -(-smoothing.least_area // columns)
        if not every_scale or rows * columns < FEWEST_CELLS or not rows / 255 < spacing > 2:
            return None
        sampled = cls(x, spacing, rows)
        trials = np.random.default_rng(0).permuted(np.tile(points, (TRIALS, 1)), axis=1)
        undecided = sampled.without_region(y, np.ascontiguousarray(trials), smoothing)[1]
        return sampled if undecided.sum() <= TRIALS // 2 else None

    def without_region(
        self, y: Reverse, index: Array, smoothing: Smoothing
    ) -> tuple[Maxima, Array]:
        """Each permutation's maximum if it has no region, and which ones may have one."""
        (total, weight, _), rows = smoothing.x, len(self.rows)
        unit = y.step  # of the histogram's sums
        sampled = Scales(total[self.rows] / unit, weight[self.rows] * unit, np.arange(rows + 1))
        any_cell = smoothing._replace(x=sampled, least_area=1)
        out, scan = outputs(len(index), smoothing, False), scanner(any_cell)
        histogram = simd.aligned_zeros(rows, stride_of(smoothing))
        for b, points in enumerate(index):
            _add_products(self.x, y.words, y.bits, points, histogram)
            threshold = threshold_for(scan, histogram.sum())
            scan_rows(histogram.reshape(-1), (0, rows), threshold, (0, 0), scan, b, tuple(out))
        columns = len(smoothing.y.total)
        undecided = out.cell != rows * columns - 1
        out.cell[:] = len(total) * columns - 1
        return out, undecided

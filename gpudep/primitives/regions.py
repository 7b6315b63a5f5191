"""From histograms over pairs of ranks to local correlations and their smoothed maximum."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, sum_by_bin

# A scale must pass the threshold by more than rounding: many equal the global correlation.
MARGIN = 1e-12


class Scales(NamedTuple):
    """One variable's K scales. Permutation changes none of this."""

    total: Array  # (K,) the sum of the entries kept at each scale, over n
    weight: Array  # (K,) one over the root of the local variance, or 0 where there is none
    edges: Array  # (K + 1,) int64, from 0: scale k stands for the ranks above edges[k]


class Smoothing(NamedTuple):
    x: Scales
    y: Scales
    floor: float  # the threshold is the larger of this and the global correlation
    least_area: int  # in pairs of ranks

    @property
    def shape(self) -> tuple[int, int]:
        """Of the map: (K, L)."""
        return self.x.total.shape[0], self.y.total.shape[0]


class Maxima(NamedTuple):
    statistic: Array  # (B,)
    cell: Array  # (B,) int64: where in the flattened map
    maps: Array  # (B, K, L) local correlations if they were asked for, otherwise (0, K, L)

    @classmethod
    def of_batches(cls, batches: list["Maxima"]) -> "Maxima":
        return cls(*(joined(field) for field in zip(*batches, strict=True)))


def local_correlations(histograms: Array, x: Scales, y: Scales) -> Array:
    xp = namespace(histograms)
    local = xp.cumulative_sum(xp.cumulative_sum(histograms, axis=2), axis=1)
    local -= x.total[:, None] * y.total
    local *= x.weight[:, None] * y.weight
    return xp.minimum(local, beside(1.0, local, local.dtype))


def _labels(mask: Array) -> Array:
    """0 outside the mask, and inside it a number per 4-connected region, in order of first cell."""
    xp = namespace(mask)
    if xp is np:
        from scipy import ndimage

        return ndimage.label(mask)[0]
    rows, columns = mask.shape
    size = mask.size
    cells = xp.arange(size + 1, dtype=xp.int64, device=device_of(mask))
    outside = xp.full(mask.shape, size, dtype=xp.int64, device=device_of(mask))
    first = xp.where(mask, xp.reshape(cells[:-1], mask.shape), outside)
    while True:  # take the least label next door, then that cell's label
        padded = xp.full((rows + 2, columns + 2), size, dtype=xp.int64, device=device_of(mask))
        padded[1:-1, 1:-1] = first
        near = xp.minimum(padded[:-2, 1:-1], padded[2:, 1:-1])
        near = xp.minimum(near, xp.minimum(padded[1:-1, :-2], padded[1:-1, 2:]))
        near = xp.reshape(xp.where(mask, xp.minimum(first, near), outside), (-1,))
        near = xp.reshape(xp.take(xp.concat([near, cells[-1:]]), near), mask.shape)
        if bool(xp.all(near == first)):
            return (first + 1) % (size + 1)
        first = near


@primitive
def smoothed_maxima(histograms: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    """MGC from (B, K, L) sums of products by rank in x and rank in y.

    It is the maximum of the largest region above the threshold, if that is large enough, and
    otherwise the global correlation. Ties go to the first region, and to its last cell.
    """
    xp = namespace(histograms)
    x, y, floor, least_area = smoothing
    maps = local_correlations(histograms, x, y)
    count = maps.shape[0]
    size = maps.shape[1] * maps.shape[2]
    statistic = xp.asarray(maps[:, -1, -1], copy=True)
    cell = xp.full(count, size - 1, dtype=xp.int64, device=device_of(maps))
    threshold = xp.maximum(statistic, beside(floor, maps, maps.dtype)) + MARGIN
    above = maps > threshold[:, None, None]
    heights, widths = (xp.astype(s.edges[1:] - s.edges[:-1], xp.float64) for s in (x, y))
    (large,) = xp.nonzero(xp.astype(above, xp.float64) @ widths @ heights >= least_area)
    for b in (int(large[i]) for i in range(large.shape[0])):
        labels = _labels(above[b, ...])
        areas = sum_by_bin(labels, heights[:, None] * widths, int(xp.max(labels)) + 1)[1:]
        if float(xp.max(areas)) >= least_area:
            (region,) = xp.nonzero(xp.reshape(labels == int(xp.argmax(areas)) + 1, (-1,)))
            values = xp.take(xp.reshape(maps[b, ...], (-1,)), region)
            statistic[b] = xp.max(values)
            cell[b] = xp.max(region[values == xp.max(values)])
    return Maxima(statistic, cell, maps if keep_maps else xp.asarray(maps[:0, ...], copy=True))

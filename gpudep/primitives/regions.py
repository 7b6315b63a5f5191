"""From histograms over pairs of ranks to local correlations and their smoothed maximum."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, to_numpy

# A scale must pass the threshold by more than rounding: many equal the global correlation.
MARGIN = 1e-12


class Scales(NamedTuple):
    """One variable's K scales. Permutation changes none of this."""

    total: Array  # (K,) the sum of the entries kept at each scale, over n
    weight: Array  # (K,) one over the root of the local variance, or 0 where there is none
    edges: Array  # (K + 1,) int64, from 0: scale k stands for the ranks above edges[k]

    @property
    def size(self) -> int:
        return int(self.total.shape[0])


class Smoothing(NamedTuple):
    x: Scales
    y: Scales
    floor: float  # the threshold is the larger of this and the global correlation
    least_area: int  # in pairs of ranks

    @property
    def shape(self) -> tuple[int, int]:
        """Of the map: (K, L)."""
        return self.x.size, self.y.size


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


@primitive
def smoothed_maxima(histograms: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    """MGC from (B, K, L) sums of products by rank in x and rank in y.

    It is the maximum of the largest region above the threshold, if that is large enough, and
    otherwise the global correlation. Ties go to the first region, and to its last cell.
    """
    from scipy import ndimage

    xp = namespace(histograms)
    x, y, floor, least_area = smoothing
    maps = local_correlations(histograms, x, y)
    statistic = xp.asarray(maps[:, -1, -1], copy=True)
    cell = xp.full(maps.shape[0], x.size * y.size - 1, dtype=xp.int64, device=device_of(maps))
    threshold = xp.maximum(statistic, beside(floor, maps, maps.dtype)) + MARGIN
    above = maps > threshold[:, None, None]
    heights = xp.astype(x.edges[1:] - x.edges[:-1], xp.float64)
    widths = xp.astype(y.edges[1:] - y.edges[:-1], xp.float64)
    may_have_region = xp.astype(above, xp.float64) @ widths @ heights >= least_area
    # Few maps are left, and the array API cannot label regions.
    for b in np.flatnonzero(to_numpy(may_have_region)).tolist():
        labels = ndimage.label(to_numpy(above[b, ...]))[0].ravel()  # 4-connected, 0 outside
        areas = np.bincount(labels, to_numpy(heights[:, None] * widths).ravel())[1:]
        if areas.max() >= least_area:
            region = np.flatnonzero(labels == areas.argmax() + 1)
            values = to_numpy(maps[b, ...]).ravel()[region]
            statistic[b] = float(values.max())
            cell[b] = int(region[values == values.max()][-1])
    return Maxima(statistic, cell, maps if keep_maps else xp.asarray(maps[:0, ...], copy=True))

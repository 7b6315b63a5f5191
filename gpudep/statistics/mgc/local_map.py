"""The local variances as the fast forms hold them, and the map that they report."""

import math
from dataclasses import dataclass

from gpudep.primitives.regions import Maxima, Scales, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, device_of, namespace
from gpudep.statistics.mgc.definition import ZERO_VARIANCE


@dataclass(frozen=True)
class LocalMap:
    """MGC of the samples as they were paired."""

    statistic: float
    optimal_scale: tuple[int, int]
    correlations: Array  # (K, L)
    scales: tuple[Array, Array]  # the rank that each row and each column stands for

    @classmethod
    def of(cls, maxima: Maxima, smoothing: Smoothing) -> "LocalMap":
        """From the first of a batch, whose maps were kept."""
        rows = smoothing.x.edges[1:]
        columns = smoothing.y.edges[1:]
        k, l = divmod(int(maxima.cell[0]), columns.shape[0])
        scale = int(rows[k]), int(columns[l])
        return cls(float(maxima.statistic[0]), scale, maxima.maps[0, ...], (rows, columns))

    @classmethod
    def of_histogram(cls, histogram: Array, smoothing: Smoothing) -> "LocalMap":
        return cls.of(smoothed_maxima(histogram[None, ...], smoothing, True), smoothing)


def scales_from(entries: Array, mirrored: Array, n: int, edges: Array | None = None) -> Scales:
    """One variable's kept sums and local variances.

    `entries` is (K,) the sums of A[i, j] by rank, and `mirrored` those of A[i, j] A[j, i] by the
    larger of the two ranks. Without `edges`, every rank is a scale.
    """
    xp = namespace(entries)
    total = xp.cumulative_sum(entries) / n
    variance = xp.cumulative_sum(mirrored) - total * total
    size = xp.cumulative_sum(xp.abs(mirrored))
    usable = xp.where(variance > ZERO_VARIANCE * size, variance, xp.full_like(variance, math.inf))
    if edges is None:
        edges = xp.arange(entries.shape[0] + 1, dtype=xp.int64, device=device_of(entries))
    return Scales(total, 1 / xp.sqrt(usable), edges)

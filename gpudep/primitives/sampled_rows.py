"""Fifty rows of MGC's map, which settle most permutations.

A connected region with 2% of the map's cells spans 2% of its rows, so it crosses one of fifty
evenly spaced rows. If those are all under the threshold, MGC is the global correlation. Their
histogram stays in cache, which makes it far cheaper than the whole map's.
"""

import math
from collections.abc import Callable

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.permuted_regions import Crossings, permuted_maxima
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, beside, device_of, namespace


def sampled_rows(smoothing: Smoothing) -> tuple[int, Smoothing]:
    """Their spacing, and the map of those rows and the last, in which any cell is a region."""
    xp = namespace(smoothing.x.total)
    rows, columns = smoothing.shape
    spacing = math.ceil(smoothing.least_area / columns)
    sampled = beside([*range(spacing - 1, rows - 1, spacing), rows - 1], smoothing.x.total)
    scales = Scales(
        xp.take(smoothing.x.total, sampled),
        xp.take(smoothing.x.weight, sampled),
        xp.arange(sampled.shape[0] + 1, dtype=xp.int64, device=device_of(sampled)),
    )
    return spacing, smoothing._replace(x=scales, least_area=1)


@primitive
def first_pass(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> Callable[[Array], Crossings]:
    """A function of `PermutedMaxima`'s index. A body may report crossings that are not there."""
    spacing, sampled = sampled_rows(smoothing)
    coarse_maxima = permuted_maxima(x._replace(rank=x.rank // spacing), y, sampled)

    def crossings(index: Array) -> Crossings:
        xp = namespace(index)
        maxima = coarse_maxima(index, False)
        crossed = maxima.cell != math.prod(sampled.shape) - 1
        return Crossings(maxima.statistic, xp.astype(crossed, xp.int64) * smoothing.shape[0])

    return crossings

"""A proof, from fifty rows of the map, that a permutation has no region.

A connected region with 2% of the map's cells spans 2% of its rows, so it crosses one of fifty
evenly spaced rows. If those are all under the threshold, MGC is the global correlation. Their
histogram stays in cache, which makes it several times cheaper than the whole map's.
"""

from typing import Any

from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, beside, device_of, namespace


class SampledRows:
    """x with each rank replaced by the number of the next sampled row."""

    def __init__(self, x: Neighbours, smoothing: Smoothing) -> None:
        xp, (total, weight, _) = namespace(x.rank), smoothing.x
        spacing, last = -(-smoothing.least_area // smoothing.y.total.shape[0]), total.shape[0] - 1
        rows = beside([*range(spacing - 1, last, spacing), last], total)
        edges = xp.arange(rows.shape[0] + 1, dtype=xp.int64, device=device_of(total))
        self.x = x._replace(rank=x.rank // spacing)
        self.scales = Scales(xp.take(total, rows), xp.take(weight, rows), edges)
        self.scratch: dict[str, Any] = {}

    def without_region(self, codes: Array, y: Reverse, smoothing: Smoothing) -> tuple[Array, Array]:
        """Each permutation's MGC if it has no region, and a mask of those that may have one."""
        any_cell = smoothing._replace(x=self.scales, least_area=1)
        maxima = permuted_maxima(self.x, y, codes, any_cell, False, self.scratch)
        global_cell = self.scales.total.shape[0] * smoothing.y.total.shape[0] - 1
        return maxima.statistic, maxima.cell != global_cell

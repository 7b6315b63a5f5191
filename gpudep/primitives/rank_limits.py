"""The distances at which chosen dense ranks end, so that later passes rank without sorting."""

import math
from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, namespace


class RankLimits(NamedTuple):
    distance: Array  # (centres, edges) halfway to the next rank, or infinite if there is none
    ranks: Array  # (centres,) int64: the largest rank, counted from 1
    extent: Array  # (centres,) the largest absolute distance


@primitive
def rank_limits(distance: Array, tolerance: float, edges: Array) -> RankLimits:
    """Where in each row the ranks `edges` (int64, rising from 1) end.

    A distance within `tolerance` of the one before it shares its rank.
    """
    xp = namespace(distance)
    count, m = distance.shape
    device = device_of(distance)
    distance = xp.sort(distance, axis=1)
    rises = xp.astype(distance[:, 1:] - distance[:, :-1] > tolerance, xp.int64)
    rank = xp.cumulative_sum(rises, axis=1, include_initial=True)
    start = m * xp.arange(count, dtype=xp.int64, device=device)[:, None]
    wanted = xp.reshape(start + xp.clip(edges, max=m), (-1,))
    after = xp.searchsorted(xp.reshape(start + rank, (-1,)), wanted)
    after = xp.reshape(xp.astype(after, xp.int64), (count, edges.shape[0])) - start
    beyond = xp.full((count, 1), math.inf, dtype=xp.float64, device=device)
    halfway = (distance + xp.concat([distance[:, 1:], beyond], axis=1)) / 2
    extent = xp.maximum(distance[:, -1], -distance[:, 0])
    return RankLimits(xp.take_along_axis(halfway, after - 1, axis=1), rank[:, -1] + 1, extent)

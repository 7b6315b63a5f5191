"""Limits from a counting sort, a block to each row."""

from gpudep.primitives.cuda.launcher import launch, limits
from gpudep.primitives.rank_limits import RankLimits
from gpudep.runtime.arrays import Array, contiguous, namespace

SPLITTERS = 1024
STATIC_SHARED_BYTES = 9 << 10
MOST_PARTS = 25  # two blocks fit the largest multiprocessors


def rank_limits(distance: Array, tolerance: float, edges: Array) -> RankLimits:
    xp = namespace(distance)
    count, m = distance.shape
    card = limits()
    fitting = (card.shared_bytes - STATIC_SHARED_BYTES) // (4 * SPLITTERS) - 1
    parts = max(min(m // SPLITTERS, MOST_PARTS, fitting), 2) | 1  # odd, to spread over the banks
    slots = xp.full(m + 1, -1, dtype=xp.int32)
    slots[xp.minimum(edges, m)] = xp.arange(edges.shape[0], dtype=xp.int32)
    resident = min(count, 2 * card.multiprocessors)
    room = xp.empty((resident, 2, m + SPLITTERS), dtype=xp.float64)
    ends = xp.full((count, edges.shape[0]), xp.inf, dtype=xp.float64)
    out = RankLimits(ends, xp.empty(count, dtype=xp.int64), xp.empty(count, dtype=xp.float64))
    args = (contiguous(distance), count, m, float(tolerance), slots, edges.shape[0], parts, room)
    launch("rank_limits.cu:rank_limits", resident, SPLITTERS, (*args, *out), 4 * parts * SPLITTERS)
    return out

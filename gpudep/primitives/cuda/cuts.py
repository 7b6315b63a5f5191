"""Cuts from a counting sort, a block to each row."""

from gpudep.primitives.cuda.launcher import launch, limits
from gpudep.primitives.cuts import Cuts
from gpudep.runtime.arrays import Array, contiguous, namespace

SPLITTERS = 1024
STATIC_SHARED_BYTES = 9 << 10
MOST_PARTS = 25  # two blocks fit the largest multiprocessors


def rank_cuts(distance: Array, tolerance: float, edges: Array) -> Cuts:
    xp, (count, m), card = namespace(distance), distance.shape, limits()
    fitting = (card.shared_bytes - STATIC_SHARED_BYTES) // (4 * SPLITTERS) - 1
    parts = max(min(m // SPLITTERS, MOST_PARTS, fitting), 2) | 1  # odd, to spread over the banks
    slots = xp.full(m + 1, -1, dtype=xp.int32)
    slots[xp.minimum(edges, m)] = xp.arange(edges.shape[0], dtype=xp.int32)
    resident = min(count, 2 * card.multiprocessors)
    room = xp.empty((resident, 2, m + SPLITTERS), dtype=xp.float64)
    cuts = xp.full((count, edges.shape[0]), xp.inf, dtype=xp.float64)
    out = Cuts(cuts, xp.empty(count, dtype=xp.int64), xp.empty(count, dtype=xp.float64))
    args = (contiguous(distance), count, m, float(tolerance), slots, edges.shape[0], parts, room)
    launch("cuts.cu:rank_cuts", resident, SPLITTERS, (*args, *out), 4 * parts * SPLITTERS)
    return out

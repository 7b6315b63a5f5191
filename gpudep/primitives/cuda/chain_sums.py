"""Sums over chains: a thread per resample for labels, and a block per resample otherwise."""

from gpudep.primitives.chain_sums import Chains, Phenotype
from gpudep.primitives.cuda.launcher import DEFAULT_SHARED_BYTES, blocks, launch, limits
from gpudep.runtime.arrays import Array, contiguous, namespace

THREADS = 128
ROOM_BYTES = 128 << 20


def chain_sums(index: Array, x: Chains, y: Phenotype, effects: Array, chosen: Array) -> Array:
    xp, (count, n), k = namespace(index), index.shape, effects.shape[1]
    out = xp.empty((chosen.shape[0], count), dtype=xp.float64)
    args = (
        contiguous(index.T),
        count,
        *x,
        y.codes,
        effects,
        *effects.shape,
        chosen,
        len(chosen),
        out,
    )
    line, matrix = (part if part.shape[0] else None for part in (y.line, y.matrix))
    if line is None and matrix is None and (shared := 4 * k * THREADS) <= DEFAULT_SHARED_BYTES:
        launch("chain_sums.cu:label_chains", blocks(out.size, THREADS), THREADS, args, shared)
        return out
    longest = n // 2 + 1  # no arm passes the median
    grid = min(out.size, 8 * limits().multiprocessors, max(1, ROOM_BYTES // (16 * longest)))
    room = xp.empty((grid, longest, 2), dtype=xp.float64)
    launch("chain_sums.cu:paired_chains", grid, 2 * THREADS, (*args, line, matrix, room, longest))
    return out

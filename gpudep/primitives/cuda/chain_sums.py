"""Sums over chains: a thread per resample for labels, and a block per resample otherwise."""

from gpudep.primitives.chain_sums import Chains, Factors, Phenotype
from gpudep.primitives.cuda.launcher import DEFAULT_SHARED_BYTES, blocks, launch, limits
from gpudep.runtime.arrays import Array, contiguous, joined, namespace
from gpudep.runtime.threads import spans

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


def factor_sums(
    index: Array, x: Chains, factors: Factors, codes: Array, axes: Array, chosen: Array
) -> Array:
    xp, count, width = namespace(index), index.shape[0], axes.shape[1]
    args, sums = (contiguous(index.T), count, *x, *factors, codes, axes, width), []
    for part in spans(len(chosen), ROOM_BYTES // (8 * count * width)):
        out = xp.empty((part.stop - part.start, count, width), dtype=xp.float64)
        own = (*args, chosen[part], len(out), out)
        launch("chain_sums.cu:factor_chains", blocks(out.size, THREADS), THREADS, own)
        sums.append(xp.sum(out, axis=2))
    return joined(sums)

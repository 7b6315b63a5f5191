"""Genotypes stay packed, and a distance of some rank is found by bisection."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.runtime.arrays import Array, contiguous, namespace
from gpudep.runtime.runs import run_starts


def _find_genotypes(codes: Array, rows: Array, *outputs: Array) -> None:
    args = (contiguous(codes), *codes.shape, rows, len(rows), *outputs)
    launch("levels.cu:find_genotypes", blocks(len(codes), 2), 256, args)


def genotype_counts(codes: Array, rows: Array) -> Array:
    xp = namespace(codes)
    counts = xp.empty((len(codes), 4), dtype=xp.int64)
    _find_genotypes(codes, rows, counts, None, None)
    return counts


def genotype_rows(codes: Array, rows: Array, listed: Array) -> Array:
    xp = namespace(codes)
    starts = run_starts(listed.ravel())
    found = xp.empty(int(starts[-1]), dtype=xp.int32)
    _find_genotypes(codes, rows, None, starts, found)
    return found


def distances_of_rank(
    values: Array, starts: Array, left: Array, right: Array, ranks: Array
) -> Array:
    xp = namespace(values)
    out = xp.empty((len(ranks), 2), dtype=xp.float64)
    threads = 32 if len(values) < 256 * len(ranks) else 256
    args = (values, starts, left, run_starts(right), ranks[:, None] + xp.arange(2), out)
    launch("levels.cu:distance_of_rank", out.size, threads, args)
    return out

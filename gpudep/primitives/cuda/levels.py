"""Genotypes stay packed, and a median distance is found by bisection."""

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


def median_distances(
    values: Array, starts: Array, left: Array, right: Array, selves: Array
) -> Array:
    xp = namespace(values)
    below = run_starts(right)
    pairs = xp.diff(run_starts(left)[starts]) * xp.diff(below[starts])
    tied = xp.diff(run_starts(left * right)[starts])
    skipped = xp.where(tied - selves > (pairs - selves) // 2, tied, selves)
    ranks = xp.stack([(pairs + skipped - 1) // 2, (pairs + skipped) // 2], axis=1)
    middle = xp.empty(ranks.shape, dtype=xp.float64)
    threads = 32 if len(values) < 256 * len(selves) else 256
    args = (values, starts, left, below, ranks, middle)
    launch("levels.cu:distance_of_rank", ranks.size, threads, args)
    return xp.where(pairs > tied, xp.mean(middle, axis=1), 0.0)

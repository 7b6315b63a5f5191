"""Exact nulls whose resamples pick one of a few permuted versions of each block of samples."""

import math
from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.nulls.permutation import Null, Permutable, permutation_null
from gpudep.nulls.resampling import Codes, Shuffles, others_within
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.grid_correlation import GridCorrelation
from gpudep.statistics.recombined import RecombinedCorrelation, pieces_of

CHOICES_PER_RESAMPLE = 100  # so that draws seldom repeat, or restore the given pairing
ALL_VERSIONS = 80  # over all blocks: with fewer, the null's spread is too uncertain
# Recombining visits every pair versions² times, so the versions fall as n grows.
VERSIONS, SAMPLE_VERSIONS = (4, 16), 160_000
FIRST_RESAMPLES, PLAINLY_LARGE = 99, 0.3
FEWEST_MOVING = 50  # samples. Fewer may lie in one or two blocks, whose versions are soon used up


def versions_for(blocks: int, n_resamples: int) -> int:
    """Of each disjoint block: enough that the null keeps its power, and draws seldom repeat."""
    distinct = math.ceil((CHOICES_PER_RESAMPLE * n_resamples) ** (1 / blocks))
    return max(32 if blocks <= 8 else 16, min(distinct, 4 * n_resamples))


def permuted_versions(
    blocks: Blocks, versions: int, shuffles: Shuffles, strata: Codes | None
) -> Array:
    """(versions - 1, n) permutations that keep each sample in its block and its stratum."""
    within = Shuffles.of(shuffles.n, shuffles.seed, shuffles.bounds, blocks.crossed(strata))
    return within.batch(slice(0, versions - 1))


def picked_null(
    statistic: Permutable, blocks: int, versions: int, shuffles: Shuffles, n_resamples: int
) -> Null:
    """The null of a statistic that takes a permutation of each block's versions."""
    block_of, (first, second) = np.repeat(np.arange(blocks), versions), shuffles.seed
    picks = Shuffles.of(len(block_of), (second, first ^ 1), shuffles.bounds, block_of)
    with serial_blas():
        return permutation_null(statistic, picks, n_resamples)


def recombined_versions(n: int) -> int:
    return min(max(round(SAMPLE_VERSIONS / n), VERSIONS[0]), VERSIONS[1])


def few_can_move(x: Dissimilarity, y: Dissimilarity, strata: Codes) -> bool:
    """Whether x or y is constant in nearly every stratum, so that a few hold all the evidence."""
    return bool(others_within(strata, x.distinct.codes, y.distinct.codes).sum() < FEWEST_MOVING)


def recombined_null(
    statistic: GridCorrelation, shuffles: Shuffles, strata: Codes | None, n_resamples: int
) -> Null:
    """MGC's null over all pairs, at the cost of `recombined_versions(n) ** 2` permutations.

    A first look with the fewest versions ends the test if its p-value is large. That keeps the
    level: below that size only the second look can reject, and above it only if the first would.
    """
    versions = recombined_versions(shuffles.n)
    if versions >= 2 * VERSIONS[0]:
        draws = min(n_resamples, FIRST_RESAMPLES)
        first = _recombined(statistic, shuffles, strata, VERSIONS[0], draws)
        if first.pvalue > PLAINLY_LARGE:
            return first
    return _recombined(statistic, shuffles, strata, versions, n_resamples)


def _recombined(
    statistic: GridCorrelation, shuffles: Shuffles, strata: Codes | None, versions: int, draws: int
) -> Null:
    count = max(ALL_VERSIONS / versions, math.log(CHOICES_PER_RESAMPLE * draws, versions))
    blocks = Blocks.of(shuffles.n, math.ceil(shuffles.n / math.ceil(count)), strata)
    pieces = pieces_of(blocks, strata)
    within = permuted_versions(pieces, versions, shuffles, strata)
    recombined = RecombinedCorrelation(statistic, blocks.count, pieces, within)
    drawn = picked_null(recombined, blocks.count, versions, shuffles, draws)
    return replace(drawn, name="block-permutation")

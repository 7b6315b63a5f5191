"""MGC's exact null from a few permuted copies of each block of samples."""

import math
from dataclasses import replace

import numpy as np

from gpudep.nulls.permutation import Null, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import Codes
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc.block_permutation import BlockCopies, copies_of_all_pairs, tile_sides
from gpudep.statistics.mgc.grid import GridCorrelation

CHOICES_PER_RESAMPLE = 100  # so that draws seldom repeat, or restore the given pairing
ALL_COPIES = 80  # over all blocks: with fewer, the null's spread is too uncertain
# A first look costs 16 passes over the pairs, and ends most tests of independent data.
FIRST_COPIES = 4
FIRST_RESAMPLES = 99
PLAINLY_LARGE = 0.3


def copies_of_disjoint_blocks(blocks: int, n_resamples: int) -> int:
    """Enough that the null keeps its power, and that draws seldom repeat."""
    for_power = 32 if blocks <= 8 else 16
    for_variety = math.ceil((CHOICES_PER_RESAMPLE * n_resamples) ** (1 / blocks))
    return max(for_power, min(for_variety, 4 * n_resamples))


def permutations_within(
    blocks: Blocks, copies: int, shuffles: Shuffles, strata: Codes | None
) -> Array:
    """(copies - 1, n) permutations that keep each sample in its block and its stratum."""
    within = Shuffles.of(shuffles.n, shuffles.seed, shuffles.bounds, blocks.crossed(strata))
    return within.batch(slice(0, copies - 1))


def null_of_copies(sums: BlockCopies, blocks: int, shuffles: Shuffles, n_resamples: int) -> Null:
    """Each resample picks one copy of every block."""
    block_of_copy = np.repeat(np.arange(blocks), sums.copies)
    seed = shuffles.seed[1], shuffles.seed[0] ^ 1  # apart from the seed that made the copies
    picks = Shuffles.of(len(block_of_copy), seed, shuffles.bounds, block_of_copy)
    return replace(permutation_null(sums, picks, n_resamples), name="block-permutation")


def block_permutation_null(
    statistic: GridCorrelation,
    shuffles: Shuffles,
    strata: Codes | None,
    copies: int,
    n_resamples: int,
) -> Null:
    """The null over all pairs, at the cost of `copies ** 2` permutations.

    A first look with few copies ends the test if its p-value is large. That keeps the level: below
    that size only the second look can reject, and above it only if the first would.
    """

    def look(copies: int, resamples: int) -> Null:
        fewest_blocks = max(ALL_COPIES / copies, math.log(CHOICES_PER_RESAMPLE * resamples, copies))
        blocks = Blocks.of(shuffles.n, math.ceil(shuffles.n / math.ceil(fewest_blocks)), strata)
        sides = tile_sides(blocks, strata)
        permutations = permutations_within(sides, copies, shuffles, strata)
        sums = copies_of_all_pairs(statistic, blocks.count, sides, permutations)
        return null_of_copies(sums, blocks.count, shuffles, resamples)

    if copies >= 2 * FIRST_COPIES:
        first = look(FIRST_COPIES, min(n_resamples, FIRST_RESAMPLES))
        if first.pvalue > PLAINLY_LARGE:
            return first
    return look(copies, n_resamples)

"""MGC's exact null from a few permuted copies of each block of samples."""

import math
from dataclasses import replace

import numpy as np

from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.planning import mgc as rules
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import Codes
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.block_permutation import BlockCopies, copies_of_all_pairs, tile_sides
from gpudep.statistics.mgc.blocks import block_correlation
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.variable import MgcVariable


def permutations_within(
    blocks: Blocks, copies: int, shuffles: Shuffles, strata: Codes | None
) -> Array:
    """(copies - 1, n) permutations that keep each sample in its block and its stratum."""
    within = Shuffles.of(shuffles.n, shuffles.seed, shuffles.like, blocks.crossed(strata))
    return within.batch(slice(0, copies - 1))


def _null_of_copies(sums: BlockCopies, blocks: int, shuffles: Shuffles, n_resamples: int) -> Null:
    """Each resample picks one copy of every block."""
    block_of_copy = np.repeat(np.arange(blocks), sums.copies)
    seed = shuffles.seed[1], shuffles.seed[0] ^ 1  # apart from the seed that made the copies
    picks = Shuffles.of(len(block_of_copy), seed, shuffles.like, block_of_copy)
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
    for look in rules.looks(copies, n_resamples):
        blocks = Blocks.of(shuffles.n, math.ceil(shuffles.n / look.blocks), strata)
        sides = tile_sides(blocks, strata)
        permutations = permutations_within(sides, look.copies, shuffles, strata)
        sums = copies_of_all_pairs(statistic, blocks.count, sides, permutations)
        null = _null_of_copies(sums, blocks.count, shuffles, look.n_resamples)
        del sums  # before the next look's are made
        if null.pvalue > rules.PLAINLY_LARGE:
            break
    return null


def disjoint_blocks_test(
    x: MgcVariable, y: MgcVariable, grid: Grid, shuffles: Shuffles, n_resamples: int
) -> tuple[LocalMap, Null]:
    """The estimate from pairs within blocks, and its null unless `n_resamples` is 0."""
    blocks = Blocks.of(x.n, rules.block_size(x.n), x.strata)
    copies = rules.copies_of_disjoint_blocks(blocks.count, n_resamples) if n_resamples else 1
    permutations = permutations_within(blocks, copies, shuffles, x.strata)
    local_map, sums = block_correlation(x, y, grid, blocks, permutations)
    if not n_resamples:
        return local_map, NO_NULL
    return local_map, _null_of_copies(sums, blocks.count, shuffles, n_resamples)

"""MGC under any number of permutations, for a fixed number of passes over the pairs.

The samples are split into blocks. Each block has a few *copies*: as given, and with y permuted
within the block. A resample picks one copy of every block. Its histogram is then a sum over pairs
of blocks, each of which has only copies² values. Under the null a block's copies are exchangeable,
so the test is exact. It has the power of about 1 - 1 / copies of the samples.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from gpudep.primitives.regions import Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spread, workers
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.tile_sums import TILE_BYTES_PER_PAIR, tile_histograms

TILE_SIDE = 1024  # samples that are permuted among themselves, so that a tile holds all it needs


@dataclass(frozen=True)
class BlockCopies:
    """The histograms of some pairs of blocks, under each choice of their copies."""

    pairs: Array  # (2, pairs) int64: the two blocks, which may be the same
    histograms: Array  # (pairs, choices, K, L)
    copies: int
    smoothing: Smoothing
    observed: float

    @property
    def resample_bytes(self) -> int:
        pairs, _, rows, columns = self.histograms.shape
        return int(8 * (pairs + 6) * rows * columns)

    @property
    def resample_seconds(self) -> float:
        return 2.5e-10 * self.resample_bytes + 2e-5

    def permuted(self, index: Array) -> Array:
        """(B,) statistics. Each row shuffles every block's copies, and the first is picked."""
        xp = namespace(index)
        pairs, choices, *shape = self.histograms.shape
        picked = xp.astype(index[:, :: self.copies] % self.copies, xp.int64)  # (B, blocks)
        first = xp.take(picked, self.pairs[0, :], axis=1)  # (B, pairs)
        second = xp.take(picked, self.pairs[1, :], axis=1)
        # Blocks that meet only themselves have `copies` choices, and not its square.
        choice = (first * self.copies + second) % choices
        rows = choice + choices * xp.arange(pairs, dtype=xp.int64, device=device_of(index))
        flat = xp.reshape(self.histograms, (pairs * choices, -1))
        terms = xp.reshape(xp.take(flat, xp.reshape(rows, (-1,)), axis=0), (-1, pairs, *shape))
        return smoothed_maxima(xp.sum(terms, axis=1), self.smoothing, False).statistic


def tile_sides(blocks: Blocks, strata: Codes | None) -> Blocks:
    """Each block split into as many sides of tiles, which break as few strata as they can."""
    order = blocks.order
    if strata is not None:
        order = order[np.lexsort((strata[order], blocks.codes[order]))]
    sizes = np.diff(blocks.bounds)
    count = math.ceil(sizes.max() / TILE_SIDE)
    starts = blocks.bounds[:-1, None] + sizes[:, None] * np.arange(count) // count
    return Blocks(order, np.append(starts, len(order)))


def copies_of_all_pairs(
    statistic: GridCorrelation, blocks: int, sides: Blocks, permutations: Array
) -> BlockCopies:
    """Every pair of blocks. The (copies - 1, n) `permutations` keep each sample in its side."""
    xp = namespace(permutations)
    copies = permutations.shape[0] + 1
    pairs = list(itertools.combinations_with_replacement(range(blocks), 2))
    shape = len(pairs), copies**2, statistic.x.bins, statistic.y.bins
    each_worker = TILE_BYTES_PER_PAIR * TILE_SIDE**2 + 24 * math.prod(shape[1:])
    needed = 8.0 * math.prod(shape) + min(workers.get(), len(pairs)) * each_worker
    reserve(needed, permutations, "MGC's permutations", "Pass fewer scales, or fewer workers.")
    histograms = xp.zeros(shape, dtype=xp.float64, device=device_of(permutations))
    tiles = _PermutedTiles(statistic, sides, permutations)
    sides_of_block = np.arange(sides.count).reshape(blocks, -1).tolist()

    def add(pair: int) -> None:
        first, second = pairs[pair]
        # Within one block, both samples of a pair come from the same copy.
        step = copies + 1 if first == second else 1
        for p, q in itertools.product(sides_of_block[first], sides_of_block[second]):
            if p <= q:
                histograms[pair, ::step, ...] += tiles.histograms(p, q, step)
                advance(1)

    with progress_bar(sides.count * (sides.count + 1) / 2, "permutations") as advance:
        spread(add, range(len(pairs)))
    placed = beside(np.array(pairs, dtype=np.int64).T, permutations)
    return BlockCopies(placed, histograms, copies, statistic.smoothing, statistic.observed)


class _PermutedTiles:
    """The variables in the order of the tiles' sides, with each copy's places within a side."""

    def __init__(self, statistic: GridCorrelation, sides: Blocks, permutations: Array) -> None:
        xp = namespace(permutations)
        order = beside(sides.order.astype(np.int32), permutations)
        self.x = statistic.x.take(order)
        self.y = statistic.y.take(order)
        self.sides = [slice(*ends) for ends in itertools.pairwise(sides.bounds.tolist())]
        moved = xp.concat([order[None, :], xp.take(permutations, order, axis=1)])
        self.places = lookup(beside(sides.places.astype(np.int32), order), moved)  # (copies, n)

    def histograms(self, p: int, q: int, step: int) -> Array:
        """(choices, K, L) for sides p and q, in every `step`-th choice of their two copies."""
        xp = namespace(self.places)
        rows = self.sides[p]
        columns = self.sides[q]
        copies = self.places.shape[0]
        choice = xp.arange(0, copies**2, step, dtype=xp.int64, device=device_of(self.places))
        across = xp.take(self.places[:, columns], choice % copies, axis=0)
        down = xp.take(self.places[:, rows], choice // copies, axis=0)
        index = xp.concat([across, down], axis=1)
        a = self.x.both_ways(rows, columns)
        b = self.y.both_ways(rows, columns)
        return tile_histograms(a, b, (self.x.bins, self.y.bins), p == q, index)

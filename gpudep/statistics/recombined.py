"""MGC on a grid under any number of permutations, for a fixed number of passes over the pairs.

The samples are cut into a few blocks, and each block has a few versions: as given, and permuted
within itself. A resample picks one version of every block. Its sum over all pairs is then a sum
over pairs of blocks, each of which has only versions² values. Under the null a block's versions
are exchangeable, so the test is exact. It has the power of about 1 - 1 / versions of the samples.
"""

import itertools
import math

import numpy as np

from gpudep.primitives.binned import pair_histograms
from gpudep.primitives.regions import smoothed_maxima
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spread, workers
from gpudep.statistics.blocks import Blocks, Indices
from gpudep.statistics.grid_correlation import GridCorrelation
from gpudep.statistics.grid_sums import TILE_BYTES_PER_PAIR, both_ways

PIECE = 1024  # samples that are permuted among themselves. Two pieces make a tile


def pieces_of(blocks: Blocks, strata: Indices | None) -> Blocks:
    """Each block cut into as many pieces, which split as few strata as they can."""
    count, order = -(-int(blocks.bounds[1]) // PIECE), blocks.order
    if strata is not None:
        order = order[np.lexsort((strata[order], blocks.codes[order]))]
    starts = blocks.bounds[:-1, None] + np.diff(blocks.bounds)[:, None] * np.arange(count) // count
    return Blocks(order, np.append(starts, len(order)))


class RecombinedCorrelation:
    """The sums of each pair of blocks, under each pair of their versions.

    `within` holds the (versions - 1, n) permutations, which keep every sample in its piece.
    """

    def __init__(
        self, statistic: GridCorrelation, count: int, pieces: Blocks, within: Array
    ) -> None:
        xp, device = namespace(within), device_of(within)
        self.smoothing, self.observed = statistic.smoothing, statistic.observed
        self.count, self.versions = count, within.shape[0] + 1
        self.shape = statistic.x.bins, statistic.y.bins
        pairs = list(itertools.combinations_with_replacement(range(count), 2))
        shape = len(pairs), self.versions**2, math.prod(self.shape)
        each_worker = TILE_BYTES_PER_PAIR * PIECE**2 + 24 * math.prod(shape[1:])
        needed = 8.0 * math.prod(shape) + min(workers.get(), len(pairs)) * each_worker
        reserve(needed, within, "MGC's permutations", "Pass fewer scales, or fewer workers.")
        sums = xp.zeros(shape, dtype=xp.float64, device=device)
        tiles, each = _Tiles(statistic, pieces, within), pieces.count // count

        def add(pair: int) -> None:
            first, second = (range(block * each, (block + 1) * each) for block in pairs[pair])
            # Within one block, both samples of a pair have the same version.
            step = self.versions + 1 if first == second else 1
            for p, q in itertools.product(first, second):
                if p <= q:
                    sums[pair, ::step, :] += tiles.sums(p, q, step)
                    advance(1)

        with progress_bar(pieces.count * (pieces.count + 1) / 2, "permutations") as advance:
            spread(add, range(len(pairs)))
        self._sums = xp.reshape(sums, (-1, shape[2]))
        self._pairs = beside(np.array(pairs, dtype=np.int64).T, within)
        self.resample_seconds = 2e-9 * shape[0] * shape[2] + 2e-5
        self.resample_bytes = 8 * (shape[0] + 6) * shape[2]

    def permuted(self, index: Array) -> Array:
        """(B,) statistics from permutations of each block's versions, whose first is picked."""
        xp, versions, batch = namespace(index), self.versions, index.shape[0]
        picked = xp.astype(index[:, ::versions] % versions, xp.int64)
        first, second = (xp.take(picked, self._pairs[side, :], axis=1) for side in range(2))
        pair = xp.arange(first.shape[1], dtype=xp.int64, device=device_of(index))
        rows = xp.reshape((pair * versions + first) * versions + second, (-1,))
        sums = xp.reshape(xp.take(self._sums, rows, axis=0), (batch, -1, *self.shape))
        return smoothed_maxima(xp.sum(sums, axis=1), self.smoothing, False).statistic


class _Tiles:
    """The variables in the order of the pieces, with each version's places within a piece."""

    def __init__(self, statistic: GridCorrelation, pieces: Blocks, within: Array) -> None:
        xp, order = namespace(within), beside(pieces.order.astype(np.int32), within)
        self.x, self.y = statistic.x.take(order), statistic.y.take(order)
        self.spans = [slice(*map(int, ends)) for ends in itertools.pairwise(pieces.bounds)]
        moved = xp.concat([order[None, :], xp.take(within, order, axis=1)])
        self.places = lookup(beside(pieces.places.astype(np.int32), within), moved)

    def sums(self, p: int, q: int, step: int) -> Array:
        """(pairs of versions, K L) for pieces p and q, in every `step`-th pair of versions."""
        xp, (rows, columns) = namespace(self.places), (self.spans[p], self.spans[q])
        versions, shape = self.places.shape[0], (self.x.bins, self.y.bins)
        pair = xp.arange(0, versions**2, step, dtype=xp.int64, device=device_of(self.places))
        across = xp.take(self.places[:, columns], pair % versions, axis=0)
        down = xp.take(self.places[:, rows], pair // versions, axis=0)
        index, top = xp.concat([across, down], axis=1), across.shape[1]
        a, b = both_ways(self.x, rows, columns), both_ways(self.y, rows, columns)
        ways = range(1 if p == q else 2)
        sums = sum(pair_histograms(a[way], b[1 - way], index, shape, top) for way in ways)
        return xp.reshape(sums, (pair.shape[0], -1))

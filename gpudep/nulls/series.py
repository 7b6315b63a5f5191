"""The block null for two time series: cut one into blocks and put them back in another order.

Every join loses some autocorrelation, which leaves the null too narrow. So the number of blocks is
fitted to the two series, and the null is widened by the loss that remains.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.nulls.resampling import PermutationScheme
from gpudep.runtime.arrays import Array, beside, device_of, inverse, lookup, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.runs import owners, run_starts

# Fewer blocks fall back into their own order too often to give a small p-value.
FEWEST_BLOCKS = 6
# More blocks are used while they lose no more than this further share of the null's mean.
AFFORDABLE_LOSS = 0.02
ALL_ROWS_UP_TO = 1024
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def distance_autocorrelation(d: Dissimilarity) -> NDArray[np.float64]:
    """(n,): the mean of each wrapped diagonal of the centred matrix, on the scale of Dcor.

    A long series gives scattered rows, enough that the noise summed over all lags is small.
    """
    xp = namespace(d.points)
    n = d.n
    times = xp.arange(n, dtype=xp.int64, device=device_of(d.points))
    rows = times
    count = min(n, max(ALL_ROWS_UP_TO, 8 * math.isqrt(n)))
    if count < n:  # steps of the golden ratio fall in with no period
        rows = beside((np.arange(count) * GOLDEN_RATIO % 1 * n).astype(np.int64), d.points)
        d = d.take(xp.concat([rows, times]))
    bands = blocks(count, d.points, item_bytes=64 * n)

    def row_centred(band: slice) -> Array:
        block = d.block(band, slice(d.n - n, d.n))
        return block - xp.mean(block, axis=1, keepdims=True)

    column_means = sum(xp.sum(row_centred(band), axis=0) for band in bands) / count
    sums = np.zeros(n)
    squares = np.zeros(n)
    for band in bands:
        later = (rows[band, None] + times) % n
        by_lag = xp.take_along_axis(row_centred(band) - column_means, later, axis=1)
        sums += to_numpy(xp.sum(by_lag, axis=0))
        squares += to_numpy(xp.sum(by_lag * by_lag, axis=0))
    means = sums / count
    level = means[1:].mean()
    spread = math.sqrt(max(squares[1:].mean() / count - level**2, 0))
    if spread <= 1e-7 * abs(means[0]):  # all samples are equally far apart
        return np.zeros(n)
    return np.asarray((means - level) / spread)


@dataclass(frozen=True)
class BlockFit:
    """How many blocks to use, and how to make up for the joins between them."""

    blocks: int
    offset: float  # what the diagonal adds to a biased statistic, which scales about 0
    widening: float
    parted: float  # the share of neighbouring times that the blocks part

    @classmethod
    def of(cls, x: Dissimilarity, y: Dissimilarity, scattered: float = 0.0) -> "BlockFit":
        """The fit, when a share `scattered` of the samples also leaves its block.

        For independent stationary series, biased Dcor has a mean of about the sum over h of
        `terms`. A pair of times h apart escapes k joins with probability (1 - h/n)^k.
        """
        n = x.n
        terms = distance_autocorrelation(x) * distance_autocorrelation(y) / n
        mean = float(terms.sum())
        gap = np.minimum(np.arange(n), np.arange(n, 0, -1)) / n  # h/n, around the circle
        tapered = terms * (1 - gap)  # long gaps are mostly noise

        def loss(count: int) -> float:
            intact = (1 - gap[1:]) ** (count + 1) * (1 - scattered) ** 2
            return float(np.sum(tapered[1:] * (1 - intact)))

        least = loss(FEWEST_BLOCKS)
        # In many dimensions the null is narrow beside its mean, so the same loss shows more.
        affordable = AFFORDABLE_LOSS * mean / max(n * terms[0] / 3, 1)
        count = FEWEST_BLOCKS
        while True:
            more = count + count // 4
            if more > 1.5 * math.sqrt(n) or abs(loss(more) - least) > affordable:
                break
            count = more
        kept = max(mean - loss(count), mean / n)
        widening = mean / kept if mean > kept else 1.0
        return cls(count, float(terms[0]), widening, count / n)

    def widened(self, draws: Array) -> Array:
        """The draws as they would be without the joins.

        In many dimensions MGC's small scales see little but neighbouring times. That lifts the
        whole null above 0, and the lift shrinks with the share of neighbours parted.
        """
        xp = namespace(draws)
        lift = max(float(xp.mean(draws) - 2 * xp.std(draws)), 0.0)
        return draws + xp.maximum((self.widening - 1) * (draws + self.offset), self.parted * lift)


class BlockShuffles:
    """The `PermutationScheme` that closes a series into a circle and cuts it at random places."""

    def __init__(self, plain: PermutationScheme, count: int) -> None:
        self.plain = plain
        self.count = count
        self.n = plain.n
        self.like = plain.like

    def batch(self, resamples: slice) -> Array:
        """The first entries of a permutation say where the blocks start, and in what order."""
        xp = namespace(self.like)
        starts = self.plain.batch(resamples)[:, : self.count]  # (resamples, blocks)
        ascending = xp.sort(starts, axis=1)
        ends = xp.concat([ascending[:, 1:], ascending[:, :1] + self.n], axis=1)
        lengths = xp.take_along_axis(ends - ascending, inverse(xp.argsort(starts, axis=1)), axis=1)
        new_starts = xp.cumulative_sum(lengths, axis=1, dtype=xp.int32) - lengths
        block_of_time = owners(run_starts(xp.reshape(lengths, (-1,))))
        shifts = xp.take(xp.reshape(starts - new_starts, (-1,)), block_of_time)
        times = xp.arange(self.n, dtype=xp.int32, device=device_of(starts))
        sources = xp.reshape(shifts, (-1, self.n))
        sources += times
        sources %= self.n
        return sources


class LagShuffles:
    """A series' `PermutationScheme`, as permutations of the samples that one lag uses."""

    def __init__(self, series: PermutationScheme, used: NDArray[np.bool_]) -> None:
        self.series = series
        self.n = series.n
        self.like = series.like
        self.used = int(used.sum())
        # (n,): the samples that the lag uses, in order, and then the rest.
        self.items = beside(np.argsort(~used, kind="stable").astype(np.int32), series.like)

    def batch(self, resamples: slice) -> Array:
        """(resamples, used) int32. Every lag sees the same rearranged series.

        A sample that the lag does not use gives way to the one that moved into its place.
        """
        xp = namespace(self.like)
        index = self.series.batch(resamples)
        if self.used == self.n:
            return index
        index = lookup(inverse(self.items), xp.take(index, self.items, axis=1))

        def follow(start: Array, steps: Array) -> Array:
            beyond = xp.take_along_axis(steps, xp.maximum(start - self.used, 0), axis=1)
            return xp.where(start < self.used, start, beyond)

        # That one may be unused too. Each round doubles how many such steps are taken at once.
        steps = index[:, self.used :]
        for _ in range((self.n - self.used - 1).bit_length()):
            steps = follow(steps, steps)
        return follow(index[:, : self.used], steps)

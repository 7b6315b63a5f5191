"""The block null for two time series: cut y into blocks and put them back in another order.

Every cut loses some autocorrelation, which leaves the null too narrow. So the number of cuts is
fitted to the two series, and the null is widened by the loss that remains.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.nulls.resampling import PermutationScheme, Shuffles
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    inverse,
    joined,
    lookup,
    namespace,
    on_cuda,
    to_numpy,
)
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import spans, spread, task_spans

# Fewer blocks fall back into their own order too often to give a small p-value.
FEWEST_BLOCKS = 6
# More blocks are used while they lose no more than this further share of the null's mean.
AFFORDABLE_LOSS = 0.02
ALL_ROWS_UP_TO = 1024
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def distance_autocorrelation(d: Dissimilarity) -> NDArray[np.float64]:
    """The mean of each wrapped diagonal of the centred matrix, on the scale of unbiased Dcor.

    A long series gives scattered rows, enough that the noise summed over all lags is small.
    """
    xp, n = namespace(d.points), d.n
    rows = columns = xp.arange(n, dtype=xp.int64, device=device_of(d.points))
    count = min(n, max(ALL_ROWS_UP_TO, 8 * math.isqrt(n)))
    if count < n:  # steps of the golden ratio fall in with no period
        rows = beside((np.arange(count) * GOLDEN_RATIO % 1 * n).astype(np.int64), d.points)
        d = d.take(xp.concat([rows, columns]))
    strips = spans(count, batch_bytes(d.points) // (64 * n))

    def strip(part: slice) -> Array:
        block = d.block(part, slice(d.n - n, d.n))
        return block - xp.mean(block, axis=1, keepdims=True)

    means, diagonals, squares = (xp.zeros_like(columns, dtype=xp.float64) for _ in range(3))
    for part in strips:
        means += xp.sum(strip(part), axis=0) / count
    for part in strips:
        centred = xp.take_along_axis(strip(part) - means, (rows[part, None] + columns) % n, axis=1)
        diagonals += xp.sum(centred, axis=0)
        squares += xp.sum(centred * centred, axis=0)
    profile = to_numpy(diagonals) / count
    level = profile[1:].mean()
    size = math.sqrt(max(float(xp.mean(squares[1:])) / count - level**2, 0))
    return (profile - level) / size if size > 1e-7 * abs(profile[0]) else np.zeros(n)


@dataclass(frozen=True)
class BlockFit:
    """How many blocks to cut, and how to make up for the cuts."""

    blocks: int
    offset: float  # what the diagonal adds to a biased statistic, which scales about 0
    widening: float
    parted: float  # the share of neighbouring times that the cuts part

    @classmethod
    def of(cls, x: Dissimilarity, y: Dissimilarity, scattered: float = 0.0) -> "BlockFit":
        """The fit, when a share `scattered` of y's samples also leaves its block.

        For independent stationary series, biased Dcor has a mean of about the sum over h of
        `terms`. A pair of times h apart escapes k cuts with probability (1 - h/n)^k.
        """
        n = x.n
        terms = distance_autocorrelation(x) * distance_autocorrelation(y) / n
        gap = np.minimum(np.arange(n), np.arange(n, 0, -1)) / n
        mean, tapered = float(terms.sum()), terms * (1 - gap)  # long gaps are mostly noise

        def loss(blocks: int) -> float:
            intact = (1 - gap[1:]) ** (blocks + 1) * (1 - scattered) ** 2
            return float(np.sum(tapered[1:] * (1 - intact)))

        blocks, least = FEWEST_BLOCKS, loss(FEWEST_BLOCKS)
        while (more := blocks + blocks // 4) <= 1.5 * math.sqrt(n):
            if abs(loss(more) - least) > AFFORDABLE_LOSS * mean / max(n * terms[0] / 3, 1):
                break
            blocks = more
        kept = max(mean - loss(blocks), mean / n)
        return cls(blocks, float(terms[0]), mean / kept if mean > kept else 1.0, blocks / n)

    def widened(self, draws: Array) -> Array:
        """The draws as they would be without the cuts.

        In many dimensions MGC's small scales see little but neighbouring times. That lifts the
        whole null above 0, and the lift shrinks with the share of neighbours parted.
        """
        xp = namespace(draws)
        lift = max(float(xp.mean(draws) - 2 * xp.std(draws)), 0.0)
        return draws + xp.clip((self.widening - 1) * (draws + self.offset), min=self.parted * lift)


def _repeated(values: Array, counts: Array) -> Array:
    """Each value `counts` times. Not every CuPy takes an array of counts."""
    xp = namespace(values)
    if xp is np:
        return np.repeat(values, counts)
    ends = xp.cumulative_sum(counts, dtype=xp.int64)
    places = xp.arange(int(ends[-1]), dtype=xp.int64, device=device_of(values))
    return xp.take(values, xp.searchsorted(ends, places, side="right"))


@dataclass(frozen=True)
class BlockShuffles:
    """The `PermutationScheme` that closes a series into a circle and cuts it at random places."""

    n: int
    like: Array
    plain: Shuffles
    blocks: int
    stored: Array | None = None  # every resample, since each lag asks for them again

    @classmethod
    def cutting(cls, plain: Shuffles, blocks: int, count: int) -> "BlockShuffles":
        """`count` rearrangements, with the seed and the device of `plain`."""
        shuffles = cls(plain.n, plain.like, plain, blocks)
        if 16 * count * plain.n > batch_bytes(plain.like):
            return shuffles
        tasks = spans(count, count) if on_cuda(plain.like) else task_spans(count, 1e-8 * plain.n)
        return replace(shuffles, stored=joined(spread(shuffles.batch, tasks)))

    def batch(self, resamples: slice) -> Array:
        """The first entries of a permutation say where the blocks start, and in what order."""
        if self.stored is not None:
            return self.stored[resamples, :]
        xp, n = namespace(self.like), self.n
        starts = self.plain.batch(resamples)[:, : self.blocks]
        order, ascending = xp.argsort(starts, axis=1), xp.sort(starts, axis=1)
        ends = xp.concat([ascending[:, 1:], ascending[:, :1] + n], axis=1)
        lengths = xp.take_along_axis(ends - ascending, xp.argsort(order, axis=1), axis=1)
        moves = starts - (xp.cumulative_sum(lengths, axis=1, dtype=xp.int32) - lengths)
        moves = _repeated(xp.reshape(moves, (-1,)), xp.reshape(lengths, (-1,)))
        times = xp.arange(n, dtype=xp.int32, device=device_of(starts))
        return (xp.reshape(moves, (-1, n)) + times) % n


@dataclass(frozen=True)
class LagShuffles:
    """A series' `PermutationScheme`, as permutations of the samples that one lag uses."""

    n: int
    like: Array
    series: PermutationScheme
    used: int  # how many samples the lag uses
    items: Array  # (n,) int32: those samples in order, then the rest

    @classmethod
    def within(cls, series: PermutationScheme, used: NDArray[np.bool_]) -> "LagShuffles":
        items = beside(np.argsort(~used, kind="stable").astype(np.int32), series.like)
        count = int(used.sum())
        return cls(series.n, series.like, series, count, items)

    def batch(self, resamples: slice) -> Array:
        """(resamples, used) int32. Every lag sees the same rearranged series.

        A sample that the lag does not use gives way to the one that moved into its place.
        """
        xp, used = namespace(self.like), self.used
        index = self.series.batch(resamples)
        if used == self.n:
            return index
        index = lookup(inverse(self.items), xp.take(index, self.items, axis=1))

        def follow(start: Array, steps: Array) -> Array:
            beyond = xp.take_along_axis(steps, xp.clip(start - used, min=0), axis=1)
            return xp.where(start < used, start, beyond)

        steps = index[:, used:]
        for _ in range((self.n - used - 1).bit_length()):
            steps = follow(steps, steps)
        return follow(index[:, :used], steps)

"""Permutation p-values too small to count, by multilevel splitting.

A population of permutations climbs to the observed statistic through a ladder of levels. Each
rung is reached by a good share of the members on the rung below, and the p-value is the product
of those shares. Swaps that stay on the current rung keep the members diverse (Au and Beck, 2001;
Korotkevich et al., 2021, for gene sets).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from gpudep.nulls.permutation import TIE, Permutable
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes

MEMBERS = 128
CLIMBING_SHARE = 0.25
MIXING_STEPS = 3  # on each rung, before members are collected for the next
MOST_STEPS = 300  # on each rung
ACCEPTED_SHARE = 0.4
# An estimate climbs to here and extrapolates the rest, or leaves off early if it is far beyond.
DEEPEST, FAR_BEYOND = math.log(1e-9), math.log(1e-20)
SETTLED = math.log(2e-3)
REPLICATES = 4
FEW_MOVERS = 6


def upper_limit(log_tail: Callable[[float, int], float], floor: float) -> float:
    """An upper limit for a log p-value: twice the mean of several runs, plus 3 standard errors.

    `log_tail(depth, run)` is one run, which may stop once it is below `depth`.
    """
    runs = np.array(threads.spread(lambda run: log_tail(floor - 3, run), range(1, REPLICATES + 1)))
    shares = np.exp(runs - runs.max())
    error = shares.std(ddof=1) / math.sqrt(REPLICATES)
    return float(runs.max() + math.log(2 * shares.mean() + 3 * error))


def log_table_probability(x: Codes, y: Codes, strata: Codes | None) -> float:
    """The log chance that a permutation pairs every value of x with the y that it has now."""

    def factorials(*codes: Codes) -> float:
        cells = np.zeros(len(x), dtype=np.int64) if strata is None else strata
        for code in codes:
            cells = np.unique(cells * len(x) + code, return_inverse=True)[1]
        return float(gammaln(np.bincount(cells) + 1).sum())

    return factorials(x) + factorials(y) - factorials() - factorials(x, y)


@loop
def _swap(
    index: Array, movers: Codes, order: Codes, spans: Codes, draws: Array, lengths: Codes, way: int
) -> None:
    """Make each member's swaps, or undo them the other way. A quarter are of two movers."""
    for member, length in enumerate(lengths):
        for step in range(length):
            swap = step if way > 0 else length - 1 - step
            mover = int(draws[member, swap, 0] * 4 * len(movers))
            among = spans[mover // 4, 2 if mover % 4 else 1]
            i, j = (
                movers[mover // 4],
                order[spans[mover // 4, 0] + int(draws[member, swap, 1] * among)],
            )
            index[member, i], index[member, j] = index[member, j], index[member, i]


@dataclass(frozen=True)
class Population:
    """Splitting for any statistic. Every swap involves one of the `movers`."""

    statistic: Permutable
    shuffles: Shuffles
    strata: Codes | None
    movers: Codes
    seed: tuple[int, ...]
    least: float  # a log probability that the p-value cannot be below

    def log_tail(self, depth: float, run: int) -> float:
        return max(self._climb(run, lambda rungs: rungs[-1][1] < depth)[-1][1], self.least)

    def estimate(self) -> float:
        """The log p-value."""

        def far_enough(rungs: list[tuple[float, float]]) -> bool:
            early = (
                rungs[-1][1] < SETTLED
                and self.least < FAR_BEYOND
                and self._extrapolated(rungs) < FAR_BEYOND
            )
            return early or rungs[-1][1] < DEEPEST

        rungs = self._climb(0, far_enough)
        stuck = rungs[-1][0] < self.statistic.observed - TIE and not far_enough(rungs)
        if stuck and len(self.movers) <= FEW_MOVERS:  # little but the observed table is left
            return self.least
        return max(self._extrapolated(rungs), self.least)

    def _extrapolated(self, rungs: list[tuple[float, float]]) -> float:
        """Log tails fall about linearly in a statistic's root at the slowest, as for counts."""
        (low, at_low), (high, at_high) = rungs[len(rungs) // 3], rungs[-1]
        target = self.statistic.observed - TIE
        if high >= target or high <= low or len(rungs) < 3:
            return at_high
        origin = 2 * rungs[1][0] - rungs[2][0]
        low, high, target = (math.sqrt(max(level - origin, 0)) for level in (low, high, target))
        return at_high + (at_high - at_low) * (target - high) / (high - low)

    def _values(self, index: NDArray[np.int32]) -> NDArray[np.float64]:
        like = self.shuffles.bounds
        most = batch_bytes(like) // (self.statistic.resample_bytes + 1)
        return np.concatenate(
            threads.spread(
                lambda part: to_numpy(self.statistic.permuted(beside(index[part], like))),
                threads.spans(len(index), most),
            )
        )

    @cached_property
    def _partners(self) -> tuple[Codes, Codes]:
        """Positions by stratum with the movers first, and each mover's (start, movers, size)."""
        strata = np.zeros(self.shuffles.n, dtype=np.intp) if self.strata is None else self.strata
        resting = np.ones(len(strata), dtype=bool)
        resting[self.movers] = False
        own, sizes = strata[self.movers], np.bincount(strata)
        spans = (np.cumsum(sizes) - sizes)[own], np.bincount(own)[own], sizes[own]
        return np.lexsort((resting, strata)), np.stack(spans, axis=1)

    def _climb(
        self, run: int, far_enough: Callable[[list[tuple[float, float]]], bool]
    ) -> list[tuple[float, float]]:
        """The rungs: each one's level, and the log probability of reaching it."""
        g = np.random.default_rng([*self.seed, run])
        start = replace(self.shuffles, seed=(int(g.integers(1 << 32)), int(g.integers(1 << 32))))
        index = np.array(to_numpy(start.batch(slice(0, MEMBERS))))
        values, target = self._values(index), self.statistic.observed - TIE
        rungs, size = [(-math.inf, 0.0)], float(len(self.movers))

        def step() -> None:
            nonlocal size
            draws = g.random((MEMBERS, 1 + int(size), 2))
            lengths = 1 + (size * g.random(MEMBERS)).astype(np.intp)
            moves = self.movers, *self._partners, draws, lengths
            _swap(index, *moves, 1)
            moved = self._values(index)
            accepted = moved >= rungs[-1][0]
            lengths[accepted], values[accepted] = 0, moved[accepted]
            _swap(index, *moves, -1)
            size *= math.exp(2 * (accepted.mean() - ACCEPTED_SHARE))
            size = min(max(size, 1.0), 2 * len(self.movers))

        while rungs[-1][0] < target and rungs[-1][1] > self.least and not far_enough(rungs):
            for _ in range(MIXING_STEPS * (len(rungs) > 1)):
                step()
            level = min(target, float(np.quantile(values, 1 - CLIMBING_SHARE)) + TIE)
            found: list[tuple[NDArray[np.int32], NDArray[np.float64]]] = []
            climbed = 0
            while climbed < MEMBERS * 0.7 and len(found) < MOST_STEPS:
                step()
                above = values >= level
                found.append((index[above], values[above]))
                climbed += len(found[-1][1])
            if not climbed:
                break
            rungs.append((level, rungs[-1][1] + math.log(climbed / (MEMBERS * len(found)))))
            kept = ((np.arange(MEMBERS) + g.random()) * climbed / MEMBERS).astype(np.intp)
            index, values = (np.concatenate(part)[kept] for part in zip(*found, strict=True))
        return rungs

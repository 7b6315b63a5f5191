"""Permutation p-values too small to count, by multilevel splitting.

A population of permutations climbs to the observed statistic through a ladder of levels. Each
rung is reached by a good share of the members on the rung below, and the p-value is the product
of those shares. Swaps that stay on the current rung keep the members diverse (Au and Beck, 2001;
Korotkevich et al., 2021, for gene sets).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from gpudep.nulls.permutation import TIE, Permutable
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.primitives.cpu.chain_sums import at
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, joined, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes

MEMBERS = 128
CLIMBING_SHARE = 0.25
MIXING_STEPS = 3  # on each rung, before members are collected for the next
COLLECTED = 0.7
MOST_STEPS = 300  # on each rung
ACCEPTED_SHARE = 0.4
# An estimate climbs to here and extrapolates the rest, or leaves off early if it is far beyond.
DEEPEST, FAR_BEYOND = math.log(1e-9), math.log(1e-20)
SETTLED = math.log(2e-3)
REPLICATES = 4
FEW_MOVERS = 6
GOLDEN, HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Moves(NamedTuple):
    order: Codes  # positions by stratum, with the movers first in each
    spans: Codes  # (movers, 4): its position, and its stratum's start, movers and size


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


@inline
def scrambled(state: Any) -> Any:
    """SplitMix64's bits. Its state goes up in steps of GOLDEN."""
    bits = (state ^ (state >> at(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> at(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> at(31))


@inline
def below(bits: Any, bound: Any) -> Any:
    """An integer below `bound`, from the upper half of `bits`."""
    return (bits >> HALF) * bound >> HALF


@tight_loop
def _swap(index: Array, which: Array, moves: Moves, seed: int, size: float, undo: bool) -> None:
    """Make, or undo, up to `size` + 1 swaps in these members. A quarter are of two movers."""
    order, spans = moves
    for member in range(len(index)):
        start = scrambled(at(seed) + at(member << 40))
        length = 1 + int(size * (start >> HALF) / (1 << 32))
        for step in range(length if which[member] else 0):
            bits = scrambled(start + at(length - 1 - step if undo else step) * GOLDEN)
            pick = below(bits, at(4 * len(spans)))
            mover = pick >> at(2)
            among = at(spans[mover, 3 if pick & at(3) else 2])
            i = at(spans[mover, 0])
            j = at(order[at(spans[mover, 1]) + below(bits << HALF, among)])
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

    @cached_property
    def _batches(self) -> list[slice]:
        most = batch_bytes(self.shuffles.bounds) // (self.statistic.resample_bytes + 1)
        return threads.spans(MEMBERS, most)

    def _values(self, index: NDArray[np.int32]) -> NDArray[np.float64]:
        def values(part: slice) -> NDArray[np.float64]:
            return to_numpy(self.statistic.permuted(beside(index[part], self.shuffles.bounds)))

        return (
            values(slice(None))
            if len(self._batches) == 1
            else joined(threads.spread(values, self._batches))
        )

    @cached_property
    def _moves(self) -> Moves:
        strata = np.zeros(self.shuffles.n, dtype=np.intp) if self.strata is None else self.strata
        resting = np.ones(len(strata), dtype=bool)
        resting[self.movers] = False
        own, sizes = strata[self.movers], np.bincount(strata)
        spans = self.movers, (np.cumsum(sizes) - sizes)[own], np.bincount(own)[own], sizes[own]
        return Moves(np.lexsort((resting, strata)), np.stack(spans, axis=1))

    def _climb(
        self, run: int, far_enough: Callable[[list[tuple[float, float]]], bool]
    ) -> list[tuple[float, float]]:
        """The rungs: each one's level, and the log probability of reaching it."""
        g, everyone = np.random.default_rng([*self.seed, run]), np.ones(MEMBERS, dtype=bool)
        *words, seed = g.integers(1 << 32, size=3).tolist()
        start = replace(self.shuffles, seed=(words[0], words[1]))
        index = np.array(to_numpy(start.batch(slice(0, MEMBERS))))
        values, target = self._values(index), self.statistic.observed - TIE
        rungs, size = [(-math.inf, 0.0)], float(len(self.movers))

        def step() -> None:
            nonlocal size, seed, values
            seed += 1
            _swap(index, everyone, self._moves, seed, size, False)
            moved = self._values(index)
            refused = moved < rungs[-1][0]
            _swap(index, refused, self._moves, seed, size, True)
            values = np.where(refused, values, moved)
            size *= math.exp(2 * (1 - np.count_nonzero(refused) / MEMBERS - ACCEPTED_SHARE))
            size = min(max(size, 1.0), 2.0 * len(self.movers))

        while rungs[-1][0] < target and rungs[-1][1] > self.least and not far_enough(rungs):
            for _ in range(MIXING_STEPS * (len(rungs) > 1)):
                step()
            level = min(target, np.sort(values)[int((1 - CLIMBING_SHARE) * MEMBERS)] + TIE)
            found: list[tuple[NDArray[np.int32], NDArray[np.float64]]] = []
            climbed = 0
            while climbed < MEMBERS * COLLECTED and len(found) < MOST_STEPS:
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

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

from gpudep.nulls.arrangements import arrangements, log_table_probability
from gpudep.nulls.permutation import TIE, Permutable
from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.primitives.cpu.chain_lanes import at
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes

MEMBERS = 256
MIXING_STEPS = 2  # on each rung, before members are collected for the next
MOST_STEPS = 150  # on each rung
ACCEPTED_SHARE = 0.4
# An estimate climbs to here and extrapolates the rest, or leaves off early if it is far beyond.
DEEPEST, FAR_BEYOND = math.log(1e-8), math.log(1e-14)
SETTLED = math.log(2e-3)
FAR_OUT = 30  # standard deviations, from which a quick climb comes first
MOST_ARRANGEMENTS = 8192  # of y's values among the movers, that are all tried
REPLICATES = 4
FEW_MOVERS = 6
GOLDEN, HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


Rungs = list[tuple[float, float]]  # each one's level, and the log probability of reaching it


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
    x: Codes  # of each item's value
    y: Codes
    movers: Codes  # all other items have one value of x
    seed: tuple[int, ...]
    members: int = MEMBERS

    def log_tail(self, depth: float, run: int) -> float:
        if self._exact is not None:
            return self._exact
        rungs = self._climb(*self._start(run), 0.1, lambda rungs: rungs[-1][1] < depth)
        return max(rungs[-1][1], self._least)

    def estimate(self) -> float:
        """The log p-value."""
        if self._exact is not None:
            return self._exact
        g, index, values = self._start(0)
        if self._least < FAR_BEYOND and self._target > values.mean() + FAR_OUT * values.std():
            few = slice(MEMBERS // 4)
            start = index[few].copy(), values[few]
            rungs = self._climb(g, *start, 0.25, lambda rungs: rungs[-1][1] < SETTLED)
            if (log_p := self._extrapolated(rungs)) < FAR_BEYOND:
                return max(log_p, self._least)

        def far_enough(rungs: Rungs) -> bool:
            settled = rungs[-1][1] < SETTLED and self._least < FAR_BEYOND
            return rungs[-1][1] < DEEPEST or (settled and self._extrapolated(rungs) < FAR_BEYOND)

        rungs = self._climb(g, index, values, 0.1, far_enough)
        stuck = rungs[-1][0] < self._target and not far_enough(rungs)
        if stuck and len(self.movers) <= FEW_MOVERS:  # little but the observed table is left
            return self._least
        return max(self._extrapolated(rungs), self._least)

    @cached_property
    def _target(self) -> float:
        return self.statistic.observed - TIE

    @cached_property
    def _least(self) -> float:
        return log_table_probability(self.x, self.y, self.strata)

    @cached_property
    def _strata(self) -> Codes:
        return np.zeros(len(self.x), dtype=np.intp) if self.strata is None else self.strata

    def _extrapolated(self, rungs: Rungs) -> float:
        """Log tails fall about linearly in a statistic's root at the slowest, as for counts."""
        (low, at_low), (high, at_high) = rungs[max(len(rungs) // 3, 1) % len(rungs)], rungs[-1]
        if high >= self._target or high <= low or len(rungs) < 3:
            return at_high
        origin = 2 * rungs[1][0] - rungs[2][0]
        low, high, target = (math.sqrt(level - origin) for level in (low, high, self._target))
        return at_high + (at_high - at_low) * (target - high) / (high - low)

    @cached_property
    def _batch_size(self) -> int:
        return batch_bytes(self.shuffles.bounds) // (self.statistic.resample_bytes + 1)

    def _values(self, index: NDArray[np.int32]) -> NDArray[np.float64]:
        def values(part: slice) -> NDArray[np.float64]:
            return to_numpy(self.statistic.permuted(beside(index[part], self.shuffles.bounds)))

        parts = threads.spans(len(index), self._batch_size)
        return (
            values(parts[0]) if len(parts) == 1 else np.concatenate(threads.spread(values, parts))
        )

    @cached_property
    def _exact(self) -> float | None:
        """The log p-value from every arrangement, if there are few."""
        if len(self.movers) * math.log(self.y.max() + 1) > math.log(MOST_ARRANGEMENTS):
            return None
        each = arrangements(self.movers, self.y, self._strata, MEMBERS)
        chance = sum(chances[self._values(index) >= self._target].sum() for index, chances in each)
        return max(math.log(chance), self._least) if chance else self._least

    @cached_property
    def _moves(self) -> Moves:
        resting = np.ones(len(self.x), dtype=bool)
        resting[self.movers] = False
        own, sizes = self._strata[self.movers], np.bincount(self._strata)
        spans = self.movers, (np.cumsum(sizes) - sizes)[own], np.bincount(own)[own], sizes[own]
        return Moves(np.lexsort((resting, self._strata)), np.stack(spans, axis=1))

    def _start(self, run: int) -> tuple[np.random.Generator, Array, Array]:
        g = np.random.default_rng([*self.seed, run])
        start = replace(self.shuffles, seed=(int(g.integers(1 << 32)), int(g.integers(1 << 32))))
        index = np.array(to_numpy(start.batch(slice(0, self.members))))
        return g, index, self._values(index)

    def _climb(
        self,
        g: np.random.Generator,
        index: Array,
        values: Array,
        share: float,
        far_enough: Callable[[Rungs], bool],
    ) -> Rungs:
        """From these members, in rungs that about this share of them reaches."""
        members, seed, size = len(index), int(g.integers(1 << 32)), float(len(self.movers))
        rungs, everyone = [(-math.inf, 0.0)], np.ones(members, dtype=bool)

        def step() -> None:
            nonlocal size, seed, values
            seed += 1
            _swap(index, everyone, self._moves, seed, size, False)
            moved = self._values(index)
            refused = moved < rungs[-1][0]
            _swap(index, refused, self._moves, seed, size, True)
            values = np.where(refused, values, moved)
            size *= math.exp(2 * (1 - np.count_nonzero(refused) / members - ACCEPTED_SHARE))
            size = min(max(size, 1.5), 2.0 * len(self.movers))

        while rungs[-1][0] < self._target and rungs[-1][1] > self._least and not far_enough(rungs):
            for _ in range(MIXING_STEPS * (len(rungs) > 1)):
                step()
            level = min(self._target, np.sort(values)[int((1 - share) * members)] + TIE)
            found: list[tuple[NDArray[np.int32], NDArray[np.float64]]] = []
            climbed = 0
            while climbed < members / 2 and len(found) < MOST_STEPS:
                step()
                above = values >= level
                found.append((index[above], values[above]))
                climbed += len(found[-1][1])
            if not climbed:
                break
            rungs.append((level, rungs[-1][1] + math.log(climbed / (members * len(found)))))
            kept = ((np.arange(members) + g.random()) * climbed / members).astype(np.intp)
            index, values = (np.concatenate(part)[kept] for part in zip(*found, strict=True))
        return rungs

"""Dcor in linear time: covariances and variances summed over disjoint blocks of samples."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpudep.inference.pairing import Pair
from gpudep.nulls import chi_square
from gpudep.nulls.orbits import Orbits, orbit_null
from gpudep.nulls.permutation import (
    NO_NULL,
    Null,
    permuted_values,
    reserve_distribution,
    sequential_null,
)
from gpudep.nulls.resampling import Shuffles
from gpudep.planning.rules import Choice
from gpudep.primitives.shuffle import Seed, fixed_order, mix
from gpudep.runtime.arrays import Array, beside
from gpudep.runtime.caching import cached_property
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread
from gpudep.statistics.blocks import Blocks, Indices
from gpudep.statistics.dcor.spectrum import Sketch, eigenvalues, sketches
from gpudep.statistics.dcor.statistic import DistanceCovariance

SMALLEST_BLOCK = 8192  # power grows with a block's size, and so does the time
SMALLEST_REMAINDER = 256


def even_bounds(n: int, most: int) -> Indices:
    return Blocks.of(n, most).bounds


def bounds_keeping(n: int, share: float) -> Indices:
    """Where the fewest blocks start that hold this share of all pairs. Only the last is smaller."""
    count = math.ceil(1 / share)
    size = math.ceil(n * (1 + math.sqrt(max(share * count - 1, 0) / max(count - 1, 1))) / count)
    return np.array([*range(0, max(n - SMALLEST_REMAINDER, 1), size), n])


def scattered(pair: Pair, bounds: Indices) -> list[Indices]:
    """The samples of each block, in a fixed random order that keeps each stratum together."""
    order = fixed_order(pair.n)
    if pair.strata is not None:
        turns = fixed_order(int(pair.strata.max()) + 1, 1)[pair.strata]
        order = order[np.argsort(turns[order], kind="stable")]
    return [order[start:stop] for start, stop in pairwise(bounds)]


def within(pair: Pair, members: Indices) -> Pair:
    """x, y and the strata in one block. Its shuffles are still those of the whole."""
    taken = beside(members, pair.x.points)
    part = replace(pair, x=pair.x.take(taken), y=pair.y.take(taken))
    return replace(part, strata=_strata_of(pair, members))


def _strata_of(pair: Pair, members: Indices) -> Indices | None:
    if pair.strata is None:
        return None
    return np.unique(pair.strata[members], return_inverse=True)[1]


def _seed_of(pair: Pair, block: int) -> Seed:
    """Each block has its own resamples."""
    first, second = pair.shuffles.seed
    return mix(first + mix(block)), mix(second ^ block)


class BlockEstimate:
    """Blocks are visited one at a time and forgotten, so memory does not grow with their number.

    `findings` holds what `visit(block, statistic)` returned for each.
    """

    def __init__(
        self,
        pair: Pair,
        bias: bool,
        blocks: Sequence[Indices],
        visit: Callable[[int, DistanceCovariance], Any] = lambda block, part: None,
    ) -> None:
        self.pair = replace(pair, x=replace(pair.x, unit=1.0), y=replace(pair.y, unit=1.0))
        self.bias, self.blocks, self.sizes = bias, blocks, np.array(list(map(len, blocks)))

        def summary(block: int) -> tuple[list[float], Any]:
            part = self._statistic(block, 0)
            x = part.norms[0] * part.x.variable.samples.unit / self.sizes[block]
            y = part.norms[1] * part.y.variable.samples.unit / self.sizes[block]
            return [part.observed, part.covariance, x, y], visit(block, part)

        summaries, self.findings = zip(*self._each(summary, len(blocks), "blocks"), strict=True)
        correlations, covariances, x, y = np.array(summaries).T
        # A block counts by its pairs, unless the blocks are as even as they can be.
        pairs = self.sizes**2.0 if np.ptp(self.sizes) > 1 else np.ones(len(blocks))
        scale = math.sqrt(pairs @ x**2) * math.sqrt(pairs @ y**2)
        self.weights = pairs * (x * y / scale if scale else 1 / pairs.sum())
        self.constant = scale == 0
        self.observed = float(self.weights @ correlations)
        mean = float(np.average(covariances, weights=pairs))
        self.covariance = mean and mean * pair.x.unit * pair.y.unit

    def _each(self, task: Callable[[int], Any], count: int, label: str | None = None) -> list[Any]:
        """Small blocks share the workers between them, and large ones each use them all."""
        if self.sizes.max() <= 2 * SMALLEST_BLOCK:
            return spread(task, range(count), label)
        outcomes = []
        with progress_bar(count, label if count > 8 else None) as advance:
            for block in range(count):
                outcomes.append(task(block))
                advance(1)
        return outcomes

    def _statistic(self, block: int, resamples: int) -> DistanceCovariance:
        part = within(self.pair, self.blocks[block])
        return DistanceCovariance(
            part.x, part.y, bias=self.bias, strata=part.strata, resamples=resamples
        )

    def _shuffles(self, block: int) -> Shuffles:
        pair, members = self.pair, self.blocks[block]
        strata = _strata_of(pair, members)
        return Shuffles.of(len(members), _seed_of(pair, block), pair.x.points, strata)

    def permutation_null(self, n_resamples: int, stop_early: bool) -> Null:
        def draw(resamples: slice) -> Array:
            count = resamples.stop - resamples.start

            def weighted(block: int) -> Array:
                part = self._statistic(block, count)
                values = permuted_values(part, self._shuffles(block), advance, resamples)
                return float(self.weights[block]) * values

            def summed(wave: slice) -> Array:
                return sum(self._each(lambda k: weighted(wave.start + k), wave.stop - wave.start))

            return sum(map(summed, spans(len(self.blocks), max(64, (1 << 22) // count))))

        reserve_distribution(n_resamples, self.pair.x.points)
        with progress_bar(n_resamples * len(self.blocks), "permutations") as advance:
            return sequential_null(draw, self.observed, n_resamples, stop_early)


class MatchedBlocks(BlockEstimate):
    """The unbiased estimate, with what its chi-square null needs."""

    def __init__(self, pair: Pair, bounds: Indices) -> None:
        self.first: list[Sketch] = []  # the blocks are alike, so one gives the spectra

        def concentration(block: int, part: DistanceCovariance) -> float:
            both = [] if part.constant else sketches(part.x, part.y)
            if block == 0:
                self.first = both
            return math.prod(one.concentration for one in both)

        super().__init__(pair, False, scattered(pair, bounds), concentration)
        self.deviations = self.weights / np.sqrt(self.sizes * (self.sizes - 3.0))
        self.deviation = float(np.linalg.norm(self.deviations))

    @property
    def kurtosis(self) -> float:
        """What the check of the data holds against MATCHED_LIMIT."""
        if not self.first:
            return math.inf
        shares = self.deviations / self.deviation
        return float(np.sum(shares**3 * np.array(self.findings) / self.sizes))

    def spectra(self) -> list[Array]:
        return [*eigenvalues(self.first), self.deviations / self.deviation]

    def null(self) -> Null:
        scaled = self.observed / self.deviation
        return chi_square.matched_chi_square(scaled, self.spectra(), 0, self.deviation)

    def bound(self) -> Null:
        if self.constant:
            return Null("chi2", 1.0)
        chi_square.warn_if_dominated(self.kurtosis)
        return chi_square.chi_square_bound(self.observed / self.deviation)


def over_orbits(
    pair: Pair, bias: bool, blocks: Sequence[Indices], n_resamples: int
) -> tuple[BlockEstimate, Null]:
    """The estimate and its null, from orbits within each block."""
    reserve_distribution(n_resamples * len(blocks), pair.x.points)

    def changes(block: int, part: DistanceCovariance) -> Array:
        orbits = Orbits.of(len(blocks[block]), _strata_of(pair, blocks[block]))
        return orbits.changes(part, _seed_of(pair, block), n_resamples)

    estimate = BlockEstimate(pair, bias, blocks, changes)
    total = sum(map(operator.mul, estimate.weights.tolist(), estimate.findings))
    return estimate, orbit_null(estimate.observed, total)


class Blockwise:
    """The block estimate and each of its nulls. The blocks keep `share` of all pairs, or more."""

    def __init__(self, pair: Pair, bias: bool, share: float, n_resamples: int) -> None:
        self.pair = pair
        self.bias = bias
        self.n_resamples = n_resamples
        if share > SMALLEST_BLOCK / pair.n:
            self.bounds = bounds_keeping(pair.n, share)
        else:
            self.bounds = even_bounds(pair.n, SMALLEST_BLOCK)

    @cached_property
    def matched(self) -> MatchedBlocks:
        return MatchedBlocks(self.pair, self.bounds)

    def few_dominate(self) -> bool:
        """The diagonal dominates a biased estimate."""
        return self.bias or self.matched.kurtosis > chi_square.MATCHED_LIMIT

    def test(self, null: Choice) -> tuple[BlockEstimate, Null]:
        if null.name == "subsample":
            raise ValueError(
                f'null="subsample" describes the exact statistic, but at {self.pair.n:,} of these '
                'samples the statistic is estimated from blocks. Use null="auto", or add '
                'method="exact"'
            )
        if null.name == "chi2-matched":
            return self.matched, self.matched.null()
        if null.name == "chi2":
            return self.matched, self.matched.bound()
        blocks = scattered(self.pair, self.bounds)
        if null.name == "orbit-permutation":
            return over_orbits(self.pair, self.bias, blocks, self.n_resamples)
        estimate = BlockEstimate(self.pair, self.bias, blocks)
        if null.name is None:
            return estimate, NO_NULL
        return estimate, estimate.permutation_null(self.n_resamples, null.stops_early)

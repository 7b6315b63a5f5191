"""Which statistic and null `dcor` and `hsic` use. The data decide, never the device."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpudep.inference import block_estimate
from gpudep.inference.block_estimate import BlockEstimate, MatchedBlocks, even_bounds, scattered
from gpudep.inference.pairing import Design, Pair
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls.chi_square import (
    BOUND_LIMIT,
    MATCHED_LIMIT,
    chi_square_bound,
    matched_chi_square,
)
from gpudep.nulls.orbits import BINARY_SECONDS, PASS_RESAMPLES, Orbits, orbit_null
from gpudep.nulls.permutation import (
    ENOUGH_EXCEEDANCES,
    NO_NULL,
    Null,
    permutation_null,
    reserve_distribution,
)
from gpudep.nulls.resampling import others_within
from gpudep.nulls.subsample import check_subsample_options, dcor_subsample_null
from gpudep.runtime.caching import cached_property
from gpudep.statistics.blocks import Indices
from gpudep.statistics.dcov.sketch import eigenvalues, moments, sketches, standardised
from gpudep.statistics.dcov.stratum_effects import effects_cost
from gpudep.statistics.dcov.values import pair_seconds
from gpudep.statistics.distance_covariance import DistanceCovariance, estimated_seconds, values_of

# Estimated seconds on one core.
CHEAP_RESAMPLE = 1e-3
SLOWEST_RESAMPLE = 0.3
SLOWEST_STATISTIC = 20.0
SLOWEST_PASS = 60.0  # over all pairs for the orbits
SHUFFLE_SECONDS = 3e-9  # per sample
WORTH_ORBITS = 500  # the most resamples that they may cost as much as

# Samples.
CHEAPLY_PERMUTED = 3000
# With fewer samples away from the commonest value, the null can be too lumpy for a smooth fit.
FEWEST_OTHERS = 1000
# Each stays in place in one shift of 64, so with fewer, orbits cannot give a small p-value.
FEWEST_SHIFTED = 3

BOUND_WARNING = (
    'null="chi2" may give a p-value that is far too small here: the samples are too few, or a few '
    "of them dominate, as they do with heavy tails, rare values or rare labels. "
    'Use null="auto" or "permutation"'
)


@dataclass(frozen=True)
class Request:
    """The keywords that choose the statistic and its null."""

    bias: bool
    null: str | None
    method: str
    n_resamples: int
    subsample_size: int | None

    def check(self, design: Design) -> None:
        check_flag("bias", self.bias)
        check_choice("null", self.null, ("auto", "permutation", "chi2", "subsample", None))
        check_choice("method", self.method, ("auto", "exact", "blocks"))
        check_count("n_resamples", self.n_resamples)
        grouped = design.strata is not None or design.units is not None
        check_subsample_options(self.null, self.subsample_size, grouped)
        conflicts = {
            "bias=True": self.bias,
            "strata": design.strata is not None,
            "units": design.units is not None,
            'method="blocks"': self.method == "blocks" and self.null == "subsample",
        }
        for name in conflicts:
            if conflicts[name] and self.null in ("chi2", "subsample"):
                raise ValueError(
                    f'null="{self.null}" describes the unbiased statistic of exchangeable '
                    f'samples, so it does not hold with {name}. Use null="auto" or "permutation"'
                )


class Outcome(NamedTuple):
    statistic: DistanceCovariance | BlockEstimate
    null: Null

    @property
    def method(self) -> str:
        return "blocks" if isinstance(self.statistic, BlockEstimate) else "exact"


class Work:
    """A pair's distinct values, and the seconds that its exact statistic and each resample take."""

    def __init__(self, pair: Pair, bias: bool) -> None:
        self.pair = pair
        self.bias = bias
        self.x, self.y = values_of(pair.x, pair.y, bias)
        once, each = estimated_seconds(self.x, self.y)
        self.for_strata = effects_cost(self.x, self.y, pair.strata)
        self.once = once + self.for_strata.once
        self.each = each + self.for_strata.each
        self.dear = self.each + SHUFFLE_SECONDS * pair.n > CHEAP_RESAMPLE

    def exact(self, resamples: int = 0) -> DistanceCovariance:
        strata = self.pair.strata
        return DistanceCovariance(
            self.x, self.y, bias=self.bias, strata=strata, resamples=resamples
        )

    def within(self, members: Indices) -> "Work":
        return Work(block_estimate.within(self.pair, members), self.bias)

    @property
    def wants_matched(self) -> bool:
        """Whether to try the matched chi-square, which then checks the data itself."""
        smooth = min(self.x.others, self.y.others) >= FEWEST_OTHERS
        return smooth and self.pair.strata is None and (self.dear or self.pair.n > CHEAPLY_PERMUTED)

    @cached_property
    def orbits(self) -> Orbits:
        return Orbits.of(self.pair.n, self.pair.strata)

    @property
    def orbit_seconds(self) -> float:
        return self.orbits.seconds(pair_seconds(self.pair.x) + pair_seconds(self.pair.y))

    @property
    def orbits_pay(self) -> bool:
        """Whether they are far cheaper than permutation."""
        most = WORTH_ORBITS * self.each
        least = self.pair.n**2 / 2 * BINARY_SECONDS
        return self.dear and least < most and self.orbit_seconds < most

    @property
    def orbits_keep_power(self) -> bool:
        """Whether they do so in all, and among the strata in which both x and y vary."""
        n = self.pair.n
        strata = np.zeros(n, np.intp) if self.pair.strata is None else self.pair.strata
        others = others_within(strata, self.x.codes, self.y.codes)
        if not self.orbits.keeps_power or others.sum() < FEWEST_SHIFTED:
            return False
        varied = others[strata] > 0
        rest_alone = np.where(varied, strata, len(others) + np.arange(n))
        return bool(varied.all()) or Orbits.of(n, rest_alone).keeps_power

    def _excess(self) -> float:
        """How many times over their limits the statistic and the default null are."""
        statistic = self.once / SLOWEST_STATISTIC
        resample = self.each / SLOWEST_RESAMPLE
        if self.wants_matched or resample <= 1:
            return statistic
        if self.for_strata.overflow > 1:  # a resample is slow only until the strata's rows fit
            resample = self.for_strata.overflow
        if self.orbits_pay and self.orbits_keep_power:
            return max(statistic, min(resample, self.orbit_seconds / SLOWEST_PASS))
        return max(statistic, resample)

    def blocks(self, method: str) -> Indices | None:
        """Where each block starts, or None for all pairs. The null asked for plays no part.

        "auto" keeps as many pairs as the limits allow, so that more samples never mean fewer pairs.
        """
        n = self.pair.n
        if method == "exact":
            return None
        if method == "blocks":
            return even_bounds(n, block_estimate.SMALLEST_BLOCK)
        share = max(1 / max(self._excess(), 1), block_estimate.SMALLEST_BLOCK / n)
        if share >= 1:
            return None
        bounds = block_estimate.bounds_keeping(n, share)
        # Lines, labels and ties can cost as much in blocks as they do whole.
        members = scattered(self.pair, even_bounds(n, int(n * min(share, 0.5))))[0]
        part = self.within(members)
        saving = max(self.once / part.once, self.each / part.each) * len(members) / n
        return bounds if saving > 1.25 and len(bounds) > 2 else None


def correlation_test(pair: Pair, request: Request) -> Outcome:
    work = Work(pair, bool(request.bias))
    bounds = work.blocks(request.method)
    if bounds is None:
        return _over_all_pairs(work, request)
    return _in_blocks(work, bounds, request)


def _over_all_pairs(work: Work, request: Request) -> Outcome:
    """The default is the first that holds and pays: matched chi-square, orbits, permutation."""
    pair, null, n_resamples = work.pair, request.null, request.n_resamples
    if null is None:
        return Outcome(work.exact(), NO_NULL)
    if null == "chi2":
        return _with_bound(work.exact())
    if null == "subsample":
        return _with_subsample(pair, work.exact(), request)

    checked = None
    if null == "auto" and work.wants_matched:
        checked = work.exact()
        if outcome := _with_matched(checked):
            return outcome
    if null == "auto" and work.orbits_pay and work.orbits_keep_power:
        statistic = checked or work.exact()

        def over_orbits(count: int) -> Outcome:
            changes = work.orbits.changes(statistic, pair.shuffles.seed, count)
            return Outcome(statistic, orbit_null(statistic.observed, changes))

        return _after_a_first_pass(over_orbits, pair, n_resamples)
    statistic = work.exact(n_resamples)
    stop_early = null == "auto" and work.dear
    drawn = permutation_null(statistic, pair.shuffles, n_resamples, stop_early=stop_early)
    return Outcome(statistic, drawn)


def _in_blocks(work: Work, bounds: Indices, request: Request) -> Outcome:
    """The same choice of null, for the block estimate."""
    pair, bias, null = work.pair, work.bias, request.null
    if null == "subsample":
        raise ValueError(
            f'null="subsample" describes the exact statistic, but at {pair.n:,} of these samples '
            'the statistic is estimated from blocks. Use null="auto", or add method="exact"'
        )
    if null == "chi2":
        matched = MatchedBlocks(pair, bounds)
        if matched.constant:
            return Outcome(matched, Null("chi2", 1.0))
        if matched.kurtosis > BOUND_LIMIT:
            warnings.warn(BOUND_WARNING, stacklevel=5)
        return Outcome(matched, chi_square_bound(matched.observed / matched.deviation))
    if null == "auto" and work.wants_matched and not bias:
        matched = MatchedBlocks(pair, bounds)
        if law := matched.null():
            return Outcome(matched, law)

    blocks = scattered(pair, bounds)
    if null == "auto" and work.within(blocks[0]).orbits_pay and work.orbits_keep_power:

        def over_orbits(count: int) -> Outcome:
            return Outcome(*block_estimate.over_orbits(pair, bias, blocks, count))

        return _after_a_first_pass(over_orbits, pair, request.n_resamples)
    estimate = BlockEstimate(pair, bias, blocks)
    if null is None:
        return Outcome(estimate, NO_NULL)
    stop_early = null == "auto" and work.dear
    return Outcome(estimate, estimate.permutation_null(request.n_resamples, stop_early))


def _after_a_first_pass(drawn: Callable[[int], Outcome], pair: Pair, n_resamples: int) -> Outcome:
    """Very many resamples are drawn only if one pass leaves the p-value too small to measure.

    That keeps the level: below that size only the whole run can reject, and above it only if the
    one pass would.
    """
    reserve_distribution(n_resamples, pair.x.points)
    if n_resamples > 2 * PASS_RESAMPLES:
        first = drawn(PASS_RESAMPLES)
        if first.null.pvalue > ENOUGH_EXCEEDANCES / PASS_RESAMPLES:
            return first
    return drawn(n_resamples)


def _with_subsample(pair: Pair, statistic: DistanceCovariance, request: Request) -> Outcome:
    draws = request.n_resamples, request.subsample_size
    drawn = dcor_subsample_null(pair.x, pair.y, statistic.observed, pair.shuffles.seed, *draws)
    return Outcome(statistic, replace(drawn, pvalue=1.0) if statistic.constant else drawn)


def _with_bound(statistic: DistanceCovariance) -> Outcome:
    if statistic.constant:
        return Outcome(statistic, Null("chi2", 1.0))
    n, (x, y) = statistic.x.values.n, sketches(statistic.x, statistic.y)
    if x.concentration * y.concentration > BOUND_LIMIT * n:
        warnings.warn(BOUND_WARNING, stacklevel=6)
    return Outcome(statistic, chi_square_bound(n * statistic.observed))


def _with_matched(statistic: DistanceCovariance) -> Outcome | None:
    if statistic.constant:
        return None
    n, (x, y) = statistic.x.values.n, sketches(statistic.x, statistic.y)
    if x.concentration * y.concentration > MATCHED_LIMIT * n:
        return None
    scaled = standardised(statistic.observed, n, x, y)
    return Outcome(statistic, matched_chi_square(scaled, eigenvalues([x, y]), *moments(n, x, y)))

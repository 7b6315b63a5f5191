"""Which statistic and null `dcor` and `hsic` use. The data decide, never the device."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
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
from gpudep.nulls.resampling import Codes, others_within
from gpudep.nulls.subsample import check_subsample_options, dcor_subsample_null
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.blocks import Indices
from gpudep.statistics.dcov.sketch import eigenvalues, moments, sketches, standardised
from gpudep.statistics.dcov.values import Values, pair_seconds
from gpudep.statistics.distance_covariance import DistanceCovariance, estimated_seconds, values_of

# Estimated seconds on one core.
CHEAP_RESAMPLE = 1e-3
SLOWEST_RESAMPLE = 0.3
SLOWEST_STATISTIC = 20.0
SLOWEST_PASS = 60.0  # over all pairs for the orbits, or before permutations that were asked for
SHUFFLE_SECONDS = 3e-9  # per sample
WORTH_ORBITS = 500  # the most resamples that they may cost as much as

# Samples.
CHEAPLY_PERMUTED = 3000
CHEAPLY_PERMUTED_BLOCKS = 10_000
# With fewer samples away from the commonest value, the null can be too lumpy for a smooth fit.
FEWEST_OTHERS = 1000
# Each stays in place in one shift of 64, so with fewer, orbits cannot give a small p-value.
FEWEST_SHIFTED = 3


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
            'method="blocks"': self.method == "blocks",
        }
        for name in conflicts:
            if conflicts[name] and self.null in ("chi2", "subsample"):
                raise ValueError(
                    f'null="{self.null}" describes the exact unbiased statistic of exchangeable '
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
        self.pair, self.bias = pair, bias
        self.y: Values | Dissimilarity
        if pair.units is None:
            self.x, self.y = values_of(pair.x, pair.y, bias)
        else:
            self.x, self.y = Values.of(pair.x, bias), pair.y
        self.once, self.each = estimated_seconds(self.x, self.y)
        self.dear = self.each + SHUFFLE_SECONDS * pair.shuffles.n > CHEAP_RESAMPLE

    def exact(self, resamples: int = 0) -> DistanceCovariance:
        units = self.pair.units
        return DistanceCovariance(self.x, self.y, bias=self.bias, units=units, resamples=resamples)

    def blocks(self, method: str, excess: float = 0, *, permuted: bool = False) -> Indices | None:
        """Where each block starts, or None for all pairs. The null costs `excess` times its limit.

        "auto" keeps as many pairs as the limits allow, so that more samples never mean fewer pairs.
        """
        pair, n = self.pair, self.pair.n
        size = block_estimate.usual_size(pair, permuted)
        if method == "blocks":
            return even_bounds(n, size)
        share = max(1 / max(excess, self.once / SLOWEST_STATISTIC, 1), size / n)
        if method == "exact" or share >= 1:
            return None
        bounds = block_estimate.bounds_keeping(n, share)
        # Lines, labels and ties can cost as much in blocks as they do whole.
        members = scattered(pair, even_bounds(n, int(n * min(share, 0.5))))[0]
        part = Work(block_estimate.within(pair, members), self.bias)
        saving = max(self.once / part.once, self.each / part.each) * len(members) / n
        return bounds if saving > 1.25 and len(bounds) > 2 else None

    def orbits(self) -> tuple[Orbits | None, float]:
        """Orbits and their cost, if they are far cheaper than permutation and as powerful."""
        pair, most = self.pair, WORTH_ORBITS * self.each
        if self.dear and pair.n**2 / 2 * BINARY_SECONDS < most:
            units = None if pair.units is None else to_numpy(pair.units)
            orbits = Orbits.of(pair.y.n, pair.strata, units)
            seconds = orbits.seconds(pair_seconds(pair.x) + pair_seconds(pair.y))
            if seconds < most and orbits.keeps_power and self._evidence_moves(units):
                return orbits, seconds
        return None, float("inf")

    def _evidence_moves(self, units: Codes | None) -> bool:
        """Whether orbits keep their power among the strata in which both x and y vary."""
        n = self.pair.y.n
        strata = np.zeros(n, np.intp) if self.pair.strata is None else self.pair.strata
        sides = [self.x, self.y] if isinstance(self.y, Values) else [Values.of(self.y, True)]
        others = others_within(strata, *(side.codes for side in sides))
        if others.sum() < FEWEST_SHIFTED:
            return False
        if (varied := others[strata] > 0).all():
            return True
        return Orbits.of(n, np.where(varied, strata, len(others) + np.arange(n)), units).keeps_power


def correlation_test(pair: Pair, request: Request) -> Outcome:
    bias, null, method = bool(request.bias), request.null, request.method
    if method == "blocks" and (null != "auto" or pair.n <= CHEAPLY_PERMUTED_BLOCKS):
        return _in_fixed_blocks(pair, request)
    work = Work(pair, bias)
    if null == "auto":
        return _with_best_null(work, method, request.n_resamples)
    if null == "chi2":
        return _with_bound(work.exact())
    if null == "subsample":
        statistic, draws = work.exact(), (request.n_resamples, request.subsample_size)
        drawn = dcor_subsample_null(pair.x, pair.y, statistic.observed, pair.shuffles.seed, *draws)
        return Outcome(statistic, replace(drawn, pvalue=1.0) if statistic.constant else drawn)
    if null == "permutation":
        if method == "auto" and (work.once > SLOWEST_PASS or work.each > SLOWEST_RESAMPLE):
            return _in_fixed_blocks(pair, request)
        statistic = work.exact(request.n_resamples)
        return Outcome(statistic, permutation_null(statistic, pair.shuffles, request.n_resamples))
    if (bounds := work.blocks(method)) is None:
        return Outcome(work.exact(), NO_NULL)
    return Outcome(BlockEstimate(pair, bias, scattered(pair, bounds)), NO_NULL)


def _with_best_null(work: Work, method: str, n_resamples: int) -> Outcome:
    """The first that holds and is worth it: the matched chi-square, orbits, or permutation."""
    pair, bias, statistic = work.pair, work.bias, None
    smooth = isinstance(work.y, Values) and min(work.x.others, work.y.others) >= FEWEST_OTHERS
    if smooth and pair.strata is None and (work.dear or pair.n > CHEAPLY_PERMUTED):
        if (bounds := work.blocks(method)) is None:
            statistic = work.exact()
            if outcome := _with_matched(statistic):
                return outcome
        elif not bias and (null := (estimate := MatchedBlocks(pair, bounds)).null()):
            return Outcome(estimate, null)

    orbits, seconds = work.orbits()
    if orbits:
        bounds = work.blocks(method, seconds / SLOWEST_PASS)
        return _with_orbits(work, orbits, bounds, statistic, n_resamples)

    if (bounds := work.blocks(method, work.each / SLOWEST_RESAMPLE, permuted=True)) is not None:
        # Each round of resamples centres the blocks again, which can cost more than stopping saves.
        stop_early = method == "blocks" or 2 * ENOUGH_EXCEEDANCES * work.each > work.once
        blocks = BlockEstimate(pair, bias, scattered(pair, bounds))
        return Outcome(blocks, blocks.permutation_null(n_resamples, stop_early))
    statistic = work.exact(n_resamples)
    drawn = permutation_null(statistic, pair.shuffles, n_resamples, stop_early=work.dear)
    return Outcome(statistic, drawn)


def _with_orbits(
    work: Work,
    orbits: Orbits,
    bounds: Indices | None,
    statistic: DistanceCovariance | None,
    n_resamples: int,
) -> Outcome:
    """Very many resamples are drawn only if one pass leaves the p-value too small to measure.

    That keeps the level: below that size only the whole run can reject, and above it only if the
    one pass would.
    """
    pair, bias = work.pair, work.bias
    reserve_distribution(n_resamples, pair.x.points)
    if pair.units is not None:
        pair = replace(pair, y=pair.y.take(pair.units), units=None)

    def drawn(count: int) -> Outcome:
        nonlocal statistic
        if bounds is not None:
            return Outcome(*block_estimate.over_orbits(pair, bias, bounds, orbits, count))
        statistic = statistic or DistanceCovariance(work.x, pair.y, bias=bias)
        changes = orbits.changes(statistic, pair.shuffles.seed, count)
        return Outcome(statistic, orbit_null(statistic.observed, changes))

    if n_resamples > 2 * PASS_RESAMPLES:
        first = drawn(PASS_RESAMPLES)
        if first.null.pvalue > ENOUGH_EXCEEDANCES / PASS_RESAMPLES:
            return first
    return drawn(n_resamples)


def _in_fixed_blocks(pair: Pair, request: Request) -> Outcome:
    bounds = even_bounds(pair.n, block_estimate.usual_size(pair, request.null is not None))
    estimate = BlockEstimate(pair, bool(request.bias), scattered(pair, bounds))
    if request.null is None:
        return Outcome(estimate, NO_NULL)
    return Outcome(estimate, estimate.permutation_null(request.n_resamples, stop_early=False))


def _with_bound(statistic: DistanceCovariance) -> Outcome:
    if statistic.constant:
        return Outcome(statistic, Null("chi2", 1.0))
    n, (x, y) = statistic.x.values.n, sketches(statistic.x, statistic.y)
    if x.concentration * y.concentration > BOUND_LIMIT * n:
        warnings.warn(
            'null="chi2" may give a p-value that is far too small here: the samples are too few, '
            "or a few of them dominate, as they do with heavy tails, rare values or rare labels. "
            'Use null="auto" or "permutation"',
            stacklevel=5,
        )
    return Outcome(statistic, chi_square_bound(n * statistic.observed))


def _with_matched(statistic: DistanceCovariance) -> Outcome | None:
    if statistic.constant:
        return None
    n, (x, y) = statistic.x.values.n, sketches(statistic.x, statistic.y)
    if x.concentration * y.concentration > MATCHED_LIMIT * n:
        return None
    scaled = standardised(statistic.observed, n, x, y)
    return Outcome(statistic, matched_chi_square(scaled, eigenvalues([x, y]), *moments(n, x, y)))

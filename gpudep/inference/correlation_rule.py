"""Which statistic and null `dcor` and `hsic` use. The data decide, never the device."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpudep.inference.block_correlation import PERMUTED_BLOCK, SINGLE_PASS_BLOCK, BlockCorrelation
from gpudep.inference.pairing import Design, Pair
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls.chi_square import (
    BOUND_LIMIT,
    MATCHED_LIMIT,
    chi_square_bound,
    matched_chi_square,
)
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.subsample import check_subsample_options, dcor_subsample_null
from gpudep.statistics.dcov.sketch import eigenvalues, sketches, standardised
from gpudep.statistics.dcov.values import Values
from gpudep.statistics.distance_covariance import DistanceCovariance, estimated_seconds, values_of

# Estimated seconds on one core.
CHEAP_RESAMPLE = 1e-3
SLOWEST_RESAMPLE = 0.3
SLOWEST_STATISTIC = 60.0
SHUFFLE_SECONDS = 3e-9  # per sample

CHEAPLY_PERMUTED_BLOCKS = 10_000  # samples
# With fewer samples away from the commonest value, the null can be too lumpy for a smooth fit.
FEWEST_OTHERS = 1000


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
    statistic: DistanceCovariance | BlockCorrelation
    null: Null

    @property
    def method(self) -> str:
        return "blocks" if isinstance(self.statistic, BlockCorrelation) else "exact"


def correlation_test(pair: Pair, request: Request) -> Outcome:
    bias, null, automatic = bool(request.bias), request.null, request.method == "auto"
    may_match = null == "auto" and pair.strata is None and pair.units is None
    if request.method == "blocks":
        return _in_blocks(pair, request, may_match and pair.n > CHEAPLY_PERMUTED_BLOCKS)
    x, y = (
        values_of(pair.x, pair.y, bias) if pair.units is None else (Values.of(pair.x, bias), pair.y)
    )

    def exact(resamples: int) -> DistanceCovariance:
        return DistanceCovariance(x, y, bias=bias, units=pair.units, resamples=resamples)

    if null == "chi2":
        return _with_bound(exact(0))
    if null == "subsample":
        statistic, draws = exact(0), (request.n_resamples, request.subsample_size)
        drawn = dcor_subsample_null(pair.x, pair.y, statistic.observed, pair.shuffles.seed, *draws)
        return Outcome(statistic, replace(drawn, pvalue=1.0) if statistic.constant else drawn)
    once, each = estimated_seconds(x, y)
    if automatic and once > SLOWEST_STATISTIC:
        return _in_blocks(pair, request, may_match)
    if null is None:
        return Outcome(exact(0), NO_NULL)
    dear = each + SHUFFLE_SECONDS * pair.shuffles.n > CHEAP_RESAMPLE
    smooth = isinstance(y, Values) and min(x.others, y.others) >= FEWEST_OTHERS
    if may_match and dear and smooth and (outcome := _with_matched(exact(0))):
        return outcome
    if automatic and each > SLOWEST_RESAMPLE:
        return _in_blocks(pair, request, False)
    statistic, stop_early = exact(request.n_resamples), null == "auto" and dear
    drawn = permutation_null(statistic, pair.shuffles, request.n_resamples, stop_early=stop_early)
    return Outcome(statistic, drawn)


def _in_blocks(pair: Pair, request: Request, may_match: bool) -> Outcome:
    bias, null = bool(request.bias), request.null
    if may_match and not bias:
        statistic = BlockCorrelation(pair, bias, SINGLE_PASS_BLOCK, sketched=True)
        if matched := statistic.matched_null():
            return Outcome(statistic, matched)
    once = null is None or pair.units is not None
    statistic = BlockCorrelation(pair, bias, SINGLE_PASS_BLOCK if once else PERMUTED_BLOCK)
    if null is None:
        return Outcome(statistic, NO_NULL)
    stop_early = null == "auto" and pair.n > CHEAPLY_PERMUTED_BLOCKS
    return Outcome(statistic, statistic.permutation_null(request.n_resamples, stop_early))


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
        return Outcome(statistic, Null("chi2-matched", 1.0))
    n, (x, y) = statistic.x.values.n, sketches(statistic.x, statistic.y)
    if x.concentration * y.concentration > MATCHED_LIMIT * n:
        return None
    scaled = standardised(statistic.observed, n, x, y)
    return Outcome(statistic, matched_chi_square(scaled, eigenvalues([x, y])))

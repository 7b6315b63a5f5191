"""Whether x and y are independent given covariates. `planning.conditional` has the rules."""

import warnings

import numpy as np

from gpudep.geometry.covariates.conditioning import Residuals, conditioned, shared_misfit
from gpudep.geometry.covariates.fitted_strata import fitted_strata
from gpudep.geometry.covariates.regression import Regression, check_degrees
from gpudep.geometry.measure import Measure
from gpudep.inference.dcor_run import DcorOptions
from gpudep.inference.pairing import Pair
from gpudep.inference.results import DcorResult, null_fields
from gpudep.nulls.chi_square import matched_chi_square
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.planning.conditional import METHOD, NULLS, Facts
from gpudep.planning.rules import Plan, choose
from gpudep.runtime.arrays import beside, to_numpy
from gpudep.runtime.groups import or_one_group
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.dcor.adjusted import AdjustedCovariance, Studentised

MISFIT = 3.0  # a z-score, which a good fit exceeds about once in a thousand tests


def conditional_test(
    name: str, pair: Pair, measures: tuple[Measure, ...], options: DcorOptions
) -> DcorResult:
    assert pair.covariates is not None
    if options.bias or options.method != "auto" or options.null in ("chi2", "subsample"):
        raise ValueError(
            'with covariates, bias must be False, method "auto", and null "auto", "permutation" '
            "or None"
        )
    strata = or_one_group(pair.strata, pair.n)
    check_degrees(strata, pair.covariates.columns.shape[1], pair.covariates)
    z = beside(pair.covariates.columns, pair.x.points)
    residuals = conditioned([pair.x, pair.y], measures, z, strata)
    statistic = AdjustedCovariance(residuals)

    x_rank = residuals.x.shape[1]
    y_rank = residuals.y.shape[1]
    null = choose(NULLS, Facts(pair.n, x_rank * y_rank, statistic.dominance()), options.null)
    drawn = NO_NULL
    if null.name == "chi2-matched":
        drawn = _matched(statistic)
    elif null.name == "permutation":
        drawn = _permuted(statistic, residuals, pair, options.n_resamples, null.stops_early)

    misfit = shared_misfit(residuals, z, strata)
    if misfit > MISFIT:
        warnings.warn(
            "the covariates act on both variables in a way that the basis missed, so the p-value "
            "may be too small. Add a covariate that describes that effect, or use strata",
            stacklevel=4,
        )
    facts = (
        f"{pair.n:,} samples, and {z.shape[1]} columns of covariates. Cross-validation chose "
        f"{residuals.terms} terms. x has {x_rank} coordinates, and y has {y_rank}. The check of "
        f"the fit {'failed' if misfit > MISFIT else 'passed'}: neighbours in the covariates share "
        f"the dependence with a z-score of {misfit:.1f}, and the limit is {MISFIT:g}"
    )
    degrees = float(np.sum(to_numpy(residuals.kept)))
    return DcorResult(
        test=f"{name} given covariates",
        statistic=statistic.observed,
        # A centred matrix of distances is -2ΦΦᵀ.
        covariance=4 * statistic.excess / degrees**2 * pair.x.unit * pair.y.unit,
        **pair.sizes,
        method=str(METHOD.name),
        _plan=Plan(METHOD, null, facts),
        **null_fields(drawn, pair.home),
    )


def _matched(statistic: AdjustedCovariance) -> Null:
    weights = statistic.weights()
    size = float(np.linalg.norm(weights))
    return matched_chi_square(statistic.excess / size, [weights / size], unit=size / statistic.norm)


def _permuted(
    statistic: AdjustedCovariance, residuals: Residuals, pair: Pair, count: int, stop_early: bool
) -> Null:
    """Within cells of the strata, in each of which x and y have about one distribution."""
    strata = or_one_group(pair.strata, pair.n)
    cells = fitted_strata(to_numpy(residuals.fitted), Regression.on(strata))
    shuffles = Shuffles.of(pair.n, pair.shuffles.seed, residuals.x, cells)
    studentised = Studentised(statistic, cells, strata)
    with serial_blas():
        return permutation_null(studentised, shuffles, count, stop_early=stop_early)

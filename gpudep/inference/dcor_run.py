"""Carrying out the plan of `dcor`, `hsic` and the energy tests. `planning.dcor` has the rules."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpudep.inference.pairing import Design, Pair
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls.chi_square import chi_square_bound, matched_chi_square
from gpudep.nulls.embedded import embedded_orbit_null, embedded_permutation_null
from gpudep.nulls.orbits import Orbits, orbit_null, orbits_keep_power
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.subsample import check_subsample_options
from gpudep.planning.dcor import BOUND_DOMINANCE, METHODS, NULLS, Facts, method_meant
from gpudep.planning.rules import Choice, Plan, Rule, choose
from gpudep.runtime.groups import Codes
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions
from gpudep.statistics.dcor.embedded import EmbeddedCovariance
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.variable import Variable, variables

Covariance = DistanceCovariance | EmbeddedCovariance


@dataclass(frozen=True)
class DcorOptions:
    """The keywords that choose the statistic and its null."""

    null: str | None
    n_resamples: int
    method: str = "auto"
    bias: bool = False
    subsample_size: int | None = None

    def check(self, design: Design) -> None:
        check_flag("bias", self.bias)
        check_choice("null", self.null, ("auto", "permutation", "chi2", "subsample", None))
        check_choice("method", self.method, ("auto", "exact", "embedding", "blocks"))
        check_count("n_resamples", self.n_resamples)
        check_subsample_options(self.null, self.subsample_size, grouped=False)
        conflicts = {
            "bias=True": self.bias,
            "strata": design.strata is not None,
            "units": design.units is not None,
        }
        for name in conflicts:
            if conflicts[name] and self.null == "chi2":
                raise ValueError(
                    'null="chi2" describes the unbiased statistic of exchangeable '
                    f'samples, so it does not hold with {name}. Use null="auto" or "permutation"'
                )


class DcorOutcome(NamedTuple):
    statistic: Covariance
    null: Null
    plan: Plan


def facts_of(x: Variable, y: Variable, strata: Codes | None) -> Facts:
    sizes = None if strata is None else np.unique(strata, return_counts=True)[1]
    return Facts(x.shape, y.shape, sizes, cache(partial(orbits_keep_power, x, y, strata)))


def correlation_test(
    pair: Pair, options: DcorOptions, nulls: Sequence[Rule[Facts]] = NULLS
) -> DcorOutcome:
    """Choose the method, then one of the `nulls`, and run them.

    The embeddings and the statistic are made once, when a rule or the test first needs them.
    """
    bias = bool(options.bias)
    x, y = variables(pair.x, pair.y, bias)
    embeddings = cache(lambda: (Eigenfunctions.of(x), Eigenfunctions.of(y)))
    facts = facts_of(x, y, pair.strata)
    facts = replace(facts, held=lambda: min(side.held for side in embeddings()))
    method = choose(METHODS, facts, method_meant(options.method, pair.n))
    embedded = method.name == "embedding"

    @cache
    def prepared(resamples: int) -> Covariance:
        if embedded:
            return EmbeddedCovariance(*embeddings(), bias, pair.strata)
        return DistanceCovariance(x, y, bias=bias, strata=pair.strata, resamples=resamples)

    def dominance() -> float:
        law = prepared(0).limit_law
        return math.inf if law is None else law.dominance

    facts = replace(facts, dominance=dominance, embedded=embedded)
    null = choose(nulls, facts, "auto" if options.null == "subsample" else options.null)
    permutes_pairs = null.name == "permutation" and not embedded
    statistic = prepared(options.n_resamples if permutes_pairs else 0)
    drawn = _null(statistic, null, pair, options.n_resamples)
    return DcorOutcome(statistic, drawn, Plan(method, null, str(facts)))


def _null(statistic: Covariance, null: Choice, pair: Pair, n_resamples: int) -> Null:
    seed = pair.shuffles.seed
    if null.name is None:
        return NO_NULL
    if null.name == "permutation":
        if isinstance(statistic, EmbeddedCovariance):
            return embedded_permutation_null(statistic, seed, n_resamples, null.stops_early)
        return permutation_null(statistic, pair.shuffles, n_resamples, stop_early=null.stops_early)
    if null.name == "orbit-permutation":
        if isinstance(statistic, EmbeddedCovariance):
            return embedded_orbit_null(statistic, seed, n_resamples)
        changes = Orbits.of(pair.n, pair.strata).changes(statistic, seed, n_resamples)
        return orbit_null(statistic.observed, changes)

    law = statistic.limit_law
    if law is None:  # x or y is constant
        return Null(null.name, 1.0)
    if null.name == "chi2-matched":
        scaled = law.standardised(statistic.observed)
        return matched_chi_square(scaled, law.spectra(), law.mean, law.unit)
    if law.dominance > BOUND_DOMINANCE:
        warnings.warn(
            'null="chi2" may give a p-value that is far too small here: the samples are too few, '
            "or a few of them dominate, as they do with heavy tails, rare values or rare labels. "
            'Use null="auto" or "permutation"',
            stacklevel=5,
        )
    return chi_square_bound(law.size * statistic.observed)

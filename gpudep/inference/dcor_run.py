"""Carrying out the plan of `dcor`, `hsic` and the energy tests. `planning.dcor` has the rules."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from gpudep.geometry.strata import Indices
from gpudep.inference.block_estimate import BlockEstimate, Blockwise
from gpudep.inference.pairing import Design, Pair
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls import chi_square
from gpudep.nulls.orbits import Orbits, orbit_null, orbits_keep_power
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.subsample import check_subsample_options, dcor_subsample_null
from gpudep.planning.dcor import METHODS, NULLS, Facts
from gpudep.planning.rules import Choice, Plan, choose
from gpudep.runtime.caching import cached_property
from gpudep.statistics.dcor import spectrum
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.variable import Variable, variables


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


@dataclass(frozen=True)
class Outcome:
    statistic: DistanceCovariance | BlockEstimate
    null: Null
    plan: Plan


def facts_of(x: Variable, y: Variable, strata: Indices | None) -> Facts:
    sizes = None if strata is None else np.unique(strata, return_counts=True)[1]
    return Facts(x.shape, y.shape, sizes, cache(partial(orbits_keep_power, x, y, strata)))


def correlation_test(pair: Pair, request: Request) -> Outcome:
    """Choose the method, then the null, and run them."""
    bias = bool(request.bias)
    x, y = variables(pair.x, pair.y, bias)
    facts = facts_of(x, y, pair.strata)

    method = choose(METHODS, facts, request.method)
    estimator: AllPairs | Blockwise
    if method.name == "exact":
        estimator = AllPairs(pair, x, y, request)
    else:
        share = 1 / facts.excess if request.method == "auto" else 0.0
        estimator = Blockwise(pair, bias, share, request.n_resamples)

    null = choose(NULLS, replace(facts, few_dominate=estimator.few_dominate), request.null)
    statistic, drawn = estimator.test(null)
    return Outcome(statistic, drawn, Plan(method, null, str(facts)))


class AllPairs:
    """The exact statistic, and each of its nulls."""

    def __init__(self, pair: Pair, x: Variable, y: Variable, request: Request) -> None:
        self.pair = pair
        self.request = request
        self.prepared = partial(
            DistanceCovariance, x, y, bias=bool(request.bias), strata=pair.strata
        )

    @cached_property
    def statistic(self) -> DistanceCovariance:
        return self.prepared()

    @cached_property
    def sketches(self) -> list[spectrum.Sketch]:
        return spectrum.sketches(self.statistic.x, self.statistic.y)

    @property
    def dominance(self) -> float:
        x, y = self.sketches
        return spectrum.dominance(x, y, self.pair.n)

    def few_dominate(self) -> bool:
        return self.statistic.constant or self.dominance > chi_square.MATCHED_LIMIT

    def test(self, null: Choice) -> tuple[DistanceCovariance, Null]:
        if null.name == "permutation":
            resamples = self.request.n_resamples
            statistic = self.prepared(resamples=resamples)
            scheme = self.pair.shuffles
            drawn = permutation_null(statistic, scheme, resamples, stop_early=null.stops_early)
            return statistic, drawn
        nulls = {
            None: lambda: NO_NULL,
            "chi2-matched": self._matched,
            "orbit-permutation": self._orbits,
            "chi2": self._bound,
            "subsample": self._subsample,
        }
        return self.statistic, nulls[null.name]()

    def _matched(self) -> Null:
        x, y = self.sketches
        mean, unit = spectrum.moments(self.pair.n, x, y)
        scaled = (self.statistic.observed - mean) / unit
        return chi_square.matched_chi_square(scaled, spectrum.eigenvalues([x, y]), mean, unit)

    def _orbits(self) -> Null:
        orbits = Orbits.of(self.pair.n, self.pair.strata)
        changes = orbits.changes(self.statistic, self.pair.shuffles.seed, self.request.n_resamples)
        return orbit_null(self.statistic.observed, changes)

    def _bound(self) -> Null:
        if self.statistic.constant:
            return Null("chi2", 1.0)
        chi_square.warn_if_dominated(self.dominance)
        return chi_square.chi_square_bound(self.pair.n * self.statistic.observed)

    def _subsample(self) -> Null:
        pair = self.pair
        drawn = dcor_subsample_null(
            pair.x,
            pair.y,
            self.statistic.observed,
            pair.shuffles.seed,
            self.request.n_resamples,
            self.request.subsample_size,
        )
        return replace(drawn, pvalue=1.0) if self.statistic.constant else drawn

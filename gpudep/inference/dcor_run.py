"""Carrying out the plan of `dcor`, `hsic` and the energy tests. `planning.dcor` has the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from gpudep.inference.pairing import Design, Pair
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls import chi_square
from gpudep.nulls.embedded import embedded_orbit_null, embedded_permutation_null
from gpudep.nulls.orbits import Orbits, orbit_null, orbits_keep_power
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.subsample import check_subsample_options
from gpudep.planning.dcor import METHODS, NULLS, Facts
from gpudep.planning.rules import Choice, Plan, Rule, choose
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.statistics.dcor import spectrum
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions
from gpudep.statistics.dcor.embedded import EmbeddedCovariance
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.variable import Variable, variables

ONE_BLOCK = 8192  # samples, up to which method="blocks" is exact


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


@dataclass(frozen=True)
class Outcome:
    statistic: DistanceCovariance | EmbeddedCovariance
    null: Null
    plan: Plan


def facts_of(x: Variable, y: Variable, strata: Codes | None) -> Facts:
    sizes = None if strata is None else np.unique(strata, return_counts=True)[1]
    return Facts(x.shape, y.shape, sizes, cache(partial(orbits_keep_power, x, y, strata)))


def correlation_test(pair: Pair, request: Request, nulls: Sequence[Rule[Facts]] = NULLS) -> Outcome:
    """Choose the method, then one of the `nulls`, and run them."""
    x, y = variables(pair.x, pair.y, bool(request.bias))
    embedding = Embedding(pair, x, y, request)
    facts = replace(facts_of(x, y, pair.strata), held=embedding.held)

    asked = request.method
    if asked == "blocks":  # MGC's name for an estimate in linear time
        asked = "embedding" if pair.n > ONE_BLOCK else "exact"
    method = choose(METHODS, facts, asked)
    estimator = embedding if method.name == "embedding" else AllPairs(pair, x, y, request)

    facts = replace(facts, few_dominate=estimator.few_dominate, embedded=estimator is embedding)
    null = choose(nulls, facts, "auto" if request.null == "subsample" else request.null)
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


class Embedding:
    """The statistic of x's and y's leading coordinates, and each of its nulls."""

    def __init__(self, pair: Pair, x: Variable, y: Variable, request: Request) -> None:
        self.pair = pair
        self.variables = x, y
        self.request = request

    @cached_property
    def eigenfunctions(self) -> list[Eigenfunctions]:
        return [Eigenfunctions.of(variable) for variable in self.variables]

    def held(self) -> float:
        return min(side.held for side in self.eigenfunctions)

    @cached_property
    def statistic(self) -> EmbeddedCovariance:
        x, y = self.eigenfunctions
        return EmbeddedCovariance(x, y, bool(self.request.bias), self.pair.strata)

    def few_dominate(self) -> bool:
        """The diagonal dominates a biased estimate."""
        return self.request.bias or self.statistic.dominance > chi_square.MATCHED_LIMIT

    def test(self, null: Choice) -> tuple[EmbeddedCovariance, Null]:
        statistic = self.statistic
        seed = self.pair.shuffles.seed
        count = self.request.n_resamples
        nulls = {
            None: lambda: NO_NULL,
            "chi2-matched": self._matched,
            "orbit-permutation": lambda: embedded_orbit_null(statistic, seed, count),
            "permutation": lambda: embedded_permutation_null(
                statistic, seed, count, null.stops_early
            ),
            "chi2": self._bound,
        }
        return statistic, nulls[null.name]()

    def _matched(self) -> Null:
        unit = self.statistic.degrees**-0.5
        scaled = self.statistic.observed / unit
        return chi_square.matched_chi_square(scaled, self.statistic.spectra(), 0.0, unit)

    def _bound(self) -> Null:
        if self.statistic.constant:
            return Null("chi2", 1.0)
        chi_square.warn_if_dominated(self.statistic.dominance)
        return chi_square.chi_square_bound(self.statistic.degrees**0.5 * self.statistic.observed)

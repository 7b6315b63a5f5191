"""MGC of a pair: its options checked, its rule looked up, and its statistic and null computed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from gpudep.geometry.measure import Kernel
from gpudep.inference.pairing import Pair
from gpudep.inference.results import MGCResult, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.block_permutation import block_permutation_null, disjoint_blocks_test
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.resampling import others_within
from gpudep.nulls.subsample import active_share, check_subsample_options, mgc_subsample_null
from gpudep.planning import mgc as rules
from gpudep.planning.rules import Choice, Plan, choose
from gpudep.primitives.permuted_regions import SECONDS_PER_PAIR
from gpudep.runtime.caching import cached_property
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.exact import exact_mgc
from gpudep.statistics.mgc.grid import STATISTIC_SECONDS_PER_PAIR, GridCorrelation
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.subsample import SubsampleDraws
from gpudep.statistics.mgc.variable import MgcVariable


@dataclass(frozen=True)
class MgcOptions:
    """The keywords that choose MGC's method and null."""

    null: str | None
    method: str
    n_resamples: int
    grid: Grid | None
    subsample_size: int | None

    @classmethod
    def checked(
        cls,
        null: str | None,
        method: str,
        n_resamples: int,
        scales: Any = None,
        subsample_size: int | None = None,
        *,
        grouped: bool = False,
    ) -> "MgcOptions":
        """From the public keywords. `grouped` says whether there are strata or units."""
        if null == "chi2":
            raise ValueError(
                'null="chi2" does not hold for MGC, whose local covariances vary at the rate 1/√n: '
                'it rejects about ten times too often on skewed data. Use null="subsample"'
            )
        check_choice("null", null, ("auto", "permutation", "subsample", None))
        check_choice("method", method, ("auto", "exact", "grid", "blocks"))
        if method == "exact" and scales is not None:
            raise ValueError('method="exact" uses every scale, so scales cannot be given')
        if null == "subsample" and method in ("exact", "blocks"):
            raise ValueError(
                f'null="subsample" is for a grid of scales, not for method="{method}". '
                "Leave out one of the two"
            )
        size = check_subsample_options(null, subsample_size, grouped)
        grid = None if scales is None else Grid.of(scales)
        return cls(null, method, check_count("n_resamples", n_resamples), grid, size)

    def cpu_seconds(self, n: int) -> float:
        """A rough cost on one core."""
        permutations = self.n_resamples if self.null else 0
        permuted = min(n, rules.IS_EXACT) ** 2 * SECONDS_PER_PAIR * permutations
        return permuted + STATISTIC_SECONDS_PER_PAIR * n**2


def graph_test(pair: Pair, options: MgcOptions, kernel: Kernel) -> MGCResult:
    """MGC of a pair, with its null."""
    call = _Call(pair, options)
    facts = call.facts()
    method = choose(rules.METHODS, facts, options.method)
    facts = replace(facts, method=method.name)
    # Blocks have only their own null, so the result names it whatever was asked for.
    asked = "auto" if method.name == "blocks" and options.null else options.null
    null = choose(rules.NULLS, facts, asked)
    local_map, drawn = call.run(facts, null)
    x_scales, y_scales = local_map.scales
    return MGCResult(
        test="MGC" if kernel is None else "Kernel MGC",
        statistic=local_map.statistic,
        **pair.sizes,
        method=str(method.name),
        _plan=Plan(method, null, f"n = {pair.n:,}"),
        optimal_scale=local_map.optimal_scale,
        mgc_map=pair.home.put(local_map.correlations),
        scales=(pair.home.put(x_scales), pair.home.put(y_scales)),
        **null_fields(drawn, pair.home),
    )


class _Call:
    """One pair and its options. What a rule's check of the data computes is kept for the null."""

    def __init__(self, pair: Pair, options: MgcOptions) -> None:
        self.pair = pair
        self.options = options
        self.x = MgcVariable(pair.x, pair.strata)
        self.y = MgcVariable(pair.y, pair.strata)
        self.grid = options.grid or Grid()
        self.subsample_sizes = rules.subsample_sizes(pair.n, options.subsample_size)

    def facts(self) -> rules.Facts:
        y = self.pair.y
        return rules.Facts(
            n=self.pair.n,
            y_columns=0 if y.metric == "precomputed" else int(y.points.shape[1]),
            has_strata=self.pair.strata is not None,
            has_scales=self.options.grid is not None,
            names_method=self.options.method != "auto",
            n_resamples=self.options.n_resamples,
            points=lambda: (self.x.m, self.y.m),
            few_decide=cache(self._few_decide),
        )

    def run(self, facts: rules.Facts, null: Choice) -> tuple[LocalMap, Null]:
        shuffles = self.pair.shuffles
        draws = self.options.n_resamples if null.name else 0
        if facts.method == "blocks":
            return disjoint_blocks_test(self.x, self.y, self.grid, shuffles, draws)
        statistic = self._on_grid if facts.method == "grid" else exact_mgc(self.x, self.y)
        if null.name == "permutation":
            drawn = permutation_null(statistic, shuffles, draws, stop_early=null.stops_early)
        elif null.name == "subsample":
            typical = self._typical_subsample
            with serial_blas():
                subsample = typical or SubsampleDraws(self._on_grid, self.subsample_sizes[-1])
                drawn = mgc_subsample_null(subsample, shuffles.seed, draws, typical is not None)
        elif null.name == "block-permutation":
            copies = rules.copies(facts)
            drawn = block_permutation_null(self._on_grid, shuffles, self.pair.strata, copies, draws)
        else:
            drawn = NO_NULL
        return statistic.local_map, drawn

    @cached_property
    def _on_grid(self) -> GridCorrelation:
        return GridCorrelation(self.x, self.y, self.grid)

    def _spread_sizes(self) -> Iterator[int]:
        """The sizes of subsample that no few samples dominate."""
        for size in self.subsample_sizes:
            x_share = active_share(self.pair.x, size)
            y_share = active_share(self.pair.y, size)
            if rules.is_spread(self.pair.n, size, x_share, y_share):
                yield size

    @cached_property
    def _typical_subsample(self) -> SubsampleDraws | None:
        """The smallest of those that has the whole sample's variance."""
        for size in self._spread_sizes():
            statistic = self._on_grid
            with serial_blas():
                draws = SubsampleDraws(statistic, size)
            if rules.keeps_variance(draws.x.variance_ratio, draws.y.variance_ratio):
                return draws
        return None

    def _few_decide(self) -> bool:
        pair = self.pair
        if pair.strata is None:
            return self._typical_subsample is None
        moving = others_within(pair.strata, pair.x.distinct.codes, pair.y.distinct.codes).sum()
        return moving < rules.FEWEST_MOVING or not any(self._spread_sizes())

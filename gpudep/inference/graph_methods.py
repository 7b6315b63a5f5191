"""MGC of a pair: its options checked, its rule looked up, and its statistic and null computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpudep.inference.pairing import Pair
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.block_permutation import (
    block_permutation_null,
    copies_of_disjoint_blocks,
    null_of_copies,
    permutations_within,
)
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.resampling import others_within
from gpudep.nulls.subsample import check_subsample_options, mgc_subsample_null, spread_enough
from gpudep.planning import mgc as rules
from gpudep.planning.rules import Plan, choose
from gpudep.runtime.caching import cached_property
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc import exact, grid
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.blocks import block_correlation
from gpudep.statistics.mgc.exact import graph_correlation, table_pairs
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.subsample import SubsampleDraws
from gpudep.statistics.mgc.variable import Variable


@dataclass(frozen=True)
class Options:
    """The keywords that choose MGC's method and null."""

    null: str | None = "auto"
    method: str = "auto"
    n_resamples: int = 999
    grid: Grid | None = None
    subsample_size: int | None = None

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
    ) -> "Options":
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
        asked = None if scales is None else Grid.of(scales)
        return cls(null, method, check_count("n_resamples", n_resamples), asked, size)

    def cpu_seconds(self, n: int) -> float:
        """A rough cost on one core."""
        permutations = self.n_resamples if self.null else 0
        permuted = min(n, rules.IS_EXACT) ** 2 * exact.SECONDS_PER_PAIR * permutations
        return permuted + grid.SECONDS_PER_PAIR * n**2


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    local_map: LocalMap
    null: Null


def graph_test(pair: Pair, options: Options) -> Outcome:
    """MGC of a pair, with its null."""
    facts = _Facts(pair, options)
    method = choose(rules.METHODS, facts, options.method)
    facts.method = method.name
    # Blocks have only their own null, so the result names it whatever was asked for.
    asked = "auto" if method.name == "blocks" and options.null else options.null
    null = choose(rules.NULLS, facts, asked)
    plan = Plan(method, null, f"n = {pair.n:,}")
    if method.name == "blocks":
        return Outcome(plan, *_on_blocks(pair, options))

    statistic = facts.on_grid if method.name == "grid" else graph_correlation(*facts.variables)
    draws = options.n_resamples
    if null.name == "permutation":
        drawn = permutation_null(statistic, pair.shuffles, draws, stop_early=null.stops_early)
    elif null.name == "subsample":
        typical = facts.typical_subsample
        with serial_blas():
            source = typical or SubsampleDraws(facts.on_grid, facts.subsample_sizes[-1])
            drawn = mgc_subsample_null(source, pair.shuffles.seed, draws, typical is not None)
    elif null.name == "block-permutation":
        copies = rules.copies(facts)
        drawn = block_permutation_null(facts.on_grid, pair.shuffles, pair.strata, copies, draws)
    else:
        drawn = NO_NULL
    return Outcome(plan, statistic.local_map, drawn)


def _on_blocks(pair: Pair, options: Options) -> tuple[LocalMap, Null]:
    blocks = Blocks.of(pair.n, rules.block_size(pair.n), pair.strata)
    copies = copies_of_disjoint_blocks(blocks.count, options.n_resamples) if options.null else 1
    permutations = permutations_within(blocks, copies, pair.shuffles, pair.strata)
    scales = options.grid or Grid()
    local_map, sums = block_correlation(pair.x, pair.y, scales, pair.strata, blocks, permutations)
    if options.null is None:
        return local_map, NO_NULL
    return local_map, null_of_copies(sums, blocks.count, pair.shuffles, options.n_resamples)


class _Facts(rules.Facts):
    """The rules' questions about one call. What a check computes is kept for the null."""

    def __init__(self, pair: Pair, options: Options) -> None:
        self.pair = pair
        self.options = options
        self.variables = pair.x, pair.y, pair.strata
        self.n = pair.n
        self.y_columns = 0 if pair.y.metric == "precomputed" else int(pair.y.points.shape[1])
        self.has_strata = pair.strata is not None
        self.has_scales = options.grid is not None
        self.names_method = options.method != "auto"
        self.n_resamples = options.n_resamples
        sizes = (options.subsample_size,) if options.subsample_size else rules.SUBSAMPLE_SIZES
        self.subsample_sizes = sorted({min(size, pair.n) for size in sizes})

    @cached_property
    def on_grid(self) -> GridCorrelation:
        pair = self.pair
        return GridCorrelation(pair.x, pair.y, self.options.grid or Grid(), pair.strata)

    def _spread_sizes(self) -> Iterator[int]:
        """The sizes of subsample that no few samples dominate."""
        x, y, _ = self.variables
        return (size for size in self.subsample_sizes if spread_enough(x, y, size, self.n))

    @cached_property
    def typical_subsample(self) -> SubsampleDraws | None:
        """The smallest of those that has the whole sample's variance."""
        for size in self._spread_sizes():
            statistic = self.on_grid
            with serial_blas():
                draws = SubsampleDraws(statistic, size)
            ratios = draws.x.variance_ratio, draws.y.variance_ratio
            if all(1 / rules.VARIANCE_RATIO < ratio < rules.VARIANCE_RATIO for ratio in ratios):
                return draws
        return None

    def table_pairs(self) -> float:
        x, y, strata = self.variables
        return table_pairs(Variable.of(x, strata).m, Variable.of(y, strata).m)

    def few_decide(self) -> bool:
        x, y, strata = self.variables
        if strata is None:
            return self.typical_subsample is None
        moving = others_within(strata, x.distinct.codes, y.distinct.codes).sum()
        return moving < rules.FEWEST_MOVING or not any(self._spread_sizes())

"""How MGC is computed and which null it gets. The data decide both, and never the device."""

import math
from dataclasses import dataclass
from typing import Any

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.inference.pairing import Pair
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls import subsample, versions
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.runtime.threads import serial_blas
from gpudep.statistics import grid_correlation
from gpudep.statistics.block_correlation import (
    LARGEST_SIZES,
    USUAL_SIZES,
    BlockCorrelation,
    blocks_for,
)
from gpudep.statistics.graph_correlation import SECONDS_PER_PAIR, LocalMap, graph_correlation
from gpudep.statistics.grid_correlation import GridCorrelation
from gpudep.statistics.rank_tables import table_seconds
from gpudep.statistics.scale_grid import Grid
from gpudep.statistics.unit_blocks import UnitBlockCorrelation, groups_for
from gpudep.statistics.unit_correlation import UnitCorrelation, has_few_units

# The largest n at which "auto" still ...
PERMUTES_FULLY = 3_000
IS_EXACT = 4_000
PERMUTES_ALL_PAIRS = 10_000
PERMUTES_ON_REQUEST = 40_000  # all pairs 999 times, which takes an hour on one core
VISITS_ALL_PAIRS = 120_000
TINY_UNIT = 4  # samples, below which blocks of units lose much power
NARROW_COLUMNS = 100  # in a variable, beyond which distances cost more than all the rest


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
        size = subsample.check_subsample_options(null, subsample_size, grouped)
        grid = None if scales is None else Grid.of(scales)
        return cls(null, method, check_count("n_resamples", n_resamples), grid, size)

    def cpu_seconds(self, n: int) -> float:
        """A rough cost on one core."""
        permuted = min(n, IS_EXACT) ** 2 * SECONDS_PER_PAIR * self.n_resamples * bool(self.null)
        return permuted + grid_correlation.SECONDS_PER_PAIR * n * min(n, VISITS_ALL_PAIRS)


@dataclass(frozen=True)
class Outcome:
    method: str
    local_map: LocalMap
    null: Null


def graph_test(pair: Pair, options: Options) -> Outcome:
    """MGC of a pair, with its null."""
    method = _method(pair, options) if options.method == "auto" else options.method
    if method == "exact":
        statistic = graph_correlation(pair.x, pair.y, pair.units)
        return Outcome(method, statistic.local_map, _permuted(statistic, pair, options))
    if pair.units is not None:
        return _of_units(pair, options, method)
    return _on_blocks(pair, options) if method == "blocks" else _on_grid(pair, options)


def _costs_like_samples(pair: Pair) -> float:
    """The n of untied data whose exact permutations cost as much as these data's."""
    if pair.n <= PERMUTES_FULLY:
        return pair.n
    seconds = table_seconds(pair.x.distinct.values.n, pair.y.distinct.values.n)
    return min(pair.n, math.sqrt(seconds / SECONDS_PER_PAIR))


def _as_if_narrow(*measures: Dissimilarity) -> float:
    """The n of narrow data whose pass over all pairs costs as much as these variables'."""
    columns = sum(d.points.shape[1] for d in measures if d.metric != "precomputed")
    return measures[0].n * math.sqrt(max(1 / 2 + columns / (len(measures) * NARROW_COLUMNS * 2), 1))


def _method(pair: Pair, options: Options) -> str:
    if options.null == "subsample":
        return "grid"
    if options.grid is None and _costs_like_samples(pair) <= IS_EXACT:
        return "exact"
    slow = _as_if_narrow(pair.x, pair.y) > VISITS_ALL_PAIRS
    if pair.units is not None:
        most = PERMUTES_ALL_PAIRS if pair.n < TINY_UNIT * pair.y.n else IS_EXACT
        slow |= bool(options.null) and pair.n > most and not has_few_units(pair.n, pair.y.n)
    elif options.null == "permutation":
        slow |= _as_if_narrow(pair.y) * math.sqrt(options.n_resamples / 999) > PERMUTES_ON_REQUEST
    return "blocks" if slow else "grid"


def _permuted(statistic: Any, pair: Pair, options: Options, *, cheap: bool = False) -> Null:
    if options.null is None:
        return NO_NULL
    stop = options.null == "auto" and not cheap and _costs_like_samples(pair) > PERMUTES_FULLY
    return permutation_null(statistic, pair.shuffles, options.n_resamples, stop_early=stop)


def _on_grid(pair: Pair, options: Options) -> Outcome:
    statistic = GridCorrelation(pair.x, pair.y, options.grid or Grid())
    if options.null == "subsample":
        draws = pair.shuffles.seed, options.n_resamples, options.subsample_size
        null = subsample.graph_subsample_null(statistic, *draws)
    elif options.null == "auto" and pair.n > PERMUTES_FULLY:
        null = _fastest_valid(statistic, pair, options)
    else:
        null = _permuted(statistic, pair, options)
    return Outcome("grid", statistic.local_map, null)


def _fastest_valid(statistic: GridCorrelation, pair: Pair, options: Options) -> Null:
    sizes, count = subsample.graph_sizes(pair.x, pair.y), options.n_resamples
    if pair.strata is None:
        null = subsample.checked_graph_null(statistic, sizes, pair.shuffles.seed, count)
        if null is not None:
            return null
    # A few versions cannot say how rarely a few dominant samples meet.
    worth_permuting = _as_if_narrow(pair.y) <= PERMUTES_ALL_PAIRS and (
        pair.strata is None or versions.few_can_move(pair.x, pair.y, pair.strata) or not any(sizes)
    )
    if worth_permuting or count <= versions.recombined_versions(pair.n) ** 2:
        return _permuted(statistic, pair, options)
    return versions.recombined_null(statistic, pair.shuffles, pair.strata, count)


def _on_blocks(pair: Pair, options: Options) -> Outcome:
    """The blocks are of y's points, which may be units."""
    grid, draws, of_units = options.grid or Grid(), options.n_resamples, pair.units is not None
    if of_units:
        blocks = groups_for(pair.y.n, pair.strata)
    else:
        takes_over = options.method == "auto" and pair.n > VISITS_ALL_PAIRS
        blocks = blocks_for(pair.n, pair.strata, LARGEST_SIZES if takes_over else USUAL_SIZES)
    each = versions.versions_for(blocks.count, draws) if options.null else 1
    within = versions.permuted_versions(blocks, each, pair.shuffles, pair.strata)
    statistic = (
        UnitBlockCorrelation(pair.x, pair.y, pair.units, grid, blocks, within)
        if of_units
        else BlockCorrelation(pair.x, pair.y, grid, blocks, within)
    )
    null = NO_NULL
    if options.null:
        null = versions.picked_null(statistic, statistic.count, each, pair.shuffles, draws)
    return Outcome("blocks", statistic.local_map, null)


def _of_units(pair: Pair, options: Options, method: str) -> Outcome:
    few = has_few_units(pair.n, pair.y.n)
    if method == "blocks" and not few:
        return _on_blocks(pair, options)
    blocks = blocks_for(pair.n) if method == "blocks" else None
    statistic = UnitCorrelation(pair.x, pair.y, pair.units, options.grid or Grid(), blocks)
    cheap = few and statistic.resample_seconds < SECONDS_PER_PAIR * PERMUTES_FULLY**2
    with serial_blas():
        return Outcome(
            method, statistic.local_map, _permuted(statistic, pair, options, cheap=cheap)
        )

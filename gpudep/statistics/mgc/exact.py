"""MGC at every scale, ready to permute.

Ranks, centring and local variances are worked out once. A permutation then needs one histogram,
which comes from all pairs of samples, or from a contingency table where values are few.
"""

from typing import Any

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.contingency import contingency_tables, table_histograms
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.neighbours import MOST_POINTS
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.primitives.regions import Maxima, smoothed_maxima
from gpudep.primitives.sampled_rows import is_large, sampled_maxima
from gpudep.runtime.arrays import Array, device_of, lookup, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import reserve
from gpudep.statistics.blocks import Indices
from gpudep.statistics.mgc.local_map import LocalMap, smoothing_for
from gpudep.statistics.mgc.ranking import as_centres, as_neighbours, between_points
from gpudep.statistics.mgc.strata_threshold import strata_alone
from gpudep.statistics.mgc.variable import Variable

SECONDS_PER_PAIR = 1.2e-9  # of a permutation on one core. It sizes batches, and decides no result
SAMPLED = 0.6  # of that time, where sampled rows settle most permutations


def graph_correlation(
    x: Dissimilarity, y: Dissimilarity, strata: Indices | None = None
) -> "FromPairs | FromTable":
    """MGC of x with y, and with any permutation of y that keeps to the strata."""
    first = Variable.of(x, strata)
    second = Variable.of(y, strata)
    from_table = table_pairs(first.m, second.m) < x.n**2
    fewer, more = sorted((first.m if from_table else x.n, second.m))
    way_out = 'Pass method="grid", whose memory is linear in n, or in a screen test="dcor".'
    if more > MOST_POINTS:
        raise ValueError(f"MGC at every scale takes at most {MOST_POINTS:,} samples. {way_out}")
    bytes_per_pair = 48 if body_for(x.points) == "cpu" else 90
    needed = bytes_per_pair * more**2 + 10 * fewer**2
    reserve(needed, x.points, f"MGC at every scale on {x.n:,} samples", way_out)
    form = FromTable if from_table else FromPairs
    return form(first, second, strata_alone(x, y, strata))


def table_pairs(x_values: int, y_values: int) -> float:
    """A table's work, as a number of pairs of samples. The rules for "auto" rest on it."""
    few, many = sorted((x_values, y_values))
    return few * many**2 * (30 + few) / 12


class FromPairs:
    """A permutation visits every pair of samples."""

    resample_bytes = 0

    def __init__(self, x: Variable, y: Variable, strata_alone: float = 0.0) -> None:
        y_scales, self.y = as_neighbours(y)
        x_scales, self.x = as_centres(x)
        self.y_codes = y.distinct.codes
        self.smoothing = smoothing_for(x_scales, y_scales, x.n, strata_alone)
        self.scratch: dict[str, Any] = {}  # what the loops derive from x, kept between batches
        self.shares_work = is_large(self.smoothing)
        self.resample_seconds = SECONDS_PER_PAIR * x.n**2 * (SAMPLED if self.shares_work else 1)

    def maxima(self, codes: Array, keep_maps: bool) -> Maxima:
        """MGC where sample i has y's point `codes[b, i]`."""
        return permuted_maxima(self.x, self.y, codes, self.smoothing, keep_maps, self.scratch)

    @cached_property
    def local_map(self) -> LocalMap:
        return LocalMap.of(self.maxima(self.y_codes[None, :], True), self.smoothing)

    @property
    def observed(self) -> float:
        return self.local_map.statistic

    def permuted(self, index: Array) -> Array:
        codes = lookup(self.y_codes, index)
        if self.shares_work:
            return sampled_maxima(self.x, self.y, codes, self.smoothing, self.scratch)
        return self.maxima(codes, False).statistic


class FromTable:
    """A permutation is a contingency table of x's points against y's."""

    def __init__(self, x: Variable, y: Variable, strata_alone: float = 0.0) -> None:
        x_scales, self.x = between_points(x)
        y_scales, self.y = between_points(y)
        self.codes = x.distinct.codes, y.distinct.codes
        self.shape = x.m, y.m
        self.smoothing = smoothing_for(x_scales, y_scales, x.n, strata_alone)
        few, many = sorted(self.shape)
        cells = 2 * few if body_for(x.distinct.codes) == "cpu" else many * few
        self.resample_bytes = 24 * many * cells + 32 * x.n
        self.resample_seconds = SECONDS_PER_PAIR * (table_pairs(few, many) + 4 * x.n)
        xp = namespace(x.distinct.codes)
        as_given = xp.arange(x.n, dtype=xp.int32, device=device_of(x.distinct.codes))
        self.local_map = LocalMap.of(self._maxima(as_given[None, :], True), self.smoothing)
        self.observed = self.local_map.statistic

    def _maxima(self, index: Array, keep_maps: bool) -> Maxima:
        tables = contingency_tables(index, *self.codes, self.shape)  # (B, x's points, y's)
        if self.shape[0] < self.shape[1]:  # cheaper with the shorter side second
            histograms = table_histograms(tables.mT, self.y, self.x).mT
        else:
            histograms = table_histograms(tables, self.x, self.y)
        return smoothed_maxima(histograms, self.smoothing, keep_maps)

    def permuted(self, index: Array) -> Array:
        return self._maxima(index, False).statistic

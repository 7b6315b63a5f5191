"""MGC at every scale, ready to permute.

Ranks, centring and local variances are worked out once. A permutation then needs one histogram,
which comes from all pairs of samples, or from a contingency table where values are few.
"""

from typing import Any

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.contingency import contingency_tables, table_histograms
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.neighbours import MOST_POINTS, Reverse
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.primitives.regions import Maxima, Scales, Smoothing, smoothed_maxima
from gpudep.primitives.sampled_rows import is_large, sampled_maxima
from gpudep.runtime.arrays import Array, device_of, lookup, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.statistics.mgc.local_map import LocalMap, smoothing_for
from gpudep.statistics.mgc.ranking import as_centres, as_neighbours
from gpudep.statistics.mgc.strata_threshold import StratumSums
from gpudep.statistics.mgc.variable import Variable

SECONDS_PER_PAIR = 1.2e-9  # of a permutation on one core. It sizes batches, and decides no result
SAMPLED = 0.6  # of that time, where sampled rows settle most permutations


class Prepared:
    """One variable and what MGC needs of it alone, each worked out once and only if it is used.

    A screen keeps y's for all of its features.
    """

    def __init__(self, samples: Dissimilarity, strata: Codes | None = None) -> None:
        self.variable = Variable.of(samples, strata)
        self.strata = None if self.variable.strata is None else strata

    @cached_property
    def as_neighbours(self) -> tuple[Scales, Reverse]:
        return as_neighbours(self.variable)

    @cached_property
    def stratum_sums(self) -> StratumSums | None:
        return None if self.strata is None else StratumSums.of(self.variable.samples, self.strata)


def graph_correlation(
    x: Dissimilarity, y: Dissimilarity, strata: Codes | None = None
) -> "FromPairs | FromTable":
    """MGC of x with y, and with any permutation of y that keeps to the strata."""
    return of_prepared(Prepared(x, strata), Prepared(y, strata))


def of_prepared(x: Prepared, y: Prepared) -> "FromPairs | FromTable":
    """The cheaper of the two forms, which agree up to rounding."""
    n = x.variable.n
    from_table = table_pairs(x.variable.m, y.variable.m) < n**2
    check_size(x.variable.m if from_table else n, y.variable.m, x.variable.samples)
    return FromTable(x, y) if from_table else FromPairs(x, y)


def check_size(x_points: int, y_points: int, samples: Dissimilarity) -> None:
    """Refuse matrices between so many points, if they cannot be held."""
    fewer, more = sorted((x_points, y_points))
    way_out = 'Pass method="grid", whose memory is linear in n, or in a screen test="dcor".'
    if more > MOST_POINTS:
        raise ValueError(f"MGC at every scale takes at most {MOST_POINTS:,} samples. {way_out}")
    bytes_per_pair = 48 if body_for(samples.points) == "cpu" else 90
    needed = bytes_per_pair * more**2 + 10 * fewer**2
    reserve(needed, samples.points, f"MGC at every scale on {samples.n:,} samples", way_out)


def smoothing_of(x: Prepared, y: Prepared, x_scales: Scales, y_scales: Scales) -> Smoothing:
    strata_alone = 0.0
    if x.stratum_sums is not None and y.stratum_sums is not None:
        strata_alone = x.stratum_sums.peak_with(y.stratum_sums)
    return smoothing_for(x_scales, y_scales, x.variable.n, strata_alone)


def table_pairs(x_values: int, y_values: int) -> float:
    """A table's work, as a number of pairs of samples. The rules for "auto" rest on it."""
    few, many = sorted((x_values, y_values))
    return few * many**2 * (30 + few) / 12


class FromPairs:
    """A permutation visits every pair of samples."""

    resample_bytes = 0

    def __init__(self, x: Prepared, y: Prepared) -> None:
        y_scales, self.y = y.as_neighbours
        x_scales, self.x = as_centres(x.variable)
        self.y_codes = y.variable.distinct.codes
        self.smoothing = smoothing_of(x, y, x_scales, y_scales)
        self.scratch: dict[str, Any] = {}  # what the loops derive from x, kept between batches
        self.shares_work = is_large(self.smoothing)
        share = SAMPLED if self.shares_work else 1
        self.resample_seconds = SECONDS_PER_PAIR * x.variable.n**2 * share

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
        untied = self.y.packed.shape[0] == index.shape[1]  # the codes then count from 0
        xp = namespace(index)
        codes = xp.astype(index, xp.int32, copy=False) if untied else lookup(self.y_codes, index)
        if self.shares_work:
            return sampled_maxima(self.x, self.y, codes, self.smoothing, self.scratch)
        return self.maxima(codes, False).statistic


class FromTable:
    """A permutation is a contingency table of x's points against y's."""

    def __init__(self, x: Prepared, y: Prepared) -> None:
        x_scales, self.x = x.as_neighbours
        y_scales, self.y = y.as_neighbours
        self.smoothing = smoothing_of(x, y, x_scales, y_scales)
        self.shape = x.variable.m, y.variable.m
        self.scales = x_scales.total.shape[0], y_scales.total.shape[0]
        x_points = x.variable.distinct
        self.x_codes = x_points.codes
        self.y_codes = y.variable.distinct.codes
        self.y_counts = y.variable.distinct.counts

        # The row of x's commonest point follows from the others, so sparse counts cost little.
        xp = namespace(self.x_codes)
        self.commonest = int(xp.argmax(x_points.counts))
        counted = self.x_codes != self.commonest
        counted[0] = True  # it changes nothing, and leaves a constant with a sample to count
        self.counted = xp.nonzero(counted)[0]

        n = x.variable.n
        few, many = sorted(self.shape)
        cells = 2 * few + 8 if body_for(self.x_codes) == "cpu" else many * few
        self.resample_bytes = 24 * many * cells + 32 * n
        self.resample_seconds = SECONDS_PER_PAIR * (table_pairs(few, many) + self.counted.shape[0])
        self.resample_seconds += 1e-6  # for the map
        as_given = xp.arange(n, dtype=xp.int32, device=device_of(self.x_codes))
        self.local_map = LocalMap.of(self._maxima(as_given[None, :], True), self.smoothing)
        self.observed = self.local_map.statistic

    def _maxima(self, index: Array, keep_maps: bool) -> Maxima:
        # (B, x's points, y's points)
        tables = contingency_tables(index, self.counted, self.x_codes, self.y_codes, self.shape)
        tables[:, self.commonest, :] += self.y_counts - namespace(index).sum(tables, axis=1)
        if self.shape[0] < self.shape[1]:  # cheaper with the shorter side second
            histograms = table_histograms(tables.mT, self.y, self.x, self.scales[::-1]).mT
        else:
            histograms = table_histograms(tables, self.x, self.y, self.scales)
        return smoothed_maxima(histograms, self.smoothing, keep_maps)

    def permuted(self, index: Array) -> Array:
        return self._maxima(index, False).statistic

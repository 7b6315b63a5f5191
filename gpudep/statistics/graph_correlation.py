"""Multiscale graph correlation at every scale (Vogelstein et al., 2019; Shen et al., 2020).

1. Centre each sample's distances, and rank its neighbours (`local_correlations`).
2. Sum the products of x's and y's centred distances by their pair of ranks, and cumulate. That
   gives the local covariance at every scale (`permuted_maxima`, or `rank_tables` when there
   are few distinct values).
3. Divide by the local variances (`scales_from`).
4. Threshold the map (`smoothing_for`).
5. Take the maximum of the largest region above the threshold (`smoothed_maxima`).

Permuting y changes only the products in step 2, so the rest is worked out once.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.contingency import contingency_tables
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.neighbours import MOST_POINTS, Reverse
from gpudep.primitives.permuted_regions import permuted_maxima
from gpudep.primitives.regions import Maxima, Scales, Smoothing, smoothed_maxima
from gpudep.primitives.sampled_rows import is_large, screened_maxima
from gpudep.runtime.arrays import Array, device_of, joined, lookup, namespace, sum_by_bin
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import reserve
from gpudep.statistics.local_correlations import Ranked, centred_neighbours, smoothing_for
from gpudep.statistics.rank_tables import RankTables, table_seconds

SECONDS_PER_PAIR = 1.2e-9
SCREENED = 0.6  # of that time, where sampled rows settle most permutations


@dataclass(frozen=True)
class LocalMap:
    """MGC of the samples as they were paired."""

    statistic: float
    optimal_scale: tuple[int, int]
    correlations: Array  # (K, L)
    scales: tuple[Array, Array]  # the rank that each row and each column stands for

    @classmethod
    def of(cls, maxima: Maxima, smoothing: Smoothing) -> "LocalMap":
        rows, columns = smoothing.x.edges[1:], smoothing.y.edges[1:]
        k, l = divmod(int(maxima.cell[0]), columns.shape[0])
        scale = int(rows[k]), int(columns[l])
        return cls(float(maxima.statistic[0]), scale, maxima.maps[0, ...], (rows, columns))


class GraphCorrelation(ABC):
    """MGC under permutations of y's points, which are units if `units` gives each sample's."""

    resample_seconds: float
    resample_bytes: int
    x_scales: Scales

    def __init__(self, n: int, y: Dissimilarity, units: Array | None) -> None:
        self.n, self.units, self.y_codes = n, units, y.distinct.codes
        ranked, xp = Ranked.of(y.distinct.values), namespace(self.y_codes)
        self.y_scales, self.y = ranked.reversed(y.distinct.counts * (n // y.n), n // y.n * y.n)
        uneven = False
        if units is not None:
            sizes = sum_by_bin(units, xp.ones_like(units, dtype=xp.float64), y.n)
            uneven = bool(xp.any(sizes != n / y.n))
        self._ranked_units = ranked if uneven else None

    @abstractmethod
    def maxima(self, codes: Array, y: Reverse, smoothing: Smoothing, keep_maps: bool) -> Maxima:
        """MGC where sample i has y's distinct value `codes[b, i]`."""

    def statistics(self, codes: Array, y: Reverse, smoothing: Smoothing) -> Array:
        return self.maxima(codes, y, smoothing, False).statistic

    @cached_property
    def smoothing(self) -> Smoothing:
        return smoothing_for(self.x_scales, self.y_scales, self.n)

    def _arguments(self, codes: Array) -> list[tuple[Array, Reverse, Smoothing]]:
        """Where units differ in size, each resample centres y anew. Its ranks stay."""
        xp, resamples = namespace(codes), []
        codes = codes if self.units is None else xp.take(codes, self.units, axis=1)
        if self._ranked_units is None:
            return [(codes, self.y, self.smoothing)]
        for b in range(codes.shape[0]):
            row = codes[b : b + 1, :]
            counts = sum_by_bin(row, xp.ones_like(row, dtype=xp.float64), self.y.words.shape[0])
            scales, y = self._ranked_units.reversed(counts, self.n)
            resamples.append((row, y, self.smoothing._replace(y=scales)))
        return resamples

    @cached_property
    def local_map(self) -> LocalMap:
        ((codes, y, smoothing),) = self._arguments(self.y_codes[None, :])
        return LocalMap.of(self.maxima(codes, y, smoothing, True), smoothing)

    @property
    def observed(self) -> float:
        return self.local_map.statistic

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        untied = self.y.words.shape[0] == self.y_codes.shape[0]  # the codes then count from 0
        codes = xp.astype(index, xp.int32, copy=False) if untied else lookup(self.y_codes, index)
        return joined([self.statistics(*arguments) for arguments in self._arguments(codes)])


class OverPairs(GraphCorrelation):
    """A resample visits every pair of samples."""

    def __init__(self, x: Dissimilarity, y: Dissimilarity, units: Array | None) -> None:
        super().__init__(x.n, y, units)
        self.x_scales, self.x = centred_neighbours(x)
        self.scratch: dict[str, Any] = {}
        uneven = self._ranked_units is not None
        self.resample_bytes = uneven * 8 * self.y.words.size + (units is not None) * 8 * x.n
        self.shares_work = not uneven and is_large(self.smoothing)
        self.resample_seconds = SECONDS_PER_PAIR * x.n**2 * (SCREENED if self.shares_work else 1)

    def maxima(self, codes: Array, y: Reverse, smoothing: Smoothing, keep_maps: bool) -> Maxima:
        return permuted_maxima(self.x, y, codes, smoothing, keep_maps, self.scratch)

    def statistics(self, codes: Array, y: Reverse, smoothing: Smoothing) -> Array:
        if not self.shares_work:
            return super().statistics(codes, y, smoothing)
        return screened_maxima(self.x, y, codes, smoothing, self.scratch)


class OverTables(GraphCorrelation):
    """A resample is a contingency table of distinct values."""

    def __init__(self, x: Dissimilarity, y: Dissimilarity, units: Array | None) -> None:
        super().__init__(x.n, y, units)
        self.x_codes, self._counts = x.distinct.codes, (x.distinct.counts, y.distinct.counts)
        self.x_scales, self.x = Ranked.of(x.distinct.values).reversed(x.distinct.counts, x.n)
        self.tables = RankTables(self.x, self.y, self.smoothing)
        self.resample_seconds = table_seconds(x.distinct.values.n, y.distinct.values.n) + 4e-9 * x.n
        self.resample_bytes = self.tables.bytes_per_table + 32 * x.n

    @cached_property
    def _uncommon(self) -> tuple[Array, Array]:
        """The samples without x's commonest value, and a column that marks that value."""
        xp = namespace(self.x_codes)
        commonest = xp.argmax(self._counts[0])
        values = xp.arange(self._counts[0].shape[0], device=device_of(self.x_codes))
        marks = xp.astype(values == commonest, xp.float64)[:, None]
        others = self.x_codes != xp.astype(commonest, xp.int32)
        # A constant has no others. Counting one of its samples changes nothing.
        return xp.nonzero(others)[0] if marks.shape[0] > 1 else values, marks

    def _tables(self, index: Array, y_codes: Array, y_counts: Array) -> Array:
        """The commonest value's row follows from the others, which suits sparse counts."""
        xp, (samples, marks) = namespace(index), self._uncommon
        shape = marks.shape[0], y_counts.shape[0]
        counts = contingency_tables(index, samples, self.x_codes, y_codes, shape)
        return counts + marks * (y_counts - xp.sum(counts, axis=1))[:, None, :]

    def permuted(self, index: Array) -> Array:
        if self.units is not None:
            return super().permuted(index)
        histograms = self.tables.histograms(self._tables(index, self.y_codes, self._counts[1]))
        return smoothed_maxima(histograms, self.smoothing, False).statistic

    def maxima(self, codes: Array, y: Reverse, smoothing: Smoothing, keep_maps: bool) -> Maxima:
        xp, m = namespace(codes), y.words.shape[0]
        y_counts = sum_by_bin(codes[0, :], xp.ones_like(codes[0, :], dtype=xp.float64), m)
        counts = self._tables(
            codes, xp.arange(m, dtype=xp.int32, device=device_of(codes)), y_counts
        )
        tables = self.tables if y is self.y else RankTables(self.x, y, smoothing)
        return smoothed_maxima(tables.histograms(counts), smoothing, keep_maps)


def prefers_tables(x: Dissimilarity, y: Dissimilarity) -> bool:
    """Whether there are so few distinct values that their table is cheaper than all pairs."""
    return table_seconds(x.distinct.values.n, y.distinct.values.n) < SECONDS_PER_PAIR * x.n**2


def graph_correlation(
    x: Dissimilarity, y: Dissimilarity, units: Array | None = None
) -> GraphCorrelation:
    """Exact MGC, ready to permute, by the cheaper route."""
    tables = prefers_tables(x, y)
    rows, columns = x.distinct.values.n if tables else x.n, y.distinct.values.n
    way_out = 'Pass method="grid", whose memory is linear in n, or in a screen test="dcor".'
    if max(rows, columns) > MOST_POINTS:
        raise ValueError(f"MGC at every scale takes at most {MOST_POINTS:,} samples. {way_out}")
    per_pair = 48 if body_for(x.points) == "cpu" else 90
    needed = per_pair * max(rows, columns) ** 2 + 10 * min(rows, columns) ** 2
    reserve(needed, x.points, f"MGC at every scale on {x.n:,} samples", way_out)
    return OverTables(x, y, units) if tables else OverPairs(x, y, units)

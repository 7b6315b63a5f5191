"""MGC on a grid of scales, or on blocks, when y belongs to whole units of samples.

Units differ in size, so each permutation centres y anew. Its ranks stay.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.binned import pair_histograms, unpacked
from gpudep.primitives.regions import Maxima, Scales, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, sum_by_bin, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import can_spare, reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread, workers
from gpudep.statistics.block_correlation import (
    BlockScales,
    effective_samples,
    pair_count,
    pooled_scales,
)
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.graph_correlation import LocalMap
from gpudep.statistics.grid_correlation import STREAMED_SECONDS_PER_PAIR, binned, spare_bytes
from gpudep.statistics.grid_sums import cross_sums, own_sums, summed, tile_side
from gpudep.statistics.local_correlations import smoothing_for
from gpudep.statistics.scale_grid import Binned, Grid, zero_diagonal

MOST_UNITS = 1024  # for which x's sums are kept by pair of units
SAMPLES_PER_UNIT = 8  # below which that table is no smaller than the pairs


def has_few_units(n: int, units: int) -> bool:
    return units <= min(MOST_UNITS, n // SAMPLES_PER_UNIT)


def _add_by_unit(x: Binned, units: Array, table: Array, label: str | None) -> None:
    """Add A[i, j] to `table[unit of i, unit of j, bin]`, for samples that are sorted by unit."""
    xp, (count, _, bins) = namespace(units), table.shape
    bounds = np.searchsorted(to_numpy(units), np.arange(count + 1))
    start = xp.astype(units, xp.int64) * bins

    def stripe(rows: slice) -> Array:
        values, cells = unpacked(zero_diagonal(x.words(rows, ALL, False)[0], rows.start))
        advance(values.shape[0])
        return xp.reshape(sum_by_bin(cells + start, values, count * bins), (count, bins))

    def add(unit: int) -> None:
        first, height = int(bounds[unit]), x.stripe_height
        cuts = spans(int(bounds[unit + 1]) - first, height)
        rows = [slice(first + cut.start, first + cut.stop) for cut in cuts]
        table[unit, ...] += summed(stripe, rows) * x.centres.size

    with progress_bar(x.n, label) as advance:
        spread(add, range(count))


@dataclass(frozen=True)
class Reassigned:
    """y by sample, centred under one assignment of its values to the units."""

    y: Binned
    smoothing: Smoothing

    @cached_property
    def words(self) -> Array:
        return self.y.each_value().matrix(True, diagonal=True)


class UnitCorrelation:
    """`y` has one point per unit, and `units` gives each sample's. `blocks` need few units."""

    def __init__(
        self, x: Dissimilarity, y: Dissimilarity, units: Array, grid: Grid, blocks: Blocks | None
    ) -> None:
        xp, self.n = namespace(units), x.n
        self.units, self.y = units, Binned.of(y, grid.ranks(y, y.n))
        self.table: Array | None = None
        if blocks is not None:
            x_scales = self._sum_blocks(x, grid, blocks)
        elif has_few_units(x.n, y.n):
            order = xp.argsort(units, stable=True)
            whole = binned(x, grid, "x").take(order)
            x_scales = own_sums(whole, "local variances").scales(whole)
            self.table = self._empty_table(whole.bins)
            _add_by_unit(whole, xp.take(units, order), self.table, "summing by unit")
            self.table /= whole.centres.size
        else:
            self.x = binned(x, grid, "x")
            x_scales = own_sums(self.x, "local variances").scales(self.x)
        self.x_scales = x_scales
        self.effective = effective_samples(pair_count(blocks)) if blocks else x.n
        self.resample_bytes = 0
        self.given = self._reassigned(units)
        self.local_map = LocalMap.of(self._maxima(units, True), self.given.smoothing)
        self.observed = self.local_map.statistic

    @property
    def resample_seconds(self) -> float:
        if self.table is not None:
            return float(5e-4 + 1e-8 * self.n + 1e-7 * self.y.n**2 + 2e-9 * self.table.size)
        return STREAMED_SECONDS_PER_PAIR * self.n**2 * (3 if self._x_matrix is None else 1)

    def _empty_table(self, bins: int) -> Array:
        xp, shape = namespace(self.units), (self.y.n, self.y.n, bins)
        what = f"MGC on {self.y.n:,} units"
        reserve(8.0 * math.prod(shape), self.units, what, "Pass fewer scales.")
        return xp.zeros(shape, dtype=xp.float64, device=device_of(self.units))

    def _sum_blocks(self, x: Dissimilarity, grid: Grid, blocks: Blocks) -> Scales:
        """x is ranked and centred within each block, and y among all samples."""
        xp, units, parts = namespace(self.units), to_numpy(self.units), []
        ranks = grid.ranks(x, int(blocks.bounds[1]))
        table = self._empty_table(len(ranks) + 1)
        with progress_bar(blocks.count, "blocks") as advance:
            for members in map(blocks.members, range(blocks.count)):
                index = beside(members[np.argsort(units[members], kind="stable")], self.units)
                block = Binned.of(x.take(index), ranks)
                parts.append(BlockScales.of(block, own_sums(block), ranks))
                _add_by_unit(block, xp.take(self.units, index), table, None)
                advance(1)
        scales, totals = pooled_scales(parts, ranks)
        self.table = table[..., : totals.shape[0]]
        share = pair_count(blocks) / (x.n * (x.n - 1))  # of y's variance, in the pairs used
        total = xp.cumulative_sum(totals) / (x.n - 1)
        return scales._replace(total=total, weight=scales.weight / math.sqrt(share))

    def _from_table(self, table: Array, y: Binned) -> Array:
        """The (K, L) sums of products, where unit u is sample u of `y`."""
        xp, count = namespace(table), y.n
        values, bins = unpacked(y.matrix(True, diagonal=True))
        each = xp.arange(y.bins, dtype=xp.int64, device=device_of(table))

        def part(rows: slice) -> Array:
            by_bin = xp.astype(bins[rows, :, None] == each, xp.float64) * values[rows, :, None]
            sums = xp.reshape(table[rows, ...], (-1, table.shape[2]))
            return sums.T @ xp.reshape(by_bin, (-1, y.bins))

        return summed(part, spans(count, tile_side(table) ** 2 // (count * y.bins)))

    def _reassigned(self, sources: Array) -> Reassigned:
        """y where sample i has that of unit `sources[i]`."""
        y = self.y.take(sources).recentred()
        smoothing = smoothing_for(self.x_scales, own_sums(y).scales(y), self.effective)
        return Reassigned(y, smoothing)

    def _maxima(self, sources: Array, keep_map: bool) -> Maxima:
        xp, y = namespace(sources), self.y.take(sources)
        same = bool(xp.all(y.counts == self.given.y.counts))  # as it is with units of one size
        centred = self.given if same else self._reassigned(sources)
        y = replace(y, centres=centred.y.centres)
        if self.table is not None:
            sums = self._from_table(self.table, y.take(self._first_members))[None, ...]
        elif keep_map or self._x_matrix is None:
            sums = cross_sums(self.x, [y])
        else:
            shape = self.x.bins, y.bins
            sums = pair_histograms(self._x_matrix, centred.words, y.codes[None, :], shape)
        return smoothed_maxima(sums, centred.smoothing, keep_map)

    @cached_property
    def _x_matrix(self) -> Array | None:
        """Each worker then needs a matrix of y too, where the units differ in size."""
        x_bytes, y_bytes = 8 * self.n**2, 8 * self.y.values.n**2
        small = x_bytes + 3 * y_bytes <= spare_bytes(self.units)
        fits = small and can_spare(x_bytes + (1 + workers.get()) * y_bytes, self.units, 2)
        return self.x.matrix(False) if fits else None

    @cached_property
    def _first_members(self) -> Array:
        return beside(np.unique(to_numpy(self.units), return_index=True)[1], self.units)

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        each = (xp.take(index[b, :], self.units) for b in range(index.shape[0]))
        return joined([self._maxima(sources, False).statistic for sources in each])

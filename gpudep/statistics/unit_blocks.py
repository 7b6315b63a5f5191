"""MGC from disjoint groups of whole units, in time linear in n however many units there are.

y is ranked and centred within each group, and its units are permuted there. A group with many
samples is scattered into blocks, and x is ranked and centred within each of those. Pairs
within a unit are left out: they are close in x and tied in y under every permutation, and the
region that they raise at the smallest scales would hide any dependence.
"""

import functools
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.binned import BITS, STEP, pair_histograms, unpacked
from gpudep.primitives.regions import Maxima, smoothed_maxima
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    joined,
    lookup,
    namespace,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import serial_blas, spread, workers
from gpudep.statistics.block_correlation import (
    BlockScales,
    Sizes,
    blocks_for,
    effective_samples,
    pair_count,
    picked_sums,
    pooled_scales,
    variance_scales,
)
from gpudep.statistics.blocks import Blocks, Indices
from gpudep.statistics.graph_correlation import LocalMap
from gpudep.statistics.grid_sums import own_sums, sums_by_value
from gpudep.statistics.local_correlations import smoothing_for
from gpudep.statistics.scale_grid import Binned, Grid, Ranks

UNIT_SIZES, SAMPLE_SIZES = Sizes(5 * 10**7, 400, 1024), Sizes(10**9, 1500, 4000)
ONE = int(1 / STEP) << BITS  # the word of the value 1, in the first bin
MOST_PICKS = 128  # beyond this many groups, several take the same version


def groups_for(units: int, strata: Indices | None = None) -> Blocks:
    return blocks_for(units, strata, UNIT_SIZES)


class _Group(NamedTuple):
    """One or more groups' share of the sums."""

    covariances: Array  # (versions, x's bins, y's bins)
    y_variances: Array  # (versions, y's bins) steps of the local variance, over the pairs used
    x: list[BlockScales]
    y: list[BlockScales]
    pairs: int

    def merged(self, other: "_Group") -> "_Group":
        return _Group(*map(operator.add, self, other))


class _Version(NamedTuple):
    """y by sample, centred under one assignment of its values to the units."""

    y: Binned
    scales: BlockScales

    @classmethod
    def each(cls, y: Binned, sources: Array, ranks: Ranks) -> list["_Version"]:
        """Sample i has unit `sources[version, i]`. Units of one size need centring only once."""
        xp, versions = namespace(sources), list[_Version]()
        for version in range(sources.shape[0]):
            taken = y.take(sources[version, :])
            if versions and bool(xp.all(taken.counts == versions[0].y.counts)):
                versions.append(
                    versions[0]._replace(y=replace(taken, centres=versions[0].y.centres))
                )
            else:
                taken = taken.recentred()
                versions.append(cls(taken, BlockScales.of(taken, sums_by_value(taken), ranks)))
        return versions

    def mean_between_units(self, words: Array, unit_mates: Array) -> Array:
        """Each bin's share of the mean entry, where sample i's unit has `unit_mates[i]` others."""
        xp, n, (values, bins) = namespace(words), self.y.n, unpacked(diagonal(words))
        inside = unit_mates * xp.take(values, self.y.codes) * self.y.centres.size
        totals = self.scales.sums[0, :]
        totals = totals - sum_by_bin(xp.take(bins, self.y.codes), inside, totals.shape[0])
        return totals / (n * (n - 1) - xp.sum(unit_mates))


def _group(
    x: Dissimilarity, y: Dissimilarity, sources: Array, ranks: tuple[Ranks, Ranks], size: int
) -> _Group:
    xp, blocks, parts, units = namespace(sources), Blocks.of(x.n, size), [], sources[0, :]
    versions = _Version.each(Binned.of(y, ranks[1]), sources, ranks[1])
    shape = len(ranks[0]) + 1, len(ranks[1]) + 1
    sums = xp.zeros((len(versions), *shape), dtype=xp.float64, device=device_of(sources))
    unit_mates = beside(np.bincount(to_numpy(units))[to_numpy(units)] - 1.0, units)
    for members in (beside(blocks.members(number), sources) for number in range(blocks.count)):
        block, unit, centres = Binned.of(x.take(members), ranks[0]), xp.take(units, members), None
        parts.append(BlockScales.of(block, own_sums(block), ranks[0]))
        a = block.matrix(False)
        a[unit[:, None] == unit] = 0
        totals = pair_histograms(a, beside([[ONE]], a), 0 * unit[None, :], (shape[0], 1))[0, ...]
        for number, version in enumerate(versions):
            if version.y.centres is not centres:
                b, centres = version.y.each_value().matrix(True, diagonal=True), version.y.centres
            index = xp.take(version.y.codes, members)[None, :]
            products = pair_histograms(a, b, index, shape)[0, ...] * centres.size
            expected = totals * version.mean_between_units(b, unit_mates)
            sums[number, ...] += (products - expected) * block.centres.size
        del a  # before the next block's is made
    used = pair_count(blocks)
    variances = xp.stack([version.scales.sums[1, :] for version in versions])
    return _Group(sums, variances * (used / (x.n * (x.n - 1))), parts, [versions[0].scales], used)


class UnitBlockCorrelation:
    """As `BlockCorrelation`, where `groups` and the permutations in `within` are of the units.

    `y` has one point per unit, and `units` gives each sample's.
    """

    def __init__(
        self,
        x: Dissimilarity,
        y: Dissimilarity,
        units: Array,
        grid: Grid,
        groups: Blocks,
        within: Array,
    ) -> None:
        xp, size = namespace(units), SAMPLE_SIZES.for_count(x.n)
        self.versions, self.count = within.shape[0] + 1, min(groups.count, MOST_PICKS)
        group_of = groups.codes[to_numpy(units)]
        ends = np.cumsum(np.bincount(group_of))
        samples = Blocks(np.argsort(group_of, kind="stable"), np.append(0, ends))
        largest = min(size, int(np.diff(samples.bounds).max()))
        ranks = grid.ranks(x, largest), grid.ranks(y, int(groups.bounds[1]))
        cells = self.count * self.versions * (len(ranks[0]) + 1) * (len(ranks[1]) + 1)
        each = 9 * largest**2 + 100 * int(groups.bounds[1]) ** 2
        needed = 16.0 * cells + min(workers.get(), self.count) * each
        reserve(needed, units, f"MGC on {y.n:,} units", "Pass fewer scales, or fewer workers.")
        places = beside(groups.places.astype(np.int32), units)
        moved = xp.concat([places[None, :], lookup(places, within)])

        def group(number: int) -> _Group:
            members, own = (beside(b.members(number), units) for b in (samples, groups))
            sources = xp.take(moved, xp.take(units, members), axis=1)
            sums = _group(x.take(members), y.take(own), sources, ranks, size)
            advance(members.shape[0])
            return sums

        def pick(first: int) -> _Group:
            return functools.reduce(
                _Group.merged, map(group, range(first, groups.count, self.count))
            )

        with serial_blas(), progress_bar(x.n, "blocks") as advance:
            picks = spread(pick, range(self.count))
        x_scales, _ = pooled_scales([block for part in picks for block in part.x], ranks[0])
        y_scales, _ = pooled_scales([block for part in picks for block in part.y], ranks[1])
        effective = effective_samples(sum(part.pairs for part in picks))
        self.smoothing = smoothing_for(x_scales, y_scales, effective)
        rows, columns = x_scales.total.shape[0], y_scales.total.shape[0]
        self._covariances = joined([part.covariances[:, :rows, :columns] for part in picks])
        self._y_variances = joined([part.y_variances[:, :columns] for part in picks])
        given = xp.arange(self.count * self.versions, dtype=xp.int32, device=device_of(units))
        self.local_map = LocalMap.of(self._maxima(given[None, :], True)[0], self.smoothing)
        self.observed = self.local_map.statistic
        self.resample_seconds = 5e-11 * self._covariances.size + 2e-4
        self.resample_bytes = 16 * self.count * self.versions + 48 * rows * columns

    def _maxima(self, index: Array, keep_maps: bool) -> list[Maxima]:
        """Units differ in size, so y's variances change with the versions picked."""
        sums, variances = (
            picked_sums(index, self.versions, part)
            for part in (self._covariances, self._y_variances)
        )

        def maxima(b: int) -> Maxima:
            y = variance_scales(variances[b, :], self.smoothing.y.edges)
            return smoothed_maxima(sums[b : b + 1, ...], self.smoothing._replace(y=y), keep_maps)

        return [maxima(b) for b in range(index.shape[0])]

    def permuted(self, index: Array) -> Array:
        """(B,) statistics from permutations of each pick's versions, whose first is picked."""
        return joined([maxima.statistic for maxima in self._maxima(index, False)])

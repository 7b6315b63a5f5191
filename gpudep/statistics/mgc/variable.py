"""All that MGC needs of one variable alone, which is step 1 and the local variances."""

import math

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity, Distinct
from gpudep.geometry.ranks import neighbours
from gpudep.inputs.conversion import distinct_rows
from gpudep.primitives.neighbours import Neighbours, PackedRanks, reverse_neighbours
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spread
from gpudep.statistics.mgc.block_centring import BlockCentring, pooled_strata
from gpudep.statistics.mgc.definition import least_area, null_threshold
from gpudep.statistics.mgc.local_map import scales_from
from gpudep.statistics.mgc.strata_threshold import StratumSums, typical_samples


class MgcVariable:
    """n samples and their m distinct *points*. With strata, a point is a value in a stratum.

    Each part is worked out once, and only if it is used. A screen keeps y's for all its features.
    """

    def __init__(self, samples: Dissimilarity, strata: Codes | None = None) -> None:
        self.samples = samples
        self.n = samples.n
        self.strata = None if strata is None or np.ptp(strata) == 0 else strata

    @cached_property
    def pools(self) -> Codes | None:
        """(n,) the strata as they are centred."""
        return None if self.strata is None else pooled_strata(self.samples, self.strata)

    @cached_property
    def distinct(self) -> Distinct:
        if self.pools is None:
            return self.samples.distinct
        values = to_numpy(self.samples.distinct.codes)
        first, codes = distinct_rows(np.column_stack([values, self.pools]))
        like = self.samples.points
        points = self.samples if len(first) == self.n else self.samples.take(beside(first, like))
        counts = np.bincount(codes).astype(np.float64)
        return Distinct(points, beside(codes.astype(np.int32), like), beside(counts, like))

    @property
    def m(self) -> int:
        return self.distinct.values.n

    @cached_property
    def centring(self) -> BlockCentring | None:
        """It costs a pass over the pairs of points."""
        return None if self.pools is None else BlockCentring.of(self.distinct, self.pools)

    @cached_property
    def stratum_sums(self) -> StratumSums | None:
        if self.strata is None:
            return None
        samples, strata = typical_samples(self.samples, self.strata)
        typical = MgcVariable(samples, strata)
        return StratumSums.of(*typical.packed, to_numpy(typical.distinct.codes), strata)

    def nearest_first(self) -> tuple[Scales, Neighbours]:
        """x's matrix A: each sample's centred distances to all samples, in the order of rank."""
        xp = namespace(self.distinct.codes)
        around = self._neighbours(self.samples, self.distinct.codes)
        means = self._means(around.distance)
        sums, _ = reverse_neighbours(around, means, xp.ones_like(means), around.ranks, 0.0, 0)
        sample = xp.arange(self.n, dtype=xp.uint16, device=device_of(means))[:, None]

        def centre(rows: slice) -> None:
            block = around.distance[rows, :]
            block -= means[rows, None]
            block[around.order[rows, :] == sample[rows, :]] = 0  # the diagonal

        spread(centre, blocks(self.n, means, item_seconds=self.n * 1e-9))
        return scales_from(sums[0, :], sums[1, :], self.n), around

    @cached_property
    def packed(self) -> tuple[Scales, PackedRanks]:
        """y's matrix B between the points, transposed: [c, i] is c as a neighbour of i."""
        counts = self.distinct.counts
        xp = namespace(counts)
        each_point = xp.arange(self.m, dtype=xp.int32, device=device_of(counts))
        around = self._neighbours(self.distinct.values, each_point)
        to_samples = around.distance
        if self.m < self.n:
            to_samples = to_samples * lookup(counts, xp.astype(around.order, xp.int32))
        means = self._means(to_samples)
        ranks = around.ranks
        bits = (ranks - 1).bit_length()
        # No centred distance is over three times the largest distance.
        extent = 3 * max(float(xp.max(around.distance)), -float(xp.min(around.distance)))
        step = math.ldexp(1.0, math.frexp(extent)[1] + bits - 63)  # the finest that fits int64
        sums, entries = reverse_neighbours(around, means, counts, ranks, step, bits)
        return scales_from(sums[0, :], sums[1, :], self.n), PackedRanks(entries, step, bits)

    def _neighbours(self, members: Dissimilarity, points: Array) -> Neighbours:
        """Ranked by distance, and then centred within strata. Member c is at `points[c]`."""
        xp = namespace(points)
        around = neighbours(members)
        centring = self.centring
        if centring is None:
            return around

        def centre(rows: slice) -> None:
            order = xp.astype(around.order[rows, :], xp.int64)
            taken = xp.take_along_axis(centring.between(points[rows], points), order, axis=1)
            around.distance[rows, :] = centring.centred(around.distance[rows, :], taken)

        spread(centre, blocks(members.n, points, item_bytes=48 * members.n))
        return around

    def _means(self, distances: Array) -> Array:
        """Each row's sum over n - 1. Centring within strata leaves none to take off."""
        xp = namespace(distances)
        if self.strata is not None:
            return xp.zeros_like(distances[:, 0])
        return xp.sum(distances, axis=1) / (self.n - 1)


def strata_alone(x: MgcVariable, y: MgcVariable) -> float:
    """The largest local correlation that permutations within strata give on average, or 0."""
    if x.stratum_sums is None or y.stratum_sums is None:
        return 0.0
    return x.stratum_sums.peak_with(y.stratum_sums)


def smoothing_of(
    x: MgcVariable, y: MgcVariable, x_scales: Scales, y_scales: Scales, n: int | None = None
) -> Smoothing:
    """All that turns a histogram into MGC. The threshold is for `n` samples, or else for all."""
    threshold = null_threshold(n or x.n) + strata_alone(x, y)
    area = least_area(int(x_scales.edges[-1]), int(y_scales.edges[-1]))
    return Smoothing(x_scales, y_scales, threshold, area)

"""A variable as its distinct points, and step 1's centring within strata.

With strata the matrix is centred block by block, as `geometry.strata.centre_by_blocks` defines it:

    A[i, j] = d[i, j] - effect[i, stratum of j] - effect[j, stratum of i]

For another stratum t, effect[i, t] is i's mean distance to t, less half the mean distance between
the two strata. For i's own it is the effect of U-centring. Ranks still come from d.
"""

from dataclasses import dataclass

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity, Distinct
from gpudep.inputs.conversion import distinct_rows
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    joined,
    namespace,
    submatrix,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, renumbered
from gpudep.runtime.threads import spread

# The table of effects has a column per stratum. Beyond this many cells, like strata are pooled.
MOST_EFFECTS = 1 << 25
FEWEST_POOLS = 64
ROUNDING = 1e-12  # of the largest effect. Centring can leave nothing else, and that would correlate


@dataclass(frozen=True)
class StratumEffects:
    """What centring by blocks takes from the distances between m points."""

    strata: Array  # (m,) int64
    table: Array  # (m, strata)
    rounding: float

    @classmethod
    def of(cls, distinct: Distinct, strata: Array) -> "StratumEffects":
        xp = namespace(strata)
        device = device_of(strata)
        points = distinct.values
        count = int(xp.max(strata)) + 1
        sizes = sum_by_bin(strata, distinct.counts, count)

        def stratum_sums(values: Array) -> Array:
            """(rows, m) to (rows, strata)."""
            rows = xp.arange(values.shape[0], dtype=xp.int64, device=device)
            cells = rows[:, None] * count + strata
            sums = sum_by_bin(cells, values * distinct.counts, values.shape[0] * count)
            return xp.reshape(sums, (-1, count))

        stripes = blocks(points.n, strata, item_bytes=32 * points.n)
        sums = joined(spread(lambda rows: stratum_sums(points.block(rows)), stripes))  # (m, strata)
        totals = xp.take(stratum_sums(sums.T), strata, axis=0)  # between a point's stratum and each
        own_size = xp.take(sizes, strata)[:, None]
        double_centring = (sums - totals / (2 * own_size)) / sizes
        # Székely and Rizzo (2014). The limits make a block of one or two samples vanish too.
        less_total = sums - totals / (2 * xp.maximum(own_size - 1, 2.0))
        u_centring = less_total / xp.maximum(own_size - 2, 1.0)
        is_own = strata[:, None] == xp.arange(count, dtype=xp.int64, device=device)
        table = xp.where(is_own, u_centring, double_centring)
        return cls(strata, table, ROUNDING * float(xp.max(xp.abs(table))))

    def between(self, rows: Array, columns: Array) -> Array:
        """(rows, columns) what is taken from the distances between two vectors of points."""
        xp = namespace(self.strata)
        of_rows = submatrix(self.table, rows, xp.take(self.strata, columns))
        by_stratum = xp.take(self.table, columns, axis=0).T  # (strata, columns)
        return of_rows + xp.take(by_stratum, xp.take(self.strata, rows), axis=0)

    def centred(self, distances: Array, taken: Array) -> Array:
        xp = namespace(distances)
        left = distances - taken
        return xp.where(xp.abs(left) > self.rounding, left, 0.0)


@dataclass(frozen=True)
class Variable:
    """n samples and their m distinct points. With strata, a point is a value in a stratum."""

    samples: Dissimilarity
    distinct: Distinct
    strata: Array | None = None  # (m,) int64, counted from 0

    @classmethod
    def of(cls, samples: Dissimilarity, strata: Codes | None = None) -> "Variable":
        if strata is None or np.ptp(strata) == 0:
            return cls(samples, samples.distinct)
        strata = _pooled(samples, renumbered(strata))
        values = to_numpy(samples.distinct.codes)
        first, codes = distinct_rows(np.column_stack([values, strata]))
        like = samples.points
        points = samples if len(first) == samples.n else samples.take(beside(first, like))
        counts = np.bincount(codes).astype(np.float64)
        distinct = Distinct(points, beside(codes.astype(np.int32), like), beside(counts, like))
        return cls(samples, distinct, beside(strata[first].astype(np.int64), like))

    @property
    def n(self) -> int:
        return self.samples.n

    @property
    def m(self) -> int:
        return self.distinct.values.n

    @cached_property
    def effects(self) -> StratumEffects | None:
        """It costs a pass over the pairs of points."""
        return None if self.strata is None else StratumEffects.of(self.distinct, self.strata)


def _pooled(samples: Dissimilarity, strata: Codes) -> Codes:
    """The strata or, if they are too many, pools of those that lie equally far from the centre.

    Permutations still keep to the strata, so the test stays exact.
    """
    most = max(MOST_EFFECTS // samples.n, FEWEST_POOLS)
    if strata.max() < most or samples.metric == "precomputed":
        return strata
    points = to_numpy(samples.points)
    outlying = np.abs(points - np.median(points, axis=0)).sum(axis=1)
    means = np.bincount(strata, outlying) / np.bincount(strata)
    # Rounded, so that the order in which a stratum's samples are added cannot matter.
    places = np.unique(means.astype(np.float32), return_inverse=True)[1]
    count = places.max() + 1
    pools: Codes = places * min(most, count) // count
    return pools[strata]

"""Step 1's centring within strata, for any part of the matrix.

The matrix is centred block by block, as `geometry.strata.centre_by_blocks` defines it:

    A[i, j] = d[i, j] - effect[i, stratum of j] - effect[j, stratum of i]

For another stratum t, effect[i, t] is i's mean distance to t, less half the mean distance between
the two strata. For i's own it is the effect of U-centring. Ranks still come from d.
"""

from dataclasses import dataclass

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity, Distinct
from gpudep.geometry.group_sums import FilledCells, sums_to_groups
from gpudep.planning.mgc import most_centred_strata
from gpudep.runtime.arrays import Array, beside, namespace, submatrix, to_numpy
from gpudep.runtime.groups import Codes, first_members, means_by_group, renumbered, sums_by_group

ROUNDING = 1e-12  # of the largest effect. Centring can leave nothing else, and that would correlate


@dataclass(frozen=True)
class BlockCentring:
    """What centring by blocks takes from the distances between m points."""

    strata: Array  # (m,) int64
    effects: Array  # (m, strata)
    rounding: float

    @classmethod
    def of(cls, distinct: Distinct, sample_strata: Codes) -> "BlockCentring":
        """Each of the distinct points lies in one stratum."""
        xp = namespace(distinct.codes)
        points = to_numpy(distinct.codes)
        count = int(sample_strata.max()) + 1
        strata = beside(sample_strata[first_members(points)], distinct.codes, xp.int64)
        sizes = beside(np.bincount(sample_strata), strata, xp.float64)
        own_size = xp.take(sizes, strata)[:, None]

        cells = FilledCells.of(points, sample_strata)
        sums = sums_to_groups(distinct.values, np.arange(distinct.values.n), cells)  # (m, strata)
        between_strata = sums_by_group(sums.T * distinct.counts, strata, count)
        totals = xp.take(between_strata, strata, axis=0)  # between a point's stratum and each
        double_centring = (sums - totals / (2 * own_size)) / sizes
        # Székely and Rizzo (2014). The limits make a block of one or two samples vanish too.
        less_total = sums - totals / (2 * xp.maximum(own_size - 1, 2.0))
        u_centring = less_total / xp.maximum(own_size - 2, 1.0)
        is_own = strata[:, None] == beside(np.arange(count), strata, xp.int64)
        effects = xp.where(is_own, u_centring, double_centring)
        return cls(strata, effects, ROUNDING * float(xp.max(xp.abs(effects))))

    def between(self, rows: Array, columns: Array) -> Array:
        """(rows, columns) what is taken from the distances between two vectors of points."""
        xp = namespace(self.strata)
        of_rows = submatrix(self.effects, rows, xp.take(self.strata, columns))
        by_stratum = xp.take(self.effects, columns, axis=0).T  # (strata, columns)
        return of_rows + xp.take(by_stratum, xp.take(self.strata, rows), axis=0)

    def centred(self, distances: Array, taken: Array) -> Array:
        xp = namespace(distances)
        left = distances - taken
        return xp.where(xp.abs(left) > self.rounding, left, 0.0)


def pooled_strata(samples: Dissimilarity, strata: Codes) -> Codes:
    """The strata or, if they are too many, pools of those that lie equally far from the centre.

    Permutations still keep to the strata, so the test stays exact.
    """
    strata = renumbered(strata)
    most = most_centred_strata(samples.n)
    if strata.max() < most or samples.metric == "precomputed":
        return strata
    points = to_numpy(samples.points)
    outlying = np.abs(points - np.median(points, axis=0)).sum(axis=1)
    # Rounded, so that the order in which a stratum's samples are added cannot matter.
    places = renumbered(means_by_group(outlying, strata).astype(np.float32))
    count = places.max() + 1
    pools: Codes = places * min(most, count) // count
    return pools[strata]

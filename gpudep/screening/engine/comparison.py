"""How a feature's levels are compared: by distances, by a Gaussian kernel or as labels."""

import numpy as np

from gpudep.geometry.bandwidth import ALL_PAIRS_UP_TO, SAMPLED_POINTS, sampled_points
from gpudep.primitives.level_correlations import DISTANCE, Compared
from gpudep.primitives.levels import Levels, distances_of_rank
from gpudep.runtime.arrays import Array, beside, namespace, sum_by_bin, to_numpy
from gpudep.runtime.runs import owners, run_starts

LABEL_BANDWIDTH = 0.01  # at which the Gaussian kernel of whole numbers is that of labels


def compared(x: Levels, n: int, *, kernel: bool, labels: bool, clip: bool = True) -> Compared:
    """With values of order 1, and with the median bandwidths if there is a `kernel`.

    `clip` moves lone extremes inward, which spares digits. It would change a unit's mean.
    """
    xp = namespace(x.values)
    feature = owners(x.starts)
    ones = xp.ones(x.n_features, dtype=xp.float64)
    if labels:
        ranks = xp.arange(feature.shape[0]) - x.baselines()[feature]
        return Compared(xp.astype(ranks, xp.float64), x, LABEL_BANDWIDTH * ones)
    inliers = inlying_values(x)
    values = inliers if clip and not kernel else x.values
    values = values / value_units(x, inliers)[feature]
    return Compared(values, x, _bandwidths(x, values, n) if kernel else DISTANCE * ones)


def inlying_values(x: Levels) -> Array:
    """(L,) values, with a lone sample at either end moved in to the next. Dcor is the same."""
    values = x.values.copy()
    for end, inward in ((x.starts[:-1], 1), (x.starts[1:] - 1, -1)):
        lone = end[(x.counts[end] == 1) & (x.values[end] != 0)]
        values[lone] = x.values[lone + inward]
    return values


def value_units(x: Levels, inliers: Array) -> Array:
    """(F,): a power of two near each feature's range, which divides without rounding."""
    xp = namespace(inliers)
    first = x.starts[:-1]
    last = x.starts[1:] - 1
    inner = inliers[last] - inliers[first]
    extent = xp.where(inner > 0, inner, x.values[last] - x.values[first])
    _, exponents = xp.frexp(xp.where(extent > 0, extent, 1.0))
    return xp.ldexp(xp.ones_like(extent), exponents - 1)  # a GPU's `**` is not exact


def _bandwidths(x: Levels, values: Array, n: int) -> Array:
    """(F,): as `geometry.bandwidth.median_distance` gives them.

    That is the median distance between two samples or, if that is 0, of those that are not.
    """
    xp = namespace(values)
    # A pair has a sample from each of two sets, of which these are the (L,) counts.
    left = right = x.counts
    selves = present = n - xp.diff(x.missing_starts)  # (F,) pairs of a sample with itself
    if n > ALL_PAIRS_UP_TO:
        left, right = _sampled_sets(x, n, present)
        selves = xp.where(present > ALL_PAIRS_UP_TO, 0, present)
    pairs = _totals(x, left) * _totals(x, right)
    tied = _totals(x, left * right)
    skipped = xp.where(tied - selves > (pairs - selves) // 2, tied, selves)
    middle = distances_of_rank(values, x.starts, left, right, (pairs + skipped - 1) // 2)
    medians = xp.where((pairs - skipped) % 2 == 1, middle[:, 0], xp.mean(middle, axis=1))
    return xp.where((pairs > tied) & (medians > 0), medians, 1.0)


def _totals(x: Levels, counts: Array) -> Array:
    """(F,) sums of (L,) counts."""
    return namespace(counts).diff(run_starts(counts)[x.starts])


def _sampled_sets(x: Levels, n: int, present: Array) -> tuple[Array, Array]:
    """(L,) counts of the two sets. In a feature with few values, each set has them all."""
    xp = namespace(present)
    of_level = owners(x.starts)
    # Each listed sample's level and feature, and its place among the samples that the feature has.
    level = owners(x.row_starts)
    feature = of_level[level]
    missing = xp.sort(owners(x.missing_starts) * n + x.missing)
    missing_before = xp.searchsorted(missing, feature * n + x.rows) - x.missing_starts[feature]
    place = x.rows - missing_before
    # The set, 1 or 2, into which that place is sampled. It depends on the feature's sample size.
    sizes, size_of = np.unique(to_numpy(present), return_inverse=True)
    sets = np.zeros((len(sizes), n), dtype=np.uint8)
    for row in np.flatnonzero(sizes > ALL_PAIRS_UP_TO):
        sets[row, sampled_points(sizes[row]).reshape(2, -1)] = [[1], [2]]
    own_set = beside(sets, place)[beside(size_of, place)[feature], place]

    def by_level(marked: Array, total: int) -> Array:
        """(L,) counts of each feature's `total` marked samples. Those not listed are at 0."""
        weights = xp.astype(marked, xp.float64)
        counts = sum_by_bin(level, weights, x.values.shape[0])
        counts[x.values == 0] = total - sum_by_bin(feature, weights, x.n_features)
        return xp.astype(counts, xp.int64)

    left = by_level(own_set == 1, SAMPLED_POINTS)
    right = by_level(own_set == 2, SAMPLED_POINTS)
    # If all those pairs are tied, the first sample is paired with each that differs from it.
    all_tied = (_totals(x, left * right) == SAMPLED_POINTS**2)[of_level]
    first = by_level(place == 0, 1)
    left = xp.where(all_tied, first, left)
    right = xp.where(all_tied, x.counts * (1 - first), right)
    is_sampled = (present > ALL_PAIRS_UP_TO)[of_level]
    return xp.where(is_sampled, left, x.counts), xp.where(is_sampled, right, x.counts)

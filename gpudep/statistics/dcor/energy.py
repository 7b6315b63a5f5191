"""The k-sample energy statistic (Székely and Rizzo, 2004).

With m[g, h] the mean distance between groups g and h, it is the sum over g < h of

    n_g n_h / (n_g + n_h) * (2 m[g, h] - m[g, g] - m[h, h]).
"""

from dataclasses import dataclass

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.runtime.arrays import Array, beside, namespace, submatrix, to_numpy
from gpudep.runtime.memory import reserve


def _pair_weights(sizes: Array) -> Array:
    """(k, k): what each distance between groups g and h, of these sizes, adds to the sum."""
    pairs = np.outer(sizes, sizes)
    harmonic = pairs / np.add.outer(sizes, sizes)
    return (harmonic - np.diag(harmonic.sum(axis=1))) / pairs


@dataclass(frozen=True)
class BetweenGroups(Dissimilarity):
    """Its points are the numbers of groups, whose dissimilarities are looked up."""

    table: Array = None  # (k, k)

    def distances(self, rows: slice = ALL, columns: slice = ALL) -> Array:
        xp = namespace(self.points)
        down, across = (xp.astype(self.points[part, 0], xp.int64) for part in (rows, columns))
        return submatrix(self.table, down, across)


def between_groups(groups: Dissimilarity) -> Dissimilarity:
    """A y for which energy is n² times the biased distance covariance of x with y."""
    sizes = np.bincount(to_numpy(groups.points)[:, 0].astype(np.intp)).astype(np.float64)
    count = len(sizes)
    reserve(40.0 * count**2, groups.points, f"energy of {count:,} groups", "Test fewer at once.")
    weights = _pair_weights(sizes)  # double-centred already
    own = np.diag(weights)
    weights = weights - (own[:, None] + own) / 2  # row effects change nothing
    unit = float(weights.max())
    return BetweenGroups(groups.points, "groups", unit, table=beside(weights / unit, groups.points))

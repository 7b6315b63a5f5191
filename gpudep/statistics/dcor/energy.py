"""The k-sample energy statistic (Székely and Rizzo, 2004).

With m[g, h] the mean distance between groups g and h, it is the sum over g < h of

    n_g n_h / (n_g + n_h) * (2 m[g, h] - m[g, g] - m[h, h]).
"""

import math

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.memory import reserve
from gpudep.statistics.dcor.statistic import DistanceCovariance


def _pair_weights(sizes: Array) -> Array:
    """(k, k): what each distance between groups g and h, of these sizes, adds to the sum."""
    pairs = np.outer(sizes, sizes)
    harmonic = pairs / np.add.outer(sizes, sizes)
    return (harmonic - np.diag(harmonic.sum(axis=1))) / pairs


def group_points(groups: Array) -> Dissimilarity:
    """A y for which energy is n² times the biased distance covariance of x with y.

    The weights are double-centred and negative semi-definite, so the k groups can be placed at
    points in k - 1 dimensions whose squared distances centre to them.
    """
    sizes = np.bincount(to_numpy(groups)).astype(np.float64)
    size = groups.shape[0] * (len(sizes) - 1)
    reserve(24.0 * size, groups, f"energy of {len(sizes):,} groups", "Test fewer at once.")
    values, vectors = np.linalg.eigh(-_pair_weights(sizes))
    places = beside(vectors[:, 1:] * np.sqrt(values[1:] / values[-1]), groups)
    points = namespace(groups).take(places, groups, axis=0)
    return Dissimilarity(points, "sqeuclidean", unit=float(values[-1]) / 2)


def energy_factor(statistic: DistanceCovariance) -> float:
    """What turns the correlation of x with `group_points` into energy."""
    units = (side.variable.samples.unit for side in (statistic.x, statistic.y))
    return math.prod(statistic.norms) * math.prod(units)

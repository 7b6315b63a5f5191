"""The k-sample energy statistic (Székely and Rizzo, 2004).

With m[g, h] the mean distance between groups g and h, it is the sum over g < h of

    n_g n_h / (n_g + n_h) * (2 m[g, h] - m[g, g] - m[h, h]).
"""

import math

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace, to_numpy
from gpudep.runtime.memory import reserve
from gpudep.statistics.dcov.centred import centre
from gpudep.statistics.dcov.units import summed_by_unit
from gpudep.statistics.dcov.values import Values
from gpudep.statistics.distance_covariance import DistanceCovariance


def pair_weights(sizes: Array) -> Array:
    """(..., k, k): what each distance between groups g and h, of these sizes, adds to the sum."""
    xp, down, across = namespace(sizes), sizes[..., :, None], sizes[..., None, :]
    harmonic = down * across / (down + across)
    same = xp.eye(sizes.shape[-1], dtype=xp.float64, device=device_of(sizes))
    return (harmonic - same * xp.sum(harmonic, axis=-1, keepdims=True)) / (down * across)


def group_points(groups: Array) -> Dissimilarity:
    """A y for which energy is n² times the biased distance covariance of x with y.

    The weights are double-centred and negative semi-definite, so the k groups can be placed at
    points in k - 1 dimensions whose squared distances centre to them.
    """
    sizes = np.bincount(to_numpy(groups)).astype(np.float64)
    size = groups.shape[0] * (len(sizes) - 1)
    reserve(24.0 * size, groups, f"energy of {len(sizes):,} groups", "Test fewer at once.")
    values, vectors = np.linalg.eigh(-pair_weights(sizes))
    places = beside(vectors[:, 1:] * np.sqrt(values[1:] / values[-1]), groups)
    points = namespace(groups).take(places, groups, axis=0)
    return Dissimilarity(points, "sqeuclidean", unit=float(values[-1]) / 2)


def energy_factor(statistic: DistanceCovariance) -> float:
    """What turns the correlation of x with `group_points` into energy."""
    return math.prod(side.norm * side.values.samples.unit for side in (statistic.x, statistic.y))


class UnitEnergy:
    """Energy over `factor`, under permutations of whole units, which change the groups' sizes."""

    def __init__(self, x: Dissimilarity, groups: Array, units: Array) -> None:
        xp, count = namespace(units), groups.shape[0]
        reserve(24.0 * count**2, units, f"a table of {count:,} units", "Use fewer units.")
        centred = centre(Values.of(x, True), True)
        self.sums, self.sizes = summed_by_unit(centred, units, count)
        self.groups, self.norm = groups, centred.norm or math.inf
        self.factor = centred.norm * centred.values.samples.unit
        self.names = xp.arange(int(xp.max(groups)) + 1, device=device_of(units))[:, None]
        k = self.names.shape[0]
        self.resample_seconds, self.resample_bytes = 1e-10 * k * count**2, 32 * k * count
        self.observed = float(self.permuted(xp.arange(count, device=device_of(units))[None, :])[0])

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        members = xp.astype(lookup(self.groups, index)[:, None, :] == self.names, xp.float64)
        by_unit = xp.reshape(xp.reshape(members, (-1, index.shape[1])) @ self.sums, members.shape)
        weights = pair_weights(members @ self.sizes)
        return xp.sum(weights * (by_unit @ members.mT), axis=(1, 2)) / self.norm

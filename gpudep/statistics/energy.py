"""The k-sample energy statistic (Székely and Rizzo, 2004).

With m[g, h] the mean distance between groups g and h, it is the sum over g < h of

    n_g n_h / (n_g + n_h) * (2 m[g, h] - m[g, g] - m[h, h]).
"""

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace, sum_by_bin, to_numpy
from gpudep.runtime.memory import batch_bytes, reserve
from gpudep.runtime.threads import spans
from gpudep.statistics.distance_covariance import DistanceCovariance


def pair_weights(sizes: Array) -> Array:
    """(..., k, k): what each distance between groups g and h, of these sizes, adds to the sum."""
    xp, down, across = namespace(sizes), sizes[..., :, None], sizes[..., None, :]
    harmonic = down * across / (down + across)
    same = xp.eye(sizes.shape[-1], dtype=xp.float64, device=device_of(sizes))
    return (harmonic - same * xp.sum(harmonic, axis=-1, keepdims=True)) / (down * across)


class Energy(DistanceCovariance):
    """Energy under permutations of the samples' groups. `observed * factor` is the statistic.

    The weights are double-centred and negative semi-definite. So with the groups placed at
    suitable points, energy is n² times the biased distance covariance of x with those points.
    """

    def __init__(self, x: Dissimilarity, groups: Array, resamples: int) -> None:
        sizes = np.bincount(to_numpy(groups)).astype(np.float64)
        values, vectors = np.linalg.eigh(-pair_weights(sizes))
        places = beside(vectors[:, 1:] * np.sqrt(values[1:] / values[-1]), groups)
        points = namespace(groups).take(places, groups, axis=0)
        y = Dissimilarity(points, "sqeuclidean", unit=float(values[-1]) / 2)
        super().__init__(x, y, bias=True, resamples=resamples)
        self.factor = x.n**2 * self.covariance / self.observed if self.observed else 0.0


class UnitEnergy:
    """Energy under permutations of whole units' groups, which change the groups' sizes."""

    def __init__(self, x: Dissimilarity, groups: Array, units: Array) -> None:
        xp, count = namespace(units), groups.shape[0]
        reserve(16.0 * count**2, units, f"a table of {count:,} units", "Use fewer units.")
        order = xp.argsort(units, stable=True)
        x, units = x.take(order), xp.astype(xp.take(units, order), xp.int64)
        self.sums = xp.zeros((count, count), dtype=xp.float64, device=device_of(units))
        for rows in spans(x.n, batch_bytes(units) // (48 * x.n)):
            low, high = int(units[rows.start]), int(units[rows.stop - 1]) + 1
            cells = (units[rows, None] - low) * count + units
            part = sum_by_bin(cells, x.block(rows), (high - low) * count)
            self.sums[low:high, :] += xp.reshape(part, (-1, count))
        self.sizes = sum_by_bin(units, xp.ones_like(units, dtype=xp.float64), count)
        self.groups, self.n, self.factor = groups, x.n, x.n * x.unit
        self.names = xp.arange(int(xp.max(groups)) + 1, device=device_of(units))[:, None]
        k = self.names.shape[0]
        self.resample_seconds, self.resample_bytes = 1e-10 * k * count**2, 32 * k * count
        self.observed = float(self.permuted(xp.arange(count, device=device_of(units))[None, :])[0])

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        members = xp.astype(lookup(self.groups, index)[:, None, :] == self.names, xp.float64)
        by_unit = xp.reshape(xp.reshape(members, (-1, index.shape[1])) @ self.sums, members.shape)
        weights = pair_weights(members @ self.sizes)
        return xp.sum(weights * (by_unit @ members.mT), axis=(1, 2)) / self.n

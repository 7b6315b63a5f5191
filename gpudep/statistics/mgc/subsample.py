"""Draws from the permutation distribution of MGC on a grid, at the cost of a subsample's pairs.

At each scale a centred matrix is a mean, plus an effect of each row and of each column, plus a
remainder. Under permutation the sum of products splits likewise (Hoeffding, 1951): the effects
give a linear part of order 1/√n in a correlation, and the remainders a degenerate part of order
1/n. A draw permutes a subsample and scales each part to the size it has in the whole sample.

A subsample misses the outliers that shape the tails. So both parts are also written in the few
leading patterns of the effects, where a permutation of all n samples costs O(n), and that share
of the subsample's draw is swapped for the whole sample's.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpudep.primitives.binned import pair_histograms, unpacked
from gpudep.primitives.regions import Scales, smoothed_maxima
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    namespace,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import reserve
from gpudep.statistics.mgc.binning import Binned
from gpudep.statistics.mgc.grid import STORED_SECONDS_PER_PAIR, GridCorrelation
from gpudep.statistics.mgc.tile_sums import OwnSums, own_sums

QUADRATIC_PATTERNS = 6  # in which the degenerate part is swapped
PATTERNS = 16  # in which the linear part is
NEGLIGIBLE = 1e-8  # of a local variance


def spread_subsample(key: Array, size: int) -> Array:
    """Samples spread evenly over the quantiles of `key`. The same on every device."""
    values = to_numpy(key)
    n = key.shape[0]
    fixed = np.random.RandomState(0)
    scattered = fixed.permutation(n)  # which orders the ties
    # Keys within about a millionth count as tied, so that rounding cannot change their order.
    coarse = np.floor(values[scattered] * (1e6 * math.pi / (np.abs(values).max() or 1)))
    order = scattered[np.argsort(coarse, kind="stable")]
    # Even steps alone would never pick two near neighbours. The jitter fades toward the outliers.
    from_the_top = np.arange(n, 0, -1) * fixed.uniform(1, 1.2, n)
    order = order[np.argsort(-from_the_top, kind="stable")]
    middles = (2 * np.arange(size) + 1) * n // (2 * size)
    return beside(order[middles].astype(np.int32), key)


@dataclass(frozen=True)
class Decomposition:
    """A centred matrix at each scale, split into three orthogonal parts."""

    mean: Array  # (K,) times the root of the number of pairs
    effects: Array  # (n, 3, K): row plus column effects, row less column, and room for a diagonal
    remainder: Array  # (K,) the sum of its squares

    @classmethod
    def of(cls, sums: OwnSums, n: int, transposed: bool) -> "Decomposition":
        xp = namespace(sums.squares)
        bins = sums.squares.shape[0]
        sign = -1 if transposed else 1
        total = xp.cumulative_sum(sums.totals)
        effects = xp.zeros((n, 3, bins), dtype=xp.float64, device=device_of(total))
        squares = xp.cumulative_sum(sums.squares) - total**2 / (n * (n - 1))
        for rows in blocks(n, total, item_bytes=64 * bins):
            centre = xp.cumulative_sum(sums.as_centre[rows, :], axis=1) - total / n
            neighbour = xp.cumulative_sum(sums.as_neighbour[rows, :], axis=1) - total / n
            effects[rows, 0, :] = (centre + neighbour) / math.sqrt(2 * (n - 2))
            effects[rows, 1, :] = sign * (centre - neighbour) / math.sqrt(2 * n)
            squares -= xp.sum(effects[rows, ...] ** 2, axis=(0, 1))
        return cls(total / math.sqrt(n * (n - 1)), effects, squares)


def _flat(effects: Array) -> Array:
    """(n, 3, K) effects as (n, 3 K) *features*, whose principal components are the *patterns*."""
    return namespace(effects).reshape(effects, (effects.shape[0], -1))


def _leading(gram: Array, weight: Array, count: int) -> Array:
    """Coefficients that turn features with this Gram matrix into orthonormal leading patterns."""
    scale = to_numpy(weight)[:, None]
    sizes, axes = np.linalg.eigh(to_numpy(gram) * scale * scale.T)
    kept = np.flatnonzero(sizes > NEGLIGIBLE * max(sizes[-1], 1))[::-1][:count]
    return beside(scale * axes[:, kept] / np.sqrt(sizes[kept]), gram)


def _orthonormal(patterns: Array) -> Array:
    """The nearest centred, orthonormal columns, less any direction that the rows lack."""
    patterns = patterns - namespace(patterns).mean(patterns, axis=0)
    sizes, axes = np.linalg.eigh(to_numpy(patterns.T @ patterns))
    root = np.where(sizes > NEGLIGIBLE, sizes, np.inf) ** -0.5
    return patterns @ beside(axes * root @ axes.T, patterns)


def _root_ratio(wanted: Array, found: Array, weight: Array) -> Array:
    """The factor that turns one sum of squares into another, or 0 where either is rounding."""
    xp = namespace(wanted)
    usable = xp.minimum(wanted, found) * weight**2 > NEGLIGIBLE
    return xp.sqrt(xp.where(usable, wanted, 0.0) / xp.where(usable, found, 1.0))


def _sandwiched(packed: Array, patterns: Array, bins: int) -> Array:
    """(K, r, r) UᵀAU, where A keeps the entries up to each bin."""
    xp = namespace(packed)
    m, count = patterns.shape
    out = xp.zeros((count, bins, count), dtype=xp.float64, device=device_of(packed))
    for rows in blocks(m, packed, item_bytes=128 * m):
        values, cells = unpacked(packed[rows, :])
        height = values.shape[0]
        cells += bins * xp.arange(height, dtype=xp.int64, device=device_of(packed))[:, None]
        for column in range(count):
            sums = sum_by_bin(cells, values * patterns[:, column], height * bins)
            out[:, :, column] += patterns[rows, :].T @ xp.reshape(sums, (height, bins))
    return xp.cumulative_sum(xp.permute_dims(out, (1, 0, 2)), axis=0)


def _on_diagonal(patterns: Array, inner: Array) -> Array:
    """(n, K) the centred diagonals of U M Uᵀ, for each scale's M in `inner`."""
    xp = namespace(patterns)
    n, count = patterns.shape
    outer = xp.reshape(patterns[:, :, None] * patterns[:, None, :], (n, count * count))
    return (outer - xp.mean(outer, axis=0)) @ xp.reshape(inner, (inner.shape[0], count * count)).T


class SubsampleSide:
    """One variable's part in the draws. y's matrix is `transposed`.

    Attributes
    ----------
    matrix : (m, m) the subsample's packed matrix
    gain : (K,) the factor on its remainder that gives the degenerate part its whole variance
    mean, part_mean : (K,) the whole sample's mean, and the subsample's times the gain
    patterns, near : (n, r) the orthonormal patterns, and (m, r) their nearest in the subsample
    inner : (K, q, q) the remainder in the first q patterns
    loadings : (r, 3 K) the effects in the patterns
    linear : (m, 6 K) effects that stand in for the whole sample's, then the subsample's own
    variance_ratio : the whole sample's distance variance over the subsample's
    """

    def __init__(
        self, variable: Binned, sums: OwnSums, scales: Scales, size: int, transposed: bool
    ) -> None:
        xp = namespace(variable.codes)
        n = variable.n
        m = size
        chosen = spread_subsample(xp.take(variable.centres.means, variable.codes), m)
        subsample = variable.take(chosen)
        self.matrix = subsample.matrix(transposed)
        whole = Decomposition.of(sums, n, transposed)
        part = Decomposition.of(own_sums(subsample), m, transposed)
        growth = math.sqrt(n * (n - 3) / (m * (m - 3)))  # from the remainders' dimensions
        ratio = _root_ratio(whole.remainder, part.remainder * growth**2, scales.weight)
        self.gain = ratio * math.sqrt(growth)
        self.variance_ratio = float(ratio[-1]) ** 2
        self.mean = whole.mean
        self.part_mean = part.mean * self.gain

        features = _flat(whole.effects)
        weight = xp.tile(scales.weight, (3,))
        self.patterns = features @ _leading(features.T @ features, weight, QUADRATIC_PATTERNS)
        self.near = _orthonormal(xp.take(self.patterns, chosen, axis=0))
        self.inner = self._remainder(part) * (self.gain * math.sqrt(n / m))[:, None, None]

        # A sample never meets itself, so the patterns' diagonal is taken out, as a linear term.
        sign = -1 if transposed else 1
        whole.effects[:, 2, :] = _on_diagonal(self.patterns, sign * self.inner)
        own = part.effects * self.gain
        own[:, 2, :] = _on_diagonal(self.near, sign * math.sqrt(m / n) * self.inner)
        standing_in = self._extend(_flat(whole.effects), weight, chosen)
        # A linear part's variance falls with n - 1, and x and y each make up for half of that.
        standing_in *= ((m - 1) / (n - 1)) ** 0.25
        self.linear = xp.concat([standing_in, sign * _flat(own)], axis=1)

    def _remainder(self, part: Decomposition) -> Array:
        """The subsample's, in its patterns. Mean and effects reach those only by their diagonal."""
        m = self.near.shape[0]
        near = self.near
        mean = part.mean / math.sqrt(m * (m - 1))
        additive = mean + part.effects[:, 0, :] * math.sqrt(2 / (m - 2))  # (m, K)
        whole = _sandwiched(self.matrix, near, additive.shape[1])
        return whole + (near.T * additive.T[:, None, :]) @ near

    def _extend(self, features: Array, weight: Array, chosen: Array) -> Array:
        """Add the linear part's patterns. Returns the chosen rows, resized to the whole's norms."""
        xp = namespace(features)
        first = self.patterns
        near = self.near
        gram = features.T @ features
        known = first.T @ features  # (q, 3 K) what the first patterns hold of them
        count = first.shape[1]
        more = _leading(gram - known.T @ known, weight, PATTERNS - count)
        self.patterns = xp.concat([first, features @ more - first @ (known @ more)], axis=1)
        self.loadings = self.patterns.T @ features
        rows = xp.take(self.patterns, chosen, axis=0)
        others = rows[:, count:] - near @ (near.T @ rows[:, count:])
        self.near = xp.concat([near, _orthonormal(others)], axis=1)
        # What no pattern holds stays with the subsample, at the size it has in the whole sample.
        rest = xp.take(features, chosen, axis=0) - rows @ self.loadings
        rest = rest - xp.mean(rest, axis=0) - self.near @ (self.near.T @ rest)
        left = diagonal(gram) - xp.sum(self.loadings**2, axis=0)
        return self.near @ self.loadings + rest * _root_ratio(left, xp.sum(rest**2, axis=0), weight)


class SubsampleDraws:
    """MGC under the null, from a permutation of a subsample and one of all samples."""

    def __init__(self, statistic: GridCorrelation, size: int) -> None:
        reserve(16.0 * size**2, statistic.x.codes, "the subsample", "Lower subsample_size.")
        self.smoothing = statistic.smoothing
        self.size = size
        self.n = statistic.x.n
        self.x = SubsampleSide(statistic.x, statistic.x_sums, self.smoothing.x, size, False)
        self.y = SubsampleSide(statistic.y, statistic.y_sums, self.smoothing.y, size, True)
        self.shape = statistic.x.bins, statistic.y.bins
        self.observed = statistic.observed
        self.resample_seconds = 2 * STORED_SECONDS_PER_PAIR * size**2 + 2e-8 * self.n
        self.resample_bytes = 8 * (self.n * PATTERNS + 6 * size * self.shape[1]) + (1 << 18)

    def _in_patterns(self, pairing: Array) -> Array:
        """(B, K, L) sums of products, from the (B, r, r) products of x's patterns with y's."""
        xp = namespace(pairing)
        x = self.x
        y = self.y
        rows, columns = self.shape
        left = xp.reshape(x.loadings, (-1, rows))
        right = xp.reshape(pairing @ y.loadings, (pairing.shape[0], -1, columns))
        first = pairing[:, None, : x.inner.shape[1], : y.inner.shape[1]]
        moved = xp.reshape(first @ y.inner @ first.mT, (pairing.shape[0], columns, -1))
        return left.T @ right + xp.reshape(x.inner, (rows, -1)) @ moved.mT

    def permuted(self, index: Array) -> Array:
        """(B,) statistics. Each row permutes the subsample's positions, then all samples'."""
        xp = namespace(index)
        x = self.x
        y = self.y
        rows, columns = self.shape
        count = index.shape[0]
        part = index[:, : self.size]  # (B, m)
        whole = index[:, self.size :] - self.size  # (B, n)

        def moved(values: Array, index: Array, width: int) -> Array:
            """(B, rest, width) the rows of `values` in each order."""
            taken = xp.take(values, xp.reshape(index, (-1,)), axis=0)
            return xp.reshape(taken, (count, values.shape[0] * values.shape[1] // width, width))

        sums = pair_histograms(x.matrix, y.matrix, part, self.shape)
        sums = xp.cumulative_sum(xp.cumulative_sum(sums, axis=2), axis=1)
        sums *= x.gain[:, None] * y.gain
        # The whole sample's constant and linear parts take the place of the subsample's.
        sums += x.mean[:, None] * y.mean - x.part_mean[:, None] * y.part_mean
        sums += xp.reshape(x.linear, (-1, rows)).T @ moved(y.linear, part, columns)
        patterns = y.patterns.shape[1]
        if patterns and x.patterns.shape[1]:  # swap the subsample's share for the whole sample's
            shrink = math.sqrt((self.size - 1) / (self.n - 1))
            sums += self._in_patterns(x.patterns.T @ moved(y.patterns, whole, patterns))
            sums -= self._in_patterns(shrink * x.near.T @ moved(y.near, part, patterns))
        # Back from cumulated sums to a histogram.
        sums[:, 1:, :] = sums[:, 1:, :] - sums[:, :-1, :]
        sums[:, :, 1:] = sums[:, :, 1:] - sums[:, :, :-1]
        return smoothed_maxima(sums, self.smoothing, False).statistic

"""Draws from the permutation distribution of MGC on a grid, at the cost of a subsample's pairs.

In the terms of `decomposition`, a draw for n samples from a subsample of m has four steps:

1. Permute the subsample, and scale its sums so that their degenerate part has the whole's variance.
2. Replace their constant by the whole sample's.
3. Replace their linear part by one with the whole sample's variance.
4. A subsample misses outliers. So replace what the patterns hold of both parts by its value under a
   permutation of all n samples, which costs O(n).
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.primitives.binned import pair_histograms
from gpudep.primitives.regions import Scales, smoothed_maxima
from gpudep.runtime.arrays import Array, beside, diagonal, namespace, to_numpy
from gpudep.runtime.memory import reserve
from gpudep.statistics.mgc.binning import Binned
from gpudep.statistics.mgc.decomposition import (
    DIAGONAL,
    KINDS,
    NEGLIGIBLE,
    Decomposition,
    Patterns,
    diagonal_of,
    side_by_side,
)
from gpudep.statistics.mgc.grid import STORED_SECONDS_PER_PAIR, GridCorrelation
from gpudep.statistics.mgc.tile_sums import OwnSums, own_sums

DEGENERATE_PATTERNS = 6  # q, in which step 4 replaces the degenerate part
PATTERNS = 16  # r, in which it replaces the linear part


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


def _root_ratio(wanted: Array, found: Array, weight: Array) -> Array:
    """The factor that turns one sum of squares into another, or 0 where either is rounding."""
    xp = namespace(wanted)
    usable = xp.minimum(wanted, found) * weight**2 > NEGLIGIBLE
    return xp.sqrt(xp.where(usable, wanted, 0.0) / xp.where(usable, found, 1.0))


class SubsampleSide(NamedTuple):
    """One variable's part in each step of a draw."""

    matrix: Array  # 1: (m, m) the subsample's, packed
    gain: Array  # 1: (K,) the factor on that matrix
    own_mean: Array  # 2: (K,) the subsample's, times the gain
    mean: Array  # 2: (K,) the whole sample's
    own_effects: Array  # 3: (m, KINDS K) the subsample's, times the gain
    effects: Array  # 3: (m, KINDS K) those that stand in for the whole sample's
    patterns: Patterns  # 4
    loadings: Array  # 4: (r, KINDS K) the whole sample's effects in the patterns
    remainder: Array  # 4: (K, q, q) its remainder in the first q patterns
    variance_ratio: float  # the whole sample's distance variance over the subsample's

    @classmethod
    def of(
        cls, variable: Binned, sums: OwnSums, scales: Scales, m: int, transposed: bool
    ) -> "SubsampleSide":
        """y's matrix is `transposed`."""
        xp = namespace(variable.codes)
        n = variable.n
        chosen = spread_subsample(xp.take(variable.centres.means, variable.codes), m)
        subsample = variable.take(chosen)
        matrix = subsample.matrix(transposed)
        whole = Decomposition.of(sums, transposed)
        part = Decomposition.of(own_sums(subsample), transposed)

        # The degenerate part's variance is the product of the two remainders' sums of squares,
        # over their dimension, which goes as n (n - 3).
        growth = math.sqrt(n * (n - 3) / (m * (m - 3)))
        deviation_ratio = _root_ratio(whole.remainder, part.remainder * growth**2, scales.weight)
        gain = deviation_ratio * math.sqrt(growth)

        weight = xp.tile(scales.weight, (KINDS,))
        first = Patterns.leading(side_by_side(whole.effects), weight, chosen, DEGENERATE_PATTERNS)
        own_remainder = part.remainder_in(first.part, matrix) * gain[:, None, None]
        remainder = own_remainder * math.sqrt(n / m)

        # Step 4 pairs each sample with itself too. That term is linear, so it is taken off as one
        # more kind of effect, which has opposite signs in x and y.
        sign = -1 if transposed else 1
        whole.effects[:, DIAGONAL, :] = sign * diagonal_of(first.whole, remainder)
        own_effects = part.effects * gain
        own_effects[:, DIAGONAL, :] = sign * diagonal_of(first.part, own_remainder)

        effects = side_by_side(whole.effects)
        patterns = first.extended(effects, weight, chosen, PATTERNS)
        loadings = patterns.whole.T @ effects
        return cls(
            matrix=matrix,
            gain=gain,
            own_mean=part.mean * gain,
            mean=whole.mean,
            own_effects=side_by_side(own_effects),
            effects=_standing_in(effects, weight, chosen, patterns, loadings),
            patterns=patterns,
            loadings=loadings,
            remainder=remainder,
            variance_ratio=float(deviation_ratio[-1]) ** 2,
        )


def _standing_in(
    effects: Array, weight: Array, chosen: Array, patterns: Patterns, loadings: Array
) -> Array:
    """The chosen rows of the effects, resized so that their linear part varies like the whole's."""
    xp = namespace(effects)
    n = effects.shape[0]
    m = chosen.shape[0]
    # What no pattern holds, made orthogonal to them in the subsample too.
    rest = xp.take(effects, chosen, axis=0) - xp.take(patterns.whole, chosen, axis=0) @ loadings
    rest = rest - xp.mean(rest, axis=0) - patterns.part @ (patterns.part.T @ rest)
    squares_in_whole = diagonal(effects.T @ effects) - xp.sum(loadings**2, axis=0)
    rest *= _root_ratio(squares_in_whole, xp.sum(rest**2, axis=0), weight)
    # The variance is a product of sums of squares over n - 1. x and y each make up half of that.
    return (patterns.part @ loadings + rest) * ((m - 1) / (n - 1)) ** 0.25


def _permuted(values: Array, index: Array) -> Array:
    """(B, rows, columns) the rows of `values` in each of B orders."""
    xp = namespace(values)
    taken = xp.take(values, xp.reshape(index, (-1,)), axis=0)
    return xp.reshape(taken, (index.shape[0], *values.shape))


class SubsampleDraws:
    """MGC under the null, from a permutation of a subsample and one of all samples."""

    def __init__(self, statistic: GridCorrelation, size: int) -> None:
        reserve(16.0 * size**2, statistic.x.codes, "the subsample", "Lower subsample_size.")
        self.smoothing = statistic.smoothing
        self.size = size
        self.n = statistic.x.n
        self.x = SubsampleSide.of(statistic.x, statistic.x_sums, self.smoothing.x, size, False)
        self.y = SubsampleSide.of(statistic.y, statistic.y_sums, self.smoothing.y, size, True)
        self.shape = statistic.x.bins, statistic.y.bins
        self.observed = statistic.observed
        self.resample_seconds = 2 * STORED_SECONDS_PER_PAIR * size**2 + 2e-8 * self.n
        self.resample_bytes = 8 * (self.n * PATTERNS + 6 * size * self.shape[1]) + (1 << 18)

    def _linear(self, x_effects: Array, y_effects: Array) -> Array:
        """(B, K, L) from (rows, KINDS K) and (B, rows, KINDS L): summed over rows and kinds."""
        xp = namespace(x_effects)
        x_by_scale = xp.reshape(x_effects, (-1, self.shape[0]))
        y_by_scale = xp.reshape(y_effects, (y_effects.shape[0], -1, self.shape[1]))
        return x_by_scale.T @ y_by_scale

    def _in_patterns(self, products: Array) -> Array:
        """(B, K, L) both parts, from the (B, r, r) products P of x's patterns with y's."""
        xp = namespace(products)
        x = self.x
        y = self.y
        linear = self._linear(x.loadings, products @ y.loadings)
        # The degenerate part is the sum of x's remainder times P (y's remainder) Pᵀ.
        first = products[:, None, : x.remainder.shape[1], : y.remainder.shape[1]]
        y_remainder = first @ y.remainder @ first.mT  # (B, L, q, q)
        y_by_scale = xp.reshape(y_remainder, (products.shape[0], self.shape[1], -1))
        return linear + xp.reshape(x.remainder, (self.shape[0], -1)) @ y_by_scale.mT

    def permuted(self, index: Array) -> Array:
        """(B,) statistics. Each row permutes the subsample's positions, then all samples'."""
        xp = namespace(index)
        x = self.x
        y = self.y
        part = index[:, : self.size]  # (B, m)
        whole = index[:, self.size :] - self.size  # (B, n)

        histograms = pair_histograms(x.matrix, y.matrix, part, self.shape)  # step 1
        sums = xp.cumulative_sum(xp.cumulative_sum(histograms, axis=2), axis=1)
        sums *= x.gain[:, None] * y.gain
        sums += x.mean[:, None] * y.mean - x.own_mean[:, None] * y.own_mean  # step 2
        sums += self._linear(x.effects, _permuted(y.effects, part))  # step 3
        sums -= self._linear(x.own_effects, _permuted(y.own_effects, part))
        if x.loadings.shape[0] and y.loadings.shape[0]:  # step 4
            shrink = math.sqrt((self.size - 1) / (self.n - 1))
            sums += self._in_patterns(x.patterns.whole.T @ _permuted(y.patterns.whole, whole))
            sums -= self._in_patterns(shrink * x.patterns.part.T @ _permuted(y.patterns.part, part))
        # Back from cumulated sums to a histogram.
        sums[:, 1:, :] = sums[:, 1:, :] - sums[:, :-1, :]
        sums[:, :, 1:] = sums[:, :, 1:] - sums[:, :, :-1]
        return smoothed_maxima(sums, self.smoothing, False).statistic

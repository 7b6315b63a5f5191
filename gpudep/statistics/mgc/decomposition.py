"""A centred matrix at each of K scales, split into the parts that permutation keeps apart.

The matrix is a mean, plus an effect of each row and of each column, plus a remainder. Its sum of
products with a permuted matrix splits likewise (Hoeffding, 1951). The means give a constant, the
effects a *linear* part of order 1/√n in a correlation, and the remainders a *degenerate* part of
order 1/n.

The *patterns* are the leading principal components of the effects at all scales. They are few, and
yet hold the outliers that shape the null's tails.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.primitives.binned import unpacked
from gpudep.runtime.arrays import Array, beside, device_of, namespace, sum_by_bin, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.statistics.mgc.tile_sums import OwnSums

NEGLIGIBLE = 1e-8  # of a local variance
# The kinds of effect: row plus column, row less column, and the diagonal of some patterns.
KINDS = 3
SYMMETRIC, SKEW, DIAGONAL = range(KINDS)


class Decomposition(NamedTuple):
    """Scaled so that the constant is a product of means, and the linear part one of effects."""

    mean: Array  # (K,)
    effects: Array  # (n, KINDS, K), with the DIAGONAL left at 0
    remainder: Array  # (K,) the sum of its squares

    @classmethod
    def of(cls, sums: OwnSums, transposed: bool) -> "Decomposition":
        xp = namespace(sums.squares)
        n, bins = sums.as_centre.shape
        sign = -1 if transposed else 1
        total = xp.cumulative_sum(sums.totals)
        effects = xp.zeros((n, KINDS, bins), dtype=xp.float64, device=device_of(total))
        squares = xp.cumulative_sum(sums.squares) - total**2 / (n * (n - 1))
        for rows in blocks(n, total, item_bytes=64 * bins):
            centre = xp.cumulative_sum(sums.as_centre[rows, :], axis=1) - total / n
            neighbour = xp.cumulative_sum(sums.as_neighbour[rows, :], axis=1) - total / n
            effects[rows, SYMMETRIC, :] = (centre + neighbour) / math.sqrt(2 * (n - 2))
            effects[rows, SKEW, :] = sign * (centre - neighbour) / math.sqrt(2 * n)
            squares -= xp.sum(effects[rows, ...] ** 2, axis=(0, 1))
        return cls(total / math.sqrt(n * (n - 1)), effects, squares)

    def remainder_in(self, patterns: Array, matrix: Array) -> Array:
        """(K, q, q) UᵀRU, for centred patterns U and the remainder R of this packed matrix."""
        n, _, bins = self.effects.shape
        # Centred patterns would see no mean or effects, but that the matrix lacks their diagonal.
        mean = self.mean / math.sqrt(n * (n - 1))
        lacking = mean + self.effects[:, SYMMETRIC, :] * math.sqrt(2 / (n - 2))  # (n, K)
        of_diagonal = (patterns.T * lacking.T[:, None, :]) @ patterns
        return _matrix_in(patterns, matrix, bins) + of_diagonal


def _matrix_in(patterns: Array, matrix: Array, bins: int) -> Array:
    """(K, q, q) UᵀAU, where A keeps the packed matrix's entries up to each bin."""
    xp = namespace(matrix)
    n, count = patterns.shape
    out = xp.zeros((count, bins, count), dtype=xp.float64, device=device_of(matrix))
    for rows in blocks(n, matrix, item_bytes=128 * n):
        values, cells = unpacked(matrix[rows, :])
        height = values.shape[0]
        cells += bins * xp.arange(height, dtype=xp.int64, device=device_of(matrix))[:, None]
        for column in range(count):
            sums = sum_by_bin(cells, values * patterns[:, column], height * bins)
            out[:, :, column] += patterns[rows, :].T @ xp.reshape(sums, (height, bins))
    return xp.cumulative_sum(xp.permute_dims(out, (1, 0, 2)), axis=0)


def diagonal_of(patterns: Array, remainder: Array) -> Array:
    """(n, K) the centred diagonal of U M Uᵀ, for each scale's M in the (K, q, q) `remainder`."""
    xp = namespace(patterns)
    n, count = patterns.shape
    outer = xp.reshape(patterns[:, :, None] * patterns[:, None, :], (n, count * count))
    by_scale = xp.reshape(remainder, (remainder.shape[0], count * count))
    return (outer - xp.mean(outer, axis=0)) @ by_scale.T


def side_by_side(effects: Array) -> Array:
    """(n, KINDS, K) effects as (n, KINDS K) columns."""
    return namespace(effects).reshape(effects, (effects.shape[0], -1))


class Patterns(NamedTuple):
    """r centred, orthonormal columns, and their nearest such columns in a subsample."""

    whole: Array  # (n, r)
    part: Array  # (m, r)

    @classmethod
    def leading(cls, effects: Array, weight: Array, chosen: Array, count: int) -> "Patterns":
        """At most `count`, from effects side by side and a weight for each of their columns."""
        whole = effects @ _components(effects.T @ effects, weight, count)
        return cls(whole, _orthonormal(namespace(whole).take(whole, chosen, axis=0)))

    def extended(self, effects: Array, weight: Array, chosen: Array, count: int) -> "Patterns":
        """These, then the leading patterns of what they leave of the effects: `count` in all."""
        xp = namespace(effects)
        held = self.whole.T @ effects
        left_gram = effects.T @ effects - held.T @ held
        coefficients = _components(left_gram, weight, count - self.whole.shape[1])
        more = effects @ coefficients - self.whole @ (held @ coefficients)
        rows = xp.take(more, chosen, axis=0)
        more_in_part = _orthonormal(rows - self.part @ (self.part.T @ rows))
        whole = xp.concat([self.whole, more], axis=1)
        return Patterns(whole, xp.concat([self.part, more_in_part], axis=1))


def _components(gram: Array, weight: Array, count: int) -> Array:
    """Coefficients that turn columns with this Gram matrix into their leading unit components."""
    scale = to_numpy(weight)[:, None]
    sizes, axes = np.linalg.eigh(to_numpy(gram) * scale * scale.T)
    kept = np.flatnonzero(sizes > NEGLIGIBLE * max(sizes[-1], 1))[::-1][:count]
    return beside(scale * axes[:, kept] / np.sqrt(sizes[kept]), gram)


def _orthonormal(columns: Array) -> Array:
    """The nearest centred, orthonormal columns, less any direction that the rows lack."""
    columns = columns - namespace(columns).mean(columns, axis=0)
    sizes, axes = np.linalg.eigh(to_numpy(columns.T @ columns))
    root = np.where(sizes > NEGLIGIBLE, sizes, np.inf) ** -0.5
    return columns @ beside(axes * root @ axes.T, columns)

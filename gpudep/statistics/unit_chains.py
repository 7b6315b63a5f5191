"""Dcor or HSIC of many complete features with a y that belongs to whole units.

Each feature's U-centred matrix is summed over every two units. A batch of resamples is then one
matrix product, of those sums with y's permuted distances.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.chain_sums import Chains
from gpudep.primitives.inner import permuted_inner
from gpudep.runtime.arrays import Array, inverse, lookup, namespace
from gpudep.runtime.threads import spans
from gpudep.statistics.kernel_chains import Moments, factor_of, levels_of
from gpudep.statistics.shared_sums import SharedSums, u_centred_squares, within_memory

MOST_UNITS = 1024
FIRM = 1e-3  # with less of its squares left by U-centring, y's norm is too rough to tell ties
MOST_CELLS = 1 << 21  # of a temporary table


class Units(NamedTuple):
    sizes: Array  # (units,) float64
    matrix: Array  # y's distances between units
    first: Array  # the two units of each pair
    second: Array

    @classmethod
    def of(cls, y: Dissimilarity, units: Array) -> "Units":
        matrix = np.array(y.block(), order="C")
        matrix -= (matrix.diagonal()[:, None] + matrix.diagonal()) / 2  # unseen by U-centring
        sizes = np.bincount(units).astype(np.float64)
        return cls(sizes, matrix / (np.abs(matrix).max() or 1.0), *np.triu_indices(y.n, 1))

    def _squares(self, counts: Array) -> tuple[Array, Array]:
        """Before and after U-centring, for each row of how many samples take each value."""
        xp = namespace(counts)
        rows, squares = counts @ self.matrix, counts @ (self.matrix * self.matrix)
        sums = [xp.vecdot(counts, each) for each in (squares, rows * rows, rows)]
        return sums[0], u_centred_squares(sums[0], sums[1], sums[2], xp.sum(self.sizes))

    def firm(self) -> bool:
        """Whether the norm keeps its digits, whichever value the smallest unit takes."""
        counts, smallest = np.tile(self.sizes, (len(self.sizes), 1)), self.sizes.argmin()
        counts[:, smallest] = self.sizes
        np.fill_diagonal(counts, self.sizes[smallest])
        before, after = self._squares(counts)
        return bool((after >= FIRM * before).all())

    def norms(self, index: Array) -> Array:
        """y's norm under each resample."""
        xp, (_, squares) = namespace(index), self._squares(lookup(self.sizes, inverse(index)))
        return xp.where(squares > 0, xp.sqrt(xp.abs(squares)), xp.inf)


def unit_sums(index: Array, summed: Array, y: Units, chosen: Array) -> Array:
    """(chosen, B): each feature's correlation, times its own norm."""
    xp, count = namespace(index), y.sizes.shape[0]
    summed, parts = xp.take(summed, chosen, axis=0), []
    for part in spans(index.shape[0], MOST_CELLS // summed.shape[1]):
        first, second = (xp.take(index[part, :], each, axis=1) for each in (y.first, y.second))
        distances = lookup(xp.reshape(y.matrix, (-1,)), first * count + second)
        # A product's last bits depend on its shape, and the observed sums must not.
        parts.append(
            summed @ distances.T
            if index.shape[0] > 1
            else xp.sum(summed * distances, axis=1)[:, None]
        )
    return xp.concat(parts, axis=1) / y.norms(index)


def _distance_sums(x: Chains, feature: int, units: Array, count: int) -> tuple[Array, float]:
    """min(w_i, w_j) summed over each two units, without i = j, and its U-centred squares."""
    summed, squares, row_squares = np.zeros((count, count)), 0.0, 0.0
    for arm in (2 * feature, 2 * feature + 1):
        heights, edges = (
            x.heights[x.arms[arm] : x.arms[arm + 1]],
            x.levels[x.arms[arm] : x.arms[arm + 1] + 1],
        )
        if not len(heights):
            continue
        members, m = units[x.rows[edges[0] : edges[-1]]], edges[1:] - edges[0]
        gaps, sizes, before = heights - np.append(heights[1:], 0), edges[1:] - edges[:-1], 0.0
        gaps[0] *= m[0] > 1  # a lone outermost sample is in no pair
        for part in spans(len(heights), MOST_CELLS // count):
            cells = np.repeat(count * np.arange(part.stop - part.start), sizes[part])
            cells += members[edges[part.start] - edges[0] : m[part.stop - 1]]
            table = np.bincount(cells, None, count * (part.stop - part.start)).reshape(-1, count)
            table = before + table.cumsum(axis=0)
            summed += table.T * gaps[part] @ table - np.diag(gaps[part] @ table)
            before = table[-1]
        rows = np.cumsum((gaps * (m - 1))[::-1])[::-1]
        squares += heights**2 @ (sizes * (2 * m - sizes - 1))
        row_squares += sizes @ rows**2
    centred = u_centred_squares(squares, row_squares, summed.sum(), len(units))
    return summed, centred if centred or not summed.any() else np.nan


def _kernel_sums(x: Chains, feature: int, units: Array, count: int) -> tuple[Array, float]:
    levels, edges = (
        levels_of(x, feature, len(units)),
        x.levels[x.arms[2 * feature] : x.arms[2 * feature + 2] + 1],
    )
    factor, members = factor_of(levels), units[x.rows[edges[0] : edges[-1]]]
    table = sparse.csc_array(
        (np.ones(len(members)), members, edges - edges[0]), (count, len(edges) - 1)
    )
    sums = table @ np.vstack([factor, np.square(factor).sum(axis=0)]).T
    summed = sums[:, :-1] @ sums[:, :-1].T - np.diag(sums[:, -1])
    return summed, Moments.of(factor, levels.counts[:-1], len(units)).squares


def summed_by_unit(
    x: Chains, units: Array, y: Units, kernel: bool
) -> Iterator[tuple[slice, SharedSums]]:
    """The features of `x`, as many at a time as fit."""
    n, pairs = len(units), np.outer(y.sizes, y.sizes)
    varies = np.isfinite(y.norms(np.arange(len(y.sizes))[None, :])[0])  # or every p-value is 1

    def prepare(feature: int) -> tuple[Any, ...]:
        summed, squares = (_kernel_sums if kernel else _distance_sums)(
            x, feature, units, len(y.sizes)
        )
        rows = np.outer(summed.sum(axis=1), y.sizes) / (n - 2)
        centred = rows + rows.T - summed - pairs * (summed.sum() / ((n - 1) * (n - 2)))
        return 2 * centred[y.first, y.second], varies * np.sqrt(squares) or np.inf

    for part, (summed, norms) in within_memory(prepare, len(x.arms) // 2):
        norm, seconds = np.array(norms), np.full(len(norms), 1e-10 * len(y.first))
        yield (
            part,
            SharedSums(
                unit_sums, (np.array(summed), y), norm, np.zeros(len(norm)), seconds, grain=64
            ),
        )


@dataclass(frozen=True)
class OneFeature:
    """A feature of `summed_by_unit` as a statistic that can be permuted by itself."""

    summed: Array  # (units, units), over the feature's norm
    y: Units
    observed: float
    resample_seconds = 0.0
    resample_bytes = 0

    @classmethod
    def of(cls, sums: SharedSums, feature: int) -> "OneFeature":
        pairs, y = sums.arguments
        summed = np.zeros_like(y.matrix)
        summed[y.first, y.second] = pairs[feature] / (2 * sums.norm[feature])
        return cls(summed + summed.T, y, float(sums.observed(len(summed), np.array([feature]))[0]))

    def permuted(self, index: Array) -> Array:
        return permuted_inner(self.summed, self.y.matrix, index) / self.y.norms(index)

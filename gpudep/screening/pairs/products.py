"""The test of every pair in two blocks of columns, from a few matrix products.

The statistic is that of `engine.association`: ‖ΦᵀΨ‖² less its diagonal, a weighted sum of
chi-squares. Here the weights are the products of the two columns' eigenvalues.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.concentration import concentration
from gpudep.nulls.tails.formula import log_mixture_tails
from gpudep.runtime.arrays import Array, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.screening.pairs.coordinates import Coordinates

Pairs: TypeAlias = NDArray[np.void]

PAIR = np.dtype(
    [
        ("feature", "i8"),  # its position in its table
        ("phenotype", "i8"),
        ("log_p", "f8"),
        ("effect", "f8"),
        ("statistic", "f4"),
        ("correlation", "f4"),  # Pearson's
        ("n", "i4"),
        ("error", "f4"),  # about how far the formula may overstate log p
        ("by_tail", "?"),  # whether log p is an exact tail, and not the formula's
    ],
    align=True,
)


@dataclass(frozen=True)
class Products:
    """F features beside P phenotypes. Every array is (F, P)."""

    x: Coordinates
    y: Coordinates

    @cached_property
    def norm(self) -> Array:
        """‖ΦᵀΨ‖²."""
        xp = namespace(self.x.points)
        count, rank, m = self.x.points.shape
        flat = xp.reshape(self.x.points, (-1, m))
        axes = range(self.y.points.shape[1])
        squares = sum((flat @ self.y.points[:, axis].T) ** 2 for axis in axes)
        return xp.sum(xp.reshape(squares, (count, rank, -1)), axis=1)

    @cached_property
    def diagonal(self) -> Array:
        """The terms of the norm that pair an item with itself."""
        return self.x.squares @ self.y.squares.T

    @cached_property
    def n(self) -> Array:
        """The items that have both values."""
        return self.x.present @ self.y.present.T

    @cached_property
    def mean(self) -> Array:
        """Of the norm and of the diagonal under the null. It is 0 for a pair that has no test."""
        mean = self.x.squares @ self.y.trend.T
        gapped = self.n < self.x.present.shape[1]
        if gapped.any():  # the items that are left out may be those where y lies far out
            observed = self.x.present @ self.y.squares.T
            predicted = self.x.present @ self.y.trend.T
            mean *= namespace(mean).where(gapped, ratio(observed, predicted), 1.0)
        return mean * (self.n >= 4)

    @cached_property
    def score(self) -> Array:
        """About a χ²₁: the statistic over its largest weight, plus 1, with a correction for skew.

        For two sparse indicators the diagonal counts their coincidences, and the factor turns
        Pearson's chi-square into the Poisson deviance. Elsewhere it is the first term of Cramér's
        series.
        """
        xp = namespace(self.norm)
        rise = xp.maximum(ratio(self.diagonal, self.mean) - 1, -0.99)
        rise = xp.where(xp.abs(rise) < 0.01, 0.01, rise)  # the factor cancels digits near 0
        factor = 2 * ((1 + rise) * xp.log1p(rise) - rise) / rise**2
        excess = xp.minimum(self.norm * factor - self.mean, self.norm - self.diagonal)
        total_weight = self.x.eigenvalues.sum(axis=1)[:, None] * self.y.eigenvalues.sum(axis=1)
        largest_weight = ratio(self.mean, total_weight)
        return 1 + ratio(excess, largest_weight)

    @property
    def standardised(self) -> Array:
        """The score less 1, over its spread under the null. It ranks pairs almost as p does."""
        norm = namespace(self.norm).linalg.vector_norm
        spread = norm(self.x.eigenvalues, axis=1)[:, None] * norm(self.y.eigenvalues, axis=1)
        return ratio(self.score - 1, spread)

    def pairs(self, rows: Array, columns: Array) -> Pairs:
        """All that is known of some pairs, apart from their positions in the tables."""
        xp = namespace(rows)
        x = self.x
        y = self.y
        at = rows, columns
        n = self.n[at]
        score = xp.astype(self.score[at], xp.float64)
        pairs = np.zeros(rows.shape[0], PAIR)
        pairs["n"] = to_numpy(n)
        each = 32 * x.points.shape[1] * y.points.shape[1]
        for span in blocks(len(pairs), rows, item_bytes=each, in_cache=True):
            weights = x.eigenvalues[rows[span], :, None] * y.eigenvalues[columns[span], None, :]
            weights = xp.astype(xp.reshape(weights, (weights.shape[0], -1)), xp.float64)
            pairs["log_p"][span] = log_mixture_tails(score[span] - 1, weights)
        kurtosis = n * concentration(x.squares)[rows] * concentration(y.squares)[columns]  # of ΦᵀΨ
        pairs["error"] = to_numpy(kurtosis * score**2 / 8)
        covariance = (self.norm[at] - self.diagonal[at]) / n**2
        statistic = ratio(covariance, x.kernel_size[rows] * y.kernel_size[columns])
        pairs["statistic"] = to_numpy(statistic).clip(-1, 1)

        # Least squares, on the items that have both values.
        x_squares = (x.values**2 @ y.present.T)[at]
        y_squares = (x.present @ (y.values**2).T)[at]
        numbers = xp.isfinite(x.length[rows] + y.length[columns])
        products = xp.where(numbers, (x.values @ y.values.T)[at], xp.nan)
        pairs["effect"] = to_numpy(ratio(products * y.length[columns], x_squares * x.length[rows]))
        pairs["correlation"] = to_numpy(ratio(products, xp.sqrt(x_squares * y_squares)))
        return pairs

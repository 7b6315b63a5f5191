"""The test of every pair in two blocks of variables, from a few matrix products.

The statistic is that of `association`: ‖ΦᵀΨ‖² less its diagonal, a weighted sum of chi-squares.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.regression import Regression
from gpudep.nulls.tails import SparseRows, log_tails
from gpudep.nulls.tails.formula import log_mixture_tails
from gpudep.runtime.arrays import Array, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.screening.pairs.variables import Coordinates

Pairs: TypeAlias = NDArray[np.void]

PAIR = np.dtype(
    [
        ("feature", "i8"),
        ("phenotype", "i8"),
        ("log_p", "f8"),
        ("effect", "f8"),
        ("statistic", "f4"),
        ("correlation", "f4"),  # Pearson's
        ("n", "i4"),
        ("error", "f4"),  # about how far the formula may overstate log p
        ("by_tail", "?"),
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
        count, rank, m = self.y.points.shape
        flat = xp.reshape(self.x.points, (-1, m))
        total = sum((flat @ self.y.points[:, axis].T) ** 2 for axis in range(rank))
        return xp.sum(xp.reshape(total, (-1, self.x.points.shape[1], count)), axis=1)

    @cached_property
    def diagonal(self) -> Array:
        return self.x.squares @ self.y.squares.T

    @cached_property
    def _complete(self) -> bool:
        return bool(self.x.present.all() and self.y.present.all())

    @cached_property
    def n(self) -> Array:
        """The items that have both values."""
        if self._complete:
            return namespace(self.norm).full_like(self.norm, self.x.present.shape[1])
        return self.x.present @ self.y.present.T

    @cached_property
    def mean(self) -> Array:
        """Of the norm and of the diagonal under the null. It is 0 for a pair that has no test."""
        x, y = self.x, self.y
        mean = x.squares @ y.trend.T
        if not self._complete:  # the samples that x lacks may be those where y lies far out
            mean *= ratio(x.present @ y.squares.T, x.present @ y.trend.T)
        return mean * (self.n >= 4)

    @cached_property
    def largest_weight(self) -> Array:
        return ratio(
            self.mean, self.x.eigenvalues.sum(axis=1)[:, None] * self.y.eigenvalues.sum(axis=1)
        )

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
        return 1 + ratio(excess, self.largest_weight)

    @property
    def standardised(self) -> Array:
        """The score less 1, over its spread under the null. It ranks pairs almost as p does."""
        norm = namespace(self.norm).linalg.vector_norm
        spread = norm(self.x.eigenvalues, axis=1)[:, None] * norm(self.y.eigenvalues, axis=1)
        return ratio(self.score - 1, spread)

    def pairs(self, rows: Array, columns: Array) -> Pairs:
        """What is known of some pairs, apart from their positions."""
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
        kurtosis = n * x.concentration[rows] * y.concentration[columns]  # of ΦᵀΨ
        pairs["error"] = to_numpy(kurtosis * score**2 / 8)
        covariance = (self.norm[at] - self.diagonal[at]) / n**2
        statistic = ratio(covariance, x.kernel_size[rows] * y.kernel_size[columns])
        pairs["statistic"] = to_numpy(statistic).clip(-1, 1)

        x_squares = y_squares = xp.ones_like(score)  # of the values, on the items that have both
        if not self._complete:
            x_squares = (x.values**2 @ y.present.T)[at]
            y_squares = (x.present @ (y.values**2).T)[at]
        numbers = xp.isfinite(x.length[rows] + y.length[columns])
        products = xp.where(numbers, (x.values @ y.values.T)[at], xp.nan)
        pairs["effect"] = to_numpy(ratio(products * y.length[columns], x_squares * x.length[rows]))
        pairs["correlation"] = to_numpy(ratio(products, xp.sqrt(x_squares * y_squares)))
        return pairs


def exact_log_pvalues(
    pairs: Products, regression: Regression, guess: NDArray[np.float64], seeds: Codes
) -> NDArray[np.float64]:
    """Of features beside one phenotype, on the host in float64, by permutation within strata."""
    x, y = pairs.x, pairs.y
    strata = regression.strata
    sizes = np.bincount(strata)
    columns = np.concatenate([x.points, x.squares[:, None, :]], axis=1).transpose(0, 2, 1)
    columns = columns - np.median(columns, axis=1, keepdims=True)  # most samples of a sparse one
    listed = (np.abs(columns) > 1e-12).any(axis=2) | (x.present == 0)
    entries = SparseRows(
        starts=np.append(0, np.cumsum(listed.sum(axis=1))),
        rows=np.nonzero(listed)[1].astype(np.int32),
        coordinates=columns[listed, :-1],
        diagonal=columns[listed, -1],
        absent=x.present[listed] == 0,
    )
    y_means = (np.bincount(strata, y.squares[0]) / sizes)[strata]
    factor = np.ones(len(seeds))
    if regression.basis.size:
        # Regression changes the statistic's variance, which permutation alone would not.
        y_variances = np.bincount(strata, np.sum(y.points[0] ** 2, axis=0)) / np.maximum(
            sizes - 1, 1
        )
        factor = np.sum(x.points**2, axis=1) @ y_variances[strata] / pairs.mean[:, 0]
    log_p: NDArray[np.float64] = log_tails(
        entries,
        y.points[0].T,
        y.squares[0] - y_means,
        strata,
        factor=factor,
        guess=guess,
        seeds=seeds,
    )
    return log_p

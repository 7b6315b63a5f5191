"""Dcov of two regressed embeddings: ‖Σ x_i ⊗ y_i‖², less what each sample gives with itself."""

import math

import numpy as np

from gpudep.geometry.concentration import concentration
from gpudep.geometry.covariates.conditioning import Residuals
from gpudep.geometry.covariates.regression import Matrix
from gpudep.runtime.arrays import Array, beside, lookup, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, centred_within, means_by_group


class AdjustedCovariance:
    """`observed` is the correlation, and `excess` its numerator.

    A sample's *own term* is |x_i|² |y_i|², which the diagonal of a centred matrix would hold.
    """

    def __init__(self, residuals: Residuals) -> None:
        xp = namespace(residuals.x)
        self.x = residuals.x  # (n, q)
        self.y = residuals.y  # (n, r)
        self.kept = residuals.kept  # (n,)
        self.x_squares = xp.vecdot(self.x, self.x)
        self.y_squares = xp.vecdot(self.y, self.y)
        self.excess = self._excess(self.x, self.y)
        variances = max(self._excess(self.x, self.x), 0) * max(self._excess(self.y, self.y), 0)
        self.norm = math.sqrt(variances) or math.inf
        self.observed = max(-1.0, min(self.excess / self.norm, 1.0))

    def _excess(self, a: Array, b: Array) -> float:
        """Dividing the own terms by `kept` leaves a mean of 0 under the null."""
        xp = namespace(a)
        own = xp.vecdot(a, a) * xp.vecdot(b, b) / self.kept
        return float(xp.sum((a.T @ b) ** 2) - xp.sum(own))

    def dominance(self) -> float:
        """About the excess kurtosis of the sum, with samples paired as they are or at random."""
        weights = self.x_squares, self.y_squares, self.x_squares * self.y_squares
        of_x, of_y, as_paired = (float(concentration(squares)) or 1.0 for squares in weights)
        return max(as_paired, self.x.shape[0] * of_x * of_y)

    def weights(self) -> Matrix:
        """Of the limiting chi-squares: the eigenvalues of the covariance of the sum."""
        xp = namespace(self.x)
        x = self.x / xp.sqrt(self.kept)[:, None]
        size = x.shape[1] * self.y.shape[1]

        def band(rows: slice) -> Array:
            terms = xp.reshape(x[rows, :, None] * self.y[rows, None, :], (-1, size))
            return terms.T @ terms

        covariance = sum(map(band, blocks(x.shape[0], x, item_bytes=16 * size)))
        return np.linalg.eigvalsh(to_numpy(covariance)).clip(0)


def _mean_squared_sum(x: Array, y: Array, cells: Codes) -> float:
    """Of ‖Σ x_i ⊗ y_i‖² under permutation within cells, where (k, n) x and y are centred."""
    xp = namespace(x)
    squares = xp.stack([xp.sum(x**2, axis=0), xp.sum(y**2, axis=0)])
    sizes = np.bincount(cells)
    x_sums, y_sums = to_numpy(means_by_group(squares, cells)) * sizes
    return float(np.sum(x_sums * y_sums / np.maximum(sizes - 1, 1)))


class Studentised:
    """The statistic under permutations of y's residuals within `cells`, which lie within `strata`.

    Each resample is divided by its own terms, and put on the scale of the observed ones. That keeps
    the level where the spreads of x and y go together within a cell (Chung and Romano, 2013).
    """

    def __init__(self, statistic: AdjustedCovariance, cells: Codes, strata: Codes) -> None:
        xp = namespace(statistic.x)
        self.statistic = statistic
        self.observed = statistic.observed
        self.y_squares = statistic.y_squares / statistic.kept
        # Each residual gets back the variance that the covariates took from it.
        kept_by_strata = beside(1 - 1 / np.bincount(strata)[strata], statistic.kept)
        rescaled = statistic.y.T * xp.sqrt(kept_by_strata / statistic.kept)
        self.y = centred_within(rescaled, cells)  # (r, n)

        # The mean of the own terms over the permutations. Own terms that are smaller by chance, as
        # when two rare labels never meet, mean nothing.
        cell_means = self.y_squares - centred_within(self.y_squares[None, :], cells)[0, :]
        self.least_own = float(xp.vecdot(statistic.x_squares, cell_means)) or 1.0
        # Centring within cells shrinks a resample's sum, but not its own terms. That is made up
        # for, or with many coordinates the resamples would lie far below 0.
        expected = _mean_squared_sum(centred_within(statistic.x.T, cells), self.y, cells)
        self.y *= math.sqrt(self.least_own / (expected or self.least_own))
        own = float(xp.vecdot(statistic.x_squares, self.y_squares))
        self.scale = max(own, self.least_own) / statistic.norm
        self.resample_bytes = 32 * len(cells)
        self.resample_seconds = 2e-9 * len(cells) * self.y.shape[0]

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        sums = (lookup(self.y[k, :], index) @ self.statistic.x for k in range(self.y.shape[0]))
        squares = sum(xp.vecdot(part, part) for part in sums)
        own = lookup(self.y_squares, index) @ self.statistic.x_squares
        return (squares - own) / xp.maximum(own, self.least_own) * self.scale

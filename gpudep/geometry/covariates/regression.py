"""Least squares on strata and covariates, on any device. Values are (..., n)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, sums_by_group

Matrix = NDArray[np.float64]

COLLINEAR = 1e-7  # what is left of a column, as a share of its length


@dataclass(frozen=True)
class Regression:
    """A mean for each stratum, and a slope for each column of `basis`."""

    strata: Codes  # (n,) on the host, from 0 and without gaps
    basis: Array  # (n, B) orthonormal, and centred within the strata. It says which device is used

    @classmethod
    def on(cls, strata: Codes) -> "Regression":
        """On the strata alone."""
        return cls(strata, np.empty((len(strata), 0)))

    def with_columns(self, columns: Matrix) -> tuple["Regression", list[int]]:
        """The regression on (n, p) more host columns, and those of them that add nothing."""
        lengths = np.linalg.norm(columns - columns.mean(axis=0), axis=0)
        added = np.zeros((columns.shape[1], len(columns)))
        collinear = []
        for position, column in enumerate(self.residuals(columns.T)):
            for _ in range(2):  # Gram-Schmidt, whose second pass removes the rounding of the first
                column = column - (added[:position] @ column) @ added[:position]
            length = np.linalg.norm(column)
            if length > COLLINEAR * lengths[position]:
                added[position] = column / length
            else:
                collinear.append(position)
        basis = np.hstack([self.basis, np.delete(added, collinear, axis=0).T])
        return replace(self, basis=basis), collinear

    def placed(self, put: Callable[[Array], Array]) -> "Regression":
        return replace(self, basis=put(self.basis))

    @property
    def on_strata_alone(self) -> "Regression":
        return replace(self, basis=self.basis[:, :0])

    @property
    def terms(self) -> int:
        """The number of means and slopes."""
        return int(self.sizes.shape[0] + self.basis.shape[1])

    @property
    def degrees(self) -> int:
        """Of freedom, in the residuals."""
        return len(self.strata) - self.terms

    @cached_property
    def placed_strata(self) -> Array:
        """(n,) int32, on the device."""
        return beside(self.strata.astype(np.int32), self.basis)

    @cached_property
    def sizes(self) -> Array:
        """(S,) float64, of the strata, on the device."""
        return beside(np.bincount(self.strata).astype(np.float64), self.basis)

    def _means(self, rows: Array) -> Array:
        xp = namespace(rows)
        if self.sizes.shape[0] == 1:
            return xp.mean(rows, axis=1, keepdims=True) + xp.zeros_like(rows)
        means = sums_by_group(rows, self.placed_strata, self.sizes.shape[0]) / self.sizes
        return xp.take(means, self.placed_strata, axis=1)

    def fitted(self, values: Array) -> Array:
        xp = namespace(values)
        rows = xp.reshape(values, (-1, len(self.strata)))  # so that there is one matrix product
        fitted = self._means(rows)
        if self.basis.shape[1]:
            fitted += rows @ self.basis @ self.basis.T
        return xp.reshape(fitted, values.shape)

    def residuals(self, values: Array) -> Array:
        values = values - values[..., :1]  # exact for constants, and spares an offset's digits
        return values - self.fitted(values)

    def column_residuals(self, columns: Array) -> Array:
        """Of an (n, k) matrix."""
        return self.residuals(columns.T).T

    def leverages(self) -> Array:
        """(n,) the diagonal of the hat matrix: each sample's weight in its own fit."""
        xp = namespace(self.basis)
        return 1 / xp.take(self.sizes, self.placed_strata) + xp.vecdot(self.basis, self.basis)

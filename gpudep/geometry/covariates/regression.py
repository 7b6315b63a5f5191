"""Least squares on strata and covariates, on any device. Values are (..., n)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.covariates import Covariates
from gpudep.runtime.arrays import Array, beside, contiguous, namespace, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, sums_by_group

Matrix = NDArray[np.float64]

COLLINEAR = 1e-7  # what is left of a column, as a share of its length
FEWEST_DEGREES = 10  # of freedom, after the covariates


@dataclass(frozen=True)
class Regression:
    """A mean for each stratum, and a slope for each column of `basis`."""

    strata: Codes  # (n,) on the host, from 0 and without gaps
    basis: Array  # (n, B) orthonormal, and centred within the strata. It says which device is used

    @classmethod
    def on(cls, strata: Codes) -> "Regression":
        """On the strata alone."""
        return cls(strata, np.empty((len(strata), 0)))

    def with_columns(self, columns: Array) -> tuple["Regression", list[int]]:
        """The regression on (n, p) more columns, and those of them that add nothing."""
        xp = namespace(columns)
        lengths = xp.std(columns, axis=0) * math.sqrt(len(self.strata))
        added = contiguous(self.residuals(columns.T))  # (p, n), which Gram-Schmidt overwrites
        for position in range(added.shape[0]):
            earlier = added[:position, :]
            column = added[position, :]
            for _ in range(2):  # the second pass removes the rounding of the first
                column = column - (earlier @ column) @ earlier
            length = xp.linalg.vector_norm(column)
            length = xp.where(length > COLLINEAR * lengths[position], length, xp.inf)
            added[position, :] = column / length
        kept = to_numpy(xp.vecdot(added, added)) > 0
        added -= self.fitted(added)  # scaling up a short residual scaled up its rounding too
        rows = [added[k : k + 1, :] for k in np.flatnonzero(kept).tolist()]
        basis = xp.concat([self.basis.T, *rows]).T
        return replace(self, basis=basis), np.flatnonzero(~kept).tolist()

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
        """(k, n), or (k, 1) for one stratum."""
        xp = namespace(rows)
        if self.sizes.shape[0] == 1:
            return xp.mean(rows, axis=1, keepdims=True)
        means = sums_by_group(rows, self.placed_strata, self.sizes.shape[0]) / self.sizes
        return xp.take(means, self.placed_strata, axis=1)

    def fitted(self, values: Array) -> Array:
        xp = namespace(values)
        rows = xp.reshape(values, (-1, len(self.strata)))  # so that there is one matrix product
        fitted = rows @ self.basis @ self.basis.T if self.basis.shape[1] else xp.zeros_like(rows)
        fitted += self._means(rows)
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


def check_degrees(strata: Codes, slopes: int, z: Covariates) -> None:
    """`slopes` is the number of z's columns that are fitted."""
    means = int(strata.max()) + 1
    degrees = len(strata) - means - slopes
    if degrees < FEWEST_DEGREES:
        and_strata = f" and {means:,} strata" if means > 1 else ""
        raise ValueError(
            f"there are too many covariates for the sample: {z.columns.shape[1]:,} columns"
            f"{and_strata} leave {degrees} degrees of freedom of {len(strata):,}, and the test "
            f"needs {FEWEST_DEGREES}"
        )


def refuse_determined(residuals: Array, values: Array, name: str) -> None:
    """Both are (n, k)."""
    xp = namespace(values)
    norm = xp.linalg.vector_norm
    if norm(residuals) < COLLINEAR * norm(values - xp.mean(values, axis=0)):
        raise ValueError(
            f"the covariates determine {name}, so nothing of it is left to test. Leave out the "
            "covariate that copies it or is made from it"
        )

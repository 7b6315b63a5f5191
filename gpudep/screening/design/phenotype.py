"""y's side of a screen: the columns that every feature is multiplied by, and their covariances.

There are n items (samples or units) in S strata. Ψ is y's embedding in q coordinates, and Q holds
the B orthonormal columns that were regressed out of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpudep.geometry.covariates.adjustment import without_extremes
from gpudep.geometry.covariates.regression import Matrix, Regression
from gpudep.geometry.embedding import MOST_LABELS, principal_axes
from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.nulls.tails.cumulants import y_power_sums
from gpudep.runtime.arrays import Array, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, cross, indicators, members_of
from gpudep.runtime.memory import reserve

KEPT_SHARE = 0.999  # as in `principal_axes`
TIED_SHARE = 0.7  # of Ψ's variance, that must lie between the values of y for their ties to count
ROUNDED_AWAY = 1e-24  # a stratum's share of Ψ's sum of squares
MOST_LINEAR = 16  # columns of y, or their leading components, in the linear test


class Permuted(NamedTuple):
    """y as an exact tail permutes it. It stays on the host."""

    points: Matrix  # (n, q)
    diagonal: Matrix  # (n,)
    retied: bool  # whether these differ from the phenotype's own, as `_with_ties` makes them
    power_sums: Matrix  # (3, S, D): Σv², Σv³ and Σv⁴ along a few directions v of the points


@dataclass(frozen=True)
class Phenotype:
    """All columns lie in one matrix, so that a feature meets them in one product."""

    columns: Array  # (n, K): all but `squares` are centred within the strata
    embedding: slice  # of the columns: Ψ
    squares: int  # |ψ|², which follows the embedding
    diagonal: int  # its residual, scaled so that it removes the statistic's diagonal
    basis: slice  # Q
    weighted_basis: slice  # WQ, where W holds the `weights` of each item's stratum
    linear: slice  # the residuals of y itself: its columns, or an indicator of each label
    inliers: int  # those of one numeric column without its two extremes

    regression: Regression
    covariances: Array  # (S, q, q) of Ψ within each stratum, as permutation has them
    weights: Array  # (S,) their traces
    basis_gram: Array  # (B, B): QᵀWQ
    linear_gram: Matrix  # of the linear columns, on the host
    linear_unit: float  # a value of those, times this, is on the user's scale
    for_tails: Permuted
    skew_factor: float = 1.0  # what relatives do to a rare feature's third cumulant

    @property
    def points(self) -> Array:
        """(n, q): Ψ."""
        return self.columns[:, self.embedding]

    @property
    def strata(self) -> Array:
        """(n,) int32."""
        return self.regression.placed_strata

    @property
    def sizes(self) -> Array:
        """(S,) float64."""
        return self.regression.sizes

    @property
    def variance_factor(self) -> float:
        """What the covariances lost to the regression, as a factor."""
        return float(1 + self.regression.basis.shape[1] / max(self.regression.degrees, 1))

    @cached_property
    def gram_norm(self) -> Array:
        """‖ΨᵀΨ‖."""
        return namespace(self.columns).linalg.matrix_norm(self.points.T @ self.points)

    @cached_property
    def linear_inverse(self) -> Matrix:
        """The pseudo-inverse of `linear_gram`, since the indicators of labels are collinear."""
        return np.asarray(np.linalg.pinv(self.linear_gram, rcond=1e-9, hermitian=True))

    def placed(self, put: Callable[[Array], Array]) -> "Phenotype":
        columns = put(self.columns)
        return replace(
            self,
            columns=columns,
            regression=replace(self.regression, basis=columns[:, self.basis]),
            covariances=put(self.covariances),
            weights=put(self.weights),
            basis_gram=put(self.basis_gram),
        )


def phenotype_of(
    y: Sample,
    points: Matrix,
    regression: Regression,
    whiten: Callable[[Matrix], Matrix] | None = None,
) -> Phenotype:
    """From y's embedding after the regression. `whiten` makes relatives' residuals uncorrelated."""
    strata = regression.strata
    basis = regression.basis
    own_columns, linear_unit = _linear_columns(y, regression)
    if whiten is not None:
        points = whiten(points)
        own_columns = whiten(own_columns)
    if not y.labels:
        points = points @ principal_axes(points, points.shape[1], KEPT_SHARE)
    points = _without_rounding(points, strata)
    diagonal = _diagonal(points, regression)
    covariances = _covariances(points, strata)
    weights = np.trace(covariances, axis1=1, axis2=2)
    weighted_basis = weights[strata, None] * basis

    squares = np.sum(points**2, axis=1)
    columns = np.column_stack([points, squares, diagonal, basis, weighted_basis, own_columns])
    rank = points.shape[1]
    of_basis = slice(rank + 2, rank + 2 + basis.shape[1])
    of_weighted_basis = slice(of_basis.stop, of_basis.stop + basis.shape[1])
    inliers = columns.shape[1] - 1
    of_linear = slice(of_weighted_basis.stop, None if y.labels else inliers)
    if not own_columns.size:
        of_linear = slice(0, rank)

    tied = _with_ties(points, y, strata) if basis.size or whiten is not None else None
    if tied is not None:
        points = tied
        diagonal = _diagonal(tied, regression.on_strata_alone)
    return Phenotype(
        columns=columns,
        embedding=slice(0, rank),
        squares=rank,
        diagonal=rank + 1,
        basis=of_basis,
        weighted_basis=of_weighted_basis,
        linear=of_linear,
        inliers=inliers,
        regression=regression,
        covariances=covariances,
        weights=weights,
        basis_gram=basis.T @ weighted_basis,
        linear_gram=columns[:, of_linear].T @ columns[:, of_linear],
        linear_unit=linear_unit,
        for_tails=Permuted(points, diagonal, tied is not None, y_power_sums(points, strata)),
    )


def _without_rounding(points: Matrix, strata: Codes) -> Matrix:
    """Where y is constant, centring leaves only rounding errors, which must not be tested."""
    totals = np.bincount(strata, np.sum(points**2, axis=1))
    varies = totals > ROUNDED_AWAY * totals.sum()
    return np.asarray(points * varies[strata, None])


def _diagonal(points: Matrix, regression: Regression) -> Matrix:
    """(n,). U-centring in a stratum of m takes m / (m - 2) times the product of two diagonals."""
    sizes = regression.sizes[regression.strata]
    scales = sizes / np.maximum(sizes - 2, 2)
    return np.asarray(regression.residuals(np.sum(points**2, axis=1) * scales))


def _covariances(points: Matrix, strata: Codes) -> Matrix:
    members = members_of(strata)
    size = 8.0 * len(members) * points.shape[1] ** 2
    reserve(size, points, "y's covariances in the strata", "Use fewer strata.")
    return np.stack([points[rows].T @ points[rows] / max(len(rows) - 1, 1) for rows in members])


def _with_ties(points: Matrix, y: Sample, strata: Codes) -> Matrix | None:
    """Residuals made equal again where y and the stratum are, if that changes them little.

    Among a few cases and many controls, what else sets residuals apart is a function of the
    covariates. Permuting it would tell equally likely tables apart by how a feature follows those.
    """
    _, values = distinct_rows(y.values)
    tied = points - Regression.on(cross(strata, values)).column_residuals(points)
    share = np.sum(tied**2) / (np.sum(points**2) or 1)
    return tied / np.sqrt(share) if TIED_SHARE < share < 1 - 1e-9 else None


def _linear_columns(y: Sample, regression: Regression) -> tuple[Matrix, float]:
    """The columns for linear effects, and their unit. One-hot labels are their own embedding."""
    if y.labels:
        count = int(y.values.max()) + 1
        if count <= MOST_LABELS:
            return np.empty((len(y.values), 0)), 1.0
        what = f"an indicator of each of {count:,} labels"
        reserve(32.0 * count * len(y.values), y.values, what, "Merge or leave out the rare ones.")
        return regression.column_residuals(indicators(y.values[:, 0], count)), 1.0
    values = y.values - np.median(y.values, axis=0)
    unit = float(np.abs(values).max()) or 1.0
    values = values / unit
    residuals = regression.column_residuals(values)
    if residuals.shape[1] > MOST_LINEAR:
        residuals = residuals @ principal_axes(residuals, MOST_LINEAR, 1.0)
    inliers = regression.column_residuals(without_extremes(values[:, :1]))
    return np.hstack([residuals, inliers]), unit

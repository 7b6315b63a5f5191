"""y's side of a screen: the columns that every feature is multiplied by, and their covariances."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.adjustment import Adjusted, without_extremes
from gpudep.geometry.covariates.regression import Regression
from gpudep.geometry.embedding import MOST_LABELS, principal_axes
from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.nulls.tails.cumulants import y_power_sums
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import Codes, cross, members_of
from gpudep.runtime.memory import reserve

KEPT_SHARE = 0.999
TIED_SHARE = 0.7  # of Ψ's variance, that must lie between the values of y for their ties to count
ROUNDED_AWAY = 1e-24  # a stratum's share of Ψ's sum of squares
MOST_LINEAR = 16  # columns of y, or their leading components, in the linear test
Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class Phenotype:
    """On n samples (or units) in S strata, with q coordinates and B regressed columns."""

    columns: Array  # (n, K): all but `squares` are centred within the strata
    embedding: slice  # of the columns: Ψ
    squares: int  # |ψ|², which follows the embedding
    diagonal: int  # its residual, scaled so that it removes the statistic's diagonal
    linear: slice  # the residuals of y itself: its columns, or an indicator of each label
    inliers: int  # of one numeric column without its two extremes
    basis: slice  # Q, the orthonormal columns that were regressed out
    weighted_basis: slice  # WQ, where W holds each sample's `weights`

    strata: Array  # (n,) int32
    sizes: Array  # (S,)
    covariances: Array  # (S, q, q) of Ψ within each stratum, as permutation has them
    weights: Array  # (S,) their traces
    permuted: Array  # (n, q + 1): Ψ and its diagonal column as an exact tail permutes them
    retied: bool  # whether those differ from `columns`
    power_sums: Array  # (3, S, D): Σv², Σv³ and Σv⁴ along a few directions v of Ψ
    basis_gram: Array  # (B, B): QᵀWQ
    linear_gram: Array  # of the linear columns
    linear_unit: float  # a value of those, times this, is on the user's scale
    degrees: int  # of freedom, in the residuals
    inflation: float  # what the covariances lost to the regression, as a factor
    skew_factor: float = 1.0  # what relatives do to a rare feature's third cumulant

    def placed(self, put: Callable[[Array], Array]) -> "Phenotype":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: put(v) for name, v in values.items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)


def phenotype_of(
    y: Sample, adjusted: Adjusted, whiten: Callable[[Matrix], Matrix] = np.asarray
) -> Phenotype:
    """`whiten` removes the correlation between relatives from columns of residuals."""
    regression = adjusted.regression
    strata = regression.strata
    basis = regression.basis
    sizes = np.bincount(strata)
    points = whiten(adjusted.points)
    if not y.labels:
        points = points @ principal_axes(points, points.shape[1], KEPT_SHARE)
    rank = points.shape[1]
    # Where y is constant, centring leaves only rounding errors, which must not be tested.
    totals = np.bincount(strata, np.sum(points**2, axis=1))
    points = points * (totals > ROUNDED_AWAY * totals.sum())[strata, None]

    squares = np.sum(points**2, axis=1, keepdims=True)
    # U-centring within one stratum takes m / (m - 2) times the product of the two diagonals.
    scales = (sizes / np.maximum(sizes - 2, 2))[strata, None]
    diagonal = regression.column_residuals(squares * scales)
    tied = _with_ties(points, y, strata) if basis.size or whiten is not np.asarray else None
    permuted = np.hstack([points, diagonal])
    if tied is not None:
        within_strata = regression.on_strata_alone
        tied_diagonal = within_strata.column_residuals(
            np.sum(tied**2, axis=1, keepdims=True) * scales
        )
        permuted = np.hstack([tied, tied_diagonal])
    reserve(
        8.0 * len(sizes) * rank**2, points, "y's covariances in the strata", "Use fewer strata."
    )
    members = members_of(strata)
    covariances = np.stack([points[m].T @ points[m] / max(len(m) - 1, 1) for m in members])
    weights = np.trace(covariances, axis1=1, axis2=2)
    weighted_basis = weights[strata, None] * basis

    own_columns, unit = _linear_columns(y, regression)
    parts = [points, squares, diagonal, basis, weighted_basis, whiten(own_columns)]
    ends = np.cumsum([part.shape[1] for part in parts]).tolist()
    columns = np.hstack(parts)
    linear = slice(ends[4], ends[5] - (0 if y.labels else 1))
    if not own_columns.size:
        linear = slice(0, rank)
    return Phenotype(
        columns=columns,
        embedding=slice(0, rank),
        squares=ends[0],
        diagonal=ends[1],
        basis=slice(ends[2], ends[3]),
        weighted_basis=slice(ends[3], ends[4]),
        linear=linear,
        inliers=ends[5] - 1,
        strata=strata.astype(np.int32),
        sizes=sizes.astype(np.float64),
        covariances=covariances,
        weights=weights,
        permuted=permuted,
        retied=tied is not None,
        power_sums=y_power_sums(permuted[:, :rank], strata),
        basis_gram=basis.T @ weighted_basis,
        linear_gram=columns[:, linear].T @ columns[:, linear],
        linear_unit=unit,
        degrees=regression.degrees,
        inflation=1 + basis.shape[1] / max(regression.degrees, 1),
    )


def _with_ties(points: Matrix, y: Sample, strata: Codes) -> Matrix | None:
    """Residuals made equal again where y and the stratum are, if that changes them little.

    Among a few cases and many controls, what else sets residuals apart is a function of the
    covariates. Permuting it would tell equally likely tables apart by how a feature follows those.
    """
    values = distinct_rows(y.values)[1]
    cells = cross(strata, values)
    tied = points - Regression.on(cells).column_residuals(points)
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
        return regression.column_residuals((y.values == np.arange(count)).astype(np.float64)), 1.0
    values = y.values - np.median(y.values, axis=0)
    unit = float(np.abs(values).max()) or 1.0
    values = values / unit
    residuals = regression.column_residuals(values)
    if residuals.shape[1] > MOST_LINEAR:
        residuals = residuals @ principal_axes(residuals, MOST_LINEAR, 1.0)
    return np.hstack(
        [residuals, regression.column_residuals(without_extremes(values[:, :1]))]
    ), unit

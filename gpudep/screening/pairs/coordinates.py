"""Each column as a few coordinates Φ, less their fit by one regression that all columns share.

Arrays are of F columns with R coordinates each, on n samples or m items.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpudep.features.matrix import dense
from gpudep.geometry.covariates.regression import Regression
from gpudep.runtime.arrays import Array, contiguous, namespace, ratio
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.screening.engine.comparison import compared
from gpudep.screening.engine.knots import knots_of
from gpudep.screening.engine.levels import levels_of
from gpudep.screening.pairs.columns import Columns

RANK = 4  # coordinates, which hold 99.8% of a uniform variable's squared kernel
LABEL_RANK = 64  # Fewer would hide an effect in the rarer labels
NOTHING_LEFT = 1e-12  # by the regression, as a share of a sum of squares
MOST_PROJECTIONS = 200
CLEAR_TREND = 4  # a squared coefficient over its variance
LEAST_TREND = 0.2  # a fitted square, as a share of its stratum's mean


class Coordinates(NamedTuple):
    """After the regression. A missing item has 0 everywhere."""

    points: Array  # (F, R, m) on principal axes, the first of which has length 1
    eigenvalues: Array  # (F, R) their squared lengths. All are 0 for a constant
    squares: Array  # (F, m): |φ|², scaled up by what the regression takes from each item
    trend: Array  # (F, m) the squares as the strata and covariates predict them
    present: Array  # (F, m) 0 or 1
    values: Array  # (F, m) the column itself, with length 1
    length: Array  # (F,) what that length was, or NaN for labels

    @property
    def kernel_size(self) -> Array:
        """(F,): the root mean square of ΦΦᵀ off its diagonal, on the items that are present."""
        xp = namespace(self.squares)
        total = xp.vecdot(self.eigenvalues, self.eigenvalues)
        off_diagonal = xp.maximum(total - xp.vecdot(self.squares, self.squares), 0.0)
        return ratio(xp.sqrt(off_diagonal), xp.sum(self.present, axis=1))

    def at(self, columns: Array) -> "Coordinates":
        return Coordinates._make(array[columns] for array in self)

    def in_float32(self) -> "Coordinates":
        """All but the lengths, which are on the user's scale and may be beyond its range."""
        xp = namespace(self.points)
        narrow = [xp.astype(array, xp.float32) for array in self[:-1]]
        return Coordinates._make([*narrow, self.length])


@dataclass(frozen=True)
class Embedder:
    """What the coordinates of all columns share."""

    regression: Regression  # of the items
    strata: Codes | None  # (n,) as the caller gave them
    units: Codes | None  # (n,)
    kernel: bool  # whether the test is HSIC

    def coordinates(self, table: Columns, positions: Codes, place: Place) -> Coordinates:
        """Of the columns at `positions`, which all hold numbers or all hold labels."""
        xp = place.xp
        labels = bool(table.labels[positions[0]])
        regression = self.regression.placed(place.put)
        values = place.put(np.ascontiguousarray(dense(table.features.take(positions)).T))
        values = xp.where(xp.isfinite(values), values, xp.nan)  # (F, n)
        measured = not (labels or table.features.genotypes)
        if measured and self.regression.basis.size and self.units is None:
            values = _less_fitted_means(values, regression)

        n = values.shape[1]
        levels = levels_of(values, n, strata=None if labels else self.strata)
        x = compared(levels, n, kernel=self.kernel, labels=labels, clip=self.units is None)
        knots = knots_of(x, kernel=self.kernel, labels=labels)
        # (F, 1 + R, n): the column itself, and then Φ.
        embedded = xp.matrix_transpose(knots.leading(LABEL_RANK if labels else RANK, n))
        present = xp.astype(xp.isfinite(values), xp.float64)
        embedded = contiguous(xp.where(present[:, None, :] > 0, embedded, 0.0))
        if self.units is not None:
            units = place.put(self.units)
            m = len(regression.strata)
            counts = sums_by_group(present, units, m)
            embedded = ratio(sums_by_group(embedded, units, m), counts[:, None, :])
            present = xp.sign(counts)
        return _adjusted(embedded, present, regression, xp.nan if labels else knots.value_units)


def _adjusted(embedded: Array, present: Array, regression: Regression, unit: Array) -> Coordinates:
    """From (F, 1 + R, m) coordinates. The first, times `unit`, is on the user's scale."""
    xp = namespace(embedded)
    residuals = _residuals(embedded, present, regression)
    sums_of_squares = xp.vecdot(residuals, residuals)
    residuals *= (sums_of_squares > NOTHING_LEFT * xp.vecdot(embedded, embedded))[:, :, None]
    length = xp.sqrt(sums_of_squares[:, 0])

    phi = residuals[:, 1:]
    eigenvalues, axes = xp.linalg.eigh(phi @ xp.matrix_transpose(phi))  # ascending
    largest = eigenvalues[:, -1:]
    scaled_axes = ratio(xp.flip(axes, axis=2), xp.sqrt(xp.abs(largest))[:, :, None])
    points = xp.matrix_transpose(scaled_axes) @ phi
    kept_variance = xp.maximum(1 - regression.leverages(), NOTHING_LEFT)
    squares = xp.sum(points**2, axis=1) / xp.sqrt(kept_variance)
    return Coordinates(
        points=points,
        eigenvalues=ratio(xp.maximum(xp.flip(eigenvalues, axis=1), 0.0), largest),
        squares=squares,
        trend=_trend(squares, present, regression),
        present=present,
        values=ratio(residuals[:, 0], length[:, None]),
        length=length * unit,
    )


def _residuals(values: Array, present: Array, regression: Regression) -> Array:
    """(F, R, m) values less their fit, from the (F, m) present items alone."""
    xp = namespace(values)
    residuals = values - regression.fitted(values)
    gapped = xp.nonzero(xp.min(present, axis=1) == 0)[0]
    mask = present[gapped, None, :]
    left = values[gapped] * mask
    left -= mask * ratio(xp.sum(left, axis=2), xp.sum(mask, axis=2))[:, :, None]
    tolerance = NOTHING_LEFT**2 * xp.vecdot(left, left)
    # Projections that alternate between two subspaces end in their intersection (von Neumann).
    for _ in range(MOST_PROJECTIONS if regression.terms > 1 else 0):
        fit = regression.fitted(left)
        if bool(xp.all(xp.vecdot(fit, fit) <= tolerance + NOTHING_LEFT * xp.vecdot(left, left))):
            break
        left -= fit * mask
    residuals[gapped] = left
    return residuals


def _less_fitted_means(values: Array, regression: Regression) -> Array:
    """Of (F, n) values. A column that is mostly ties, as counts are, would only be blurred.

    One that the covariates determine becomes constant.
    """
    xp = namespace(values)
    present = xp.isfinite(values)
    counts = xp.count_nonzero(present, axis=1, keepdims=True)
    ordered = xp.sort(values, axis=1, stable=False)
    steps = xp.count_nonzero(xp.diff(ordered, axis=1) > 0, axis=1, keepdims=True)
    continuous = 2 * steps > counts
    # One outlier must not pull the fit, and with it every other sample's residual.
    second_highest = xp.take_along_axis(ordered, xp.maximum(counts - 2, 0), axis=1)
    inliers = xp.minimum(xp.maximum(values, ordered[:, 1:2]), second_highest)
    both = xp.stack([values, inliers], axis=1) - second_highest[:, None, :]  # (F, 2, n)
    both = xp.where((present & continuous)[:, None, :], both, 0.0)
    residuals = _residuals(both, xp.astype(present, xp.float64), regression)
    fitted_inliers = both[:, 1] - residuals[:, 1]
    varies = xp.vecdot(residuals, residuals) > NOTHING_LEFT * xp.vecdot(both, both)
    return (values - fitted_inliers) * (varies[:, :1] | ~continuous)


def _trend(squares: Array, present: Array, regression: Regression) -> Array:
    """Each stratum's mean, and the effects of the covariates that stand out from their noise."""
    xp = namespace(squares)
    residuals = _residuals(squares[:, None, :], present, regression.on_strata_alone)[:, 0]
    means = xp.maximum(squares - residuals, 0.0)
    effects = residuals @ regression.basis  # (F, covariates)
    variances = residuals**2 @ regression.basis**2
    effects *= effects**2 > CLEAR_TREND * variances
    return xp.maximum(means + effects @ regression.basis.T, LEAST_TREND * means) * present

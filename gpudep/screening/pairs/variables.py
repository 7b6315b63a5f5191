"""Many variables of one column, each as a few coordinates, all adjusted by one regression."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features, dense
from gpudep.geometry.concentration import concentration
from gpudep.geometry.covariates.regression import Regression
from gpudep.runtime.arrays import Array, contiguous, namespace, ratio
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.runtime.threads import spans
from gpudep.screening.engine.embedded import KNOTS, LABEL_KNOTS, Knots
from gpudep.screening.engine.levels import compared, levels_of

RANK = 4  # coordinates, which hold 99.8% of a uniform variable's squared kernel
LABEL_RANK = 64  # Fewer would hide an effect in the rarer labels
WIDEST_BLOCK = 512
BLOCK_VALUES = 1 << 20
CUDA_FACTOR = 8
NOTHING_LEFT = 1e-12  # by the regression, as a share of a sum of squares
MOST_PROJECTIONS = 200
CLEAR_TREND = 4  # a squared coefficient over its variance
LEAST_TREND = 0.2  # a fitted square, as a share of its stratum's mean


@dataclass(frozen=True)
class Variables:
    features: Features
    labels: NDArray[np.bool_]  # which of them hold codes of labels

    def blocks(self, wide: bool = False, columns: Codes | None = None) -> list[Codes]:
        """The columns, by default all, in blocks of only numbers or only labels."""
        columns = np.arange(len(self.labels)) if columns is None else columns
        width = min(WIDEST_BLOCK, max(BLOCK_VALUES // self.features.n_samples, 16))
        width *= CUDA_FACTOR if wide else 1
        numbers = columns[~self.labels[columns]]
        labels = columns[self.labels[columns]]
        blocks = [numbers[span] for span in spans(len(numbers), width)]
        return blocks + [labels[span] for span in spans(len(labels), width // 8)]


@dataclass(frozen=True)
class Design:
    """What all variables share. The m items are the samples, or the units if there are any."""

    regression: Regression  # of the items
    strata: Codes | None  # of the samples, as the caller gave them
    units: Codes | None
    kernel: bool


class Coordinates(NamedTuple):
    """F variables on m items, after the regression. A missing item has 0 everywhere."""

    points: Array  # (F, R, m) on principal axes, the first of which has length 1
    eigenvalues: Array  # (F, R) their squared lengths. All are 0 for a constant
    squares: Array  # (F, m): |φ|², scaled up by what the regression takes from each item
    trend: Array  # (F, m) the squares as the strata and covariates predict them
    present: Array  # (F, m) 0 or 1
    values: Array  # (F, m) the variable itself, with length 1
    length: Array  # (F,) what that length was, or NaN for labels

    @property
    def concentration(self) -> Array:
        """(F,): about one over the number of items that matter."""
        return concentration(self.squares)

    @property
    def kernel_size(self) -> Array:
        """(F,): the root mean square of ΦΦᵀ off its diagonal, on the items that are present."""
        xp = namespace(self.squares)
        total = xp.vecdot(self.eigenvalues, self.eigenvalues)
        off_diagonal = xp.maximum(total - xp.vecdot(self.squares, self.squares), 0.0)
        return ratio(xp.sqrt(off_diagonal), xp.sum(self.present, axis=1))

    def at(self, rows: Any) -> "Coordinates":
        return Coordinates(*(array[rows] for array in self))

    def in_float32(self) -> "Coordinates":
        xp = namespace(self.points)
        narrow = [xp.astype(array, xp.float32) for array in self[:-1]]
        return Coordinates._make([*narrow, self.length])


def _residuals(values: Array, present: Array, basis: Regression) -> Array:
    """(F, R, m) values less their fit, from the present items alone."""
    xp = namespace(values)
    residuals = values - basis.fitted(values)
    gapped = xp.nonzero(xp.min(present, axis=1) == 0)[0]
    mask = present[gapped, None, :]
    some = values[gapped] * mask
    some -= mask * ratio(xp.sum(some, axis=2), xp.sum(mask, axis=2))[:, :, None]
    tolerance = NOTHING_LEFT**2 * xp.vecdot(some, some)
    # Projections that alternate between two subspaces end in their intersection (von Neumann).
    for _ in range(MOST_PROJECTIONS if basis.terms > 1 else 0):
        fit = basis.fitted(some)
        if bool(xp.all(xp.vecdot(fit, fit) <= tolerance + NOTHING_LEFT * xp.vecdot(some, some))):
            break
        some -= fit * mask
    residuals[gapped] = some
    return residuals


def _less_fitted_means(values: Array, basis: Regression) -> Array:
    """Of (F, n) values. Those that are mostly ties, as counts are, would only be blurred."""
    xp = namespace(values)
    present = xp.isfinite(values)
    counts = xp.count_nonzero(present, axis=1, keepdims=True)
    ordered = xp.sort(values, axis=1, stable=False)
    continuous = 2 * xp.count_nonzero(xp.diff(ordered, axis=1) > 0, axis=1, keepdims=True) > counts
    # One outlier must not pull the fit, and with it every other sample's residual.
    highest = xp.take_along_axis(ordered, xp.maximum(counts - 2, 0), axis=1)
    inliers = xp.minimum(xp.maximum(values, ordered[:, 1:2]), highest)
    both = xp.stack([values, inliers], axis=1) - highest[:, None, :]
    both = xp.where((present & continuous)[:, None, :], both, 0.0)
    residuals = _residuals(both, xp.astype(present, xp.float64), basis)
    left = xp.vecdot(residuals, residuals) > NOTHING_LEFT * xp.vecdot(both, both)
    return (values - (both - residuals)[:, 1]) * (left[:, :1] | ~continuous)


def _trend(squares: Array, present: Array, basis: Regression) -> Array:
    """Each stratum's mean, and the effects of the covariates that stand out from their noise."""
    xp = namespace(squares)
    covariates = basis.basis
    residuals = _residuals(squares[:, None, :], present, basis.on_strata_alone)[:, 0]
    means = xp.maximum(squares - residuals, 0.0)
    effects = residuals @ covariates
    noise = residuals**2 @ covariates**2
    effects *= effects**2 > CLEAR_TREND * noise
    return xp.maximum(means + effects @ covariates.T, LEAST_TREND * means) * present


def coordinates(side: Variables, columns: Codes, design: Design, place: Place) -> Coordinates:
    """Of some variables, which all hold numbers or all hold labels."""
    features = side.features
    labels = bool(side.labels[columns[0]])
    xp = place.xp
    regression = design.regression
    basis = regression.placed(place.put)

    values = place.put(np.ascontiguousarray(dense(features.take(columns)).T))
    values = xp.where(xp.isfinite(values), values, xp.nan)
    n = values.shape[1]
    if regression.basis.size and design.units is None and not (labels or features.genotypes):
        values = _less_fitted_means(values, basis)
    levels = levels_of(values, n, strata=None if labels else design.strata)
    x = compared(levels, n, kernel=design.kernel, labels=labels, clip=design.units is None)
    knots = Knots(x, design.kernel or labels, LABEL_KNOTS if labels else KNOTS)
    raw = xp.matrix_transpose(knots.leading(LABEL_RANK if labels else RANK, n))  # (F, 1 + R, n)
    present = xp.astype(xp.isfinite(values), xp.float64)
    raw = contiguous(xp.where(present[:, None, :] > 0, raw, 0.0))
    if design.units is not None:
        units = place.put(design.units)
        counts = sums_by_group(present, units, len(regression.strata))
        raw = ratio(sums_by_group(raw, units, len(regression.strata)), counts[:, None, :])
        present = xp.sign(counts)

    residuals = _residuals(raw, present, basis)
    lengths = xp.vecdot(residuals, residuals)
    residuals *= (lengths > NOTHING_LEFT * xp.vecdot(raw, raw))[:, :, None]
    phi = residuals[:, 1:]
    eigenvalues, axes = xp.linalg.eigh(phi @ xp.matrix_transpose(phi))
    largest = eigenvalues[:, -1:]
    scaled_axes = ratio(xp.flip(axes, axis=2), xp.sqrt(xp.abs(largest))[:, :, None])
    points = xp.matrix_transpose(scaled_axes) @ phi
    kept = xp.maximum(1 - basis.leverages(), NOTHING_LEFT)  # of each item's variance
    squares = xp.sum(points**2, axis=1) / xp.sqrt(kept)
    length = xp.sqrt(lengths[:, 0])
    return Coordinates(
        points=points,
        eigenvalues=ratio(xp.maximum(xp.flip(eigenvalues, axis=1), 0.0), largest),
        squares=squares,
        trend=_trend(squares, present, basis),
        present=present,
        values=ratio(residuals[:, 0], length[:, None]),
        length=length * (xp.nan if labels else knots.units),
    )

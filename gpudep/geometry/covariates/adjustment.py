"""Allowing for covariates on y's side alone, so that features can stay sparse or packed.

1. Expand the covariates in the curves and products that y needs (`basis`). Subtract the fitted mean
   from a numeric y, divide by the fitted spread, and embed the rest.
2. Regress the embedding on that basis, and cut the fitted values into strata, within which y has
   about one distribution.
3. Regress the basis and the strata out of the embedding.

Without the strata of step 2, a y whose spread or rarity follows a covariate gives false positives.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpudep.geometry.concentration import concentration
from gpudep.geometry.covariates.basis import MEAN_PENALTY, Basis
from gpudep.geometry.covariates.fitted_strata import fitted_strata
from gpudep.geometry.covariates.regression import (
    COLLINEAR,
    Matrix,
    Regression,
    check_degrees,
    refuse_determined,
)
from gpudep.geometry.embedding import embed, one_hot
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import METRICS_OF_DIFFERENCES, is_quantity, shifted
from gpudep.inputs.conversion import Sample
from gpudep.inputs.covariates import Covariates
from gpudep.inputs.wording import listing
from gpudep.runtime.groups import Codes, centred_within, means_by_group, or_one_group

# In `Basis.choose`. Every term costs each feature two more columns, so many covariates, whose many
# candidates would fit noise, get the higher penalty of a mean.
PENALTY = 3.0
FEW_COVARIATES = 6
# With fewer of either the penalty rises, or chance terms would absorb most of y.
FEW_SAMPLES = 500
FEW_CASES = 20
FEW_STRATA = 8  # fewer become covariates too, so that a slope may differ between them
SIZE_OFFSET = 0.3  # times the median residual, so that tiny ones have no large logarithm


class Adjusted(NamedTuple):
    """y's embedding after a regression, whose strata it may be permuted in."""

    points: Matrix  # (n, q) residuals
    regression: Regression
    notes: tuple[str, ...] = ()


def without_extremes(values: Matrix) -> Matrix:
    """Columns clipped to their second smallest and second largest values.

    For one column, that leaves unbiased Dcor as it is.
    """
    ordered = np.partition(values, (1, len(values) - 2), axis=0)
    return np.asarray(np.clip(values, ordered[1], ordered[-2]))


def embedded(y: Sample, measure: Measure) -> Matrix:
    """(n, q) coordinates on the host, not yet centred."""
    one_number = y.values.shape[1] == 1 and not y.labels
    by_gaps = measure.metric in METRICS_OF_DIFFERENCES and measure.metric != "sqeuclidean"
    if one_number and by_gaps and measure.kernel is None:
        y = replace(y, values=without_extremes(y.values))
    return np.asarray(embed(measure.of(y)))


def adjusted(y: Sample, measure: Measure, strata: Codes | None, z: Covariates | None) -> Adjusted:
    """Without covariates, y's embedding is only centred within `strata`."""
    regression = Regression.on(or_one_group(strata, len(y.values)))
    notes: tuple[str, ...] = ()
    if z is not None:
        regression, collinear = regression.with_columns(z.columns)
        check_degrees(regression.strata, regression.basis.shape[1], z)
        kept_names = set(np.delete(z.names, collinear))
        dropped = [name for name in dict.fromkeys(z.names) if name not in kept_names]
        if dropped:
            notes = (f"Left out {listing(dropped)}: constant, or collinear with the others.",)
        if kept_names:
            columns = np.delete(z.columns, collinear, axis=1)
            return Adjusted(*_three_steps(y, measure, regression.strata, columns), notes)
    points = embedded(shifted(y, measure, strata), measure)
    return Adjusted(regression.column_residuals(points), regression, notes)


def _three_steps(
    y: Sample, measure: Measure, strata: Codes, columns: Matrix
) -> tuple[Matrix, Regression]:
    if 0 < strata.max() < FEW_STRATA:
        columns = np.hstack([columns, one_hot(strata)])
    basis = Basis(np.ascontiguousarray(columns.T), strata)
    points = embedded(_standardised(y, measure, basis), measure)

    centred = centred_within(points.T, strata)
    (fitted,) = basis.fit([centred], _penalty(centred, columns.shape[1]))
    finer_strata = fitted_strata(fitted.T, basis.regression)

    regression, _ = Regression.on(finer_strata).with_columns(basis.regression.basis)
    residuals = regression.column_residuals(points)
    refuse_determined(residuals, points, y.name)
    return residuals, regression


def _penalty(centred: Matrix, covariates: int) -> float:
    """For the fit of a (q, n) embedding."""
    # For a rare label, the concentration is about one over its count.
    rarity = float(concentration(np.sum(centred**2, axis=0))) or 1.0
    scarcity = max(math.sqrt(FEW_SAMPLES / centred.shape[1]), FEW_CASES * rarity)
    return max(PENALTY if covariates <= FEW_COVARIATES else MEAN_PENALTY, PENALTY * scarcity)


def _standardised(y: Sample, measure: Measure, basis: Basis) -> Sample:
    """y less its fitted mean, over its fitted spread.

    Labels and codes such as 0/1 stay as they are: their residuals would only blur them.
    """
    if y.labels or measure.metric not in METRICS_OF_DIFFERENCES or not is_quantity(y.values).any():
        return y
    unit = np.abs(y.values - y.values[0]).max()
    scaled = (y.values - np.median(y.values, axis=0)) / unit
    values = centred_within(scaled.T, basis.regression.strata)  # (columns, n)
    refuse_determined(basis.regression.residuals(values).T, values.T, y.name)
    (means,) = basis.fit([values], MEAN_PENALTY, robust=True)
    residuals = values - means
    spread = _fitted_spread(np.linalg.norm(residuals, axis=0), basis)
    if np.ptp(spread):
        residuals = _weighted_residuals(values, spread, basis.regression)
    return replace(y, values=np.where(is_quantity(y.values), residuals.T * unit, y.values))


def _fitted_spread(sizes: Matrix, basis: Basis) -> Matrix:
    """(n,) factors near 1 that follow the residuals' sizes, or all 1 if nothing explains them."""
    logs = np.log(sizes + SIZE_OFFSET * (np.median(sizes) or sizes.mean() or 1))
    centred = centred_within(logs[None, :], basis.regression.strata)
    (fitted,) = basis.fit([centred], MEAN_PENALTY)
    # Noise alone explains one variance for each term. The fit is shrunk by three times that.
    terms = len(basis.chosen)
    noise = terms * np.sum((centred - fitted) ** 2) / max(len(sizes) - terms, 1)
    shrinkage = max(1 - 3 * noise / (np.sum(fitted**2) or 1), 0)
    return np.asarray(np.exp(shrinkage * fitted[0]))


def _weighted_residuals(values: Matrix, spread: Matrix, regression: Regression) -> Matrix:
    """Of (k, n) values, over their (n,) spread, by weighted least squares."""
    strata = regression.strata
    weights = spread**-2

    def scaled(rows: Matrix) -> Matrix:
        means = means_by_group(weights * rows, strata) / means_by_group(weights, strata)
        return np.asarray((rows - means[:, strata]) / spread)

    terms = scaled(regression.basis.T)
    values = scaled(values)
    slopes, *_ = np.linalg.lstsq(terms.T, values.T, rcond=COLLINEAR)
    return np.asarray(values - slopes.T @ terms)

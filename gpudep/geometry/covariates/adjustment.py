"""Allowing for covariates on y's side alone, so that features can stay sparse or packed.

1. Expand the covariates in the curves and products that y needs (`basis`). Subtract the fitted mean
   from a numeric y, divide by the fitted spread, and embed the rest.
2. Regress the embedding on that basis, and cut the fitted values into strata, within which y has
   about one distribution.
3. Regress the basis and the strata out of the embedding.

Without the strata of step 2, a y whose spread or rarity follows a covariate gives false positives.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.concentration import concentration
from gpudep.geometry.covariates.basis import Basis, grow_and_fit
from gpudep.geometry.covariates.regression import COLLINEAR, Matrix, Regression
from gpudep.geometry.embedding import embed, one_hot
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import METRICS_OF_DIFFERENCES, is_quantity, shifted
from gpudep.inputs.conversion import Sample
from gpudep.inputs.covariates import Covariates
from gpudep.inputs.wording import listing
from gpudep.runtime.groups import Codes, centred_within, means_by_group, or_one_group

MOST_COORDINATES = 64
KEPT_SHARE = 0.9999
FEWEST_DEGREES = 10  # of freedom, after the covariates
# In `Basis.choose`. Every term costs each feature two more columns, so many covariates, whose many
# candidates would fit noise, get the higher penalty.
PENALTY = 3.0
MEAN_PENALTY = 8.0
FEW_COVARIATES = 6
# With fewer of either the penalty rises, or chance terms would absorb most of y.
FEW_SAMPLES = 500
FEW_CASES = 20
FEW_STRATA = 8
SIZE_OFFSET = 0.3  # times the median residual, so that tiny ones have no large logarithm
MOST_STRATA = 20
SMALLEST_STRATUM = 25


class Adjusted(NamedTuple):
    """y's embedding after a regression, whose strata it may be permuted in."""

    points: Matrix  # (n, q) residuals
    regression: Regression
    notes: tuple[str, ...] = ()


def without_extremes(values: Matrix) -> Matrix:
    """Each column's largest and smallest value moved in to the next. Unbiased Dcor is the same."""
    ordered = np.partition(values, (1, len(values) - 2), axis=0)
    return np.asarray(np.clip(values, ordered[1], ordered[-2]))


def embedded(y: Sample, measure: Measure) -> Matrix:
    """(n, q) coordinates on the host, not yet centred."""
    variable = measure.of(y)
    if variable.points.shape[1] == 1 and variable.metric == "cityblock" and not variable.kernel:
        variable = measure.of(replace(y, values=without_extremes(y.values)))
    return np.asarray(embed(variable, MOST_COORDINATES, KEPT_SHARE))


def adjusted(y: Sample, measure: Measure, strata: Codes | None, z: Covariates | None) -> Adjusted:
    """The three steps. Without covariates, y's embedding is centred within `strata`."""
    n = len(y.values)
    regression = Regression.on(or_one_group(strata, n))
    notes = []
    if z is not None:
        regression, collinear = regression.with_columns(z.columns)
        check_degrees(regression, z)
        dropped = sorted(set(z.names) - set(np.delete(z.names, collinear)), key=z.names.index)
        if dropped:
            notes.append(f"Left out {listing(dropped)}: constant, or collinear with the others.")
    if z is None or not regression.basis.shape[1]:
        points = embedded(shifted(y, measure, strata), measure)
        return Adjusted(regression.column_residuals(points), regression, tuple(notes))

    columns = np.delete(z.columns, collinear, axis=1)
    if 0 < regression.strata.max() < FEW_STRATA:  # so that a slope may differ between them
        columns = np.c_[columns, one_hot(regression.strata)]
    basis = Basis(np.ascontiguousarray(columns.T), regression.strata)
    points = embedded(_standardised(y, measure, basis), measure)
    centred = centred_within(points.T, basis.strata)
    penalty = PENALTY if len(columns.T) <= FEW_COVARIATES else MEAN_PENALTY
    # For a rare label, the concentration is about one over its count.
    rarity = float(concentration(np.sum(centred**2, axis=0))) or 1.0
    scarcity = max(np.sqrt(FEW_SAMPLES / n), FEW_CASES * rarity)
    penalty = max(penalty, PENALTY * scarcity)
    fitted = grow_and_fit([centred], basis, penalty, indices=1)[0].T
    curved = Regression.on(basis.strata).with_columns(basis.terms.T)[0]
    final = Regression.on(fitted_strata(fitted, curved)).with_columns(curved.basis)[0]
    residuals = final.column_residuals(points)
    refuse_determined(residuals, points, y.name)
    return Adjusted(residuals, final, tuple(notes))


def check_degrees(regression: Regression, z: Covariates) -> None:
    if regression.degrees < FEWEST_DEGREES:
        strata = int(regression.strata.max()) + 1
        raise ValueError(
            f"there are too many covariates for the sample: {z.columns.shape[1]:,} columns"
            f"{f' and {strata:,} strata' if strata > 1 else ''} leave {regression.degrees} degrees "
            f"of freedom of {len(regression.strata):,}, and the test needs {FEWEST_DEGREES}"
        )


def refuse_determined(residuals: Matrix, values: Matrix, name: str) -> None:
    if np.linalg.norm(residuals) < COLLINEAR * np.linalg.norm(values - values.mean(axis=0)):
        raise ValueError(
            f"the covariates determine {name}, so nothing of it is left to test. Leave out the "
            "covariate that copies it or is made from it"
        )


def _standardised(y: Sample, measure: Measure, basis: Basis) -> Sample:
    """y less its fitted mean, over its fitted spread.

    Labels and codes such as 0/1 stay as they are: their residuals would only blur them.
    """
    if y.labels or measure.metric not in METRICS_OF_DIFFERENCES or not is_quantity(y.values).any():
        return y
    unit = np.abs(y.values - y.values[0]).max()
    values = centred_within((y.values - np.median(y.values, axis=0)).T / unit, basis.strata)
    refuse_determined((values - basis.fitted(values)).T, values.T, y.name)
    residuals = values - grow_and_fit([values], basis, MEAN_PENALTY, indices=1, robust=True)[0]
    spread = _fitted_spread(np.linalg.norm(residuals, axis=0), basis)
    if np.ptp(spread):  # one step of weighted least squares
        weights = spread**-2
        both = np.vstack([basis.terms, values])
        means = means_by_group(weights * both, basis.strata) / means_by_group(weights, basis.strata)
        both -= means[:, basis.strata]
        terms, scaled = np.hsplit((both / spread).T, [len(basis.terms)])
        residuals = (scaled - terms @ np.linalg.lstsq(terms, scaled, rcond=COLLINEAR)[0]).T
    return replace(y, values=np.where(is_quantity(y.values), residuals.T * unit, y.values))


def _fitted_spread(sizes: NDArray[np.float64], basis: Basis) -> NDArray[np.float64]:
    """(n,) factors near 1 that follow the residuals' sizes, or all 1 if nothing explains them."""
    logs = np.log(sizes + SIZE_OFFSET * (np.median(sizes) or sizes.mean() or 1))
    centred = centred_within(logs[None, :], basis.strata)
    fitted = grow_and_fit([centred], basis, MEAN_PENALTY, indices=1)[0][0]
    # Noise alone explains one variance for each term. The fit is shrunk by three times that.
    terms = len(basis.terms)
    noise = terms * np.sum((centred - fitted) ** 2) / max(len(sizes) - terms, 1)
    return np.asarray(np.exp(fitted * max(1 - 3 * noise / (fitted @ fitted or 1), 0)))


def fitted_strata(fitted: Matrix, regression: Regression) -> Codes:
    """Split the strata in two again and again, each time where the fitted values vary most."""
    strata = regression.strata.copy()
    large = np.flatnonzero(np.bincount(strata) >= 2 * SMALLEST_STRATUM)
    splits = [_best_split(np.flatnonzero(strata == stratum), fitted) for stratum in large]
    for _ in range(min(MOST_STRATA, regression.degrees // SMALLEST_STRATUM) - 1):
        splits.sort(key=lambda split: split[0])
        if not splits or splits[-1][0] <= COLLINEAR * np.var(fitted, axis=0).sum():
            break
        _, lower, upper = splits.pop()
        strata[upper] = strata.max() + 1
        splits += [_best_split(lower, fitted), _best_split(upper, fitted)]
    return strata


def _best_split(members: Codes, fitted: Matrix) -> tuple[float, Codes, Codes]:
    """The cut along the principal axis that explains most, and the samples on its two sides."""
    size = len(members)
    if size < 2 * SMALLEST_STRATUM:
        return 0.0, members, members
    centred = fitted[members] - fitted[members].mean(axis=0)
    score = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    score *= np.sign(score[np.argmax(np.abs(score))])  # rounding can flip an eigenvector
    order = np.argsort(score)
    below = np.arange(1, size)
    explained = np.cumsum(score[order])[:-1] ** 2 * size / (below * (size - below))
    # Samples with equal covariates stay together.
    apart = np.diff(score[order]) > COLLINEAR * np.ptp(score)
    explained *= apart & (np.minimum(below, size - below) >= SMALLEST_STRATUM)
    cut = int(np.argmax(explained)) + 1
    return float(explained[cut - 1]), members[order[:cut]], members[order[cut:]]

"""What a linear model would say of each feature, after the same adjustment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from gpudep.runtime.arrays import namespace, ratio, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.screening.engine.association import Association
from gpudep.screening.engine.embedded import INLIER, VALUE

Vector = NDArray[np.float64]
COLLINEAR = 1e-9  # what the covariates leave of a feature, as a share of its sum of squares
TIE = 1e-9  # between two labels' means, as a share of the range of all


class LinearFit(NamedTuple):
    effect: Vector  # for a numeric y its slope, and for labels a difference of the feature's means
    direction: Codes  # a sign, or the code of the label with the highest mean
    pvalue: Vector  # of the F test


def linear_fit(association: Association, labels: bool) -> LinearFit:
    """With two labels, the effect is the second's mean less the first's."""
    moments = association.x.moments
    y = association.x.y
    product = to_numpy(moments.product[:, VALUE])  # (F, K)
    inlying = to_numpy(moments.product[:, INLIER])  # for directions, which no outlier should turn
    with_y = product[:, y.linear]
    total = to_numpy(moments.value_scatter)
    x_squares = total - np.sum(product[:, y.basis] ** 2, axis=1)  # of the feature's residuals
    x_squares[x_squares <= COLLINEAR * total] = np.nan
    kept = _kept_share(association)

    # R² is the same either way round, so it is the share of the feature that y explains.
    r_squared = np.sum(with_y @ y.linear_inverse * with_y, axis=1) / (kept * x_squares)
    rank = round(np.sum(y.linear_inverse * y.linear_gram))
    absent = y.strata.shape[0] - to_numpy(namespace(y.weights).sum(moments.counts, axis=1))
    pvalue = _f_test(np.minimum(r_squared, 1), rank, y.regression.degrees - absent - rank)

    units = to_numpy(association.x.value_units)
    if not labels:
        slope = with_y[:, 0] / x_squares * y.linear_unit / units
        robust = _unless_zero(inlying[:, y.inliers, None], with_y[:, :1])
        return LinearFit(slope, np.sign(robust[:, 0]).astype(np.intp), pvalue)
    highest = _highest_label(_unless_zero(inlying[:, y.linear], with_y) @ y.linear_inverse)
    column = np.minimum(highest, len(y.linear_gram) - 1)
    against_rest = ratio(with_y[np.arange(len(column)), column], np.diag(y.linear_gram)[column])
    return LinearFit(against_rest * units / kept, highest, pvalue)


def _kept_share(association: Association) -> Vector:
    """(F,): of y's sum of squares, on the samples that each feature has. NaN if there is none."""
    y = association.x.y
    xp = namespace(y.weights)
    degrees = xp.maximum(association.x.moments.counts - 1, 0.0)
    kept = xp.sum(association.variances * degrees, axis=1)
    share = to_numpy(ratio(kept, xp.sum(y.weights * (y.sizes - 1), keepdims=True)))
    return np.where(share > 0, share, np.nan)


def _f_test(r_squared: Vector, rank: int, degrees: Vector) -> Vector:
    odds = r_squared / np.maximum(1 - r_squared, np.finfo(float).eps)
    return np.asarray(fdtrc(rank, degrees, odds * degrees / max(rank, 1)))


def _highest_label(means: Vector) -> Codes:
    """From (F, labels) means or, for two labels, the (F, 1) difference of theirs."""
    if means.shape[1] == 1:
        return (means[:, 0] > 0).astype(np.intp)
    # Of labels that tie the first is taken, so that rounding does not choose.
    tied = means >= means.max(axis=1, keepdims=True) - TIE * np.ptp(means, axis=1, keepdims=True)
    return np.asarray(np.argmax(tied, axis=1))


def _unless_zero(inlying: Vector, products: Vector) -> Vector:
    """The products without the extremes or, where one sample is all there is, with them."""
    return np.where(inlying.any(axis=1, keepdims=True), inlying, products)

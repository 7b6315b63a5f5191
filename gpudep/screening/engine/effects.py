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
    x = association.x
    moments = x.moments
    y = x.y
    xp = namespace(y.weights)
    products = to_numpy(moments.product[:, VALUE, y.linear])  # (F, columns of y)
    inlying = to_numpy(moments.product[:, INLIER])  # for directions, which no outlier should turn
    total = to_numpy(moments.value_scatter)
    spread = total - to_numpy(xp.sum(moments.product[:, VALUE, y.basis] ** 2, axis=1))  # residual
    spread[spread <= COLLINEAR * total] = np.nan
    # The share of y's sum of squares that lies on the samples that each feature has.
    kept = xp.sum(association.variances * xp.maximum(moments.counts - 1, 0.0), axis=1)
    kept = to_numpy(ratio(kept, xp.sum(y.weights * (y.sizes - 1), keepdims=True)))
    kept = np.where(kept > 0, kept, np.nan)

    gram = y.linear_gram
    inverse = y.linear_inverse
    # The F test, from the share of the feature that y explains, which is R² either way round.
    rank = round(np.sum(inverse * gram))
    explained = np.minimum(np.sum(products @ inverse * products, axis=1) / (kept * spread), 1)
    absent = y.strata.shape[0] - to_numpy(xp.sum(moments.counts, axis=1))
    degrees = y.degrees - absent - rank
    odds = explained / np.maximum(1 - explained, np.finfo(float).eps)
    pvalue = fdtrc(rank, degrees, odds * degrees / max(rank, 1))

    units = to_numpy(x.value_units)
    if not labels:
        slope = products[:, 0] / spread * y.linear_unit / units
        robust = _unless_zero(inlying[:, y.inliers, None], products[:, :1])
        return LinearFit(slope, np.sign(robust[:, 0]).astype(np.intp), pvalue)
    means = _unless_zero(inlying[:, y.linear], products) @ inverse
    # Of labels that tie the first is taken, so that rounding does not choose.
    tied = means >= means.max(axis=1, keepdims=True) - TIE * np.ptp(means, axis=1, keepdims=True)
    highest = np.argmax(tied, axis=1) if len(gram) > 1 else (means[:, 0] > 0).astype(np.intp)
    column = np.minimum(highest, len(gram) - 1)
    against_rest = ratio(products[np.arange(len(column)), column], np.diag(gram)[column])
    return LinearFit(against_rest * units / kept, highest, pvalue)


def _unless_zero(inlying: Vector, products: Vector) -> Vector:
    """The products without the extremes or, where one sample is all there is, with them."""
    return np.where(inlying.any(axis=1, keepdims=True), inlying, products)

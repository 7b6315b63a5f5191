"""The weighted chi-square tail of many statistics at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc, log_ndtr, ndtri_exp

from gpudep.runtime.arrays import Array, namespace, to_numpy

Vector = NDArray[np.float64]

MOST_NEWTON_STEPS = 40
# A kurtosis above the gamma's moves the normal quantile by this much, give or take 0.01. It is
# fitted to exact tails of weights that fall by a power law, and matters only near the median.
PER_KURTOSIS = 0.044


def _log_saddlepoint_tail(standard: Vector, rate: Vector, skewness: Vector) -> Vector:
    """The formula of Barndorff-Nielsen (1986), from the saddlepoint in standard units."""
    root = np.sign(standard) * np.sqrt(2 * rate.clip(0))
    central = np.abs(standard) < 1e-3  # where the shift has the limit skewness / 6
    divisor = np.where(central, 1, root)
    shift = np.log(np.where(central, 1, standard / divisor)) / divisor
    return np.asarray(log_ndtr(-root - np.where(central, skewness / 6, shift)))


def log_mixture_tails(excess: Array, weights: Array, degrees: Array | None = None) -> Vector:
    """(F,) log P(Σ weights × (χ²₁ - 1) >= excess), for (F, m) weights that are not negative.

    `degrees` (m,) says how many terms have each weight, if not one.

    By a saddlepoint formula, less the error that it makes on a gamma distribution (after Wood,
    Booth and Butler, 1993). That is exact for equal weights, and within a few percent for others.
    """
    xp = namespace(weights)
    largest = xp.max(weights, axis=1)
    scale = xp.where(largest > 0, largest, xp.inf)
    weights = weights / scale[:, None]

    def repeated(terms: Array) -> Array:
        return terms if degrees is None else terms * degrees

    value = excess / scale + xp.sum(repeated(weights), axis=1)
    possible = value > 1e-9
    value = xp.where(possible, value, 1.0)
    weights[:, -1] += largest == 0

    # Newton's method on 1 / K', which is concave, from where the largest weight alone gives K'.
    point = (1 - 1 / value) / 2
    for _ in range(MOST_NEWTON_STEPS):
        tilted = weights / (1 - 2 * point[:, None] * weights)
        slope = xp.sum(repeated(tilted), axis=1)
        curvature = 2 * xp.vecdot(repeated(tilted), tilted)
        if float(xp.max(slope / value)) < 1 + 1e-11:
            break
        point = point - slope * (slope / value - 1) / curvature
    cumulant = -0.5 * xp.sum(repeated(xp.log1p(-2 * point[:, None] * weights)), axis=1)
    squares = tilted * tilted
    skewness = to_numpy(8 * xp.vecdot(repeated(tilted), squares) / curvature**1.5)
    kurtosis = to_numpy(48 * xp.vecdot(repeated(squares), squares) / curvature**2)
    standard = to_numpy(point * xp.sqrt(curvature))
    log_p = _log_saddlepoint_tail(standard, to_numpy(point * value - cumulant), skewness)

    # The gamma distribution of the same skewness, at the like point, short of underflow.
    shape = 4 / skewness**2
    standard = np.minimum(standard, np.maximum(30, 500 / np.sqrt(shape)))
    rise = (standard / np.sqrt(shape)).clip(min=1e-12 - 1)
    log_p += np.log(gammaincc(shape, shape * (1 + rise)))
    log_p -= _log_saddlepoint_tail(standard, shape * (rise - np.log1p(rise)), skewness)
    quantile = ndtri_exp(log_p.clip(max=0)) + PER_KURTOSIS * (kurtosis - 6 / shape)
    return np.where(to_numpy(possible), log_ndtr(quantile), 0.0)

"""The weighted chi-square tail of many statistics at once, and the check of when it holds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from gpudep.runtime.arrays import Array, namespace, to_numpy

Vector = NDArray[np.float64]

MOST_NEWTON_STEPS = 40
LARGE_P = np.log(0.15)  # above it the formula decides nothing, so it is kept
SMALL_P = np.log(1e-4)
ERRORS = (0.1, 0.5)  # allowed in log p, above and below SMALL_P
LARGEST_KURTOSIS = 0.1  # of the leading coordinate of ΦᵀΨ, before it is too discrete
MOST_VARIANCE_CHANGE = 0.1  # by missing values, which then go with y


def log_mixture_tails(excess: Array, weights: Array) -> Vector:
    """(F,) log P(Σ weights × (χ²₁ - 1) >= excess), for (F, m) weights that are not negative.

    By the saddlepoint formula of Barndorff-Nielsen (1986), whose relative error stays within a few
    percent in the far tail.
    """
    xp = namespace(weights)
    largest = xp.max(weights, axis=1)
    scale = xp.where(largest > 0, largest, xp.inf)
    weights = weights / scale[:, None]
    value = excess / scale + xp.sum(weights, axis=1)
    possible = value > 1e-9
    value = xp.where(possible, value, 1.0)
    weights[:, -1] += largest == 0

    # Newton's method on 1 / K', which is concave, from where the largest weight alone gives K'.
    point = (1 - 1 / value) / 2
    for _ in range(MOST_NEWTON_STEPS):
        tilted = weights / (1 - 2 * point[:, None] * weights)
        slope = xp.sum(tilted, axis=1)
        curvature = 2 * xp.vecdot(tilted, tilted)
        if float(xp.max(slope / value)) < 1 + 1e-11:
            break
        point = point - slope * (slope / value - 1) / curvature
    cumulant = -0.5 * xp.sum(xp.log1p(-2 * point[:, None] * weights), axis=1)
    skewness = to_numpy(8 * xp.vecdot(tilted, tilted**2) / curvature**1.5)
    standard = to_numpy(point * xp.sqrt(curvature))
    root = np.sign(standard) * np.sqrt(2 * to_numpy(point * value - cumulant).clip(0))
    central = np.abs(standard) < 1e-3  # where the formula has the limit skewness / 6
    divisor = np.where(central, 1, root)
    shift = np.where(
        central, skewness / 6, np.log(np.where(central, 1, standard / divisor)) / divisor
    )
    return np.where(to_numpy(possible), log_ndtr(-(root + shift)), 0.0)


class Summands(NamedTuple):
    """What the check knows of the terms φ ⊗ ψ of F features, on n samples in S strata."""

    excess: Vector  # (F,) the statistic less its mean
    largest_weight: Vector  # (F,)
    x_squares: Vector  # (F, S): Σ|φ|²
    x_fourths: Vector  # (F, S): Σ|φ|⁴
    x_counts: Vector  # (F, S)
    y: Vector  # (n, q)
    strata: NDArray[np.int32]  # (n,)
    kept_variance: Vector  # (F,) what missing values do to the statistic's mean, as a factor


def needs_exact_tail(log_p: Vector, terms: Summands) -> NDArray[np.bool_]:
    """(F,): whether a small p-value is decided by so few samples that the formula may be wrong.

    The error is the first terms of Cramér's series, with bounds for the cumulants.
    """
    largest = np.where(terms.largest_weight > 0, terms.largest_weight, np.inf)
    squares = np.sum(terms.y**2, axis=1)
    y_fourths = np.bincount(terms.strata, squares**2) / np.bincount(terms.strata)
    kurtosis = terms.x_fourths @ y_fourths / largest**2
    leading = terms.y @ np.linalg.eigh(terms.y.T @ terms.y)[1][:, -1]
    # A skewness is at most the root of the kurtosis. These are the shares of that on each side.
    y_share = abs(np.sum(leading**3)) / (np.sqrt(np.sum(leading**4) * np.sum(leading**2)) or 1)
    evenness = terms.x_squares.sum(axis=1) ** 2
    evenness /= np.maximum(terms.x_fourths.sum(axis=1) * terms.x_counts.sum(axis=1), 1e-300)
    skewness = y_share * np.sqrt(kurtosis * (1 - evenness).clip(0))
    z = np.sqrt((terms.excess / largest + 1).clip(0))
    skewed = skewness * z**3 / 6
    error = kurtosis * z**4 / 24 + np.logaddexp(skewed, -skewed) - np.log(2)
    doubtful = error > np.where(log_p > SMALL_P, *ERRORS)
    doubtful |= kurtosis > LARGEST_KURTOSIS
    doubtful |= np.abs(terms.kept_variance - 1) > MOST_VARIANCE_CHANGE
    return np.asarray(doubtful & (log_p < LARGE_P))

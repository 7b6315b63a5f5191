"""Analytic nulls for Dcor and HSIC, and the check of the data that they rest on.

Under independence n Dcor tends to the sum over k and l of `λ[k] μ[l] (Z[k, l]² - 1)`, where λ and
μ are the eigenvalues of the two centred matrices over their norms, and the Z are standard normal.
Each Z is a sum over the samples, so it is near normal only if no few samples dominate it.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import Null

Vector = NDArray[np.float64]

# Limits on the product of the two concentrations over n, which is about each Z's excess kurtosis.
MATCHED_LIMIT = 0.01
BOUND_LIMIT = 0.05  # the bound is conservative, and has room to spare
LEADING = 32  # eigenvalues of each matrix that get their own terms


def chi_square_bound(scaled: float) -> Null:
    """The null of Shen, Panda and Vogelstein (2022), for `scaled` = n Dcor."""
    return Null("chi2", max(math.erfc(math.sqrt(max(scaled + 1, 0) / 2)), sys.float_info.min))


def matched_chi_square(scaled: float, spectra: Sequence[Vector]) -> Null:
    """The limit's upper tail at `scaled`, where its weights are the products of the `spectra`.

    The largest weights keep their own terms: one chi-square for all would be too light in the far
    tail. The rest become one chi-square, matched to the mean, variance and skewness left over.
    """
    weights, cubes = np.ones(1), 1.0
    for spectrum in spectra:
        leading = spectrum[np.argsort(-np.abs(spectrum))[:LEADING]]
        weights, cubes = np.outer(weights, leading).ravel(), cubes * float(np.sum(spectrum**3))
    rest = max(1 - float(np.sum(weights**2)), 1e-12)
    largest = float(np.abs(weights).max())
    scale = max(min((cubes - float(np.sum(weights**3))) / rest, largest), 1e-6)
    degrees = np.append(np.ones_like(weights), rest / scale**2)
    tail = mixture_tail(scaled, np.append(weights, scale), degrees)
    # Further digits mean nothing, and would differ between devices.
    return Null("chi2-matched", float(f"{min(max(tail, sys.float_info.min), 1.0):.4g}"))


def mixture_tail(value: float, weights: Vector, degrees: Vector) -> float:
    """P(the sum of `weights * (chi-square(degrees) - degrees)` >= value).

    By the saddlepoint formula of Lugannani and Rice (1980), whose relative error stays within a
    few percent in the far tail. At least one weight is positive.
    """
    low, high = 0.5 / min(float(weights.min()), -1e-9), 0.5 / float(weights.max())
    for _ in range(80):  # bisection for the point where the cumulant function's slope is `value`
        point = (low + high) / 2
        tilt = 2 * point * weights
        if not low < point < high or tilt.max() >= 1:
            break
        slope = float(np.sum(degrees * weights * tilt / (1 - tilt)))
        low, high = (point, high) if slope < value else (low, point)
    tilt = np.minimum(2 * point * weights, 1 - 1e-15)
    cumulant = -0.5 * float(np.sum(degrees * (np.log1p(-tilt) + tilt)))
    variance = 2 * float(np.sum(degrees * (weights / (1 - tilt)) ** 2))
    standard = point * math.sqrt(variance)
    if abs(standard) < 1e-3:  # the formula's limit at the mean
        skewness = 8 * float(np.sum(degrees * weights**3)) / math.pow(variance, 1.5)
        return 0.5 - (standard + skewness / 6) / math.sqrt(2 * math.pi)
    root = math.copysign(math.sqrt(2 * max(point * value - cumulant, 1e-300)), point)
    density = math.exp(-root * root / 2) / math.sqrt(2 * math.pi)
    return math.erfc(root / math.sqrt(2)) / 2 + density * (1 / standard - 1 / root)

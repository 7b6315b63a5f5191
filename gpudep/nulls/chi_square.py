"""Analytic nulls for Dcor and HSIC.

Under independence n Dcor tends to the sum over k and l of `λ[k] μ[l] (Z[k, l]² - 1)`, where λ and
μ are the eigenvalues of the two centred matrices over their norms, and the Z are standard normal.
Each Z is a sum over the samples, so it is near normal only if no few samples dominate it.
`statistics.dcor.spectrum` measures that, and `planning.dcor` has the limits.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np

from gpudep.nulls.mixture import Mixture, Vector
from gpudep.nulls.permutation import Null

LEADING = 32  # eigenvalues of each matrix that get their own terms


def chi_square_bound(scaled: float) -> Null:
    """The null of Shen, Panda and Vogelstein (2022), for `scaled` = n Dcor."""
    return Null("chi2", max(math.erfc(math.sqrt(max(scaled + 1, 0) / 2)), sys.float_info.min))


def matched_chi_square(
    scaled: float, spectra: Sequence[Vector], mean: float = 0.0, unit: float = 1.0
) -> Null:
    """The limit's upper tail at `scaled`, where its weights are the products of the `spectra`.

    The largest weights keep their own terms: one chi-square for all would be too light in the far
    tail. The rest become one chi-square, matched to the mean, variance and skewness left over.
    The statistic is `mean + unit * scaled`.
    """
    weights = np.ones(1)
    cubes = 1.0  # the sum over all weights, leading or not
    for spectrum in spectra:
        leading = spectrum[np.argsort(-np.abs(spectrum))[:LEADING]]
        weights = np.outer(weights, leading).ravel()
        cubes *= float(np.sum(spectrum**3))
    weights = weights[weights > 0]  # a negative one has a light upper tail, and joins the rest
    squares_left = max(1 - float(np.sum(weights**2)), 1e-12)
    cubes_left = cubes - float(np.sum(weights**3))
    # The last term's weight. No weight that it stands for is above the largest.
    scale = min(cubes_left / squares_left, float(weights.max(initial=0)))
    scale = max(scale, 1e-4)  # where it is as good as normal
    degrees = np.append(np.ones_like(weights), squares_left / scale**2)
    law = Mixture(np.append(weights, scale), degrees, mean, unit)
    tail = float(law.tails(np.array([scaled]))[0])
    # Further digits mean nothing, and would differ between devices.
    return Null("chi2-matched", float(f"{min(max(tail, sys.float_info.min), 1.0):.4g}"), law=law)

"""Distance covariance and correlation as the papers define them, on whole matrices.

Székely, Rizzo and Bakirov (2007) double-centre the matrices, which gives the biased statistic.
Székely and Rizzo (2014) U-centre them, which gives the unbiased one. The tests hold every fast form
in this package to these functions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.centring import u_centre
from gpudep.geometry.strata import centre_by_blocks, degrees_of_freedom
from gpudep.runtime.groups import Codes

Matrix = NDArray[np.float64]  # (n, n) dissimilarities between the samples


def centred(d: Matrix, strata: Codes | None = None, bias: bool = False) -> Matrix:
    """The matrix with its row and column effects removed, within each block of two strata."""
    if strata is not None:
        return np.asarray(centre_by_blocks(d, strata, bias))
    if bias:
        return np.asarray(d - d.mean(axis=0) - d.mean(axis=1)[:, None] + d.mean())
    return np.asarray(u_centre(d))


def divisor(n: int, strata: Codes | None = None, bias: bool = False) -> float:
    """What turns a sum of products of centred matrices into a covariance."""
    if bias:
        return float(n * n)
    if strata is None:
        return float(n * (n - 3))
    return degrees_of_freedom(strata)


def dcov(dx: Matrix, dy: Matrix, strata: Codes | None = None, bias: bool = False) -> float:
    a = centred(dx, strata, bias)
    b = centred(dy, strata, bias)
    return float(np.sum(a * b)) / divisor(len(a), strata, bias)


def dcor(dx: Matrix, dy: Matrix, strata: Codes | None = None, bias: bool = False) -> float:
    x_variance = dcov(dx, dx, strata, bias)
    y_variance = dcov(dy, dy, strata, bias)
    if x_variance == 0 or y_variance == 0:
        return 0.0
    return dcov(dx, dy, strata, bias) / math.sqrt(x_variance * y_variance)

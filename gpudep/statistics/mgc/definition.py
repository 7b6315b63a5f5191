"""Multiscale graph correlation as it is defined, on whole matrices on the host.

Vogelstein et al. (2019), eLife 8:e41690, and Shen, Priebe and Vogelstein (2020), JASA 115:280.
Without strata it is `scipy.stats.multiscale_graphcorr`. It takes n⁴ steps, so it is for reading
and testing. The fast forms share its threshold and its least area.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.strata import centre_by_blocks
from gpudep.primitives.regions import MARGIN
from gpudep.runtime.groups import Codes

Matrix = NDArray[np.float64]

# The share of scales that a region must cover, and of null maps that may cross the threshold.
SIGNIFICANT_SHARE = 0.02
# A local variance this small, beside the sums that it is the difference of, is rounding.
ZERO_VARIANCE = 1e-12


class MGC(NamedTuple):
    statistic: float
    optimal_scale: tuple[int, int]  # counted from 1
    local_correlations: Matrix  # (K, L)


def mgc(x: Matrix, y: Matrix, strata: Codes | None = None, strata_alone: float = 0.0) -> MGC:
    """MGC of two (n, n) distance matrices.

    `strata_alone` is the largest local correlation that permutations within the strata give on
    average. Strata in which both variables differ raise the map without any dependence.
    """
    n = len(x)
    a = nearest_neighbours(x, centred(x, strata))  # step 1
    b = nearest_neighbours(y, centred(y, strata))
    covariances = local_covariances(a, b)  # step 2
    correlations = covariances / np.outer(local_deviations(a), local_deviations(b))  # step 3
    correlations = np.minimum(correlations, 1)
    threshold = max(correlations[-1, -1], null_threshold(n) + strata_alone)  # step 4
    k, l = optimal_cell(correlations, threshold)  # step 5
    return MGC(float(correlations[k, l]), (k + 1, l + 1), correlations)


def centred(distances: Matrix, strata: Codes | None) -> Matrix:
    """Step 1: each column less its mean. With strata, Dcor's centring of each block."""
    if strata is not None and np.ptp(strata) > 0:
        return np.asarray(centre_by_blocks(distances, strata))
    entries: Matrix = distances - distances.sum(axis=0) / (len(distances) - 1)
    np.fill_diagonal(entries, 0)
    return entries


def nearest_neighbours(distances: Matrix, entries: Matrix) -> Matrix:
    """Step 1: (K, n, n) the entries at each scale k, which keeps a column's k smallest ranks."""
    from scipy.stats import rankdata

    ranks = rankdata(distances, method="dense", axis=0)
    scales = np.arange(1, ranks.max() + 1)
    return np.where(ranks <= scales[:, None, None], entries, 0.0)


def local_covariances(a: Matrix, b: Matrix) -> Matrix:
    """Step 2: (K, L) the sum of A[i, j] B[j, i], less the product of the two sums over n².

    B is transposed, as in the papers: a pair counts at scale (k, l) if i is among j's k nearest
    neighbours in x, and j among i's l nearest in y.
    """
    n = a.shape[1]
    products: Matrix = np.tensordot(a, b, axes=([1, 2], [2, 1]))
    kept_sums: Matrix = np.outer(a.sum(axis=(1, 2)), b.sum(axis=(1, 2)))
    return np.asarray(products - kept_sums / n**2)


def local_deviations(a: Matrix) -> Matrix:
    """Step 3: (K,) roots of the local variances. Infinity makes a correlation 0 without one."""
    variances = np.diag(local_covariances(a, a))
    sizes = np.abs(a * a.mT).sum(axis=(1, 2))
    return np.sqrt(np.where(variances > ZERO_VARIANCE * sizes, variances, np.inf))


def null_threshold(n: int) -> float:
    """Step 4: a high quantile of a local correlation, from a beta approximation to its null."""
    from scipy.special import betaincinv

    s = n - 1
    shape = s * (s - 3) / 4 - 0.5
    return 2 * float(betaincinv(shape, shape, 1 - SIGNIFICANT_SHARE / s)) - 1


def least_area(x_scales: int, y_scales: int) -> int:
    """Step 5: the number of cells that a region needs."""
    fewer, more = sorted((x_scales, y_scales))
    if fewer == 1:
        return more + 1  # more than the map has, since there is nothing local to search
    return math.ceil(SIGNIFICANT_SHARE * more) * fewer


def optimal_cell(correlations: Matrix, threshold: float) -> tuple[int, int]:
    """Step 5: the peak of the largest region above the threshold, or else the global scale."""
    from scipy import ndimage

    rows, columns = correlations.shape
    regions, _ = ndimage.label(correlations > threshold + MARGIN)  # 4-connected, 0 outside
    areas = np.bincount(regions.ravel())[1:]
    if areas.max(initial=0) < least_area(rows, columns):
        return rows - 1, columns - 1
    inside = np.where(regions == areas.argmax() + 1, correlations, -np.inf)
    k, l = np.argwhere(inside == inside.max())[-1]  # a tie goes to the larger scale
    return int(k), int(l)

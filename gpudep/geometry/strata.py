"""Strata as a step of geometry: samples are compared with their own stratum's, not with the pool.

Two steps do it. Numeric columns are shifted so that all strata have one median, or strata that lie
far apart would learn nothing from each other. Then the matrix is centred block by block. Neither
step looks at the other variable, so permutation within strata stays exact.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.centring import u_centre
from gpudep.geometry.measure import RADIAL_KERNELS, Measure
from gpudep.geometry.metrics import ALIASES
from gpudep.inputs.conversion import Sample
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.groups import Codes, members_by_size

# Under these a shift leaves the distances within a stratum as they are. The other metrics, and
# functions, may give the origin a meaning or need values that are not negative.
METRICS_OF_DIFFERENCES = (
    *("euclidean", "sqeuclidean", "cityblock", "chebyshev", "seuclidean", "mahalanobis"),
    *ALIASES,
)
SMALLEST_U_CENTRED = 4  # a smaller block is all row effects, so nothing is left of it


def stratum_medians(values: Array, strata: Codes) -> Array:
    """(n, p): for each sample, the median of each column in its stratum. NaN is left out."""
    xp = namespace(values)
    medians = []
    row_of_sample = np.empty_like(strata)
    done = 0
    for members in members_by_size(strata):
        count, size = members.shape
        rows = xp.take(values, beside(members.reshape(-1), values), axis=0)
        ordered = xp.sort(xp.reshape(rows, (count, size, -1)), axis=1, stable=False)
        present = xp.count_nonzero(~xp.isnan(ordered), axis=1, keepdims=True)  # NaN sorts last
        lower = xp.take_along_axis(ordered, xp.maximum(present - 1, 0) // 2, axis=1)
        upper = xp.take_along_axis(ordered, present // 2, axis=1)
        medians.append(xp.where(present > 0, lower / 2 + upper / 2, 0.0)[:, 0, :])
        row_of_sample[members] = done + np.arange(count)[:, None]
        done += count
    return xp.take(xp.concat(medians), beside(row_of_sample, values), axis=0)


def is_quantity(values: Array) -> Array:
    """(p,): whether a column has over three distinct values, unlike 0/1 codes and genotypes."""
    xp = namespace(values)
    missing = xp.isnan(values)
    low = xp.min(xp.where(missing, xp.inf, values), axis=0)
    high = xp.max(xp.where(missing, -xp.inf, values), axis=0)
    second_lowest = xp.min(xp.where(values > low, values, high), axis=0)
    second_highest = xp.max(xp.where(values < high, values, low), axis=0)
    return second_lowest < second_highest


def shift_to_medians(values: Array, strata: Codes) -> Array:
    """(n, p) values less their stratum's median, plus a constant. Codes stay as they are."""
    xp = namespace(values)
    medians = stratum_medians(values, strata)
    # The constant is the median furthest from 0. It changes no distance, and keeps the size of the
    # numbers, which says how much of a difference between two distances is rounding.
    furthest = xp.argmax(xp.abs(medians), axis=0, keepdims=True)
    common = xp.take_along_axis(medians, furthest, axis=0)
    return xp.where(is_quantity(values), (values - medians) + common, values)


def shifted(sample: Sample, measure: Measure, strata: Codes | None) -> Sample:
    """The sample whose distances are taken. Labels and precomputed matrices are not shifted."""
    if strata is None or sample.labels:
        return sample
    if measure.metric in METRICS_OF_DIFFERENCES and measure.kernel in (None, *RADIAL_KERNELS):
        return replace(sample, values=shift_to_medians(sample.values, strata))
    return sample


def scattered(strata: Codes) -> tuple[Codes, Codes]:
    """The samples stratum by stratum, in an order that the design alone fixes, and those sizes."""
    keys = fixed_order(int(strata.max()) + 1, 1)[strata]
    samples = fixed_order(len(strata), 1)
    sizes = np.unique(keys, return_counts=True)[1]
    return samples[np.argsort(keys[samples], kind="stable")], sizes


def centre_by_blocks(d: NDArray[np.float64], strata: Codes, bias: bool = False) -> Array:
    """The definition of the centred (n, n) matrix, on the host.

    A block between two strata is double-centred. A stratum's own block is U-centred, or with
    `bias` double-centred too.
    """
    classes = members_by_size(strata)
    centred = d.copy()
    for side in (centred, centred.T):
        for members in classes:
            side[members] -= side[members].mean(axis=1, keepdims=True)
    if bias:
        return centred
    for members in classes:
        own = members[:, :, None], members[:, None, :]
        centred[own] = u_centre(d[own]) if members.shape[1] >= SMALLEST_U_CENTRED else 0.0
    return centred


def degrees_of_freedom(strata: Codes) -> float:
    """The dimension of the centred matrices, which makes their product an unbiased covariance.

    For one stratum it is n (n - 3).
    """
    sizes = np.unique(strata, return_counts=True)[1].astype(np.float64)
    between = np.sum(sizes - 1) ** 2 - np.sum((sizes - 1) ** 2)
    own = sizes * (sizes - 3)
    return float(between + own[sizes >= SMALLEST_U_CENTRED].sum())

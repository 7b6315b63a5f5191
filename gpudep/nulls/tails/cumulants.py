"""How far the weighted chi-square is from the permutation tail, by skewness and kurtosis.

Along one axis u of a feature and one direction v of y, ΦᵀΨ is the sum Σ u_i v_π(i), whose first
four cumulants under permutation within strata are known (Pitman, 1937). Its tail is compared with
the normal one, over a few such pairs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from gpudep.planning.rules import choose_for_each
from gpudep.planning.tails import NULLS, FormulaCheck
from gpudep.runtime.arrays import Array

AXES = 3  # of each feature
DIRECTIONS = 6  # of y, besides its leading axis
TIED = 1e-9  # lengths and variances this close, as a share of the largest
LOWEST_ERROR = -3  # in log p. The series diverges, so no more of it is believed


def y_power_sums(y: Array, strata: Array) -> Array:
    """(3, S, D): Σv², Σv³ and Σv⁴ in each stratum, of (n, q) y centred within them.

    The directions are the leading axis, and those of samples that lie far out in different ways.
    """
    lengths = np.linalg.norm(y, axis=1)
    rounding = TIED * lengths.max()

    def farthest(distances: Array) -> int:
        """The first of those that tie, so that rounding does not choose."""
        return int(np.argmax(distances >= distances.max() - rounding))

    # Labels of equal size share the largest variance. The farthest sample picks among those axes.
    variances, axes = np.linalg.eigh(y.T @ y)
    leading = y @ axes[:, variances >= (1 - TIED) * variances[-1]]
    sample = leading[farthest(np.linalg.norm(leading, axis=1))]
    along = [leading @ sample / (np.linalg.norm(sample) or 1)]
    uncovered = lengths  # how much of each sample's length no direction has yet
    while len(along) <= min(DIRECTIONS, 2 * y.shape[1] - 2) and uncovered.max() > rounding:
        sample = y[farthest(uncovered)]
        along.append(y @ sample / np.linalg.norm(sample))
        uncovered = np.minimum(uncovered, lengths - along[-1])
    sums = [[np.bincount(strata, v**power) for v in along] for power in (2, 3, 4)]
    return np.array(sums).transpose(0, 2, 1)


class Cumulants(NamedTuple):
    """(F, pairs of directions), of the sum."""

    variance: Array
    skewness: Array
    kurtosis: Array  # the excess over the normal's

    @classmethod
    def of(cls, x_sums: Array, y_sums: Array, sizes: Array) -> "Cumulants":
        """From (3, F, A, S) and (3, S, D) power sums, in strata of (S,) sizes.

        The strata are independent, so their cumulants add: each `@` sums over them.
        """
        x2, x3, x4 = x_sums
        y2, y3, y4 = y_sums
        m = sizes[:, None]
        second = x2 @ (y2 / np.maximum(m - 1, 1))
        third = x3 @ (y3 * m / np.maximum((m - 1) * (m - 2), 1))
        x_fourth = sizes * (sizes + 1) * x4 - 3 * (sizes - 1) * x2**2
        y_fourth = m * (m + 1) * y4 - 3 * (m - 1) * y2**2
        divisor = (m + 1) * m * (m - 1) * (m - 2) * (m - 3)
        fourth = x_fourth @ (y_fourth / np.where(divisor > 0, divisor, np.inf))
        fourth -= x2**2 @ (6 * y2**2 / np.maximum((m - 1) ** 2 * (m + 1), 1))
        second, third, fourth = (k.reshape(len(k), -1) for k in (second, third, fourth))
        second = np.maximum(second, 1e-9 * second.max(axis=1, keepdims=True) + 1e-100)
        return cls(second, third / second**1.5, fourth / second**2)


def _log_tail(z: Array, skewness: Array, kurtosis: Array) -> Array:
    """About log P(the standardised sum >= z)."""
    # The difference of two Poisson counts, scaled by `jump`, has these cumulants if any has.
    jump = np.sqrt(np.maximum(kurtosis, skewness**2) + 1e-8)
    up = np.maximum((1 + skewness / jump) / 2, 1e-9)
    down = 1 - up
    target = jump * z + up - down
    growth = (target + np.sqrt(target**2 + 4 * up * down)) / (2 * up)
    rate = (target * np.log(growth) - up * growth - down / growth + 1) / jump**2
    # If not, the tail is lighter than that. This is the next term of Cramér's series, damped.
    lighter = np.maximum(skewness**2 - kurtosis, 0)
    rate += lighter * z**4 / 24 / (1 + np.maximum(skewness, 0) * z) ** 2
    return log_ndtr(-np.sqrt(2 * np.maximum(rate, 0)))


def log_ratio(cumulants: Cumulants, excess: Array) -> Array:
    """(F,): about the log of the permutation tail over the normal one.

    `excess` is the statistic less its mean, in units of the largest variance.
    """
    variance, skewness, kurtosis = cumulants
    squares = 1 + np.maximum(excess, 0)[:, None] * variance.max(axis=1, keepdims=True) / variance
    normal = logsumexp(log_ndtr(-np.sqrt(squares)), axis=1) + np.log(2)
    tails = []
    for skew in (skewness, -skewness):
        # The diagonal that the statistic leaves out grows by `skew` with each unit of the sum.
        z = skew / 2 + np.sqrt(skew**2 / 4 + squares)
        tails.append(_log_tail(z, skew, kurtosis))
    return logsumexp(np.hstack(tails), axis=1) - normal


def checked(
    log_p: Array,
    cumulants: Cumulants,
    excess: Array,
    kept_variance: Array,
    largest_weight: Array,
) -> tuple[Array, Array]:
    """(F,) the formula's log p-values, corrected, and which of them need an exact tail instead."""
    largest = cumulants.variance >= (1 - TIED) * cumulants.variance.max(axis=1, keepdims=True)
    leading = np.arange(len(log_p)), np.argmax(largest, axis=1)  # the first of those that tie
    variance, skewness, kurtosis = (cumulant[leading] for cumulant in cumulants)
    check = FormulaCheck(
        log_p=log_p,
        error=np.maximum(log_ratio(cumulants, excess), LOWEST_ERROR),
        kurtosis_error=kurtosis * (1 + excess) ** 2 / 24,
        coarseness=np.maximum(skewness**2, np.abs(kurtosis)),
        kept_variance=kept_variance,
        own_variance=variance / np.maximum(largest_weight, 1e-100),
    )
    return np.minimum(log_p + check.error, 0), choose_for_each(NULLS, check) == "exact tail"

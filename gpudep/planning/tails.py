"""How each feature of a screen gets its p-value: from the formula, or from an exact tail.

The formula is the weighted chi-square of `nulls/tails/formula.py`, which the table calls "chi2".
The facts are (F,) arrays. The limits come from comparing the formula with simulation, on real and
simulated designs.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.planning.rules import Rule, always
from gpudep.runtime.arrays import Array

LARGE_P = 0.15  # above it the formula decides nothing, so it is not checked
SMALL_P = 1e-4
FAR_P = 2e-9  # below it, it is enough that a p-value errs on the large side
MOST_VARIANCE_CHANGE = 0.1
LEAST_OWN_VARIANCE = 0.25
COARSEST = 0.12  # beyond it the statistic may be too discrete
COARSEST_FAR = 0.5
# Limits on the predicted error, in log p.
MOST_HEAVIER = 0.3
MOST_HEAVIER_SMALL = 0.7
MOST_LIGHTER = -0.45
MOST_OUTCOMES = 2**13  # more take much longer than splitting


class FormulaCheck(NamedTuple):
    log_p: Array  # the formula's
    error: Array  # about the log of the permutation tail over the formula's
    kurtosis_error: Array  # the part of it that the kurtosis gives, which skewness can hide
    coarseness: Array  # about one over the number of samples that matter
    kept_variance: Array  # what missing values do to y's variance, as a factor
    own_variance: Array  # the sum's under permutation, over the formula's


def _accurate(check: FormulaCheck) -> Array:
    most_heavier = np.where(check.log_p > math.log(SMALL_P), MOST_HEAVIER, MOST_HEAVIER_SMALL)
    small_error = (check.error > MOST_LIGHTER) & (check.error < most_heavier)
    return small_error & (check.kurtosis_error > 2 * MOST_LIGHTER) & (check.coarseness < COARSEST)


def _far(check: FormulaCheck) -> Array:
    return (check.log_p + check.error < math.log(FAR_P)) & (check.coarseness < COARSEST_FAR)


NULLS: tuple[Rule[FormulaCheck], ...] = (
    Rule(
        "chi2",
        f"the formula's p-value is {LARGE_P} or more",
        lambda check: check.log_p >= math.log(LARGE_P),
        "for a very discrete feature it is only rough",
    ),
    Rule(
        "exact tail",
        f"missing values change the variance of y by more than {MOST_VARIANCE_CHANGE:.0%}",
        lambda check: np.abs(check.kept_variance - 1) > MOST_VARIANCE_CHANGE,
        "time",
    ),
    Rule(
        "exact tail",
        "the feature varies only in strata where y hardly does",
        lambda check: check.own_variance < LEAST_OWN_VARIANCE,
        "time",
    ),
    Rule(
        "chi2",
        f"more than about {1 / COARSEST:.0f} samples decide the sum, and the predicted error is "
        f"within a factor of {math.exp(MOST_HEAVIER):.2f} to {math.exp(MOST_HEAVIER_SMALL):.0f}, "
        "depending on its sign and on the p-value",
        _accurate,
        "the p-value comes from a limit law, corrected by that error",
    ),
    Rule(
        "chi2",
        f"more than about {1 / COARSEST_FAR:.0f} samples decide the sum, and the corrected p-value "
        f"is below {FAR_P:g}",
        _far,
        "it tends to be too large, and only ranks the hits",
    ),
    Rule("exact tail", "the formula is in doubt", always, "time"),
)

# Of an exact tail. The one fact is the base-2 logarithm of the number of outcomes.
METHODS: tuple[Rule[Array], ...] = (
    Rule(
        "enumeration",
        f"the samples off the feature's median can get values of y in at most {MOST_OUTCOMES:,} "
        f"ways, as with {math.log2(MOST_OUTCOMES):.0f} carriers among cases and controls",
        lambda log2_outcomes: log2_outcomes <= math.log2(MOST_OUTCOMES),
        "none",
    ),
    Rule(
        "splitting",
        "there are more",
        always,
        "a standard deviation of about 20% at 0.01, and a factor of 1.5 at 1e-6",
    ),
)

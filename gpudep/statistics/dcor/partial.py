"""Partial distance correlation (Székely and Rizzo, 2014), from plain distance correlations."""

import math
from functools import partial

from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import Codes
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.dcor.variable import Variable

# With less than this share of its variance left, a variable is z up to rounding.
EXPLAINED = 1e-12


class PartialCorrelation:
    """The cosine between x's and y's U-centred matrices, once each is projected off z's.

    With unit matrices those are A - (A·C) C and B - (B·C) C. Their product under a permutation of
    the second expands into four distance correlations, so neither is ever formed.
    """

    def __init__(
        self, x: Variable, y: Variable, z: Variable, strata: Codes | None, resamples: int | None
    ) -> None:
        """`resamples` is as in `DistanceCovariance`, or None if no null will follow."""
        correlation = partial(DistanceCovariance, strata=strata, resamples=resamples or 0)
        self.terms = [correlation(x, y), correlation(x, z), correlation(z, y)]
        xy, xz, zy = (term.observed for term in self.terms)
        x_left = 1 - xz * xz
        y_left = 1 - zy * zy
        scale = 0.0 if min(x_left, y_left) < EXPLAINED else 1 / math.sqrt(x_left * y_left)
        self.observed = max(-1.0, min((xy - xz * zy) * scale, 1.0)) + 0.0  # never -0.0

        if resamples is not None:  # unpermuted, z's correlation with itself is 1
            self.terms.append(correlation(z, z))
        self.weights = [scale * weight for weight in (1, -zy, -xz, xz * zy)]
        self.resample_seconds = sum(term.resample_seconds for term in self.terms)
        self.resample_bytes = max(term.resample_bytes for term in self.terms)
        self.shares_work = any(term.shares_work for term in self.terms)

    def combined(self, values: list[Array]) -> Array:
        """The statistic from the correlation of each term."""
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def permuted(self, index: Array) -> Array:
        return self.combined([term.permuted(index) for term in self.terms])

"""Partial distance correlation (Székely and Rizzo, 2014), from plain distance correlations."""

import math

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.strata import Indices
from gpudep.runtime.arrays import Array
from gpudep.statistics.distance_covariance import DistanceCovariance

# With less than this share of its variance left, a variable is z up to rounding.
EXPLAINED = 1e-12


class PartialCorrelation:
    """The cosine between x's and y's U-centred matrices, once each is projected off z's.

    With unit matrices those are A - (A·C) C and B - (B·C) C. Their product under a permutation of
    the second expands into four distance correlations, so neither is ever formed.
    """

    def __init__(
        self,
        x: Dissimilarity,
        y: Dissimilarity,
        z: Dissimilarity,
        strata: Indices | None,
        resamples: int,
    ) -> None:
        def correlation(first: Dissimilarity, second: Dissimilarity) -> float:
            statistic = DistanceCovariance(first, second, strata=strata, resamples=resamples)
            if resamples:
                self.parts.append(statistic)
            return statistic.observed

        self.parts: list[DistanceCovariance] = []
        xy, xz, zy = correlation(x, y), correlation(x, z), correlation(z, y)
        left = 1 - xz * xz, 1 - zy * zy
        scale = 0.0 if min(left) < EXPLAINED else 1 / math.sqrt(math.prod(left))
        self.observed = max(-1.0, min((xy - xz * zy) * scale, 1.0)) + 0.0
        if resamples:
            correlation(z, z)
        self.weights = [scale * weight for weight in (1, -zy, -xz, xz * zy)]
        self.resample_seconds = sum(part.resample_seconds for part in self.parts)
        self.resample_bytes = max((part.resample_bytes for part in self.parts), default=0)
        self.shares_work = any(part.shares_work for part in self.parts)

    def combined(self, values: list[Array]) -> Array:
        """The statistic from the correlation of each part."""
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def permuted(self, index: Array) -> Array:
        return self.combined([part.permuted(index) for part in self.parts])

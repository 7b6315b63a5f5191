"""The distribution of a weighted sum of independent chi-squares."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Mixture:
    """`mean + unit * sum(weights * (chi-square(degrees) - degrees))`, whose sum has variance 2."""

    weights: Vector
    degrees: Vector
    mean: float = 0.0
    unit: float = 1.0

    def times(self, factor: float) -> "Mixture":
        return replace(self, mean=self.mean * factor, unit=self.unit * factor)

    def histogram(self) -> tuple[Vector, Vector]:
        """The edges of bins that hold nearly all the probability, and the share in each."""
        edges = np.linspace(-5, 10, 61)
        tails = [mixture_tail(edge, self.weights, self.degrees) for edge in edges]
        return self.mean + self.unit * edges, np.maximum(-np.diff(np.clip(tails, 0, 1)), 0)


def mixture_tail(value: float, weights: Vector, degrees: Vector) -> float:
    """P(the sum of `weights * (chi-square(degrees) - degrees)` >= value).

    By the saddlepoint formula of Lugannani and Rice (1980), whose relative error stays within a
    few percent in the far tail. At least one weight is positive.
    """
    low = 0.5 / min(float(weights.min()), -1e-9)  # the cumulant function's two poles
    high = 0.5 / float(weights.max())
    for _ in range(80):  # bisection for the point where the cumulant function's slope is `value`
        point = (low + high) / 2
        tilt = 2 * point * weights
        if not low < point < high or tilt.max() >= 1:
            break
        slope = float(np.sum(degrees * weights * tilt / (1 - tilt)))
        if slope < value:
            low = point
        else:
            high = point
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

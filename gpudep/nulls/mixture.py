"""The distribution of a weighted sum of independent chi-squares."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Mixture:
    """`mean + unit * sum(weights * (chi-square(degrees) - degrees))`, whose sum has variance 2."""

    weights: Vector  # positive
    degrees: Vector
    mean: float = 0.0
    unit: float = 1.0

    def times(self, factor: float) -> "Mixture":
        return replace(self, mean=self.mean * factor, unit=self.unit * factor)

    def tails(self, sums: Vector) -> Vector:
        """The chance that the sum reaches each of these values."""
        from gpudep.nulls.tails.formula import log_mixture_tails  # SciPy takes a while to load

        weights = np.tile(self.weights, (len(sums), 1))
        return np.exp(log_mixture_tails(sums, weights, self.degrees))

    def histogram(self) -> tuple[Vector, Vector]:
        """The edges of bins that hold nearly all the probability, and the share in each."""
        edges = np.linspace(-5, 10, 61)
        return self.mean + self.unit * edges, np.maximum(-np.diff(self.tails(edges)), 0)

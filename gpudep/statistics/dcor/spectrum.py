"""Dcor's limit law under independence, from a *sketch* of each matrix: a small weighted sample."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.concentration import concentration
from gpudep.primitives.tiles import stored
from gpudep.runtime.arrays import Array, beside, namespace, set_diagonal, to_numpy
from gpudep.runtime.threads import serial_blas, spread
from gpudep.statistics.dcor.centred import Centred
from gpudep.statistics.dcor.variable import Variable

DRAWS = 512
DRAWS_ON_A_LINE = 256  # drawn in order, they act as a quadrature rule
GRADES = 100 * math.e  # to the mean size. It is irrational, so that no round size is on an edge
# A sample whose sum of squares is off by more than this factor has missed what carries the matrix.
FAITHFUL = 1.25


class LimitLaw(NamedTuple):
    """What the nulls of `nulls.chi_square` need to know of a correlation."""

    matrices: list[Array]  # with about the eigenvalues of the centred matrices over their norms
    # The product of the two matrices' kurtoses, over n. It is large when a few samples carry the
    # statistic, and the law then fails.
    dominance: float
    size: float  # the number of samples, in effect
    mean: float  # over all permutations
    unit: float  # the standard deviation over √2

    def standardised(self, correlation: float) -> float:
        """Moved and scaled to have mean 0 and variance 2."""
        return (correlation - self.mean) / self.unit

    def spectra(self) -> list[NDArray[np.float64]]:
        with serial_blas():
            return spread(np.linalg.eigvalsh, [to_numpy(matrix) for matrix in self.matrices])


class Sketch(NamedTuple):
    matrix: Array
    kurtosis: float  # 1 if all entries weigh the same, and about n if a few dominate
    trace: float = 0.0  # the cosine between the double-centred matrix and the centred identity


def limit_law(x: Centred, y: Centred) -> LimitLaw:
    """Neither norm may be 0."""
    n = x.variable.n
    each = spread if n > DRAWS_ON_A_LINE else map
    a, b = each(sketch, (x, y))
    variance = (1 - a.trace**2) * (1 - b.trace**2) / (n * (n - 3))
    dominance = a.kurtosis * b.kurtosis / n
    return LimitLaw([a.matrix, b.matrix], dominance, n, a.trace * b.trace, math.sqrt(variance))


def weighted_draw(
    variable: Variable, diagonal: Array, draws: int, seed: int = 0
) -> tuple[Array, Array]:
    """At most `draws` of the distinct values, and how many samples each stands for.

    A sample's chance grows with its centred `diagonal` entry, which bounds its row. So outliers
    are drawn.
    """
    xp = namespace(diagonal)
    if variable.m <= draws:
        return beside(np.arange(variable.m), diagonal), variable.counts
    sizes = xp.abs(diagonal)
    mean = float(xp.sum(sizes * variable.counts)) / variable.n or 1.0
    sizes += mean
    masses = sizes * variable.counts

    # The masses are laid end to end, and cut into equal stretches. Each gives one draw.
    order = None
    within = np.full(draws, 0.4999)  # the middle, but off the edge between two equal masses
    if variable.kind != "line":
        # Sorted by size, the draws cover the centre and the fringe evenly. Coarse grades keep
        # rounding out of the order, and the legacy generator's stream is frozen.
        grades = xp.astype(xp.clip(sizes * (GRADES / mean), max=65535.0), xp.uint16)
        order = xp.argsort(grades, stable=True)
        within = np.random.RandomState(seed).rand(draws)
        masses = xp.take(masses, order)
    ends = xp.cumulative_sum(masses)
    stretch = float(ends[-1]) / draws
    drawn = xp.searchsorted(ends, beside((np.arange(draws) + within) * stretch, ends))
    if order is not None:
        drawn = xp.take(order, drawn)
    chosen, hits = np.unique(to_numpy(drawn), return_counts=True)
    chosen = beside(chosen, ends)
    return chosen, beside(hits * stretch, ends) / xp.take(sizes, chosen)


def sketch(x: Centred) -> Sketch:
    """The sketch of a matrix whose norm is not 0. A biased one loses its mean diagonal."""
    xp = namespace(x.effects)
    n = x.variable.n
    counts = x.variable.counts
    trace = 0.0
    diagonal_spread = 0.0
    if x.bias:
        mean = float(xp.sum(counts * x.diagonal)) / n  # of the diagonal
        trace = n * mean / (math.sqrt(n - 1) * x.norm)
        diagonal_spread = n * float(xp.sum(counts * (x.diagonal - mean) ** 2))
    total = x.norm**2 * (1 - trace * trace)  # the sum of squares that is left
    draws = DRAWS_ON_A_LINE if x.variable.kind == "line" else DRAWS
    chosen, weights = weighted_draw(x.variable, x.diagonal, draws)
    matrix = stored(x.shifted.take(chosen), weights)
    if total <= 0:
        return Sketch(matrix, math.inf)
    set_diagonal(matrix, 0.0)
    matrix /= math.sqrt(total)
    own = xp.take(x.diagonal, chosen) / math.sqrt(total)
    ties = xp.take(counts, chosen) - 1  # other samples with the same value

    squares = matrix * matrix
    row_squares = xp.sum(squares * weights, axis=1) + ties * own**2
    seen = float(xp.sum(weights * row_squares))  # of the whole sum of squares, which is now 1
    if not 1 / FAITHFUL < seen < FAITHFUL:
        return Sketch(matrix, math.inf)
    row_fourths = xp.sum(squares * squares * weights, axis=1) + ties * own**4
    by_entry = n * math.sqrt(float(xp.sum(weights * row_fourths))) / seen
    by_row = n * float(concentration(row_squares, weights))
    kurtosis = max(by_row, by_entry, diagonal_spread / total)

    # Weighted on both sides, it has the eigenvalues of the matrix that repeats each draw.
    roots = xp.sqrt(weights)
    matrix *= roots[:, None] * roots
    set_diagonal(matrix, ties * own)
    return Sketch(matrix / math.sqrt(seen), kurtosis, trace)

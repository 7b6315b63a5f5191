"""A small weighted sample of a centred matrix: its spectrum, and whether a few samples dominate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.concentration import concentration
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.threads import serial_blas, spread
from gpudep.statistics.dcor.centred import Centred, set_diagonal, stored
from gpudep.statistics.dcor.variable import Variable

DRAWS = 512
DRAWS_ON_A_LINE = 256  # drawn in order, they act as a quadrature rule
GRADES = 100 * math.e  # to the mean size. It is irrational, so that no round size is on an edge
# A sample whose sum of squares is off by more than this factor has missed what carries the matrix.
FAITHFUL = 1.25


@dataclass(frozen=True)
class Sketch:
    """`concentration` is a kurtosis: 1 if all entries weigh the same, about n if a few dominate."""

    matrix: Array  # its eigenvalues estimate those of the centred matrix over its norm
    concentration: float
    trace: float = 0.0  # the cosine between the double-centred matrix and the centred identity


def dominance(x: Sketch, y: Sketch, n: int) -> float:
    """About the excess kurtosis of the sums over samples that a limit law takes to be normal."""
    return x.concentration * y.concentration / n


def weighted_draw(variable: Variable, diagonal: Array, draws: int) -> tuple[Array, Array]:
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
    within = np.full(draws, 0.4999)
    if variable.kind != "line":
        # Sorted by size, the draws cover the centre and the fringe evenly. Coarse grades keep
        # rounding out of the order, and the legacy generator's stream is frozen.
        grades = xp.astype(xp.clip(sizes * (GRADES / mean), max=65535.0), xp.uint16)
        order = xp.argsort(grades, stable=True)
        within = np.random.RandomState(0).rand(draws)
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
        mean = float(xp.sum(counts * x.diagonal)) / n
        trace = n * mean / (math.sqrt(n - 1) * x.norm)
        diagonal_spread = n * float(xp.sum(counts * (x.diagonal - mean) ** 2))
    total = x.norm**2 * (1 - trace * trace)
    draws = DRAWS_ON_A_LINE if x.variable.kind == "line" else DRAWS
    chosen, weights = weighted_draw(x.variable, x.diagonal, draws)
    matrix = stored(x.shifted.take(chosen), chosen.shape[0], weights)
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

    roots = xp.sqrt(weights)
    matrix *= roots[:, None] * roots
    set_diagonal(matrix, ties * own)
    return Sketch(matrix / math.sqrt(seen), kurtosis, trace)


def sketches(x: Centred, y: Centred) -> list[Sketch]:
    each = spread if x.variable.n > DRAWS_ON_A_LINE else map
    return list(each(sketch, (x, y)))


def moments(n: int, x: Sketch, y: Sketch) -> tuple[float, float]:
    """A correlation's mean over all permutations, and its standard deviation over √2."""
    return x.trace * y.trace, math.sqrt((1 - x.trace**2) * (1 - y.trace**2) / (n * (n - 3)))


def standardised(correlation: float, n: int, x: Sketch, y: Sketch) -> float:
    """A correlation moved and scaled to have mean 0 and variance 2 over all permutations."""
    mean, unit = moments(n, x, y)
    return (correlation - mean) / unit


def eigenvalues(sketches: Sequence[Sketch]) -> list[NDArray[np.float64]]:
    with serial_blas():
        return spread(np.linalg.eigvalsh, [to_numpy(one.matrix) for one in sketches])

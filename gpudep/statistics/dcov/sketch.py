"""A small weighted sample of a centred matrix, which gives its spectrum and its concentration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.threads import serial_blas, spread
from gpudep.statistics.dcov.centred import Centred, set_diagonal, stored

DRAWS = 512
DRAWS_ON_A_LINE = 256  # drawn in order, they act as a quadrature rule
GRADES = 100 * math.e  # to the mean size
# A sample whose sum of squares is off by more than this factor has missed what carries the matrix.
FAITHFUL = 1.25


@dataclass(frozen=True)
class Sketch:
    """`concentration` is a kurtosis: 1 if all entries weigh the same, about n if a few dominate."""

    matrix: Array  # its eigenvalues estimate those of the centred matrix over its norm
    concentration: float
    trace: float = 0.0  # the cosine between the double-centred matrix and the centred identity


def _draw(x: Centred) -> tuple[Array, Array]:
    """Some distinct values, and how many samples each stands for.

    A sample's chance grows with its diagonal entry, which bounds its row. So outliers are drawn.
    """
    xp, values = namespace(x.effects), x.values
    draws = DRAWS_ON_A_LINE if values.kind == "line" else DRAWS
    if values.m <= draws:
        return beside(np.arange(values.m), x.effects), values.counts
    sizes = xp.abs(x.diagonal)
    mean = float(xp.sum(sizes * values.counts)) / values.n or 1.0
    sizes += mean
    masses, order, within = sizes * values.counts, None, np.full(draws, 0.4999)
    if values.kind != "line":
        # Sorted by size, the draws cover the centre and the fringe evenly. Coarse grades keep
        # rounding out of the order, and the legacy generator's stream is frozen.
        grades = xp.astype(xp.clip(sizes * (GRADES / mean), max=65535.0), xp.uint16)
        order, within = xp.argsort(grades, stable=True), np.random.RandomState(0).rand(draws)
        masses = xp.take(masses, order)
    running = xp.cumulative_sum(masses)
    step = float(running[-1]) / draws  # one draw from each stretch of this length
    drawn = xp.searchsorted(running, beside((np.arange(draws) + within) * step, running))
    drawn = drawn if order is None else xp.take(order, drawn)
    chosen, hits = (
        beside(part, running) for part in np.unique(to_numpy(drawn), return_counts=True)
    )
    return chosen, xp.astype(hits, xp.float64) * step / xp.take(sizes, chosen)


def sketch(x: Centred) -> Sketch:
    """The sketch of a matrix whose norm is not 0. A biased one loses its mean diagonal."""
    xp, n, counts = namespace(x.effects), x.values.n, x.values.counts
    trace = uneven = 0.0
    if x.bias:
        mean = float(xp.sum(counts * x.diagonal)) / n
        trace = n * mean / (math.sqrt(n - 1) * x.norm)
        uneven = n * float(xp.sum(counts * (x.diagonal - mean) ** 2))
    total = x.norm**2 * (1 - trace * trace)
    chosen, weights = _draw(x)
    matrix = stored(x.shifted.take(chosen), chosen.shape[0], weights)
    if total <= 0:
        return Sketch(matrix, math.inf)
    set_diagonal(matrix, 0.0)
    matrix /= math.sqrt(total)
    own, twins = xp.take(x.diagonal, chosen) / math.sqrt(total), xp.take(counts, chosen) - 1

    squares = matrix * matrix
    rows = xp.sum(squares * weights, axis=1) + twins * own**2
    seen = float(xp.sum(weights * rows))
    if not 1 / FAITHFUL < seen < FAITHFUL:
        return Sketch(matrix, math.inf)
    squares *= squares
    fourth = float(xp.sum(weights * (xp.sum(squares * weights, axis=1) + twins * own**4)))
    by_row = n * float(xp.sum(weights * rows * rows)) / seen**2
    concentration = max(by_row, n * math.sqrt(fourth) / seen, uneven / total)

    root = xp.sqrt(weights)
    matrix *= root[:, None] * root
    set_diagonal(matrix, twins * own)
    return Sketch(matrix / math.sqrt(seen), concentration, trace)


def sketches(x: Centred, y: Centred) -> list[Sketch]:
    return list((spread if x.values.n > DRAWS_ON_A_LINE else map)(sketch, (x, y)))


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

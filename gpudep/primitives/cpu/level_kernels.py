"""One variable's kernel as sums over its levels. `level_correlations` has the notation."""

import math
from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.level_correlations import CANCELLED, DISTANCE, LABELS, UNEXPLAINED
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array

# True, or None for false: numba then compiles none of the code that the flag guards.
Flag = bool | None


class Kernel(NamedTuple):
    """On k levels and S strata."""

    diagonal: Array  # (k,)
    factor: Array  # (k, rank): a Gaussian kernel is factor @ factor.T. Others have rank 0
    rows: Array  # (k, S): sums over each stratum, which still include the diagonal
    blocks: Array  # (S, S)
    weights: Array  # (3, S): 1 over d for another stratum and for one's own, and 1 over own e
    norm: float


@summing_loop
def gaussian_factor(values: Array, bandwidth: float) -> Array:
    """The kernel's pivoted Cholesky factor, less the baseline's row."""
    k = len(values)
    baseline = 0
    for i in range(k):
        if values[i] == 0:
            baseline = i
    columns = [np.zeros(k) for _ in range(0)]
    unexplained = np.zeros(k)
    for i in range(k):
        unexplained[i] = 1
    pivot = baseline
    while unexplained[pivot] > UNEXPLAINED:
        column = np.zeros(k)
        for i in range(k):
            column[i] = math.exp(-0.5 * ((values[i] - values[pivot]) / bandwidth) ** 2)
        for earlier in columns:
            along = earlier[pivot]
            for i in range(k):
                column[i] -= along * earlier[i]
        scale = 1 / math.sqrt(unexplained[pivot])
        for i in range(k):
            column[i] *= scale
            unexplained[i] -= column[i] * column[i]
        unexplained[pivot] = 0
        for i in range(k):
            if unexplained[i] > unexplained[pivot]:
                pivot = i
        columns.append(column)
    factor = np.zeros((k, len(columns)))
    for c, column in enumerate(columns):
        for i in range(k):
            factor[i, c] = column[i] - column[baseline]
    return factor


@loop
def level_table(x: Levels, feature: int, strata: Array, sizes: Array) -> Array:
    """(k, S): the samples at each level in each stratum, of which there are `sizes` in all."""
    first = x.starts[feature]
    table = np.zeros((x.starts[feature + 1] - first, len(sizes)))
    baseline = 0
    for level in range(len(table)):
        start, stop = x.row_starts[first + level], x.row_starts[first + level + 1]
        if start == stop:
            baseline = level
        elif len(sizes) == 1:
            table[level, 0] = stop - start
        else:
            for place in range(start, stop):
                table[level, strata[x.rows[place]]] += 1
    for s in range(len(sizes)):
        unlisted = sizes[s]
        for level in range(len(table)):
            unlisted -= table[level, s]
        table[baseline, s] = unlisted
    return table


@inline
def _distance_sums(values: Array, table: Array, rows: Array) -> float:
    """Fills `rows`, and returns Σ K². Two values on one side of 0 have the smaller one's size."""
    k, n_strata = table.shape
    squares = 0.0
    for side in (-1, 1):
        outer = np.zeros(n_strata)  # samples further out
        outward = range(k) if side > 0 else range(k - 1, -1, -1)
        inward = range(k - 1, -1, -1) if side > 0 else range(k)
        for level in inward:
            size = side * values[level]
            if size <= 0:
                break
            here = beyond = 0.0
            for s in range(n_strata):
                here += table[level, s]
                beyond += outer[s]
                rows[level, s] = size * outer[s]
                outer[s] += table[level, s]
            squares += size * size * here * (here + 2 * beyond)
        inner = np.zeros(n_strata)  # the sizes of the samples no further out
        for level in outward:
            size = side * values[level]
            if size > 0:
                for s in range(n_strata):
                    inner[s] += size * table[level, s]
                    rows[level, s] += inner[s]
    return squares


@summing_loop
def _factor_sums(factor: Array, table: Array, rows: Array, diagonal: Array) -> float:
    k, rank = factor.shape
    totals = np.zeros((table.shape[1], rank))
    gram = np.zeros((rank, rank))
    for level in range(k):
        here = 0.0
        for s in range(table.shape[1]):
            if table[level, s]:
                here += table[level, s]
                for c in range(rank):
                    totals[s, c] += table[level, s] * factor[level, c]
        for c in range(rank):
            diagonal[level] += factor[level, c] ** 2
            weight = here * factor[level, c]
            for d in range(rank):
                gram[c, d] += weight * factor[level, d]
    for level in range(k):
        for s in range(table.shape[1]):
            total = 0.0
            for c in range(rank):
                total += factor[level, c] * totals[s, c]
            rows[level, s] = total
    squares = 0.0
    for entry in gram.flat:
        squares += entry * entry
    return squares


@inline
def row_term(x: Kernel, x_level: int, y: Kernel, y_level: int, stratum: int) -> float:
    """Σ_t k_it l_it / d_it for a sample i at these levels."""
    total = 0.0
    for t in range(len(x.blocks)):
        total += x.rows[x_level, t] * y.rows[y_level, t] * x.weights[0, t]
    own_x = x.rows[x_level, stratum]
    own_y = y.rows[y_level, stratum]
    total -= own_x * own_y * x.weights[0, stratum]
    own = (own_x - x.diagonal[x_level]) * (own_y - y.diagonal[y_level])
    return float(total + own * x.weights[1, stratum])


@inline
def block_term(x: Kernel, y: Kernel) -> float:
    """Σ_st k_st l_st / e_st."""
    total = 0.0
    for s in range(len(x.blocks)):
        for t in range(len(x.blocks)):
            weight = x.weights[2, s] if s == t else x.weights[0, s] * x.weights[0, t]
            total += x.blocks[s, t] * y.blocks[s, t] * weight
    return total


@loop
def kernel_of(
    values: Array, bandwidth: float, table: Array, sizes: Array, gaussian: Flag
) -> Kernel:
    k, n_strata = table.shape
    diagonal = np.zeros(k)
    rows = np.zeros((k, n_strata))
    factor = np.zeros((k, 0))
    squares = 0.0
    if bandwidth == DISTANCE:
        squares = _distance_sums(values, table, rows)
        for level in range(k):
            diagonal[level] = abs(values[level])
    elif bandwidth == LABELS:
        for level in range(k):
            diagonal[level] = 1
            here = 0.0
            for s in range(n_strata):
                rows[level, s] = table[level, s]
                here += table[level, s]
            squares += here * here
    elif gaussian is not None:
        factor = gaussian_factor(values, bandwidth)
        squares = _factor_sums(factor, table, rows, diagonal)

    weights = np.zeros((3, n_strata))
    for s in range(n_strata):
        weights[0, s] = 1 / max(sizes[s], 1)
        weights[1, s] = 1 / (sizes[s] - 2) if sizes[s] > 2 else 0.5
        weights[2, s] = weights[1, s] / (sizes[s] - 1) if sizes[s] > 2 else 0.0
    blocks = np.zeros((n_strata, n_strata))
    kernel = Kernel(diagonal, factor, rows, blocks, weights, 0.0)
    centred = squares
    listed = 0.0
    for level in range(k):
        for s in range(n_strata):
            count = table[level, s]
            if count:
                listed += count * (diagonal[level] > 0)
                centred -= count * (
                    diagonal[level] ** 2 + 2 * row_term(kernel, level, kernel, level, s)
                )
                blocks[s, s] -= count * diagonal[level]
                for t in range(n_strata):
                    blocks[s, t] += count * rows[level, t]
    centred += block_term(kernel, kernel)
    norm = math.sqrt(centred) if centred >= CANCELLED * squares else np.nan
    if listed < 2:  # there is nothing but a diagonal
        norm = 0.0
    return Kernel(diagonal, factor, rows, blocks, weights, norm)

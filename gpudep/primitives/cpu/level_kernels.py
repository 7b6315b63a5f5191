"""One variable's kernel as sums over its levels. `level_correlations` has the notation.

`cuda/level_kernels.py` is the same in array code. On a CPU that is several times slower, since it
pads every feature to the most levels and the highest rank.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.level_correlations import CANCELLED, DISTANCE, LABELS, UNEXPLAINED
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array

# True, or None for false: numba then compiles none of the code that the flag guards.
Flag = bool | None
# The rows of `weights`.
OTHER_ROW = 0  # 1 / d for another stratum
OWN_ROW = 1  # 1 / d for one's own
OWN_BLOCK = 2  # 1 / e within a stratum


class LevelKernel(NamedTuple):
    """On k levels and S strata."""

    diagonal: Array  # (k,)
    factor: Array  # (k, rank): a Gaussian kernel is factor @ factor.T. Others have rank 0
    rows: Array  # (k, S): sums over each stratum, which still include the diagonal
    blocks: Array  # (S, S)
    weights: Array  # (3, S)
    norm: float  # of the centred matrix


@inline
def _baseline(values: Array) -> int:
    level = 0
    while values[level] != 0:
        level += 1
    return level


@loop
def level_table(levels: Levels, feature: int, strata: Array, sizes: Array) -> Array:
    """(k, S): the samples at each level in each stratum, of which there are `sizes` in all."""
    first = levels.starts[feature]
    table = np.zeros((levels.starts[feature + 1] - first, len(sizes)))
    for level in range(len(table)):
        start = levels.row_starts[first + level]
        stop = levels.row_starts[first + level + 1]
        if len(sizes) == 1:
            table[level, 0] = stop - start
            continue
        for place in range(start, stop):
            table[level, strata[levels.rows[place]]] += 1
    baseline = _baseline(levels.values[first:])
    for s in range(len(sizes)):
        unlisted = sizes[s]
        for level in range(len(table)):
            unlisted -= table[level, s]
        table[baseline, s] = unlisted
    return table


@inline
def _distance_sums(values: Array, table: Array, rows: Array) -> float:
    """Fills `rows`, and returns Σ K². Each gap adds its width to all pairs that lie beyond it."""
    k, n_strata = table.shape
    baseline = _baseline(values)
    squares = 0.0
    for step, end in ((-1, -1), (1, k)):
        beyond = np.zeros(n_strata)
        for level in range(baseline + step, end, step):
            for s in range(n_strata):
                beyond[s] += table[level, s]
        for level in range(baseline + step, end, step):
            width = abs(values[level] - values[level - step])
            count = 0.0
            for s in range(n_strata):
                rows[level, s] = rows[level - step, s] + width * beyond[s]
                count += beyond[s]
                beyond[s] -= table[level, s]
            squares += width * abs(values[level] + values[level - step]) * count * count
    return squares


@summing_loop
def _gaussian_factor(values: Array, bandwidth: float) -> Array:
    """The kernel's pivoted Cholesky factor, less the baseline's row."""
    k = len(values)
    baseline = _baseline(values)
    columns = [np.zeros(k) for _ in range(0)]  # an empty list whose type numba can tell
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


@summing_loop
def _factor_sums(factor: Array, table: Array, rows: Array, diagonal: Array) -> float:
    """Fills `rows` and `diagonal`, and returns Σ K²."""
    k, rank = factor.shape
    totals = np.zeros((table.shape[1], rank))
    gram = np.zeros((rank, rank))
    for level in range(k):
        count = 0.0
        for s in range(table.shape[1]):
            if table[level, s]:
                count += table[level, s]
                for c in range(rank):
                    totals[s, c] += table[level, s] * factor[level, c]
        for c in range(rank):
            diagonal[level] += factor[level, c] ** 2
            weight = count * factor[level, c]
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
def row_term(x: LevelKernel, x_level: int, y: LevelKernel, y_level: int, stratum: int) -> float:
    """Σ_t k_it l_it / d_it for a sample i at these levels."""
    own_x = x.rows[x_level, stratum] - x.diagonal[x_level]
    own_y = y.rows[y_level, stratum] - y.diagonal[y_level]
    total = own_x * own_y * x.weights[OWN_ROW, stratum]
    for t in range(len(x.blocks)):
        total += (t != stratum) * x.rows[x_level, t] * y.rows[y_level, t] * x.weights[OTHER_ROW, t]
    return float(total)


@inline
def block_term(x: LevelKernel, y: LevelKernel) -> float:
    """Σ_st k_st l_st / e_st."""
    total = 0.0
    for s in range(len(x.blocks)):
        for t in range(len(x.blocks)):
            between = x.weights[OTHER_ROW, s] * x.weights[OTHER_ROW, t]
            weight = x.weights[OWN_BLOCK, s] if s == t else between
            total += x.blocks[s, t] * y.blocks[s, t] * weight
    return total


@inline
def _weights(sizes: Array) -> Array:
    weights = np.zeros((3, len(sizes)))
    for s in range(len(sizes)):
        size = sizes[s]
        weights[OTHER_ROW, s] = 1 / max(size, 1)
        weights[OWN_ROW, s] = 1 / (size - 2) if size > 2 else 0.5
        weights[OWN_BLOCK, s] = 1 / ((size - 1) * (size - 2)) if size > 2 else 0.0
    return weights


@loop
def kernel_of(
    values: Array, bandwidth: float, table: Array, sizes: Array, gaussian: Flag
) -> LevelKernel:
    """On the samples in the `level_table`."""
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
            count = 0.0
            for s in range(n_strata):
                rows[level, s] = table[level, s]
                count += table[level, s]
            squares += count * count
    elif gaussian is not None:
        factor = _gaussian_factor(values, bandwidth)
        squares = _factor_sums(factor, table, rows, diagonal)

    blocks = np.zeros((n_strata, n_strata))
    weights = _weights(sizes)
    kernel = LevelKernel(diagonal, factor, rows, blocks, weights, 0.0)
    centred = squares
    listed = 0.0
    for level in range(k):
        for s in range(n_strata):
            count = table[level, s]
            if count:
                listed += count * (diagonal[level] > 0)
                of_rows = row_term(kernel, level, kernel, level, s)
                centred -= count * (diagonal[level] ** 2 + 2 * of_rows)
                blocks[s, s] -= count * diagonal[level]
                for t in range(n_strata):
                    blocks[s, t] += count * rows[level, t]
    if listed < 2:  # there is nothing but a diagonal
        return kernel
    centred += block_term(kernel, kernel)
    norm = math.sqrt(centred) if centred >= CANCELLED * squares else np.nan
    return LevelKernel(diagonal, factor, rows, blocks, weights, norm)

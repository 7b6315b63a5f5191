"""A table's tail probability by formula, when strata go with both the feature and y.

The pair sum is then the squared length of a vector whose mean is not 0. That vector's exact mean
and covariance under permutation give a sum of noncentral χ². Its third and fourth cumulants,
toward the likely places of a large value, correct that tail and say whether to trust it.
"""

import math

import numpy as np

from gpudep.nulls.tables.binning import Classes, Table
from gpudep.nulls.tables.climbing import Seating
from gpudep.nulls.tables.saddlepoint import DRAWS, chi_squares
from gpudep.runtime.arrays import Array

MOST_STRATA, MOST_CELLS = 256, 1 << 17
MOST_TERMS = 48  # products of an axis of the feature with one of y
SLIGHT = 0.015  # of the largest eigenvalue
CHECKED_SCORE = 5.5  # the correction further out is in proportion to that here
MOST_SKEW, MOST_KURTOSIS = 0.7, 0.7  # as they bear on the tail, for the formula to hold


def _pair_sums(counts: Array, matrix: Array) -> Array:
    """For each two strata, the sum of `matrix` over ordered pairs of distinct samples."""
    return counts @ matrix @ counts.T - np.diag(counts @ matrix.diagonal())


def _by_stratum(counts: Array, scores: Array) -> tuple[Array, Array, Array, Array]:
    """Each stratum's shares, its scores less their mean, that mean, and their covariance."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    means = shares @ (scores := scores - counts.sum(axis=0) @ scores / counts.sum())
    centred = scores - means[:, None, :]
    return shares, centred, means, centred.mT @ (shares[:, :, None] * centred)


def _cumulants(cells: Array, sizes: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The third and fourth, of sums of `cells[draw, stratum, row, column]` over paired samples."""
    squares, rows, columns = cells * cells, rows[:, None, :], columns[:, :, None]
    by_row, by_column = squares @ columns, rows @ squares
    fourth = rows @ (squares * squares) @ columns + 3 * (rows @ by_row) ** 2
    fourth -= 3 * (rows @ by_row**2 + by_column**2 @ columns)
    return (rows @ (squares * cells) @ columns)[..., 0, 0] @ sizes, fourth[..., 0, 0] @ sizes


def stratified_log_tail(table: Table, seats: Seating, y: Classes) -> float | None:
    """The log p-value, or None if the formula would be wrong or slow."""
    bins, strata = len(table.kernel), len(seats.sizes)
    if strata > MOST_STRATA or strata * table.counts.size > MOST_CELLS:
        return None
    cells = seats.movers[:, 4] * bins + seats.bins[seats.movers[:, 0]]
    rows, sizes = np.bincount(cells, None, strata * bins).reshape(-1, bins), seats.sizes.sum(axis=1)
    rows[:, 0] = sizes - rows.sum(axis=1)
    rows, columns, sizes = rows[sizes > 0], seats.sizes[sizes > 0], sizes[sizes > 0]
    kernel, pairs = table.kernel[:, :bins], (np.outer(sizes, sizes) - np.diag(sizes)).clip(1)
    mean = np.sum(_pair_sums(rows, kernel) * _pair_sums(columns, table.affinity) / pairs)

    shares = rows.sum(axis=0) / sizes.sum()
    centred = kernel - (means := kernel @ shares)[:, None] - means + means @ shares
    values, vectors = np.linalg.eigh(centred * np.sqrt(np.outer(shares, shares)))
    r = np.count_nonzero(y.sizes > SLIGHT * y.sizes[0])
    p = min(np.count_nonzero(values > SLIGHT * values[-1]), MOST_TERMS // r)
    x_scores = vectors[:, -p:] * np.sqrt(values[-p:] / shares[:, None])
    rows, f, f_means, f_covariances = _by_stratum(rows, x_scores)
    columns, g, g_means, g_covariances = _by_stratum(columns, y.axes[:r].T * np.sqrt(y.sizes[:r]))
    f_covariances *= (sizes**2 / (sizes - 1).clip(1))[:, None, None]
    covariance = np.tensordot(f_covariances, g_covariances, (0, 0)).transpose(0, 2, 1, 3)
    weights, axes = np.linalg.eigh(covariance.reshape(p * r, p * r))
    weights, shift = weights.clip(0), (f_means.T * sizes @ g_means).reshape(-1) @ axes
    target = 2 * table.observed - mean
    if not (weights[-1] > 0 and target > math.sqrt(weights @ (weights + 2 * shift**2))):
        return None
    log_p, s = chi_squares(weights, weights * shift**2, target)

    # Draws from the tilted normal, moved along their rays to where the pair sum is the observed.
    free, draws = 1 - 2 * s * weights, DRAWS[:6, : p * r]
    moves = (2 * s * weights * shift + np.sqrt(weights * free) * np.vstack([draws, -draws])) / free
    along, lengths = moves @ shift, np.square(moves).sum(axis=1)
    moves *= ((np.sqrt(along**2 + lengths * (target + weights.sum())) - along) / lengths)[:, None]
    normals = (shift + moves) / np.sqrt((shift + moves) ** 2 @ weights)[:, None]
    scores = np.minimum(np.sum(normals * moves, axis=1), CHECKED_SCORE)
    products = f @ (normals @ axes.T).reshape(-1, 1, p, r) @ g.mT
    third, fourth = _cumulants(products, sizes, rows, columns)
    skew, kurtosis = third * scores, (fourth - 3 * third**2) * scores**4 / 24
    if np.abs(skew).max() > MOST_SKEW or np.abs(kurtosis).max() > MOST_KURTOSIS:
        return None
    correction = math.log(np.mean(np.exp(skew * scores**2 / 6 + kurtosis)))
    return log_p + correction * max(1.0, -log_p / (CHECKED_SCORE**2 / 2 + 3))

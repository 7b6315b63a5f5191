"""Many features' kernels as sums over their levels. `level_correlations` has the notation."""

from typing import NamedTuple

from gpudep.primitives.knot_sums import Hats, knot_moments
from gpudep.primitives.level_correlations import CANCELLED, DISTANCE, LABELS, UNEXPLAINED, Compared
from gpudep.runtime.arrays import Array, contiguous, namespace
from gpudep.runtime.runs import owners


class Kernels(NamedTuple):
    """F features on S strata. Those with fewer than k levels repeat their last, with no samples."""

    records: Array  # (F, k, 2 + S + rank): a level's value, diagonal, row sums and factor
    weights: Array  # (F, 2, S): 1 over d for another stratum and for one's own
    blocks: Array  # (F, S, S)
    block_weights: Array  # (F, S, S): 1 over e
    norms: Array  # (F,)


def level_table(x: Compared, strata: Array, sizes: Array) -> tuple[Array, Array]:
    """(F, k) values, and the (F, k, S) samples at each, of which each stratum has `sizes`."""
    xp = namespace(strata)
    starts = x.levels.starts
    most = int(xp.max(xp.diff(starts)))
    knot = xp.arange(len(x.values)) - starts[owners(starts)]  # every level is a knot
    hats = Hats(knot, xp.zeros(len(knot)), starts, x.levels.rows, x.levels.row_starts, most)
    table = knot_moments(hats, strata, sizes.shape[-1])[0]
    level = xp.minimum(starts[:-1, None] + xp.arange(most), starts[1:, None] - 1)
    table[xp.arange(len(table)), knot[x.levels.baselines()]] = sizes - xp.sum(table, axis=1)
    return x.values[level], table


def _gaussian_factor(scaled: Array) -> Array:
    """(F, k, rank): the kernel's pivoted Cholesky factor, less the baseline's row."""
    xp = namespace(scaled)
    each = xp.arange(len(scaled))
    baseline = pivot = xp.argmin(xp.abs(scaled), axis=1)
    factor = xp.zeros((*scaled.shape, 1))
    unexplained = xp.ones_like(scaled)
    while float(xp.max(unexplained)) > UNEXPLAINED:
        column = xp.exp(-0.5 * xp.square(scaled - scaled[each, pivot, None]))
        column -= xp.sum(factor * factor[each, pivot, None, :], axis=2)
        left = unexplained[each, pivot, None]
        column /= xp.sqrt(xp.where(left > UNEXPLAINED, left, xp.inf))
        unexplained -= column * column
        unexplained[each, pivot] = 0
        factor = xp.concat([factor, column[:, :, None]], axis=2)
        pivot = xp.argmax(unexplained, axis=1)
    return (factor - factor[each, baseline, None, :])[:, :, 1:]


def _distance_sums(values: Array, table: Array) -> tuple[Array, Array]:
    """The row sums and Σ K². Two values on one side of 0 have the smaller one's size."""
    xp = namespace(table)
    rows = squares = 0
    for side in (1, -1):
        size = xp.maximum(side * values[:, ::side, None], 0.0)
        here = table[:, ::side]
        beyond = xp.sum(here, axis=1, keepdims=True) - xp.cumulative_sum(here, axis=1)
        rows += (size * beyond + xp.cumulative_sum(size * here, axis=1))[:, ::side]
        count = xp.sum(here, axis=2, keepdims=True)
        squares += xp.sum(size * size * count * (here + 2 * beyond), axis=(1, 2))
    return rows, squares


def kernels_of(values: Array, bandwidths: Array, table: Array) -> Kernels:
    """All features are compared in one way. They may share their `values` and `bandwidths`."""
    xp = namespace(table)
    counts = xp.sum(table, axis=2)
    factor = xp.empty((*values.shape, 0))
    kind = float(bandwidths[0])
    if kind == DISTANCE:
        diagonal = xp.abs(values)
        rows, squares = _distance_sums(values, table)
    elif kind == LABELS:
        diagonal = xp.ones_like(values)
        rows = table
        squares = xp.sum(counts * counts, axis=1)
    else:
        factor = _gaussian_factor(values / bandwidths[:, None])
        diagonal = xp.sum(factor * factor, axis=2)
        rows = factor @ (factor.mT @ table)
        squares = xp.sum(xp.square(factor.mT @ (counts[:, :, None] * factor)), axis=(1, 2))

    sizes = xp.sum(table, axis=1, keepdims=True)  # (F, 1, S)
    other = 1 / xp.maximum(sizes, 1.0)
    own = xp.where(sizes > 2, 1 / (sizes - 2), 0.5)
    same = xp.eye(table.shape[2], dtype=xp.bool)
    block_weights = xp.where(same, xp.where(sizes > 2, own / (sizes - 1), 0.0), other.mT * other)
    diagonal = diagonal[:, :, None]
    blocks = table.mT @ rows - same * xp.sum(table * diagonal, axis=1, keepdims=True)
    terms = rows * rows * other  # (F, k, S): Σ_t k_it² / d_it for a sample in each cell
    terms = xp.sum(terms, axis=2, keepdims=True) - terms + xp.square(rows - diagonal) * own
    centred = squares - xp.sum(table * (diagonal * diagonal + 2 * terms), axis=(1, 2))
    centred += xp.sum(blocks * blocks * block_weights, axis=(1, 2))
    norms = xp.sqrt(xp.where(centred >= CANCELLED * squares, centred, xp.nan))
    listed = xp.sum(table * (diagonal > 0), axis=(1, 2))
    fields = [values[:, :, None], diagonal, rows, factor]
    records = [xp.broadcast_to(field, (*counts.shape, field.shape[2])) for field in fields]
    return Kernels(
        contiguous(xp.concat(records, axis=2)),
        contiguous(xp.concat([other, own], axis=1)),
        blocks,
        block_weights,
        xp.where(listed < 2, 0.0, norms),  # one sample has nothing but a diagonal
    )

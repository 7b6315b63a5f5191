"""Σ K_ij L_ij in one sweep over a feature's listed samples.

The kernel of distances is a sum over nested sets: each gap between two levels adds its width to
every pair of samples that lie beyond it. So the sweep goes from the outermost level inward, and
keeps Σ L_ij over the samples passed.

`edges` (k + 1,) says where each of a feature's levels starts among all listed samples, and `taken`
(n,) holds the level of y that each of its own listed samples takes.
"""

import math

import numpy as np

from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.cpu.level_kernels import (
    Flag,
    LevelKernel,
    block_term,
    kernel_of,
    level_table,
    row_term,
)
from gpudep.primitives.level_correlations import DISTANCE, LABELS, Compared
from gpudep.runtime.arrays import Array

# What a node of the tree holds, of the values of y below it.
COUNT = 0
SUM = 1
TREE_STEPS = 16  # a sample's way through the tree costs about as much as passing so many levels


@inline
def _own(x: Compared, feature: int) -> tuple[Array, Array]:
    """A feature's values and edges."""
    first = x.levels.starts[feature]
    last = x.levels.starts[feature + 1]
    return x.values[first:last], x.levels.row_starts[first : last + 1]


@inline
def _add_to_tree(tree: Array, level: int, value: float) -> float:
    """Σ|value - v| over the v in a binary tree of y's levels, to which the value is then added."""
    node = np.uint64(len(tree) // 2 + level)
    lower = lower_sum = 0.0
    while node > 1:
        on_right = float(node & np.uint64(1))
        lower += on_right * tree[node ^ np.uint64(1), COUNT]
        lower_sum += on_right * tree[node ^ np.uint64(1), SUM]
        tree[node, COUNT] += 1
        tree[node, SUM] += value
        node >>= np.uint64(1)
    distances = value * (2 * lower - tree[1, COUNT]) + tree[1, SUM] - 2 * lower_sum
    tree[1, COUNT] += 1
    tree[1, SUM] += value
    return float(distances)


@inline
def _pairs_in_tally(tally: Array, y: Array) -> float:
    """Σ L_ij over pairs of different samples, of which `tally` are at each of the values y."""
    total = 0.0
    for level, inward in ((0, 1), (len(y) - 1, -1)):
        beyond = 0.0  # samples further from 0, with which a pair has this value's size
        while y[level] != 0:
            total += abs(y[level]) * tally[level] * (tally[level] - 1 + 2 * beyond)
            beyond += tally[level]
            level += inward
    return total


@loop
def _distance_sweep(x: Array, edges: Array, taken: Array, y: Array, labels: bool) -> float:
    """Σ K_ij L_ij for the distances of the values x, and those of the values y or their labels."""
    # A genotype has so few levels that it is cheaper to pass over all of y's after each.
    by_tree = not labels and len(x) * len(y) > TREE_STEPS * (edges[-1] - edges[0])
    nodes = 2 << math.ceil(math.log2(len(y)))
    total = 0.0
    for level, inward in ((0, 1), (len(x) - 1, -1)):
        if x[level] == 0:
            continue
        tree = np.zeros((nodes if by_tree else 0, 2))
        tally = np.zeros(0 if by_tree else len(y))
        pairs = 0.0  # Σ L_ij among the samples passed
        sizes = 0.0  # Σ|y| over them
        while x[level] != 0:
            for y_level in taken[edges[level] - edges[0] : edges[level + 1] - edges[0]]:
                if by_tree:
                    pairs += tree[1, COUNT] * abs(y[y_level]) + sizes
                    pairs -= _add_to_tree(tree, y_level, y[y_level])
                    sizes += abs(y[y_level])
                else:
                    pairs += 2 * tally[y_level]  # those with the same label
                    tally[y_level] += 1
            if not (by_tree or labels):
                pairs = _pairs_in_tally(tally, y)
            total += abs(x[level] - x[level + inward]) * pairs
            level += inward
    return total


@summing_loop
def _factor_sweep(x: LevelKernel, edges: Array, taken: Array, y: LevelKernel) -> float:
    """Σ K_ij L_ij for x's Gaussian kernel, as the squared product of its factor with y's."""
    rank = y.factor.shape[1]  # 0 for labels, whose factor is their indicators
    product = np.zeros((rank or len(y.diagonal), x.factor.shape[1]))
    level_sum = np.zeros(rank)
    total = 0.0
    for level in range(len(x.diagonal)):
        for y_level in taken[edges[level] - edges[0] : edges[level + 1] - edges[0]]:
            total -= x.diagonal[level] * y.diagonal[y_level]
            for d in range(rank):
                level_sum[d] += y.factor[y_level, d]
            if rank == 0:
                for c in range(product.shape[1]):
                    product[y_level, c] += x.factor[level, c]
        for d in range(rank):
            for c in range(product.shape[1]):
                product[d, c] += level_sum[d] * x.factor[level, c]
            level_sum[d] = 0
    for entry in product.flat:
        total += entry * entry
    return total


@loop
def _correlations(
    x: Compared,
    y: Compared,
    y_levels: Array,
    strata: Array,
    sizes: Array,
    index: Array,
    out: Array,
    gaussian: Flag,
) -> None:
    taken = np.zeros(len(strata), dtype=np.int64)
    is_missing = np.zeros(len(strata), dtype=np.int64)
    was_complete = False
    for feature in range(len(out)):
        own_y = min(feature, len(y_levels) - 1)
        y_level_of = y_levels[own_y]
        if own_y == feature:
            y_values, _ = _own(y, feature)
            y_table = level_table(y.levels, feature, strata, sizes)
        starts = x.levels.missing_starts
        missing = x.levels.missing[starts[feature] : starts[feature + 1]]
        for row in missing:
            is_missing[row] = 1
            sizes[strata[row]] -= 1
            y_table[y_level_of[row], strata[row]] -= 1
        if own_y == feature or len(missing) or not was_complete:  # or else y is as it was
            y_kernel = kernel_of(y_values, y.bandwidths[own_y], y_table, sizes, gaussian)
        was_complete = len(missing) == 0

        values, edges = _own(x, feature)
        x_table = level_table(x.levels, feature, strata, sizes)
        x_kernel = kernel_of(values, x.bandwidths[feature], x_table, sizes, gaussian)
        blocks = block_term(x_kernel, y_kernel)
        for b in range(len(index) if x_kernel.norm != 0 and y_kernel.norm != 0 else 0):
            rows = 0.0
            for level in range(len(values)):
                for place in range(edges[level], edges[level + 1]):
                    row = x.levels.rows[place]
                    partner = index[b, row]
                    while is_missing[partner]:  # as in `among_present`
                        partner = index[b, partner]
                    taken[place - edges[0]] = y_level_of[partner]
                    rows += row_term(x_kernel, level, y_kernel, y_level_of[partner], strata[row])
            if gaussian is None:
                labels = y.bandwidths[own_y] == LABELS
                pairs = _distance_sweep(values, edges, taken, y_values, labels)
            else:
                pairs = _factor_sweep(x_kernel, edges, taken, y_kernel)
            out[feature, b] = (pairs - 2 * rows + blocks) / (x_kernel.norm * y_kernel.norm)

        for row in missing:
            is_missing[row] = 0
            sizes[strata[row]] += 1
            y_table[y_level_of[row], strata[row]] += 1


def _is_gaussian(x: Compared) -> Flag:
    return bool(np.any(x.bandwidths != DISTANCE)) or None


def _sizes(strata: Array, n_strata: int) -> Array:
    return np.bincount(strata, minlength=n_strata).astype(np.float64)


def level_correlations(
    x: Compared, y: Compared, strata: Array, n_strata: int, index: Array
) -> Array:
    out = np.zeros((len(x.bandwidths), len(index)))
    y_levels = y.levels.of_samples(len(strata))
    _correlations(x, y, y_levels, strata, _sizes(strata, n_strata), index, out, _is_gaussian(x))
    return out


@summing_loop
def _lower_triangle(y: Array, rows: Array, points: Array, distances: bool) -> float:
    """Σ K_ij y_ij for i > j among the ascending `rows`.

    `points` is (rank, samples): K's factor or, for `distances`, one row of values.
    """
    entries = np.zeros(len(rows))
    total = 0.0
    for i in range(len(rows)):
        y_row = y[rows[i]]
        for j in range(i):
            entries[j] = y_row[rows[j]]
        for c in range(len(points)):
            own = points[c, i]
            inner = 0.0
            if distances:  # K is the overlap of the two ways from 0
                for j in range(i):
                    inner += abs(min(max(points[c, j], min(own, 0.0)), max(own, 0.0))) * entries[j]
            else:
                for j in range(i):
                    inner += own * points[c, j] * entries[j]
            total += inner
    return total


@loop
def _with_matrix(
    x: Compared, y: Array, strata: Array, sizes: Array, index: Array, out: Array, gaussian: Flag
) -> None:
    level_at = np.zeros(len(y), dtype=np.int64)  # 1 + the level that takes each y
    distances = gaussian is None
    for feature in range(len(out)):
        values, edges = _own(x, feature)
        table = level_table(x.levels, feature, strata, sizes)
        kernel = kernel_of(values, x.bandwidths[feature], table, sizes, gaussian)
        if kernel.norm == 0:
            continue
        rows = np.zeros(edges[-1] - edges[0], dtype=np.uint32)
        points = np.zeros((max(kernel.factor.shape[1], 1), len(rows)))
        for b in range(len(index)):
            for level in range(len(values)):
                for place in range(edges[level], edges[level + 1]):
                    level_at[index[b, x.levels.rows[place]]] = 1 + level
            i = 0
            for row in range(len(y)):  # in the matrix's order, which memory serves fastest
                level = level_at[row] - 1
                if level >= 0:
                    for c in range(len(points)):
                        points[c, i] = values[level] if distances else kernel.factor[level, c]
                    rows[i] = row
                    level_at[row] = 0
                    i += 1
            out[feature, b] = 2 * _lower_triangle(y, rows, points, distances) / kernel.norm


def matrix_correlations(x: Compared, y: Array, strata: Array, n_strata: int, index: Array) -> Array:
    out = np.zeros((len(x.bandwidths), len(index)))
    _with_matrix(x, y, strata, _sizes(strata, n_strata), index, out, _is_gaussian(x))
    return out


@loop
def _fill_unit_sums(x: Compared, units: Array, sizes: Array, out: Array, gaussian: Flag) -> None:
    for feature in range(len(out)):
        values, _ = _own(x, feature)
        table = level_table(x.levels, feature, units, sizes)
        kernel = kernel_of(values, x.bandwidths[feature], table, sizes, gaussian)
        for u in range(len(sizes)):
            for v in range(len(sizes)):
                out[feature, u, v] = kernel.blocks[u, v]


def unit_sums(x: Compared, units: Array, n_units: int) -> Array:
    out = np.empty((len(x.bandwidths), n_units, n_units))
    _fill_unit_sums(x, units, _sizes(units, n_units), out, _is_gaussian(x))
    return out

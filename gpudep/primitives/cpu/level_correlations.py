"""Σ K_ij L_ij in one sweep over a feature's listed samples.

The kernel of distances is a sum over nested sets: each gap between two levels adds its width to
every pair of samples that lie beyond it. So the sweep goes from the outermost level inward, and
keeps Σ L_ij over the samples passed.
"""

import math

import numpy as np

from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.cpu.level_kernels import (
    Flag,
    Kernel,
    block_term,
    kernel_of,
    level_table,
    row_term,
)
from gpudep.primitives.level_correlations import DISTANCE, LABELS, Compared
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array

TREE_STEPS = 16  # a sample's way through the tree costs about as much as passing so many levels


@inline
def _own(x: Compared, feature: int) -> tuple[Array, Array]:
    """A feature's values, and where its levels start among its listed samples."""
    first, last = x.levels.starts[feature], x.levels.starts[feature + 1]
    return x.values[first:last], x.levels.row_starts[first : last + 1]


@inline
def _pairs_in_tally(tally: Array, values: Array) -> float:
    """Σ L_ij over pairs of different samples, of which `tally` are at each of y's values."""
    total = 0.0
    passed = 0.0
    for level in range(len(values)):
        if values[level] >= 0:
            break
        total -= values[level] * tally[level] * (tally[level] - 1 + 2 * passed)
        passed += tally[level]
    passed = 0.0
    for level in range(len(values) - 1, -1, -1):
        if values[level] <= 0:
            break
        total += values[level] * tally[level] * (tally[level] - 1 + 2 * passed)
        passed += tally[level]
    return total


@inline
def _add_to_tree(tree: Array, level: int, value: float) -> float:
    """Σ L_ij from a sample to those in the tree, to which it is then added.

    A node holds the count, sum and sum of sizes of the values below it.
    """
    node = np.uint64(len(tree) // 2 + level)
    lower = lower_sum = 0.0
    while node > 1:
        on_right = float(node & np.uint64(1))
        lower += on_right * tree[node ^ np.uint64(1), 0]
        lower_sum += on_right * tree[node ^ np.uint64(1), 1]
        tree[node, 0] += 1
        tree[node, 1] += value
        node >>= np.uint64(1)
    count, total, sizes = tree[1, 0], tree[1, 1], tree[0, 0]
    distances = value * (2 * lower - count) + total - 2 * lower_sum
    tree[1, 0] += 1
    tree[1, 1] += value
    tree[0, 0] += abs(value)
    return float(count * abs(value) + sizes - distances) / 2


@loop
def _distance_sweep(
    values: Array, edges: Array, taken: Array, y_values: Array, labels: bool
) -> float:
    """Σ K_ij L_ij for x's distances. `taken` is y's level for each listed sample of x."""
    use_tree = not labels and len(values) * len(y_values) > TREE_STEPS * (edges[-1] - edges[0])
    leaves = 1 << math.ceil(math.log2(len(y_values)))
    total = 0.0
    for side in (-1, 1):
        level = 0 if side < 0 else len(values) - 1
        if values[level] == 0:
            continue
        tally = np.zeros(0 if use_tree else len(y_values))
        tree = np.zeros((2 * leaves if use_tree else 0, 2))
        pairs = 0.0
        while values[level] != 0:
            for place in range(edges[level] - edges[0], edges[level + 1] - edges[0]):
                y_level = taken[place]
                if use_tree:
                    pairs += 2 * _add_to_tree(tree, y_level, y_values[y_level])
                else:
                    pairs += 2 * tally[y_level]
                    tally[y_level] += 1
            if not (use_tree or labels):
                pairs = _pairs_in_tally(tally, y_values)
            total += abs(values[level] - values[level - side]) * pairs
            level -= side
    return total


@summing_loop
def _factor_sweep(x: Kernel, edges: Array, taken: Array, y: Kernel) -> float:
    """Σ K_ij L_ij for x's Gaussian kernel, and y's or its labels."""
    rank = y.factor.shape[1]
    product = np.zeros((rank or len(y.diagonal), x.factor.shape[1]))
    level_sum = np.zeros(rank)
    total = 0.0
    for level in range(len(x.diagonal)):
        for place in range(edges[level] - edges[0], edges[level + 1] - edges[0]):
            y_level = taken[place]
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


@inline
def _present_sizes(x: Levels, feature: int, strata: Array, sizes: Array) -> Array:
    present = np.zeros(len(sizes))
    for s in range(len(sizes)):
        present[s] = sizes[s]
    for place in range(x.missing_starts[feature], x.missing_starts[feature + 1]):
        present[strata[x.missing[place]]] -= 1
    return present


@inline
def _fill_levels(y: Levels, feature: int, level_of: Array) -> None:
    first, last = y.starts[feature], y.starts[feature + 1]
    for level in range(first, last):
        if y.row_starts[level] == y.row_starts[level + 1]:
            for row in range(len(level_of)):
                level_of[row] = level - first
    for level in range(first, last):
        for place in range(y.row_starts[level], y.row_starts[level + 1]):
            level_of[y.rows[place]] = level - first


@loop
def _correlations(
    x: Compared, y: Compared, strata: Array, sizes: Array, index: Array, out: Array, gaussian: Flag
) -> None:
    n = index.shape[1]
    y_level_of = np.zeros(n, dtype=np.int64)
    taken = np.zeros(n, dtype=np.int64)
    absent_from = np.zeros(n, dtype=np.int64)  # 1 + the last feature to lack each sample
    was_complete = False
    for feature in range(len(out)):
        present = _present_sizes(x.levels, feature, strata, sizes)
        first, last = x.levels.missing_starts[feature], x.levels.missing_starts[feature + 1]
        missing = x.levels.missing[first:last]
        own_y = min(feature, len(y.bandwidths) - 1)
        if own_y == feature:
            _fill_levels(y.levels, feature, y_level_of)
            y_values = _own(y, feature)[0]
            y_table = level_table(y.levels, feature, strata, sizes)
        if own_y == feature or len(missing) or not was_complete:
            for row in missing:
                absent_from[row] = feature + 1
                y_table[y_level_of[row], strata[row]] -= 1
            y_kernel = kernel_of(y_values, y.bandwidths[own_y], y_table, present, gaussian)
            for row in missing:
                y_table[y_level_of[row], strata[row]] += 1
        was_complete = len(missing) == 0

        values, edges = _own(x, feature)
        x_table = level_table(x.levels, feature, strata, present)
        x_kernel = kernel_of(values, x.bandwidths[feature], x_table, present, gaussian)
        if x_kernel.norm == 0 or y_kernel.norm == 0:
            continue
        blocks = block_term(x_kernel, y_kernel)
        for b in range(len(index)):
            rows = 0.0
            for level in range(len(values)):
                for place in range(edges[level], edges[level + 1]):
                    row = x.levels.rows[place]
                    partner = index[b, row]
                    while absent_from[partner] == feature + 1:
                        partner = index[b, partner]
                    taken[place - edges[0]] = y_level_of[partner]
                    rows += row_term(x_kernel, level, y_kernel, y_level_of[partner], strata[row])
            if gaussian is None:
                labels = y.bandwidths[own_y] == LABELS
                pairs = _distance_sweep(values, edges, taken, y_values, labels)
            else:
                pairs = _factor_sweep(x_kernel, edges, taken, y_kernel)
            out[feature, b] = (pairs - 2 * rows + blocks) / (x_kernel.norm * y_kernel.norm)


def _has_bandwidths(x: Compared) -> Flag:
    return bool(np.any(x.bandwidths != DISTANCE)) or None


def _sizes(strata: Array, n_strata: int) -> Array:
    return np.bincount(strata, minlength=n_strata).astype(np.float64)


def level_correlations(
    x: Compared, y: Compared, strata: Array, n_strata: int, index: Array
) -> Array:
    out = np.zeros((len(x.bandwidths), len(index)))
    _correlations(x, y, strata, _sizes(strata, n_strata), index, out, _has_bandwidths(x))
    return out


@summing_loop
def _lower_triangle(y: Array, rows: Array, points: Array, distances: bool, entries: Array) -> float:
    """Σ K_ij y_ij for i > j among the ascending `rows`.

    `points` is (rank, samples): K's factor or, for `distances`, one row of values.
    """
    total = 0.0
    for i in range(len(rows)):
        y_row = y[rows[i]]
        for j in range(i):
            entries[j] = y_row[rows[j]]
        for c in range(len(points)):
            own = points[c, i]
            inner = 0.0
            if distances:
                low, high = min(own, 0.0), max(own, 0.0)
                for j in range(i):
                    inner += abs(min(max(points[c, j], low), high)) * entries[j]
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
    rows = np.zeros(len(y), dtype=np.uint32)
    entries = np.zeros(len(y))
    for feature in range(len(out)):
        values, edges = _own(x, feature)
        table = level_table(x.levels, feature, strata, sizes)
        kernel = kernel_of(values, x.bandwidths[feature], table, sizes, gaussian)
        distances = gaussian is None
        points = np.zeros((max(kernel.factor.shape[1], 1), edges[-1] - edges[0]))
        for b in range(len(index) if kernel.norm != 0 else 0):
            for level in range(len(values)):
                for place in range(edges[level], edges[level + 1]):
                    level_at[index[b, x.levels.rows[place]]] = 1 + level
            listed = 0
            for row in range(len(y)):  # in the matrix's order, which memory serves fastest
                level = level_at[row] - 1
                if level >= 0:
                    for c in range(len(points)):
                        points[c, listed] = values[level] if distances else kernel.factor[level, c]
                    rows[listed] = row
                    listed += 1
                    level_at[row] = 0
            lower = _lower_triangle(y, rows[:listed], points, distances, entries)
            out[feature, b] = 2 * lower / kernel.norm


def matrix_correlations(x: Compared, y: Array, strata: Array, n_strata: int, index: Array) -> Array:
    out = np.zeros((len(x.bandwidths), len(index)))
    _with_matrix(x, y, strata, _sizes(strata, n_strata), index, out, _has_bandwidths(x))
    return out


@loop
def _fill_unit_sums(x: Compared, units: Array, sizes: Array, out: Array, gaussian: Flag) -> None:
    for feature in range(len(out)):
        table = level_table(x.levels, feature, units, sizes)
        blocks = kernel_of(
            _own(x, feature)[0], x.bandwidths[feature], table, sizes, gaussian
        ).blocks
        for u in range(len(sizes)):
            for v in range(len(sizes)):
                out[feature, u, v] = blocks[u, v]


def unit_sums(x: Compared, units: Array, n_units: int) -> Array:
    out = np.empty((len(x.bandwidths), n_units, n_units))
    _fill_unit_sums(x, units, _sizes(units, n_units), out, _has_bandwidths(x))
    return out

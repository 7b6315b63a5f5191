"""Sums over chains: 64 resamples at once for a few labels, and otherwise one at a time."""

from functools import partial
from typing import Any

import numpy as np

from gpudep.primitives.chain_sums import RAMP_STEPS, Chains, Factors, Phenotype, Ramps
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.chain_lanes import (
    at,
    by_factors,
    by_labels,
    by_ramps,
    drop,
    in_lanes,
    lay_out,
    new_walk,
    restore,
    skip,
)
from gpudep.primitives.cpu.compiler import loop, summing_loop
from gpudep.runtime.arrays import Array

MOST_VECTOR_LABELS = 48
_ABOVE = np.triu(np.ones((8, 8)), 1)  # row s marks the slots above s


@loop
def _label_distances(codes: Array, ends: Array, counts: Array, out: Array) -> None:
    """`out[level]`: the sum of y's distances over the pairs among `codes[: ends[level]]`."""
    total, item = 0.0, 0
    for level, end in enumerate(ends):
        for i in range(item, end):
            total += i - counts[at(codes[at(i)])]
            counts[at(codes[at(i)])] += 1
        out[level], item = total, end
    for code in codes:
        counts[at(code)] = 0


@summing_loop
def _matrix_distances(codes: Array, ends: Array, matrix: Array, out: Array) -> None:
    total, item = 0.0, 0
    for level, end in enumerate(ends):
        for i in range(item, end):
            for j in range(i):
                total += matrix[at(codes[at(i)]), at(codes[at(j)])]
        out[level], item = total, end


@loop
def _point_distances(codes: Array, ends: Array, points: Array, out: Array) -> None:
    """Squared distances among m points add up to m Σ|p|² - |Σ p|²."""
    width = points.shape[1]
    for axis in range(0, width, simd.LANES):
        sums, squares, item = simd.splat(0.0), simd.splat(0.0), 0
        for level, end in enumerate(ends):
            for i in range(item, end):
                point = simd.load(points, width * codes[at(i)] + axis)
                sums, squares = sums + point, squares + point * point
            more = simd.lane_sum(simd.splat(float(end)) * squares - sums * sums)
            out[level], item = more + (out[level] if axis else 0.0), end


@loop
def _scanned_distances(codes: Array, ends: Array, steps: Array, counts: Array, out: Array) -> None:
    """For few levels: each step along the line lies between (those below) x (those above) pairs."""
    item = 0
    for level, end in enumerate(ends):
        for i in range(item, end):
            counts[at(codes[at(i)])] += 1
        total, before, size = simd.splat(0.0), simd.splat(0.0), simd.splat(float(end))
        for k in range(0, len(steps), simd.LANES):
            within = simd.running_sum(simd.load(counts, k))
            below = before + within
            total = total + simd.load(steps, k) * below * (size - below)
            before = before + simd.last_lane(within)
        out[level], item = simd.lane_sum(total), end
    for k in range(len(steps)):
        counts[k] = 0


@loop
def _tree_distances(codes: Array, ends: Array, line: Array, tree: Array, out: Array) -> None:
    """A node holds, for each of its 8 children, the count and the sum of those to its left."""
    total, item, values = 0.0, 0, 0.0
    for level, end in enumerate(ends):
        for i in range(item, end):
            code: Any = np.int64(codes[at(i)])
            value, count, below, start, size = line[at(code)], 0.0, 0.0, 0, len(line)
            while size > 1:
                node, above = start + 16 * (code >> 3), simd.load(_ABOVE, 8 * (code & 7))
                count += tree[at(node + (code & 7))]
                below += tree[at(node + 8 + (code & 7))]
                simd.store(tree, node, simd.load(tree, node) + above)
                simd.store(tree, node + 8, simd.load(tree, node + 8) + above * simd.splat(value))
                code, size = code >> 3, (size + 7) >> 3
                start += 16 * size
            total += value * (2 * count - i) + (values - 2 * below)
            values += value
        out[level], item = total, end
    start, size, shift = 0, len(line), 3
    while size > 1:
        size = (size + 7) >> 3
        for i in range(min(size, len(codes))):
            node = start + 16 * (i if size <= len(codes) else codes[at(i)] >> shift)
            simd.store(tree, node, simd.splat(0.0))
            simd.store(tree, node + 8, simd.splat(0.0))
        start, shift = start + 16 * size, shift + 3


@loop
def _singly(
    x: Chains, y: Phenotype, effects: Array, chosen: Array, table: Array, walk: Any, room: Any
) -> Array:
    rows, levels, heights, arms, absent, absences = x
    zeros, steps, codes, ends, distances = room
    sums = np.zeros(len(chosen))
    for slot, feature in enumerate(chosen):
        lacks, own = absent[absences[feature] : absences[feature + 1]], feature % len(effects)
        skip(lacks, y.codes, table, walk, 1)
        for arm in range(2 * feature, 2 * feature + 2):
            first, last = arms[arm], arms[arm + 1]
            begin, size, depth = levels[first], levels[last] - levels[first], last - first
            if size < 2:
                continue
            running = total = 0.0
            for level in range(first, last):
                for i in range(levels[at(level)], levels[at(level + 1)]):
                    code = table[at(rows[at(i)]), 0]
                    codes[at(i - begin)], running = code, running + effects[own, at(code)]
                m = ends[at(level - first)] = levels[at(level + 1)] - begin
                total += drop(heights, level, last) * (m - 1) * running
            if len(y.points):
                _point_distances(codes[:size], ends[:depth], y.points, distances)
            elif len(y.matrix):
                _matrix_distances(codes[:size], ends[:depth], y.matrix, distances)
            elif not len(y.line):
                _label_distances(codes[:size], ends[:depth], zeros, distances)
            elif (depth + 1) * len(steps) < 48 * size:
                _scanned_distances(codes[:size], ends[:depth], steps, zeros, distances)
            else:
                _tree_distances(codes[:size], ends[:depth], y.line, zeros, distances)
            for level in range(first, last):
                total -= drop(heights, level, last) * distances[at(level - first)]
            sums[slot] += total
        restore(lacks, y.codes, table, walk, 1)
    return sums


def ramp_sums(index: Array, x: Chains, y: Ramps, chosen: Array) -> Array:
    counts = np.bincount(y.positions)
    ramps = np.arange(len(counts)) / RAMP_STEPS - np.arange(len(y.widths))[:, None]
    sums = partial(by_ramps, x, y, (ramps.clip(0, 1) * counts).sum(axis=1), chosen)
    return in_lanes(sums, index, x, y.positions, np.uint16, len(chosen))


def factor_sums(
    index: Array, x: Chains, factors: Factors, codes: Array, axes: Array, chosen: Array
) -> Array:
    aligned = simd.aligned_zeros(*axes.shape)
    aligned[...] = axes
    sums = partial(by_factors, x, factors, codes, aligned, chosen)
    return in_lanes(sums, index, x, codes, np.int32, len(chosen))


def chain_sums(index: Array, x: Chains, y: Phenotype, effects: Array, chosen: Array) -> Array:
    (count, n), k = index.shape, effects.shape[1]
    if k <= MOST_VECTOR_LABELS and not (len(y.line) or len(y.matrix)):
        sums = partial(by_labels, x, y.codes, effects, chosen)
        return in_lanes(sums, index, x, y.codes, np.uint8, len(chosen))
    out, walk = np.empty((len(chosen), count)), new_walk(x, n, 1)
    table, steps = np.empty((n, 1), dtype=np.int32), simd.aligned_zeros(-(-k // 8) * 8)
    steps[: max(len(y.line) - 1, 0)] = np.diff(y.line)
    scratch = np.empty(n, dtype=np.int32), np.empty(n, dtype=np.int64), np.empty(n)
    room = simd.aligned_zeros(3 * k + 256), steps, *scratch
    for b in range(count):
        lay_out(index[b : b + 1], y.codes, table, *walk[:2])
        out[:, b] = _singly(x, y, effects, chosen, table, walk, room)
    return out

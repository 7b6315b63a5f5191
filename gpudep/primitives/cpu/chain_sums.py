"""Sums over chains: 64 resamples at once for a few labels, and otherwise one at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpudep.primitives.chain_sums import RAMP_STEPS, Chains, Factors, Phenotype, Ramps
from gpudep.primitives.cpu import lanes, simd
from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.cpu.lanes import LANES
from gpudep.runtime.arrays import Array

MOST_VECTOR_LABELS = 48
LONGEST_TALLY = 255  # what a byte can count
_ABOVE = np.triu(np.ones((8, 8)), 1)  # row s marks the slots above s
at: Any = np.uint64  # an index that numba need not check for a sign


@loop
def _lay_out(index: Array, codes: Array, table: Array, onward: Array, back: Array) -> None:
    """(n, resamples): each sample's code and, if there is room, the permutations both ways."""
    for start in range(0, index.shape[1], 256):
        for b in range(index.shape[0]):
            for i in range(start, min(start + 256, index.shape[1])):
                table[at(i), b] = codes[at(index[b, at(i)])]
    for i in range(len(onward)):
        for b in range(index.shape[0]):
            onward[i, b], back[at(index[b, i]), b] = index[b, i], i


@inline
def _skip(absent: Array, codes: Array, table: Array, walk: Any, width: int) -> None:
    """Give each sample whose partner is absent the code of the next one that is not."""
    onward, back, lacking = walk
    for sample in absent:
        lacking[sample] = True
    for sample in absent:
        for b in range(width):
            taker, partner = at(back[at(sample), b]), at(onward[at(sample), b])
            while lacking[partner] and partner != at(sample):
                partner = at(onward[partner, b])
            table[taker, b] = codes[partner]


@inline
def _restore(absent: Array, codes: Array, table: Array, walk: Any, width: int) -> None:
    _, back, lacking = walk
    for sample in absent:
        lacking[sample], code = False, codes[sample]
        for b in range(width):
            table[at(back[at(sample), b]), b] = code


@inline
def _gap(heights: Array, level: int, last: int) -> Any:
    return heights[at(level)] - (heights[at(level + 1)] if level + 1 < last else 0.0)


@loop
def _by_lanes(
    x: Chains, codes: Array, effects: Array, chosen: Array, table: Array, walk: Any, out: Array
) -> None:
    """With N_c of m samples in class c, a level adds Σ N_c ((m - 1) e_c + (N_c - m) / 2)."""
    rows, levels, heights, arms, absent, absences = x
    sums = np.empty(LANES)
    for slot, feature in enumerate(chosen):
        lacks = absent[absences[feature] : absences[feature + 1]]
        _skip(lacks, codes, table, walk, out.shape[1])
        total = lanes.no_sums()
        for arm in range(2 * feature, 2 * feature + 2):
            first, last = arms[arm], arms[arm + 1]
            for label in range(effects.shape[1] if first < last else 0):
                effect, counts = effects[feature % len(effects), label], lanes.no_sums()
                item = begin = levels[first]
                for level in range(first, last):
                    end = levels[at(level + 1)]
                    while end - item > 3:
                        tallies, stop = lanes.no_tallies(), min(end, item + LONGEST_TALLY)
                        for i in range(item, stop):
                            tallies = lanes.tallied(table, LANES * rows[at(i)], label, tallies)
                        counts, item = lanes.with_tallies(counts, tallies), stop
                    while item < end:
                        counts = lanes.counted(table, LANES * rows[at(item)], label, counts)
                        item += 1
                    gap, m = _gap(heights, level, last), end - begin
                    linear = gap * ((m - 1) * effect - m / 2)
                    total = lanes.with_quadratic(total, counts, gap / 2, linear)
        lanes.store(sums, 0, total)
        for b in range(out.shape[1]):
            out[slot, b] = sums[b]
        _restore(lacks, codes, table, walk, out.shape[1])


@loop
def _by_ramps(
    x: Chains, y: Ramps, whole: Array, chosen: Array, table: Array, walk: Any, out: Array
) -> None:
    """Each ramp counts as a y of zeros and ones. `whole` is its sum over all samples."""
    rows, levels, heights, arms, absent, absences = x
    sums = np.empty(LANES)
    for slot, feature in enumerate(chosen):
        lacks = absent[absences[feature] : absences[feature + 1]]
        _skip(lacks, y.positions, table, walk, out.shape[1])
        n, total, squares, variance = len(y.positions) - len(lacks), lanes.no_sums(), 0.0, 0.0
        over_n = 1 / max(n - 2, 1)
        for ramp, width in enumerate(y.widths):
            foot, lacked = ramp * RAMP_STEPS, 0
            for sample in lacks:
                lacked += min(max(y.positions[at(sample)] - foot, 0), RAMP_STEPS)
            mean, unit = (whole[ramp] - lacked / RAMP_STEPS) / max(n, 1), width / RAMP_STEPS
            squares, variance = squares + width * mean**2, variance + width * mean * (1 - mean)
            base, slope = unit * (2 * mean - 1) * n * over_n, 2 * unit * (1 - 2 * mean) * over_n
            slope -= 2 * unit * mean
            for arm in range(2 * feature, 2 * feature + 2):
                first, last, counts = arms[arm], arms[arm + 1], lanes.no_sums()
                item = begin = levels[first]
                for level in range(first, last):
                    end = levels[at(level + 1)]
                    while item < end:
                        climbs, stop = lanes.no_climbs(), min(end, item + LONGEST_TALLY)
                        for i in range(item, stop):
                            row = LANES * rows[at(i)]
                            climbs = lanes.climbed(table, row, foot, RAMP_STEPS, climbs)
                        counts, item = lanes.with_tallies(counts, climbs), stop
                    gap = _gap(heights, level, last)
                    linear = gap * (base + slope * (end - begin))
                    total = lanes.with_quadratic(total, counts, gap * unit / RAMP_STEPS, linear)
        constant = 0.0
        for arm in range(2 * feature, 2 * feature + 2):
            for level in range(arms[arm], arms[arm + 1]):
                m = levels[level + 1] - levels[arms[arm]]
                pairs = _gap(heights, level, arms[arm + 1]) * m * (m - 1) * n * over_n
                constant += pairs * (squares - variance / max(n - 1, 1))
        lanes.store(sums, 0, total)
        for b in range(out.shape[1]):
            out[slot, b] = sums[b] + constant
        _restore(lacks, y.positions, table, walk, out.shape[1])


@loop
def _by_factors(
    x: Chains,
    f: Factors,
    codes: Array,
    axes: Array,
    chosen: Array,
    table: Array,
    walk: Any,
    out: Array,
) -> None:
    """Four resamples and eight axes at a time: sum G by level, and then multiply by F."""
    rows, levels, _, arms, absent, absences = x
    width, zero, deepest = axes.shape[1], simd.splat(0.0), 0
    for feature in chosen:
        deepest = max(deepest, arms[2 * feature + 2] - arms[2 * feature])
    by_level = np.empty(32 * deepest + 8)
    by_level = by_level[-by_level.ctypes.data // 8 % 8 :]
    for slot, feature in enumerate(chosen):
        lacks, first = absent[absences[feature] : absences[feature + 1]], arms[2 * feature]
        depth, end = arms[2 * feature + 2] - first, f.starts[feature + 1]
        _skip(lacks, codes, table, walk, out.shape[1])
        for lane in range(0, out.shape[1], 4):
            t0 = t1 = t2 = t3 = zero
            for axis in range(0, width if depth else 0, 8):
                for level in range(depth):
                    a = b = c = d = zero
                    for i in range(levels[at(first + level)], levels[at(first + level + 1)]):
                        row = at(rows[at(i)])
                        a = a + simd.load(axes, axis + width * table[row, at(lane)])
                        b = b + simd.load(axes, axis + width * table[row, at(lane + 1)])
                        c = c + simd.load(axes, axis + width * table[row, at(lane + 2)])
                        d = d + simd.load(axes, axis + width * table[row, at(lane + 3)])
                    simd.store(by_level, 32 * level, a)
                    simd.store(by_level, 32 * level + 8, b)
                    simd.store(by_level, 32 * level + 16, c)
                    simd.store(by_level, 32 * level + 24, d)
                for start in range(f.starts[feature], end, depth):
                    a = b = c = d = zero
                    for level in range(depth):
                        entry = simd.splat(f.values[at(start + level)])
                        a = a + entry * simd.load(by_level, 32 * level)
                        b = b + entry * simd.load(by_level, 32 * level + 8)
                        c = c + entry * simd.load(by_level, 32 * level + 16)
                        d = d + entry * simd.load(by_level, 32 * level + 24)
                    if start + depth < end:
                        t0, t1, t2, t3 = t0 + a * a, t1 + b * b, t2 + c * c, t3 + d * d
                    else:
                        pull = simd.load(f.pulls, feature * width + axis)
                        t0, t1, t2, t3 = t0 + a * pull, t1 + b * pull, t2 + c * pull, t3 + d * pull
            sums = simd.lane_sum(t0), simd.lane_sum(t1), simd.lane_sum(t2), simd.lane_sum(t3)
            for each in range(min(4, out.shape[1] - lane)):
                out[slot, lane + each] = sums[each]
        _restore(lacks, codes, table, walk, out.shape[1])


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
        _skip(lacks, y.codes, table, walk, 1)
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
                total += _gap(heights, level, last) * (m - 1) * running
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
                total -= _gap(heights, level, last) * distances[at(level - first)]
            sums[slot] += total
        _restore(lacks, y.codes, table, walk, 1)
    return sums


def _walk(x: Chains, n: int, width: int) -> tuple[Array, ...]:
    onward, back = np.empty((2, n if len(x.absent) else 0, width), dtype=np.int32)
    return onward, back, np.zeros(n, dtype=np.bool_)


def _in_lanes(
    sums: Callable[..., None], index: Array, x: Chains, codes: Array, kind: Any, features: int
) -> Array:
    """Call `sums(table, walk, out)` on each 64 resamples, laid out as integers of this kind."""
    count, n = index.shape
    table = simd.aligned_zeros(n, LANES // 8 * np.dtype(kind).itemsize).view(kind)
    out, walk = np.empty((features, count)), _walk(x, n, LANES)
    for start in range(0, count, LANES):
        _lay_out(index[start : start + LANES], codes, table, *walk[:2])
        part = np.empty((features, min(LANES, count - start)))
        sums(table, walk, part)
        out[:, start : start + LANES] = part
    return out


def ramp_sums(index: Array, x: Chains, y: Ramps, chosen: Array) -> Array:
    counts = np.bincount(y.positions)
    ramps = np.arange(len(counts)) / RAMP_STEPS - np.arange(len(y.widths))[:, None]
    sums = partial(_by_ramps, x, y, (ramps.clip(0, 1) * counts).sum(axis=1), chosen)
    return _in_lanes(sums, index, x, y.positions, np.uint16, len(chosen))


def factor_sums(
    index: Array, x: Chains, factors: Factors, codes: Array, axes: Array, chosen: Array
) -> Array:
    aligned = simd.aligned_zeros(*axes.shape)
    aligned[...] = axes
    sums = partial(_by_factors, x, factors, codes, aligned, chosen)
    return _in_lanes(sums, index, x, codes, np.int32, len(chosen))


def chain_sums(index: Array, x: Chains, y: Phenotype, effects: Array, chosen: Array) -> Array:
    (count, n), k = index.shape, effects.shape[1]
    if k <= MOST_VECTOR_LABELS and not (len(y.line) or len(y.matrix)):
        sums = partial(_by_lanes, x, y.codes, effects, chosen)
        return _in_lanes(sums, index, x, y.codes, np.uint8, len(chosen))
    out, walk = np.empty((len(chosen), count)), _walk(x, n, 1)
    table, steps = np.empty((n, 1), dtype=np.int32), simd.aligned_zeros(-(-k // 8) * 8)
    steps[: max(len(y.line) - 1, 0)] = np.diff(y.line)
    scratch = np.empty(n, dtype=np.int32), np.empty(n, dtype=np.int64), np.empty(n)
    room = simd.aligned_zeros(3 * k + 256), steps, *scratch
    for b in range(count):
        _lay_out(index[b : b + 1], y.codes, table, *walk[:2])
        out[:, b] = _singly(x, y, effects, chosen, table, walk, room)
    return out

"""Sums over chains for 64 resamples at once, from a table of the y that each sample takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpudep.primitives.chain_sums import RAMP_STEPS, Chains, Factors, Ramps
from gpudep.primitives.cpu import lanes, simd
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.cpu.lanes import LANES
from gpudep.runtime.arrays import Array

LONGEST_TALLY = 255  # what a byte can count, and the ramps that 16 bits can
at: Any = np.uint64  # an index that numba need not check for a sign


@loop
def lay_out(index: Array, codes: Array, table: Array, onward: Array, back: Array) -> None:
    """(n, resamples): each sample's code and, if there is room, the permutations both ways."""
    for start in range(0, index.shape[1], 256):
        for b in range(index.shape[0]):
            for i in range(start, min(start + 256, index.shape[1])):
                table[at(i), b] = codes[at(index[b, at(i)])]
    for i in range(len(onward)):
        for b in range(index.shape[0]):
            onward[i, b], back[at(index[b, i]), b] = index[b, i], i


@inline
def skip(absent: Array, codes: Array, table: Array, walk: Any, width: int) -> None:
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
def restore(absent: Array, codes: Array, table: Array, walk: Any, width: int) -> None:
    _, back, lacking = walk
    for sample in absent:
        lacking[sample], code = False, codes[sample]
        for b in range(width):
            table[at(back[at(sample), b]), b] = code


@inline
def drop(heights: Array, level: int, last: int) -> Any:
    return heights[at(level)] - (heights[at(level + 1)] if level + 1 < last else 0.0)


@loop
def by_labels(
    x: Chains, codes: Array, effects: Array, chosen: Array, table: Array, walk: Any, out: Array
) -> None:
    """With N_c of m samples in class c, a level adds Σ N_c ((m - 1) e_c + (N_c - m) / 2)."""
    rows, levels, heights, arms, absent, absences = x
    sums = np.empty(LANES)
    for slot, feature in enumerate(chosen):
        lacks = absent[absences[feature] : absences[feature + 1]]
        skip(lacks, codes, table, walk, out.shape[1])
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
                    gap, m = drop(heights, level, last), end - begin
                    linear = gap * ((m - 1) * effect - m / 2)
                    total = lanes.with_quadratic(total, counts, gap / 2, linear)
        lanes.store(sums, 0, total)
        for b in range(out.shape[1]):
            out[slot, b] = sums[b]
        restore(lacks, codes, table, walk, out.shape[1])


@loop
def by_ramps(
    x: Chains, y: Ramps, whole: Array, chosen: Array, table: Array, walk: Any, out: Array
) -> None:
    """Each ramp counts as a y of zeros and ones. `whole` is its sum over all samples."""
    rows, levels, heights, arms, absent, absences = x
    sums = np.empty(LANES)
    for slot, feature in enumerate(chosen):
        lacks = absent[absences[feature] : absences[feature + 1]]
        skip(lacks, y.positions, table, walk, out.shape[1])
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
                    gap = drop(heights, level, last)
                    linear = gap * (base + slope * (end - begin))
                    total = lanes.with_quadratic(total, counts, gap * unit / RAMP_STEPS, linear)
        constant = 0.0
        for arm in range(2 * feature, 2 * feature + 2):
            for level in range(arms[arm], arms[arm + 1]):
                m = levels[level + 1] - levels[arms[arm]]
                pairs = drop(heights, level, arms[arm + 1]) * m * (m - 1) * n * over_n
                constant += pairs * (squares - variance / max(n - 1, 1))
        lanes.store(sums, 0, total)
        for b in range(out.shape[1]):
            out[slot, b] = sums[b] + constant
        restore(lacks, y.positions, table, walk, out.shape[1])


@loop
def by_factors(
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
        skip(lacks, codes, table, walk, out.shape[1])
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
        restore(lacks, codes, table, walk, out.shape[1])


def new_walk(x: Chains, n: int, width: int) -> tuple[Array, ...]:
    onward, back = np.empty((2, n if len(x.absent) else 0, width), dtype=np.int32)
    return onward, back, np.zeros(n, dtype=np.bool_)


def in_lanes(
    sums: Callable[..., None], index: Array, x: Chains, codes: Array, kind: Any, features: int
) -> Array:
    """Call `sums(table, walk, out)` on each 64 resamples, laid out as integers of this kind."""
    count, n = index.shape
    table = simd.aligned_zeros(n, LANES // 8 * np.dtype(kind).itemsize).view(kind)
    out, walk = np.empty((features, count)), new_walk(x, n, LANES)
    for start in range(0, count, LANES):
        lay_out(index[start : start + LANES], codes, table, *walk[:2])
        part = np.empty((features, min(LANES, count - start)))
        sums(table, walk, part)
        out[:, start : start + LANES] = part
    return out

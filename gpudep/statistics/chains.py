"""Sorts features into the chains of `primitives.chain_sums`, and works out what permutation keeps.

This runs on the host whatever the device, so that every device starts from the same bits.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.chain_sums import Chains, Phenotype, chain_sums
from gpudep.primitives.cpu.chain_lanes import at
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.runtime.arrays import Array
from gpudep.statistics.shared_sums import SharedSums, u_centred_squares

LARGEST_COUNT = 4095  # features of integers up to this are sorted by counting

_u_centred_squares = inline(u_centred_squares)


def phenotype_of(y: Dissimilarity, *, clip: bool = True) -> Phenotype:
    """Distances are scaled to at most 1. With a kernel, a line is in bandwidths."""
    line, matrix = np.empty(0), np.empty((0, 0))
    if y.metric == "discrete":
        codes = y.distinct.codes
    elif y.metric == "cityblock" and y.points.shape[1] == 1:
        ordered = np.sort(y.points[:, 0])
        values, unit = y.points[:, 0] - ordered[y.n // 2], y.bandwidth
        # U-centring is blind to how far out the last point lies, and sums are not.
        if clip and y.kernel is None:
            values = values.clip(*(ordered[[1, -2]] - ordered[y.n // 2]))
            unit = np.abs(values).max() or 1.0
        line, codes = np.unique(values / unit, return_inverse=True)
    else:
        codes, matrix = y.distinct.codes, np.array(y.distinct.values.block(), order="C")
        matrix /= 1.0 if y.kernel else matrix.max() or 1.0
    return Phenotype(codes.astype(np.int32), line, matrix, np.empty((0, 0)))


@loop
def _order_counts(starts: Array, values: Array, n: int, order: Array) -> Array:
    """Order the features that hold small counts or NaN, and return which those are."""
    done, places = np.zeros(len(starts) - 1, np.bool_), np.empty(LARGEST_COUNT + 3, np.int64)
    keys = np.empty(n, np.uint16)
    for feature in range(len(done)):
        own, odd, top = values[starts[feature] : starts[feature + 1]], False, 0
        for i in range(len(own)):
            value = own[i] if own[i] == own[i] else 0.0
            key = np.int32(min(max(value, 0.0), LARGEST_COUNT))
            odd, top = odd | (key != value), max(top, int(key))
            keys[i] = key if own[i] == own[i] else LARGEST_COUNT + 1
        if odd:
            continue
        places[: top + 1], places[LARGEST_COUNT + 1], total = 0, 0, starts[feature]
        for i in range(len(own)):
            places[keys[i]] += 1
        for count in range(top + 1):
            places[count], total = total, total + places[count]
        places[LARGEST_COUNT + 1] = total
        for i in range(len(own)):
            order[at(places[keys[i]])] = i
            places[keys[i]] += 1
        done[feature] = True
    return done


@loop
def _link(starts: Array, samples: Array, values: Array, order: Array, n: int, x: Chains) -> None:
    rows, levels, heights, arms, absent, absences = x
    item = level = lacked = 0
    for feature in range(len(starts) - 1):
        base, low, high = starts[feature], starts[feature], starts[feature + 1]
        dense = high - low == n
        for side in range(2):
            while low < high and not np.isfinite(values[base + order[high - 1 if side else low]]):
                position = order[high - 1 if side else low]
                absent[lacked] = position if dense else samples[base + position]
                lacked, low, high = lacked + 1, low + 1 - side, high - side
        absences[feature + 1] = lacked
        median = values[base + order[(low + high - 1) // 2]] / 2 if dense and low < high else 0.0
        for side in range(2):
            sign, previous = 1 - 2 * side, np.inf
            for step in range(high - low):
                position = order[at(low + step if side else high - 1 - step)]
                height = sign * (values[at(base + position)] / 2 - median)  # halves cannot overflow
                if height <= 0:
                    break
                if height != previous:
                    levels[level], heights[level], level = item, height, level + 1
                rows[at(item)] = position if dense else samples[at(base + position)]
                item, previous = item + 1, height
            arms[2 * feature + side + 1] = level
        unit = 0.0
        for each in range(arms[2 * feature], level):
            unit = max(unit, heights[each])
        for each in range(arms[2 * feature], level):
            heights[each] /= unit
    levels[level] = item


def chains_of(block: Any) -> Chains:
    """A dense (n, features) block, or a CSC one in which over half of each feature is zero."""
    n, count = block.shape
    if hasattr(block, "indptr"):
        starts, samples = block.indptr.astype(np.int64), block.indices.astype(np.int32, copy=False)
        values = block.data.astype(np.float64)
    else:
        starts, samples = n * np.arange(count + 1), np.empty(0, dtype=np.int32)
        values = np.array(block.T, dtype=np.float64, order="C").reshape(-1)
    order = np.empty(len(values), dtype=np.int32)
    for feature in np.flatnonzero(~_order_counts(starts, values, n, order)).tolist():
        own = slice(starts[feature], starts[feature + 1])
        order[own] = values[own].argsort()
    # Pages that are never written cost nothing.
    rows, absent = (np.empty(len(values), dtype=np.int32) for _ in range(2))
    levels, heights = np.empty(len(values) + 1, dtype=np.int64), np.empty(len(values))
    arms, absences = np.zeros(2 * count + 1, dtype=np.int64), np.zeros(count + 1, dtype=np.int64)
    _link(starts, samples, values, order, n, Chains(rows, levels, heights, arms, absent, absences))
    owners = n * np.repeat(np.arange(count), np.diff(absences))
    absent = (np.sort(owners + absent[: absences[-1]], kind="stable") - owners).astype(np.int32)
    last = arms[-1]
    return Chains(rows[: levels[last]], levels[: last + 1], heights[:last], arms, absent, absences)


@loop
def _centre(y: Phenotype, counts: Array, n: int, effects: Array) -> float:
    """Fill in y's effects, given how often each value occurs, and return its sum of squares."""
    k, squares = len(counts), 0.0
    if len(y.matrix):
        for c in range(k):
            row = square = 0.0
            for other in range(k):
                row += counts[other] * y.matrix[c, other]
                square += counts[other] * y.matrix[c, other] ** 2
            effects[c], squares = row, squares + counts[c] * square
    elif len(y.line):
        whole = below = count = 0.0
        for c in range(k):
            whole += counts[c] * y.line[c]
        for c in range(k):
            effects[c] = y.line[c] * (2 * count - n) + whole - 2 * below
            count, below = count + counts[c], below + counts[c] * y.line[c]
            squares += 2 * n * counts[c] * (y.line[c] - whole / n) ** 2
    else:
        for c in range(k):
            effects[c], squares = n - counts[c], squares + counts[c] * (n - counts[c])
    total = row_squares = 0.0
    for c in range(k):
        total, row_squares = (
            total + counts[c] * effects[c],
            row_squares + counts[c] * effects[c] ** 2,
        )
    for c in range(k):
        effects[c] = (effects[c] - total / (2 * (n - 1))) / (n - 2)
    return float(_u_centred_squares(squares, row_squares, total, n))


@loop
def _directions(x: Chains, y: Phenotype, counts: Array, out: Array) -> None:
    sums, whole = np.empty(0 if len(y.line) else len(counts)), 0.0
    for c in range(len(y.line)):
        whole += counts[c] * y.line[c]
    for feature in range(len(out)):
        lacks, lacked = x.absent[x.absences[feature] : x.absences[feature + 1]], 0.0
        for sample in lacks:
            counts[y.codes[sample]] -= 1
            lacked += y.line[y.codes[sample]] if len(y.line) else 0.0
        mean, product = (whole - lacked) / (len(y.codes) - len(lacks)), 0.0
        for c in range(len(sums)):
            sums[c] = 0
        for side in range(2):
            for level in range(x.arms[2 * feature + side], x.arms[2 * feature + side + 1]):
                height = (1 - 2 * side) * x.heights[level]
                for i in range(x.levels[level], x.levels[level + 1]):
                    code = at(y.codes[at(x.rows[at(i)])])
                    if len(y.line):
                        product += height * (y.line[code] - mean)
                    else:
                        sums[code] += height
        out[feature], highest = (product > 0) - (product < 0), -np.inf
        for c in range(len(sums)):
            if counts[c] and sums[c] / counts[c] > highest:
                out[feature], highest = c, sums[c] / counts[c]
        for sample in lacks:
            counts[y.codes[sample]] += 1


def directions_of(x: Chains, y: Phenotype) -> NDArray[np.int64]:
    """For each feature, the label with the highest mean, or the sign of the covariance."""
    out = np.empty(len(x.absences) - 1, dtype=np.int64)
    _directions(x, y, np.bincount(y.codes).astype(np.float64), out)
    return out


@loop
def _margins(
    x: Chains, y: Phenotype, counts: Array, effects: Array, norms: Array, weights: Array
) -> None:
    """On each feature's samples: what U-centring takes off y's values, and the two scales."""
    whole = np.empty(len(counts))
    whole_squares = _centre(y, counts, len(y.codes), whole)
    for feature in range(len(norms)):
        lacks = x.absent[x.absences[feature] : x.absences[feature + 1]]
        n, own = len(y.codes) - len(lacks), effects[feature % len(effects)]
        for sample in lacks:
            counts[y.codes[sample]] -= 1
        y_squares = _centre(y, counts, n, own) if len(lacks) else whole_squares
        for c in range(len(own) if not len(lacks) and feature < len(effects) else 0):
            own[c] = whole[c]
        for sample in lacks:
            counts[y.codes[sample]] += 1
        squares = row_squares = total = 0.0
        for arm in range(2 * feature, 2 * feature + 2):
            begin, row, inner = x.levels[x.arms[arm]], 0.0, 0.0
            for level in range(x.arms[arm + 1] - 1, x.arms[arm] - 1, -1):
                before, m = float(x.levels[level] - begin), float(x.levels[level + 1] - begin)
                row, inner = row + (x.heights[level] - inner) * (m - 1), x.heights[level]
                squares += inner * inner * (m * (m - 1) - before * (before - 1))
                row_squares, total = row_squares + (m - before) * row**2, total + (m - before) * row
        norm = np.sqrt(_u_centred_squares(squares, row_squares, total, n) * y_squares) / 2
        if n < 4 or total == 0 or not (y_squares or len(y.matrix) or len(y.line) > 2):
            norm = np.inf  # no two samples are on one arm, or counts of labels cancel exactly
        norms[feature], weights[feature] = norm if norm > 0 else np.nan, total / 2


def distance_sums(x: Chains, y: Phenotype) -> SharedSums:
    """Dcor of each feature with y."""
    counts, features = np.bincount(y.codes).astype(np.float64), len(x.absences) - 1
    effects = np.empty((features if len(x.absent) else 1, len(counts)))
    norms, weights = np.empty((2, features))
    _margins(x, y, counts, effects, norms, weights)
    steps = np.diff(x.levels[x.arms[::2]]) + 32 * np.diff(x.absences) + 32
    seconds, grain = (1e-8, 1) if len(y.line) or len(y.matrix) else (1e-10, 64)
    return SharedSums(chain_sums, (x, y, effects), norms, weights, seconds * steps, grain=grain)

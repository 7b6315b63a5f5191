"""Sorts features into the chains of `primitives.chain_sums`, and works out what permutation keeps.

This runs on the host whatever the device, so that every device starts from the same bits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.chain_sums import Chains, Phenotype
from gpudep.primitives.cpu.chain_sums import at
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.runtime.arrays import Array

LARGEST_COUNT = 4095  # features of integers up to this are sorted by counting
CANCELLED = 1e-14  # a variance below this share of its largest term is rounding
FAR_OUT = 1e4  # times the median distance


class Margins(NamedTuple):
    """For each feature, on the samples that it has."""

    n: Array
    norm: Array  # Dcor is a chain sum over this, which is infinite if a variance is 0
    weight: Array  # the sum over pairs of min(w_i, w_j), which bounds a chain sum's terms
    direction: Array  # the label with the highest mean, or the sign of the covariance
    effects: Array  # (features or 1, k): what U-centring subtracts for each of y's values


def phenotype_of(y: Dissimilarity) -> Phenotype:
    line, matrix = np.empty(0), np.empty((0, 0))
    if y.metric == "discrete":
        codes = y.distinct.codes
    elif y.metric == "cityblock" and y.points.shape[1] == 1:
        # U-centring is blind to how far out the last point lies, and sums are not.
        ordered = np.sort(y.points[:, 0])
        values = y.points[:, 0].clip(ordered[1], ordered[-2]) - ordered[len(ordered) // 2]
        line, codes = np.unique(values / (np.abs(values).max() or 1.0), return_inverse=True)
    else:
        codes, matrix = y.distinct.codes, np.array(y.distinct.values.block(), order="C")
        largest = matrix.max()
        if largest > FAR_OUT * (usual := float(np.median(matrix[:: len(matrix) // 32 + 1]))):
            _draw_in(matrix, y.distinct.counts == 1, usual)
            largest = np.abs(matrix).max()
        matrix /= largest or 1.0
    return Phenotype(codes.astype(np.int32), line, matrix)


def _draw_in(matrix: Array, single: Array, usual: float) -> None:
    """Take one amount off all of a far sample's distances, which U-centring would do anyway."""
    np.fill_diagonal(matrix, np.inf)
    nearest = matrix.min(axis=1)
    excess = np.where(single & (nearest > FAR_OUT * usual), nearest - usual, 0.0)
    matrix -= excess[:, None] + excess
    np.fill_diagonal(matrix, 0.0)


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


@inline
def _u_centred_squares(squares: float, row_squares: float, total: float, n: int) -> float:
    centred = squares - 2 * row_squares / (n - 2) + total * total / ((n - 1.0) * (n - 2))
    return centred if centred > CANCELLED * squares else 0.0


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
    return _u_centred_squares(squares, row_squares, total, n)


@inline
def _direction(x: Chains, feature: int, y: Phenotype, counts: Array, sums: Array) -> int:
    sums[:] = 0
    for side in range(2):
        for level in range(x.arms[2 * feature + side], x.arms[2 * feature + side + 1]):
            height = (1 - 2 * side) * x.heights[level]
            for i in range(x.levels[level], x.levels[level + 1]):
                sums[at(y.codes[at(x.rows[at(i)])])] += height
    best, highest = 0, -np.inf
    product = whole = total = n = 0.0
    for c in range(len(counts)):
        if len(y.line):
            total, n = total + sums[c], n + counts[c]
            product, whole = product + sums[c] * y.line[c], whole + counts[c] * y.line[c]
        elif counts[c] and sums[c] / counts[c] > highest:
            best, highest = c, sums[c] / counts[c]
    return int(np.sign(product - total * whole / n)) if len(y.line) else best


@loop
def _margins(x: Chains, y: Phenotype, counts: Array, directions: bool, out: Margins) -> None:
    whole, sums = np.empty(len(counts)), np.empty(len(counts))
    whole_squares = _centre(y, counts, len(y.codes), whole)
    for feature in range(len(out.n)):
        lacks = x.absent[x.absences[feature] : x.absences[feature + 1]]
        n, own = out.n[feature], out.effects[feature % len(out.effects)]
        for sample in lacks:
            counts[y.codes[sample]] -= 1
        y_squares = _centre(y, counts, n, own) if len(lacks) else whole_squares
        if not len(lacks) and feature < len(out.effects):
            for c in range(len(own)):
                own[c] = whole[c]
        if directions and n:
            out.direction[feature] = _direction(x, feature, y, counts, sums)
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
        out.norm[feature], out.weight[feature] = norm if norm > 0 and n > 3 else np.inf, total / 2


def margins_of(x: Chains, y: Phenotype, *, directions: bool) -> Margins:
    counts: NDArray[np.float64] = np.bincount(y.codes).astype(np.float64)
    n = len(y.codes) - np.diff(x.absences)
    effects = np.empty((len(n) if len(x.absent) else 1, len(counts)))
    out = Margins(n, np.empty(len(n)), np.empty(len(n)), np.zeros(len(n), dtype=np.int64), effects)
    _margins(x, y, counts, directions, out)
    return out

"""The samples off the baseline, a row of y at a time."""

from typing import Any

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.neighbours import Packed
from gpudep.primitives.sparse_pairs import Margins
from gpudep.runtime.arrays import Array


@loop
def _add(points: Any, x: Any, y: Any, margins: Any, baseline: int, out: Array) -> None:
    x_points, y_points = points
    values, ranks = x
    packed, step, bits = y
    rows, columns = margins
    # For each of x's points, its samples' pairs with those at the baseline, by y's rank.
    to_baseline = np.zeros((2, len(values), out.shape[1]))
    no_longer_baseline = np.zeros(out.shape[1])
    for i in range(len(x_points)):
        a = x_points[i]
        c = y_points[i]
        row_sums = to_baseline[0, a]
        for l in range(out.shape[1]):
            row_sums[l] += rows[c, l]
            to_baseline[1, a, l] += columns[c, l]
            no_longer_baseline[l] += rows[c, l]
        for j in range(len(x_points)):
            b = np.uint32(x_points[j])
            entry = packed[c, np.uint32(y_points[j])]
            value = (entry >> bits) * step * (i != j)
            rank = np.uint64(entry & ((1 << bits) - 1))
            out[np.uint64(ranks[b, a]), rank] += values[b, a] * value
            row_sums[rank] -= value
            to_baseline[1, b, rank] -= value
    for a in range(len(values)):
        for l in range(out.shape[1]):
            out[ranks[baseline, a], l] += values[baseline, a] * to_baseline[0, a, l]
            out[ranks[a, baseline], l] += values[a, baseline] * to_baseline[1, a, l]
            no_longer_baseline[l] += to_baseline[1, a, l]
    for l in range(out.shape[1]):
        out[ranks[baseline, baseline], l] -= values[baseline, baseline] * no_longer_baseline[l]


def sparse_histogram(
    x_points: Array,
    y_points: Array,
    x: Packed,
    y: Packed,
    margins: Margins,
    baseline: int,
    x_scales: int,
) -> Array:
    out = np.zeros((x_scales, margins.rows.shape[1]))
    _add((x_points, y_points), x.unpacked(), tuple(y), tuple(margins), baseline, out)
    return out

"""The samples off the baseline, a row of y at a time."""

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.neighbours import PackedRanks
from gpudep.primitives.sparse_pairs import Margins
from gpudep.runtime.arrays import Array


@loop
def _add(
    x_points: Array,
    y_points: Array,
    x: PackedRanks,
    y: PackedRanks,
    margins: Margins,
    base: int,
    out: Array,
) -> None:
    m = len(x.entries)
    scales = out.shape[1]
    x_mask = (1 << x.bits) - 1
    # By y's rank: for each of x's points, the pairs of its samples with those at the baseline, both
    # ways round, and then the pairs within the baseline.
    in_rows = np.zeros((m, scales))
    in_columns = np.zeros((m, scales))
    within = margins.total.copy()
    for i in range(len(x_points)):
        a = x_points[i]
        c = y_points[i]
        own_row = in_rows[a]
        for l in range(scales):
            own_row[l] += margins.rows[c, l]
            in_columns[a, l] += margins.columns[c, l]
            within[l] -= margins.rows[c, l]
        for j in range(len(x_points)):
            b = np.uint32(x_points[j])
            x_entry = x.entries[b, a]
            y_entry = y.entries[c, np.uint32(y_points[j])]
            value = (y_entry >> y.bits) * y.step * (i != j)
            rank = np.uint64(y_entry & ((1 << y.bits) - 1))
            out[np.uint64(x_entry & x_mask), rank] += (x_entry >> x.bits) * value
            own_row[rank] -= value
            in_columns[b, rank] -= value
    for a in range(m):
        from_base = x.entries[base, a]
        to_base = x.entries[a, base]
        for l in range(scales):
            out[from_base & x_mask, l] += (from_base >> x.bits) * in_rows[a, l]
            out[to_base & x_mask, l] += (to_base >> x.bits) * in_columns[a, l]
            within[l] -= in_columns[a, l]
    at_base = x.entries[base, base]
    for l in range(scales):
        out[at_base & x_mask, l] += (at_base >> x.bits) * within[l]


def sparse_histogram(
    x_points: Array,
    y_points: Array,
    x: PackedRanks,
    y: PackedRanks,
    margins: Margins,
    baseline: int,
    x_scales: int,
) -> Array:
    out = np.zeros((x_scales, margins.rows.shape[1]))
    _add(x_points, y_points, x, y, margins, baseline, out)
    return out * x.step

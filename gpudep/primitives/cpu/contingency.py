"""Contingency tables, counted without temporaries and multiplied without their empty cells."""

import numpy as np

from gpudep.primitives.contingency import RankedValues
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array


@loop
def _count(index: Array, x_codes: Array, y_codes: Array, out: Array) -> None:
    for b in range(len(index)):
        for i in range(len(x_codes)):
            out[b, np.uint32(x_codes[i]), np.uint32(y_codes[np.uint32(index[b, i])])] += 1


def contingency_tables(
    index: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    counts = np.zeros((len(index), *shape), dtype=np.uint32)
    _count(np.ascontiguousarray(index), x_codes, y_codes, counts)
    return counts.astype(np.float64)


@loop
def _histograms(tables: Array, x: RankedValues, y: RankedValues, out: Array) -> None:
    """For each of x's values, `seen[c, k]` sums its distances of rank k to the samples of c."""
    _, rows, columns = tables.shape
    stride = -(-x.scales // simd.LANES) * simd.LANES
    seen = np.zeros(columns * stride)
    sums = np.zeros(y.scales * stride)
    cells = np.empty((rows * columns + 1, 2), np.uint64)
    counts = np.empty(rows * columns + 1)
    for b in range(len(tables)):
        filled = first = 0
        for a in range(rows):
            for c in range(columns):
                cells[filled, 0] = a
                cells[filled, 1] = c
                counts[filled] = tables[b, a, c]
                filled += tables[b, a, c] != 0
        while first < filled:
            a = cells[first, 0]
            for i in range(filled):
                place = cells[i, 1] * np.uint64(stride) + np.uint64(x.ranks[a, cells[i, 0]])
                seen[place] += x.values[a, cells[i, 0]] * counts[i]
            while first < filled and cells[first, 0] == a:
                c = cells[first, 1]
                count = counts[first]
                for other in range(columns):
                    start = y.ranks[other, c] * stride
                    weight = simd.splat(count * y.values[other, c])
                    for k in range(0, stride, simd.LANES):
                        more = weight * simd.load(seen, other * stride + k)
                        simd.store(sums, start + k, simd.load(sums, start + k) + more)
                own = count * x.values[a, a] * y.values[c, c]
                first = first + 1
                out[b, x.ranks[a, a], y.ranks[c, c]] -= own
            for k in range(0, len(seen), simd.LANES):
                simd.store(seen, k, simd.splat(0.0))
        for l in range(y.scales):
            for k in range(x.scales):
                out[b, k, l] = out[b, k, l] + sums[l * stride + k]
                sums[l * stride + k] = 0.0


def table_histograms(tables: Array, x: RankedValues, y: RankedValues) -> Array:
    out = np.zeros((len(tables), x.scales, y.scales))
    _histograms(np.ascontiguousarray(tables), x, y, out)
    return out

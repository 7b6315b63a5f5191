"""Contingency tables, counted without temporaries and multiplied a vector of ranks at a time."""

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.neighbours import PackedRanks
from gpudep.runtime.arrays import Array

AT_ONCE = 4  # columns of a table, whose vectors stay in registers


@loop
def _count(index: Array, samples: Array, rows: Array, y_codes: Array, out: Array) -> None:
    for b in range(len(index)):
        for s in range(len(samples)):
            column = y_codes[np.uint32(index[b, np.uint64(samples[s])])]
            out[b, np.uint32(rows[s]), np.uint32(column)] += 1


def contingency_tables(
    index: Array, samples: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    counts = np.zeros((len(index), *shape), dtype=np.uint32)
    _count(np.ascontiguousarray(index), samples, x_codes[samples], y_codes, counts)
    return counts.astype(np.float64)


@inline
def _add_columns(
    table: Array, c: int, entries: Array, bits: int, seen: Array, l: int, sums: Array
) -> None:
    """Add the products with the samples in four columns, for one vector of y's ranks from l."""
    stride = sums.shape[1]
    first = simd.load(seen, c * stride + l)
    second = simd.load(seen, (c + 1) * stride + l)
    third = simd.load(seen, (c + 2) * stride + l)
    fourth = simd.load(seen, (c + 3) * stride + l)
    column = np.uint64(c)
    for a in range(len(entries)):
        total = simd.splat(table[a, column]) * first
        total = total + simd.splat(table[a, column + np.uint64(1)]) * second
        total = total + simd.splat(table[a, column + np.uint64(2)]) * third
        total = total + simd.splat(table[a, column + np.uint64(3)]) * fourth
        at = (entries[a] & ((1 << bits) - 1)) * stride + l
        simd.store(sums, at, simd.load(sums, at) + total * simd.splat(float(entries[a] >> bits)))


@tight_loop
def _add_histograms(
    tables: Array, x: PackedRanks, y: PackedRanks, sums: Array, seen: Array
) -> None:
    """`seen[c, l]` sums y's distances of rank l between c and the samples of one point of x."""
    x_mask = (1 << x.bits) - 1
    y_mask = (1 << y.bits) - 1
    count, rows, _ = tables.shape
    columns = len(y.entries)
    stride = sums.shape[2]
    for b in range(count):
        for a in range(rows):
            for at in range(0, seen.size, simd.LANES):
                simd.store(seen, at, simd.splat(0.0))
            for c in range(columns):
                for other in range(columns):
                    entry = y.entries[other, c]
                    seen[other, np.uint64(entry & y_mask)] += tables[b, a, c] * (entry >> y.bits)
                # No sample is paired with itself.
                own = tables[b, a, c] * (x.entries[a, a] >> x.bits) * (y.entries[c, c] >> y.bits)
                sums[b, x.entries[a, a] & x_mask, y.entries[c, c] & y_mask] -= own
            for l in range(0, stride, simd.LANES):
                for c in range(0, columns, AT_ONCE):
                    _add_columns(tables[b], c, x.entries[a], x.bits, seen, l, sums[b])


def table_histograms(
    tables: Array, x: PackedRanks, y: PackedRanks, shape: tuple[int, int]
) -> Array:
    stride = shape[1] + -shape[1] % simd.LANES  # whole vectors
    sums = simd.aligned_zeros(len(tables), shape[0], stride)
    padded = simd.padded(tables, AT_ONCE, np.float64)
    seen = simd.aligned_zeros(padded.shape[2], stride)
    _add_histograms(padded, x, y, sums, seen)
    return sums[:, :, : shape[1]] * (x.step * y.step)

"""Bins by counting the limits below, and sums into tables that stay in the first-level cache."""

import numpy as np

from gpudep.primitives.binned import BITS, STEP, Centres
from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.cpu.products import MASK, Queue, add_aligned, add_permuted
from gpudep.runtime.arrays import Array


@loop
def _pack_rows(
    distance: Array, values: Array, limits: Array, means: Array, per_step: float, out: Array
) -> None:
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = int(np.rint((values[i, j] - means[i]) * per_step)) << BITS
        # Eight limits in a pass, which vectorises where a bisection would not.
        for first in range(0, limits.shape[1], 8):
            a, b, c, d, e, f, g, h = limits[i, first : first + 8]
            for j in range(out.shape[1]):
                v = distance[i, j]
                out[i, j] += int(a < v) + (b < v) + (c < v) + (d < v)
                out[i, j] += int(e < v) + (f < v) + (g < v) + (h < v)


def binned_tile(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    def by_centre(tile: Array) -> Array:
        return np.require(tile.T if by_column else tile, requirements=("C", "W"))

    rows = by_centre(distance)
    value_rows = rows if values is distance else by_centre(values)
    out = np.empty(rows.shape, dtype=np.int64)
    per_step = 1 / (centres.size * STEP)
    _pack_rows(rows, value_rows, centres.limits[codes], centres.means[codes], per_step, out)
    return by_centre(out)


@loop
def _add_by_bin(tile: Array, shift: int, by_row: Array, by_column: Array) -> None:
    half = 1 << (shift - 1)
    for i in range(len(tile)):
        row = tile[i]
        sums = by_row[i]
        for j in range(len(row)):
            value = (row[j] + half) >> shift
            k = np.uint64(row[j] & MASK)
            sums[k] += value
            by_column[j, k] += value


def bin_sums(packed: Array, bins: int, dropped: int) -> tuple[Array, Array]:
    by_row, by_column = (np.zeros((count, bins), dtype=np.int64) for count in packed.shape)
    _add_by_bin(np.ascontiguousarray(packed), BITS + dropped, by_row, by_column)
    return by_row, by_column


def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    a = np.ascontiguousarray(a)
    b = np.ascontiguousarray(b)
    queue = Queue.empty(shape[1])
    out = np.zeros((1 if index is None else len(index), shape[0] * shape[1]))
    if index is None:
        add_aligned(a.ravel(), b.ravel(), queue, out[0])
    else:
        add_permuted(a, b, np.ascontiguousarray(index), top, queue, out)
    out *= STEP * STEP
    return out.reshape(-1, *shape)

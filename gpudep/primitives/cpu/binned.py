"""Bins by counting the limits below, and sums into tables that stay in the first-level cache."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.binned import BITS, MOST_BINS, STEP, Centres
from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.cpu.simd import LANES
from gpudep.runtime.arrays import Array

MASK = MOST_BINS - 1
LAG = 8 * LANES  # products by which the histogram's update runs behind
CACHED_ENTRIES = 1 << 15  # of a, which meet every permutation before the next ones do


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


class _Queue(NamedTuple):
    """Products are worked out a vector at a time, and wait in this ring to be added one by one.

    Adding them at once would make each update wait for its product.
    """

    products: Array  # (2 LAG,)
    cells: Array  # (2 LAG,) where they go
    y_bins: int


@inline
def _add_earlier(queued: int, queue: _Queue, histogram: Array) -> None:
    at = (queued - LAG) & (2 * LAG - 1)
    for lane in range(LANES):
        place = np.uint64(at + lane)
        histogram[np.uint64(queue.cells[place])] += queue.products[place]


@tight_loop
def _add_rows(
    a: Array, b: Array, rows: Array, columns: Array, queue: _Queue, histogram: Array
) -> None:
    """`a[i, j]` meets `b[rows[i], columns[j]]` or, if there are no `columns`, `b[rows[i], j]`."""
    height, n = a.shape
    m = b.shape[1]
    whole = n & -LANES
    b_floats = b.view(np.float64)  # the same bits, as `gather` takes them
    queued = 0
    for i in range(height):
        row = rows[i] * m
        next_row = rows[min(i + 1, height - 1)] * m
        for j in range(0, whole, LANES):
            left = simd_integers.load(a, i * n + j)
            if len(columns):
                simd.prefetch(b, next_row + min(j, m))
                right = simd_integers.bits_of(simd.gather(b_floats, row, columns, j))
            else:
                right = simd_integers.load(b, row + j)
            at = queued & (2 * LAG - 1)
            products = simd_integers.to_floats(left >> BITS) * simd_integers.to_floats(
                right >> BITS
            )
            simd.store(queue.products, at, products)
            simd_integers.store(queue.cells, at, (left & MASK) * queue.y_bins + (right & MASK))
            _add_earlier(queued, queue, histogram)
            queued += LANES
        for j in range(whole, n):
            entry = b[rows[i], columns[j] if len(columns) else j]
            cell = (a[i, j] & MASK) * queue.y_bins + (entry & MASK)
            histogram[cell] += float(a[i, j] >> BITS) * float(entry >> BITS)
    for later in range(queued, queued + LAG, LANES):
        _add_earlier(later, queue, histogram)
    for place in range(2 * LAG):
        queue.products[place] = 0


@tight_loop
def _add_all(a: Array, b: Array, rows: Array, columns: Array, queue: _Queue, out: Array) -> None:
    height = max(CACHED_ENTRIES // a.shape[1], LANES)
    for top in range(0, len(a), height):
        for t in range(len(out)):
            _add_rows(a[top : top + height], b, rows[t][top:], columns[t], queue, out[t])


def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    if index is None:
        rows = np.arange(len(a), dtype=np.int32)[None, :]
        columns = np.empty((1, 0), dtype=np.int32)
    else:
        rows = np.ascontiguousarray(index[:, top : top + len(a)])
        columns = np.ascontiguousarray(index)
    out = np.zeros((len(rows), shape[0] * shape[1]))
    products, cells = simd.aligned_zeros(2, 2 * LAG)
    queue = _Queue(products, cells.view(np.int64), shape[1])
    _add_all(np.ascontiguousarray(a), np.ascontiguousarray(b), rows, columns, queue, out)
    out *= STEP * STEP
    return out.reshape(-1, *shape)

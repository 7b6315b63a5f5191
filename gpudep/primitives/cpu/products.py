"""The loops of `pair_histograms`. Only the update goes pair by pair, a tile behind the products.

Under permutations, eight rows are transposed into a panel, where permuting the columns costs one
load for eight pairs.
"""

from typing import Any

import numpy as np

from gpudep.primitives.binned import BITS, MOST_BINS
from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.runtime.arrays import Array

SIDE = 8
TILE = 64
AHEAD = 64  # entries by which prefetching leads in each row


@inline
def _transpose(matrix: Array, first: int, starts: Array, out: Array, at: int) -> None:
    """Eight columns of eight rows, with zeros past the last column."""
    width = matrix.shape[1] - first
    if width >= SIDE:
        simd_integers.transpose(matrix, first, starts, out, at)
        return
    for place in range(TILE):
        column = place >> 3
        row = place & 7
        out[at + place] = matrix.flat[starts[row] + first + column] if column < width else 0


@tight_loop
def _fill_panel(matrix: Array, starts: Array, count: int, panel: Array) -> None:
    """Rows from `count` on are 0, and so are their products."""
    for c in range(0, matrix.shape[1], SIDE):
        _transpose(matrix, c, starts, panel, SIDE * c)
    for lane in range(count, SIDE):
        for c in range(matrix.shape[1]):
            panel[SIDE * c + lane] = 0


@inline
def _put(a: Any, b: Any, columns: int, pending: Array, at: int) -> None:
    simd.store(pending, at, simd_integers.to_floats(a >> BITS) * simd_integers.to_floats(b >> BITS))
    simd_integers.store(
        pending, 2 * TILE + at, (a & (MOST_BINS - 1)) * columns + (b & (MOST_BINS - 1))
    )


@inline
def _add(pending: Array, at: int, sums: Array) -> None:
    for lane in range(SIDE):
        cell = np.float64(pending[np.uint64(2 * TILE + at + lane)]).view(np.uint64)
        sums[cell] += pending[np.uint64(at + lane)]


@tight_loop
def add_aligned(a: Array, b: Array, columns: int, sums: Array, pending: Array) -> None:
    whole = len(a) & -SIDE
    for at in range(0, whole + TILE, SIDE):
        if at < whole:
            _put(
                simd_integers.load(a, at),
                simd_integers.load(b, at),
                columns,
                pending,
                at & (2 * TILE - 1),
            )
        if at >= TILE:
            _add(pending, (at - TILE) & (2 * TILE - 1), sums)
    for i in range(whole, len(a)):
        cell = (a[i] & (MOST_BINS - 1)) * columns + (b[i] & (MOST_BINS - 1))
        sums[cell] += float(a[i] >> BITS) * float(b[i] >> BITS)


@tight_loop
def _add_rows(
    b: Array, places: Array, inverted: bool, columns: int, sums: Array, work: Any
) -> None:
    """a's panel against eight rows of b. `places` permute b's columns or, if `inverted`, a's."""
    starts, a_panel, b_panel, pending = work
    m = b.shape[1]
    half = 0
    if not inverted:
        _fill_panel(b, starts, len(starts), b_panel)
    for c in range(0, len(places), SIDE):
        half ^= TILE
        if inverted:
            _transpose(b, c, starts, b_panel, 0)
        ahead = min(c, m) if not inverted else c + AHEAD - m * (c + AHEAD >= m)
        upcoming = SIDE * (not inverted or c + AHEAD >= m)
        for t in range(SIDE):
            simd.prefetch(b, starts[np.uint64(upcoming + t)] + ahead)
            place = np.int64(places[np.uint64(c + t)])
            left = simd_integers.load(a_panel, place if inverted else SIDE * (c + t))
            right = simd_integers.load(b_panel, SIDE * t if inverted else place)
            _put(left, right, columns, pending, half + SIDE * t)
            if c:
                _add(pending, (half ^ TILE) + SIDE * t, sums)
    for t in range(SIDE):
        _add(pending, half + SIDE * t, sums)


@tight_loop
def _add_all(
    a: Array, b: Array, rows: Array, places: Any, columns: int, out: Array, work: Any
) -> None:
    height, n = a.shape
    starts = work[0]
    last = len(out) - 1
    for top in range(0, height, SIDE):
        for r in range(SIDE):
            starts[r] = min(top + r, height - 1) * n
        _fill_panel(a, starts, height - top, work[1])
        for t in range(len(out)):
            following, next_top = (t + 1, top) if t < last else (0, top + SIDE)
            for r in range(SIDE):
                starts[r] = rows[t, min(top + r, height - 1)] * b.shape[1]
                starts[SIDE + r] = rows[following, min(next_top + r, height - 1)] * b.shape[1]
            _add_rows(b, places[0][t], places[1], columns, out[t], work)


@tight_loop
def _place(index: Array, n: int, invert: bool, places: Array) -> bool:
    """Each column's place in a panel. Inverting fails if a column of b is used twice."""
    for t in range(len(index)):
        for j in range(n):
            places[t, j] = 1
        for j in range(n):
            at, source = (index[t, j], j) if invert else (j, index[t, j])
            if places[t, at] != 1:
                return False
            places[t, at] = SIDE * source
    return True


def add_permuted(a: Array, b: Array, index: Array, top: int, columns: int, out: Array) -> None:
    """Permuting a's columns instead of b's lets b's rows go by without being stored again."""
    height, n = a.shape
    m = b.shape[1]
    places = np.zeros((len(index), n + -n % SIDE), dtype=np.uint32)
    inverted = n == m and _place(index, n, True, places)
    if not inverted:
        _place(index, n, False, places)
    panels = (simd.aligned_zeros(SIDE * size + TILE).view(np.int64) for size in (n, m))
    work = np.empty(2 * SIDE, dtype=np.int64), *panels, simd.aligned_zeros(4 * TILE)
    rows = np.ascontiguousarray(index[:, top : top + height])
    _add_all(a, b, rows, (places, inverted), columns, out, work)

"""Distances in tiles of four rows by sixteen columns, whose sums stay in registers.

From 10 coordinates on, that is three to seven times as fast as a loop that LLVM vectorises.
"""

import math
from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

TILE_ROWS = 4
PANEL = 16  # the points of y in a tile, as two vectors of eight
CACHED_VALUES = 1 << 15  # coordinates of y that stay in cache while the rows of x pass
EUCLIDEAN = NORMS.index("euclidean")
SQEUCLIDEAN = NORMS.index("sqeuclidean")
CITYBLOCK = NORMS.index("cityblock")
CHEBYSHEV = NORMS.index("chebyshev")


@inline
def _add(total: Any, point: Any, others: Any, norm: int) -> Any:
    """Eight running distances, with one more coordinate."""
    gap = point - others
    if norm in (EUCLIDEAN, SQEUCLIDEAN):
        return total + gap * gap
    if norm == CITYBLOCK:
        return total + simd.absolute(gap)
    if norm == CHEBYSHEV:
        return simd.maximum(total, simd.absolute(gap))
    return total + simd.differs(point, others)


@inline
def _add_row(totals: Any, value: float, low: Any, high: Any, norm: int) -> Any:
    point = simd.splat(value)
    return _add(totals[0], point, low, norm), _add(totals[1], point, high, norm)


@inline
def _write(totals: Any, norm: int, out: Array, row: int, column: int, spare: Array) -> None:
    low, high = totals
    if norm == EUCLIDEAN:
        low = simd.square_root(low)
        high = simd.square_root(high)
    n = out.shape[1]
    if column + PANEL <= n:
        simd.store(out, row * n + column, low)
        simd.store(out, row * n + column + 8, high)
    else:  # the last panel reaches past the row
        simd.store(spare, 0, low)
        simd.store(spare, 8, high)
        for j in range(n - column):
            out[row, column + j] = spare[j]


@tight_loop
def fill_distances(x: Array, panels: Array, norm: int, out: Array, spare: Array) -> None:
    """x is (m, p), `panels` is (panels, p, 16), `out` is (m, n) and `spare` is (16,)."""
    count, p, _ = panels.shape
    last = len(x) - 1
    step = max(1, CACHED_VALUES // (PANEL * p))
    for first in range(0, count, step):
        for row0 in range(0, len(x), TILE_ROWS):
            row1 = min(row0 + 1, last)  # the last row fills the last tile
            row2 = min(row0 + 2, last)
            row3 = min(row0 + 3, last)
            for panel in range(first, min(first + step, count)):
                sums0 = sums1 = sums2 = sums3 = (simd.splat(0.0), simd.splat(0.0))
                for k in range(p):
                    low = simd.load(panels, (panel * p + k) * PANEL)
                    high = simd.load(panels, (panel * p + k) * PANEL + 8)
                    sums0 = _add_row(sums0, x[row0, k], low, high, norm)
                    sums1 = _add_row(sums1, x[row1, k], low, high, norm)
                    sums2 = _add_row(sums2, x[row2, k], low, high, norm)
                    sums3 = _add_row(sums3, x[row3, k], low, high, norm)
                _write(sums0, norm, out, row0, panel * PANEL, spare)
                _write(sums1, norm, out, row1, panel * PANEL, spare)
                _write(sums2, norm, out, row2, panel * PANEL, spare)
                _write(sums3, norm, out, row3, panel * PANEL, spare)


def _panels(points: Array) -> Array:
    """(n, p) points as (panels, p, 16). Zeros fill the last panel."""
    n, p = points.shape
    whole, rest = divmod(n, PANEL)
    panels = np.zeros((math.ceil(n / PANEL), p, PANEL))
    panels[:whole] = points[: n - rest].reshape(whole, PANEL, p).transpose(0, 2, 1)
    panels[whole:, :, :rest] = points[n - rest :].T
    return panels


def distances(x: Array, y: Array, norm: str) -> Array:
    m, p = x.shape
    n = len(y)
    if 4 * m < min(n, p):  # laying out y would cost more than the distances
        return np.ascontiguousarray(distances(y, x, norm).T)
    x = np.require(x, requirements=("C", "W"))  # one type of array, so one compilation
    panels = _panels(y)
    out = np.empty((m, n))

    def fill(tiles: slice) -> None:
        rows = slice(TILE_ROWS * tiles.start, TILE_ROWS * tiles.stop)
        fill_distances(x[rows], panels, NORMS.index(norm), out[rows], np.empty(PANEL))

    pair_seconds = (0.6 + 0.05 * p) * 1e-9
    spread(fill, blocks(math.ceil(m / TILE_ROWS), x, item_seconds=TILE_ROWS * n * pair_seconds))
    return out

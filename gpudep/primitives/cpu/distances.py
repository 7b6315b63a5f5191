"""Distances in register tiles of four rows by sixteen columns."""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spread, task_spans

PANEL = 16
CACHED_VALUES = 1 << 15  # coordinates of y that stay in cache while the rows of x pass


@inline
def _accumulate(totals: Any, value: float, low: Any, high: Any, norm: int) -> Any:
    point = simd.splat(value)
    a, b = point - low, point - high
    if norm <= 1:
        return totals[0] + a * a, totals[1] + b * b
    if norm == 2:
        return totals[0] + simd.absolute(a), totals[1] + simd.absolute(b)
    if norm == 3:
        return simd.maximum(totals[0], simd.absolute(a)), simd.maximum(totals[1], simd.absolute(b))
    return totals[0] + simd.differs(point, low), totals[1] + simd.differs(point, high)


@inline
def _write(totals: Any, root: bool, out: Array, row: int, column: int, spare: Array) -> None:
    low = simd.square_root(totals[0]) if root else totals[0]
    high = simd.square_root(totals[1]) if root else totals[1]
    n = out.shape[1]
    if column + PANEL <= n:
        simd.store(out, row * n + column, low)
        simd.store(out, row * n + column + 8, high)
    else:
        simd.store(spare, 0, low)
        simd.store(spare, 8, high)
        for j in range(n - column):
            out[row, column + j] = spare[j]


@tight_loop
def fill_distances(x: Array, panels: Array, norm: int, out: Array, spare: Array) -> None:
    count, p, last = panels.shape[0], panels.shape[1], x.shape[0] - 1
    root = norm == 0
    step = max(1, CACHED_VALUES // (PANEL * p))
    for first in range(0, count, step):
        for i0 in range(0, last + 1, 4):
            i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
            for panel in range(first, min(first + step, count)):
                t0 = t1 = t2 = t3 = (simd.splat(0.0), simd.splat(0.0))
                for k in range(p):
                    low = simd.load(panels, (panel * p + k) * PANEL)
                    high = simd.load(panels, (panel * p + k) * PANEL + 8)
                    t0 = _accumulate(t0, x[i0, k], low, high, norm)
                    t1 = _accumulate(t1, x[i1, k], low, high, norm)
                    t2 = _accumulate(t2, x[i2, k], low, high, norm)
                    t3 = _accumulate(t3, x[i3, k], low, high, norm)
                _write(t0, root, out, i0, panel * PANEL, spare)
                _write(t1, root, out, i1, panel * PANEL, spare)
                _write(t2, root, out, i2, panel * PANEL, spare)
                _write(t3, root, out, i3, panel * PANEL, spare)


@tight_loop
def _fill_panels(points: Array, panels: Array) -> None:
    """(n, p) points as (panels, p, 16). The last point fills the last panel."""
    n, p = points.shape
    for panel in range(len(panels)):
        for first in range(0, p, 64):
            for lane in range(PANEL):
                i = min(PANEL * panel + lane, n - 1)
                for k in range(first, min(first + 64, p)):
                    panels[panel, np.uint64(k), lane] = points[i, np.uint64(k)]


def distances(x: Array, y: Array, norm: str) -> Array:
    (m, p), n = x.shape, y.shape[0]
    if 4 * m < min(n, p):  # laying out y would cost more than the distances
        return np.ascontiguousarray(distances(y, x, norm).T)
    x, y = (np.require(points, requirements=("C", "W")) for points in (x, y))
    out, panels = np.empty((m, n)), np.empty((-(-n // PANEL), p, PANEL))
    _fill_panels(y, panels)

    def fill(quads: slice) -> None:
        rows = slice(4 * quads.start, 4 * quads.stop)
        fill_distances(x[rows], panels, NORMS.index(norm), out[rows], np.empty(PANEL))

    spread(fill, task_spans(-(-m // 4), 4 * n * (0.6 + 0.05 * p) * 1e-9))
    return out

"""One 64 x 64 tile of a dissimilarity matrix, for the loops that use it while it is in cache."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.distances import PANEL, fill_distances
from gpudep.primitives.tiles import KERNELS, Shifted
from gpudep.runtime.arrays import Array
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread

SIDE = 64
STORED = -1  # in place of a norm
TASK_PAIRS = 1 << 26  # counted once per coordinate
WAVE_BYTES = 32 << 20  # partial sums that wait to be added in a fixed order
LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
EXPM1_SERIES = np.array([1 / math.factorial(power) for power in range(1, 13)])


class Layout(NamedTuple):
    """One variable in each of some orders, padded to whole tiles."""

    rows: Array  # (orders, n, p) points
    panels: Array  # the same, as `fill_distances` takes its columns
    effects: Array  # (orders, n)
    stored: Array  # the distances, if they are given
    index: Array  # (orders, n) each position's row in them
    norm: int
    kernel: int
    bandwidth: float


def can_fill(*matrices: Shifted) -> bool:
    return all(matrix.norm is not None or matrix.d.metric == "precomputed" for matrix in matrices)


def layout(matrix: Shifted, index: Array | None = None) -> Layout:
    """A matrix in each of the orders in `index`, or as it is."""
    index = np.arange(len(matrix.effects))[None, :] if index is None else index
    index = np.pad(index.astype(np.uint32), ((0, 0), (0, -index.shape[1] % SIDE)))
    points, norm, stored = matrix.d.points, matrix.norm, np.empty((0, 0))
    if norm is None:  # a symmetric matrix in column order is its own transpose
        stored = np.ascontiguousarray(points.T if points.flags.f_contiguous else points).view()
        points, norm = np.empty((len(points), 0)), STORED
    stored.flags.writeable = False  # one signature, whatever the caller's array allows
    rows = points.take(index, axis=0)
    panels = rows.reshape(len(index), index.shape[1] // PANEL, PANEL, rows.shape[2])
    panels = np.ascontiguousarray(panels.transpose(0, 1, 3, 2))
    measure = norm, KERNELS.index(matrix.d.kernel), float(matrix.d.bandwidth)
    return Layout(rows, panels, matrix.effects.take(index), stored, index, *measure)


def work_per_pair(variable: Layout) -> int:
    """In coordinates."""
    return 40 if variable.norm == STORED else 10 + int(variable.rows.shape[2])


@inline
def _four_terms(first: int, value: Any, square: Any) -> Any:
    low = simd.splat(EXPM1_SERIES[first]) + simd.splat(EXPM1_SERIES[first + 1]) * value
    high = simd.splat(EXPM1_SERIES[first + 2]) + simd.splat(EXPM1_SERIES[first + 3]) * value
    return low + high * square


@inline
def _one_minus_exp(u: Any) -> Any:
    """`-expm1(-u)` for u >= 0, in operations that vectorise."""
    u = simd.minimum(u, simd.splat(50.0))
    whole = simd.rounded(u * simd.splat(1 / math.log(2)))
    rest = (whole * simd.splat(LN2_HIGH) - u) + whole * simd.splat(LN2_LOW)
    square = rest * rest  # three short chains of products, since one long one would stall
    fourth = square * square
    tail = _four_terms(4, rest, square) + fourth * _four_terms(8, rest, square)
    series = _four_terms(0, rest, square) + fourth * tail
    power = simd.power_of_two(simd.splat(0.0) - whole)
    return (simd.splat(1.0) - power) - power * (series * rest)


@inline
def _look_up(x: Layout, order: Any, top: int, left: int, tile: Array) -> None:
    columns = order * x.index.shape[1] + left
    for i in range(SIDE):
        row = np.int64(x.index[order, top + i]) * len(x.stored)
        for j in range(0, SIDE, simd.LANES):
            simd.store(tile, i * SIDE + j, simd.gather(x.stored, row, x.index, columns + j))


@tight_loop
def fill(x: Layout, order: Any, top: int, left: int, tile: Array) -> None:
    """The dissimilarities in one tile."""
    squared = x.kernel == 1 and x.norm == 0  # a Gaussian needs no square root
    if x.norm == STORED:
        _look_up(x, order, top, left, tile)
    else:
        rows = x.rows[order, top : top + SIDE]
        columns = x.panels[order, left // PANEL : (left + SIDE) // PANEL]
        fill_distances(rows, columns, 1 if squared else x.norm, tile, tile[0])
    if x.kernel:
        rate = simd.splat(min(1 / x.bandwidth, 1e300))
        factor = simd.splat(0.5) * rate
        for at in range(0, SIDE * SIDE, simd.LANES):
            u = simd.load(tile, at) * rate
            if x.kernel == 1:
                u = u * (factor if squared else simd.splat(0.5) * u)
            simd.store(tile, at, _one_minus_exp(u))


@tight_loop
def fill_shifted(x: Layout, top: int, left: int, tile: Array) -> None:
    """The shifted matrix in one tile."""
    fill(x, np.int64(0), top, left, tile)  # a literal 0 would compile it again
    for i in range(SIDE):
        effect = simd.splat(x.effects[0, top + i])
        for j in range(0, SIDE, simd.LANES):
            shifted = simd.load(tile, i * SIDE + j) - simd.load(x.effects, left + j) - effect
            simd.store(tile, i * SIDE + j, shifted)


def strips(n: int, work: int) -> list[tuple[int, int, int]]:
    """The lower triangle as (top row, first column, last column). Only the shape decides it."""
    width = SIDE * max(1, TASK_PAIRS // (SIDE * SIDE * work))
    tops = reversed(range(0, n, SIDE))
    return [(top, part.start, part.stop) for top in tops for part in spans(top + SIDE, width)]


def scratch() -> Array:
    return simd.aligned_zeros(3, SIDE, SIDE)


def summed_over_strips(
    add: Callable[..., None], n: int, work: int, count: int, label: str | None = None
) -> Array:
    """Twice the `count` sums that `add(top, first, last, scratch, out)` makes of each strip."""

    def strip(where: tuple[int, int, int]) -> Array:
        out = np.zeros(count)
        add(*where, scratch(), out)
        advance(where[2] - where[1])
        return out

    tasks, total = strips(n, work), np.zeros(count)
    with progress_bar(sum(last - first for _, first, last in tasks), label) as advance:
        for wave in spans(len(tasks), WAVE_BYTES // (8 * count + 128)):
            total += np.stack(spread(strip, tasks[wave]), axis=1).sum(axis=1)
    return 2 * total

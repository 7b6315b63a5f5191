"""One 64 x 64 tile of a dissimilarity matrix, for the loops that use it while it is in cache."""

import math
from collections.abc import Callable, Sequence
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
STORED, COMPUTED = -1, -2  # in place of a norm: distances are looked up, or come from SciPy
CACHED_VALUES = 1 << 15
TASK_PAIRS = 1 << 26  # counted once per coordinate
THREADED_PAIRS = 1 << 24
WAVE_BYTES = 32 << 20  # partial sums that wait to be added in a fixed order
LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
EXPM1_SERIES = np.array([1 / math.factorial(power) for power in range(1, 13)])


class Layout(NamedTuple):
    """One variable in each of some orders. All but `rows` are padded to whole tiles."""

    rows: Array  # (orders, n, p) points
    panels: Array  # the same, as `fill_distances` takes its columns
    effects: Array  # (orders, n)
    index: Array  # (orders, n) the sample in each position
    given: Array  # every distance if STORED, and one strip's if COMPUTED
    first: int  # that strip's first column
    norm: int
    kernel: int
    bandwidth: float


def padded(array: Array, multiple: int, dtype: Any) -> Array:
    """With zeros that round its last axis up. `np.pad` costs a small test a tenth of its time."""
    *leading, length = array.shape
    out = np.zeros((*leading, length + -length % multiple), dtype=dtype)
    out[..., :length] = array
    return out


def _read_only(matrix: Array) -> Array:
    """One signature for the loops, whatever the caller's array allows."""
    view = np.ascontiguousarray(matrix).view()
    view.flags.writeable = False
    return view


def _panels(points: Array, index: Array) -> Array:
    groups = index.reshape(-1, PANEL)
    p = points.shape[1]
    panels = np.empty((len(groups), p, PANEL))
    for part in spans(len(groups), CACHED_VALUES // (PANEL * p + 1)):
        panels[part] = points.take(groups[part], axis=0).transpose(0, 2, 1)
    return panels.reshape(len(index), index.shape[1] // PANEL, p, PANEL)


class Source:
    """A matrix in each of the orders in `index`, or as it is. A COMPUTED one has one order."""

    def __init__(self, matrix: Shifted, index: Array | None = None) -> None:
        d = matrix.d
        norm = matrix.norm
        given = np.empty((0, 0))
        if norm is None and d.metric == "precomputed":
            # A symmetric matrix in column order is its own transpose.
            given = d.points.T if d.points.flags.f_contiguous else d.points
            norm = STORED
        norm = COMPUTED if norm is None else norm
        points = d.points if norm >= 0 else np.empty((len(d.points), 0))
        rows = points[None] if index is None else points.take(index, axis=0)
        rows = np.require(rows, requirements=("C", "W"))
        index = np.arange(len(points))[None, :] if index is None else index
        index = padded(index, SIDE, np.uint32)
        arrays = rows, _panels(points, index), matrix.effects.take(index), index, _read_only(given)
        kernel = 0 if norm == COMPUTED else KERNELS.index(d.kernel)
        self.d = d
        self.layout = Layout(*arrays, 0, norm, kernel, float(d.bandwidth))
        # For each pair, in coordinates.
        self.work = 40 if norm == STORED else 10 + d.points.shape[1]
        if norm == COMPUTED:
            self.work *= 20

    def at(self, top: int, first: int, last: int) -> Layout:
        """The layout for one strip."""
        if self.layout.norm != COMPUTED:
            return self.layout
        index = self.layout.index[0]
        strip = self.d.between(index[top : top + SIDE], index[first:last])
        return self.layout._replace(given=_read_only(strip), first=first)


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
    square = rest * rest  # the series is cut in three, since one long product would stall
    fourth = square * square
    tail = _four_terms(4, rest, square) + fourth * _four_terms(8, rest, square)
    series = _four_terms(0, rest, square) + fourth * tail
    power = simd.power_of_two(simd.splat(0.0) - whole)
    return (simd.splat(1.0) - power) - power * (series * rest)


@inline
def _look_up(x: Layout, order: Any, top: int, left: int, tile: Array) -> None:
    columns = order * x.index.shape[1] + left
    for i in range(SIDE):
        row = np.int64(x.index[order, top + i]) * len(x.given)
        for j in range(0, SIDE, simd.LANES):
            simd.store(tile, i * SIDE + j, simd.gather(x.given, row, x.index, columns + j))


@tight_loop
def fill(x: Layout, order: Any, top: int, left: int, tile: Array) -> None:
    """The dissimilarities in one tile."""
    squared = x.kernel == 1 and x.norm == 0  # a Gaussian needs no square root
    if x.norm == STORED:
        _look_up(x, order, top, left, tile)
    elif x.norm == COMPUTED:
        for at in range(0, SIDE * SIDE, simd.LANES):
            place = at // SIDE * x.given.shape[1] + left - x.first + at % SIDE
            simd.store(tile, at, simd.load(x.given, place))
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


def mapper(n: int, work: int) -> Callable[..., Any]:
    """Threads, unless starting them would take longer than the work."""
    return spread if n * n * work > THREADED_PAIRS else map


def scratch() -> Array:
    return simd.aligned_zeros(3, SIDE, SIDE)


def summed_over_strips(
    add: Callable[..., None],
    sources: Sequence[Source],
    arguments: tuple[Any, ...],
    work: int,
    count: int,
    label: str | None = None,
) -> Array:
    """Twice the `count` sums that a loop makes of the lower triangle, with `work` for each pair.

    It is called as `add(*layouts, *arguments, top, first, last, scratch, out)`.
    """

    def strip(where: tuple[int, int, int]) -> Array:
        out = np.zeros(count)
        add(*(source.at(*where) for source in sources), *arguments, *where, scratch(), out)
        advance(where[2] - where[1])
        return out

    n = sources[0].layout.index.shape[1]
    tasks = strips(n, work)
    each = mapper(n, work)
    total = np.zeros(count)
    with progress_bar(sum(last - first for _, first, last in tasks), label) as advance:
        for wave in spans(len(tasks), WAVE_BYTES // (8 * count + 128)):
            total += np.stack(list(each(strip, tasks[wave])), axis=1).sum(axis=1)
    return 2 * total

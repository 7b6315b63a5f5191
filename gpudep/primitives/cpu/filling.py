"""One 64 x 64 tile of a dissimilarity matrix, for the loops that use it while it is in cache.

A loop works on one `Strip` of the lower triangle, and `over_strips` spreads those over the threads.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.distances import (
    CACHED_VALUES,
    EUCLIDEAN,
    PANEL,
    SQEUCLIDEAN,
    fill_distances,
)
from gpudep.primitives.tiles import KERNELS, Shifted
from gpudep.runtime.arrays import Array
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread

Outcome = TypeVar("Outcome")

SIDE = 64
STORED = -1  # in place of a norm, if the distances are looked up
GAUSSIAN = KERNELS.index("gaussian")
# Work is counted in coordinates of pairs. The strips fix the order of the sums, so their size must
# not depend on the machine.
STRIP_WORK = 1 << 26
THREADED_WORK = 1 << 24  # less takes less time than starting threads
WAVE = 256  # strips whose sums wait in memory, to be added in a fixed order
# log(2) in two parts, the first of which multiplies small integers exactly (Cody and Waite, 1980).
LN2_HIGH = 6.93147180369123816490e-01
LN2_LOW = 1.90821492927058770002e-10
EXPM1_SERIES = np.array([1 / math.factorial(power) for power in range(1, 13)])


class Layout(NamedTuple):
    """One shifted matrix in each of some orders. All but `rows` are padded to whole tiles."""

    rows: Array  # (orders, n, p) points, with p = 0 if STORED
    panels: Array  # the same, as `fill_distances` takes its columns
    effects: Array  # (orders, n)
    index: Array  # (orders, n) the sample in each position
    matrix: Array  # every distance, if STORED
    norm: int
    kernel: int
    bandwidth: float
    work: int  # of one entry


class Strip(NamedTuple):
    """The 64 rows from `top` on, in the columns from `first` to `last`."""

    top: int
    first: int
    last: int


def can_fill(*matrices: Shifted) -> bool:
    """Whether the loops know the metrics. They do not know SciPy's."""
    return all(matrix.norm is not None or matrix.d.metric == "precomputed" for matrix in matrices)


def laid_out(shifted: Shifted, index: Array | None = None) -> Layout:
    """A matrix in each of the orders in `index`, or as it is."""
    d = shifted.d
    if shifted.norm is None:
        # A symmetric matrix in column order is its own transpose.
        matrix = np.ascontiguousarray(d.points.T if d.points.flags.f_contiguous else d.points[:])
        points = np.empty((len(matrix), 0))
    else:
        matrix = np.empty((0, 0))
        points = d.points
    matrix.flags.writeable = False  # one type of array, so one compilation
    rows = points[None] if index is None else points.take(index, axis=0)
    if index is None:
        index = np.arange(len(points))[None, :]
    index = simd.padded(index, SIDE, np.uint32)
    return Layout(
        rows=np.require(rows, requirements=("C", "W")),
        panels=_panels(points, index),
        effects=shifted.effects.take(index),
        index=index,
        matrix=matrix,
        norm=STORED if shifted.norm is None else shifted.norm,
        kernel=KERNELS.index(d.kernel),
        bandwidth=float(d.bandwidth),
        work=40 if shifted.norm is None else 10 + points.shape[1],
    )


def _panels(points: Array, index: Array) -> Array:
    groups = index.reshape(-1, PANEL)
    p = points.shape[1]
    panels = np.empty((len(groups), p, PANEL))
    for part in spans(len(groups), CACHED_VALUES // (PANEL * p + 1)):
        panels[part] = points.take(groups[part], axis=0).transpose(0, 2, 1)
    return panels.reshape(len(index), index.shape[1] // PANEL, p, PANEL)


@inline
def _four_terms(first: int, value: Any, square: Any) -> Any:
    low = simd.splat(EXPM1_SERIES[first]) + simd.splat(EXPM1_SERIES[first + 1]) * value
    high = simd.splat(EXPM1_SERIES[first + 2]) + simd.splat(EXPM1_SERIES[first + 3]) * value
    return low + high * square


@inline
def _one_minus_exp(u: Any) -> Any:
    """`-expm1(-u)` for u >= 0, in operations that vectorise: exp(-u) is 2^-whole exp(rest)."""
    u = simd.minimum(u, simd.splat(50.0))  # exp(-50) is lost beside 1
    whole = simd.rounded(u * simd.splat(1 / math.log(2)))
    rest = (whole * simd.splat(LN2_HIGH) - u) + whole * simd.splat(LN2_LOW)
    square = rest * rest  # the series is cut in three, since one long product would stall
    fourth = square * square
    tail = _four_terms(4, rest, square) + fourth * _four_terms(8, rest, square)
    series = _four_terms(0, rest, square) + fourth * tail
    power = simd.power_of_two(simd.splat(0.0) - whole)
    return (simd.splat(1.0) - power) - power * (series * rest)


@tight_loop
def fill(x: Layout, order: Any, top: int, left: int, tile: Array) -> None:
    """The dissimilarities in one tile."""
    squared = x.kernel == GAUSSIAN and x.norm == EUCLIDEAN  # it needs no square root
    if x.norm == STORED:
        columns = order * x.index.shape[1] + left
        for i in range(SIDE):
            row = np.int64(x.index[order, top + i]) * len(x.matrix)
            for j in range(0, SIDE, simd.LANES):
                simd.store(tile, i * SIDE + j, simd.gather(x.matrix, row, x.index, columns + j))
    else:
        rows = x.rows[order, top : top + SIDE]
        panels = x.panels[order, left // PANEL : (left + SIDE) // PANEL]
        fill_distances(rows, panels, SQEUCLIDEAN if squared else x.norm, tile, tile[0])
    if x.kernel:
        rate = simd.splat(min(1 / x.bandwidth, 1e300))
        factor = simd.splat(0.5) * rate
        for at in range(0, SIDE * SIDE, simd.LANES):
            u = simd.load(tile, at) * rate
            if x.kernel == GAUSSIAN:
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


@tight_loop
def fill_lower(x: Layout, top: int, left: int, tile: Array) -> None:
    """The shifted matrix in one tile, with zeros except below the diagonal."""
    fill_shifted(x, top, left, tile)
    for i in range(SIDE):
        is_padding = top + i >= x.rows.shape[1]
        kept = 0 if is_padding else top + i - left
        for j in range(kept, SIDE):
            tile[i, j] = 0.0


def scratch() -> Array:
    """Room for three tiles."""
    return simd.aligned_zeros(3, SIDE, SIDE)


def mapper(n: int, work: int) -> Callable[..., Any]:
    """What runs the tasks of a pass over n² pairs, with `work` for each."""
    return spread if n * n * work > THREADED_WORK else map


def over_strips(
    task: Callable[[Strip], Outcome], x: Layout, work: int, label: str | None = None
) -> Iterator[tuple[Strip, Outcome]]:
    """Each strip of x's lower triangle, the longest first, and what `task` makes of it."""
    n = x.index.shape[1]
    width = SIDE * max(1, STRIP_WORK // (SIDE * SIDE * work))
    strips = [
        Strip(top, columns.start, columns.stop)
        for top in reversed(range(0, n, SIDE))
        for columns in spans(top + SIDE, width)
    ]

    def run(strip: Strip) -> tuple[Strip, Outcome]:
        outcome = task(strip)
        advance(strip.last - strip.first)
        return strip, outcome

    with progress_bar(sum(strip.last - strip.first for strip in strips), label) as advance:
        for wave in spans(len(strips), WAVE):
            yield from mapper(n, work)(run, strips[wave])


def summed_over_strips(
    add: Callable[..., None], x: Layout, work: int, count: int, label: str | None = None
) -> Array:
    """Twice the `count` sums that `add(strip, scratch, out)` makes of the lower triangle."""

    def task(strip: Strip) -> Array:
        out = np.zeros(count)
        add(strip, scratch(), out)
        return out

    return 2 * sum(out for _, out in over_strips(task, x, work, label))

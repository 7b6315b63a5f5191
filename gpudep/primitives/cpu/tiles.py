"""Tiles that are computed and summed while they are in cache."""

import math
from typing import Any

import numpy as np

from gpudep.primitives import tiles
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.distances import PANEL, fill_distances
from gpudep.primitives.dispatch import registered
from gpudep.primitives.tiles import KERNELS, Shifted
from gpudep.runtime.arrays import Array
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread

SIDE = 64
TASK_PAIRS = 1 << 26  # counted once per coordinate
WAVE_BYTES = 32 << 20  # partial sums that wait to be added in a fixed order
LN2_HIGH, LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
EXPM1_SERIES = np.array([1 / math.factorial(power) for power in range(1, 13)])

Layout = tuple[Array, Array, Array, int, int, float]


def _layout(matrix: Shifted, index: Array) -> Layout:
    """Each resample's points as rows and as panels, padded to whole tiles, and their measure."""
    count, n = index.shape
    index = np.pad(index, ((0, 0), (0, -n % SIDE)))
    rows = matrix.d.points.take(index, axis=0)
    panels = rows.reshape(count, -1, PANEL, rows.shape[2]).transpose(0, 1, 3, 2)
    measure = matrix.norm or 0, KERNELS.index(matrix.d.kernel), float(matrix.d.bandwidth)
    return rows, np.ascontiguousarray(panels), matrix.effects.take(index), *measure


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


@tight_loop
def _fill(layout: Layout, resample: Any, top: int, left: int, tile: Array) -> None:
    """The dissimilarities in one tile."""
    rows, panels, _, norm, kernel, bandwidth = layout
    squared = kernel == 1 and norm == 0  # a Gaussian needs no square root
    columns = panels[resample, left // PANEL : (left + SIDE) // PANEL]
    fill_distances(rows[resample, top : top + SIDE], columns, 1 if squared else norm, tile, tile[0])
    if kernel:
        rate = simd.splat(min(1 / bandwidth, 1e300))
        factor = simd.splat(0.5) * rate
        for at in range(0, SIDE * SIDE, simd.LANES):
            u = simd.load(tile, at) * rate
            if kernel == 1:
                u = u * (factor if squared else simd.splat(0.5) * u)
            simd.store(tile, at, _one_minus_exp(u))


@tight_loop
def _fill_shifted(layout: Layout, top: int, left: int, n: int, tile: Array) -> None:
    """The shifted matrix in one tile, with zeros except below the diagonal."""
    _fill(layout, np.int64(0), top, left, tile)  # a literal 0 would compile it again
    effects = layout[2]
    for i in range(SIDE):
        effect = simd.splat(effects[0, top + i])
        for j in range(0, SIDE, simd.LANES):
            shifted = simd.load(tile, i * SIDE + j) - simd.load(effects, left + j) - effect
            simd.store(tile, i * SIDE + j, shifted)
        for j in range(0 if top + i >= n else i if top == left else SIDE, SIDE):
            tile[i, j] = 0.0


@tight_loop
def _add_sums(
    x: Layout, y: Layout, both: bool, weights: Array, n: int, top: int, first: int, last: int,
    scratch: Array, of_rows: Array, of_columns: Array, products: Array,
) -> None:  # fmt: skip
    """One strip of tiles. Rows' sums are kept a lane apart, and added up by the caller."""
    a, b, width = scratch[0], scratch[int(both)], last - first
    for left in range(first, last, SIDE):
        _fill_shifted(x, top, left, n, a)
        if both:
            _fill_shifted(y, top, left, n, b)
        for i in range(SIDE):
            down = simd.splat(weights[top + i])
            sum_a = sum_b = aa = ab = bb = simd.splat(0.0)
            for j in range(0, SIDE, simd.LANES):
                u, v = simd.load(a, i * SIDE + j), simd.load(b, i * SIDE + j)
                across, at = simd.load(weights, left + j), left - first + j
                wu, wv = across * u, across * v
                sum_a, sum_b, aa, ab, bb = (
                    sum_a + wu,
                    sum_b + wv,
                    aa + wu * u,
                    ab + wu * v,
                    bb + wv * v,
                )
                simd.store(of_columns, at, simd.load(of_columns, at) + down * u)
                simd.store(of_columns, width + at, simd.load(of_columns, width + at) + down * v)
            _add(of_rows, i, sum_a)
            _add(of_rows, SIDE + i, sum_b)
            _add(products, i, down * aa)
            _add(products, SIDE + i, down * ab)
            _add(products, 2 * SIDE + i, down * bb)


@inline
def _add(sums: Array, slot: int, value: Any) -> None:
    simd.store(sums, slot * simd.LANES, simd.load(sums, slot * simd.LANES) + value)


@tight_loop
def _add_permuted(
    x: Layout, y: Layout, n: int, top: int, first: int, last: int, scratch: Array, out: Array
) -> None:
    a, b, effects = scratch[0], scratch[1], y[2]
    for left in range(first, last, SIDE):
        _fill_shifted(x, top, left, n, a)
        for resample in range(len(out)):
            _fill(y, resample, top, left, b)
            total, columns = simd.splat(0.0), resample * effects.shape[1] + left
            for i in range(SIDE):
                effect, row = simd.splat(effects[resample, top + i]), simd.splat(0.0)
                for j in range(0, SIDE, simd.LANES):
                    shifted = simd.load(b, i * SIDE + j) - simd.load(effects, columns + j) - effect
                    row = row + simd.load(a, i * SIDE + j) * shifted
                total = total + row
            out[resample] += simd.lane_sum(total)


def _strips(n: int, work_per_pair: int) -> list[tuple[int, int, int]]:
    """The lower triangle as (top row, first column, last column). Only the shape decides it."""
    width = SIDE * max(1, TASK_PAIRS // (SIDE * SIDE * work_per_pair))
    tops = reversed(range(0, n, SIDE))
    return [(top, part.start, part.stop) for top in tops for part in spans(top + SIDE, width)]


def _scratch() -> Array:
    """Two tiles that start on a cache line."""
    space = np.empty(2 * SIDE * SIDE + 8)
    return space[-space.ctypes.data // 8 % 8 :][: 2 * SIDE * SIDE].reshape(2, SIDE, SIDE)


def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> Any:
    if any(matrix.norm is None for matrix in matrices):
        return registered["pair_sums"](weights, matrices)
    n, k = len(weights), len(matrices)
    layouts = [_layout(matrix, np.arange(n)[None, :]) for matrix in matrices]
    weights = np.pad(weights, (0, -n % SIDE))
    sums, products = np.zeros((2, len(weights))), []

    def strip(where: tuple[int, int, int]) -> tuple[Array, ...]:
        lanes, of_columns = np.zeros((5, SIDE, simd.LANES)), np.zeros((2, where[2] - where[1]))
        outputs = lanes[:2], of_columns, lanes[2:]
        _add_sums(layouts[0], layouts[-1], k == 2, weights, n, *where, _scratch(), *outputs)
        advance(where[2] - where[1])
        return lanes[:2].sum(axis=2), of_columns, lanes[2:].sum(axis=(1, 2))

    strips = _strips(n, sum(10 + matrix.d.points.shape[1] for matrix in matrices))
    widths = [last - first for _, first, last in strips]
    with progress_bar(sum(widths), tiles.LABEL) as advance:
        for wave in spans(len(strips), WAVE_BYTES // (16 * max(widths) + 2048)):
            parts = spread(strip, strips[wave]) if n > 4 * SIDE else map(strip, strips[wave])
            for (top, first, last), part in zip(strips[wave], parts, strict=True):
                sums[:, top : top + SIDE] += part[0]
                sums[:, first:last] += part[1]
                products.append(part[2])
    aa, ab, bb = (2 * math.fsum(column) for column in zip(*products, strict=True))
    return sums[:k, :n], np.array([[aa, ab], [ab, bb]])[:k, :k]


def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    if a.norm is None or b.norm is None:
        return registered["permuted_pair_sums"](index, a, b)
    count, n = index.shape
    x, y = _layout(a, np.arange(n)[None, :]), _layout(b, index)

    def strip(where: tuple[int, int, int]) -> Array:
        out = np.zeros(count)
        _add_permuted(x, y, n, *where, _scratch(), out)
        return out

    strips = _strips(n, 10 + x[0].shape[2] + count * (10 + y[0].shape[2]))
    waves = spans(len(strips), WAVE_BYTES // (8 * count + 128))
    return 2 * sum(np.stack(spread(strip, strips[wave]), axis=1).sum(axis=1) for wave in waves)


@tight_loop
def _add_subsets(
    x: Layout, words: Array, own: Array, top: int, first: int, last: int, scratch: Array, out: Array
) -> None:
    """Each four rows are summed in all sixteen ways, so that four bits pick a sum ready made."""
    tile, table = scratch[0], scratch[1]
    for left in range(first, last, SIDE):
        _fill_shifted(x, top, left, len(own), tile)
        for i in range(min(SIDE, len(own) - top) if left == top else 0):
            tile[i, i] = own[top + i] / 2
        for j in range(0, SIDE, 16):
            for four in range(16):
                for at in range(256 * four, 256 * four + 16, simd.LANES):
                    simd.store(table, at, simd.splat(0.0))
                    for bit in range(4):
                        row = simd.load(tile, (4 * four + bit) * SIDE + j + at % 16)
                        for way in range(at, at + (16 << bit), 16):
                            simd.store(table, way + (16 << bit), simd.load(table, way) + row)
            for resample in range(len(out)):
                rows, low, high = words[top // SIDE, resample], simd.splat(0.0), simd.splat(0.0)
                for four in range(16):
                    at = 256 * four + 16 * ((rows >> 4 * four) & 15)
                    low, high = low + simd.load(table, at), high + simd.load(table, at + 8)
                columns = words[left // SIDE, resample] >> j
                chosen = simd.masked(low, columns) + simd.masked(high, columns >> 8)
                out[resample] += simd.lane_sum(chosen)


def subset_sums(members: Array, a: Shifted, own: Array) -> Array:
    if a.norm is None:
        return registered["subset_sums"](members, a, own)
    (count, n), own = members.shape, np.ascontiguousarray(own)
    x, bits = _layout(a, np.arange(n)[None, :]), np.packbits(members, axis=1, bitorder="little")
    words = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view("<i8").T.astype(np.int64, "C")

    def strip(where: tuple[int, int, int]) -> Array:
        out = np.zeros(count)
        _add_subsets(x, words, own, *where, _scratch(), out)
        return out

    strips = _strips(n, 10 + x[0].shape[2] + count // 8)
    waves = spans(len(strips), WAVE_BYTES // (8 * count + 128))
    return 2 * sum(np.stack(spread(strip, strips[wave]), axis=1).sum(axis=1) for wave in waves)

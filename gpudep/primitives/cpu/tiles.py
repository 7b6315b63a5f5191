"""Tiles that are computed and summed while they are in cache."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.cpu import filling, simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.filling import SIDE, Layout, Strip, fill, fill_lower, laid_out
from gpudep.primitives.dispatch import registered
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import Array

SCIPY_WORK = 500  # of one of its distances, as in `Layout.work`


class StripSums(NamedTuple):
    """Of two matrices a and b. A last axis of 8 holds a vector whose lanes are yet to be added."""

    rows: Array  # (2, 64, 8)
    columns: Array  # (2, width)
    products: Array  # (3, 64, 8): aa, ab and bb in each row


@inline
def _add(sums: Array, at: int, value: Any) -> None:
    simd.store(sums, at, simd.load(sums, at) + value)


@tight_loop
def _add_sums(
    x: Layout, y: Layout, both: bool, weights: Array, strip: Strip, scratch: Array, out: StripSums
) -> None:
    """Unless `both`, y is x."""
    x_tile = scratch[0]
    y_tile = scratch[int(both)]
    width = strip.last - strip.first
    for left in range(strip.first, strip.last, SIDE):
        fill_lower(x, strip.top, left, x_tile)
        if both:
            fill_lower(y, strip.top, left, y_tile)
        for i in range(SIDE):
            row_weight = simd.splat(weights[strip.top + i])
            sum_a = sum_b = aa = ab = bb = simd.splat(0.0)
            for j in range(0, SIDE, simd.LANES):
                a = simd.load(x_tile, i * SIDE + j)
                b = simd.load(y_tile, i * SIDE + j)
                column_weights = simd.load(weights, left + j)
                weighted_a = column_weights * a
                weighted_b = column_weights * b
                sum_a = sum_a + weighted_a
                sum_b = sum_b + weighted_b
                aa = aa + weighted_a * a
                ab = ab + weighted_a * b
                bb = bb + weighted_b * b
                column = left - strip.first + j
                _add(out.columns, column, row_weight * a)
                _add(out.columns, width + column, row_weight * b)
            _add(out.rows, i * simd.LANES, sum_a)
            _add(out.rows, (SIDE + i) * simd.LANES, sum_b)
            _add(out.products, i * simd.LANES, row_weight * aa)
            _add(out.products, (SIDE + i) * simd.LANES, row_weight * ab)
            _add(out.products, (2 * SIDE + i) * simd.LANES, row_weight * bb)


def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> Any:
    if not filling.can_fill(*matrices):
        return registered["pair_sums"](weights, matrices)
    n = len(weights)
    count = len(matrices)
    layouts = [laid_out(matrix) for matrix in matrices]
    weights = simd.padded(weights, SIDE, np.float64)

    def task(strip: Strip) -> StripSums:
        out = StripSums(
            rows=np.zeros((2, SIDE, simd.LANES)),
            columns=np.zeros((2, strip.last - strip.first)),
            products=np.zeros((3, SIDE, simd.LANES)),
        )
        _add_sums(layouts[0], layouts[-1], count == 2, weights, strip, filling.scratch(), out)
        return out

    sums = np.zeros((2, len(weights)))
    products = []
    work = sum(layout.work for layout in layouts)
    for strip, found in filling.over_strips(task, layouts[0], work, LABEL):
        sums[:, strip.top : strip.top + SIDE] += found.rows.sum(axis=2)
        sums[:, strip.first : strip.last] += found.columns
        products.append(found.products.sum(axis=(1, 2)))
    aa, ab, bb = (2 * math.fsum(column) for column in zip(*products, strict=True))
    return sums[:count, :n], np.array([[aa, ab], [ab, bb]])[:count, :count]


@tight_loop
def _add_tile(y: Layout, top: int, left: int, scratch: Array, out: Array) -> None:
    """The products of x's tile, which is first in `scratch`, with y's in each of its orders."""
    x_tile = scratch[0]
    y_tile = scratch[1]
    for resample in range(len(out)):
        fill(y, resample, top, left, y_tile)
        total = simd.splat(0.0)
        columns = resample * y.effects.shape[1] + left
        for i in range(SIDE):
            effect = simd.splat(y.effects[resample, top + i])
            row = simd.splat(0.0)
            for j in range(0, SIDE, simd.LANES):
                b = simd.load(y_tile, i * SIDE + j) - simd.load(y.effects, columns + j) - effect
                row = row + simd.load(x_tile, i * SIDE + j) * b
            total = total + row
        out[resample] += simd.lane_sum(total)


@tight_loop
def _add_permuted(x: Layout, y: Layout, strip: Strip, scratch: Array, out: Array) -> None:
    for left in range(strip.first, strip.last, SIDE):
        fill_lower(x, strip.top, left, scratch[0])
        _add_tile(y, strip.top, left, scratch, out)


def _add_permuted_by_scipy(a: Shifted, y: Layout, strip: Strip, scratch: Array, out: Array) -> None:
    """The same for an x under one of SciPy's metrics. The resamples share its tiles."""
    rows = slice(strip.top, strip.top + SIDE)
    block = a.block(rows, slice(strip.first, strip.last))
    block = np.tril(block, strip.top - strip.first - 1)  # below the whole matrix's diagonal
    for left in range(strip.first, strip.last, SIDE):
        tile = block[:, left - strip.first :][:, :SIDE]
        height, width = tile.shape
        scratch[0] = 0.0
        scratch[0, :height, :width] = tile
        _add_tile(y, strip.top, left, scratch, out)


def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    if not filling.can_fill(b):
        return registered["permuted_pair_sums"](index, a, b)
    count = len(index)
    y = laid_out(b, index)
    if not filling.can_fill(a):
        work = SCIPY_WORK + count * y.work
        return filling.summed_over_strips(partial(_add_permuted_by_scipy, a, y), y, work, count)
    x = laid_out(a)
    work = x.work + count * y.work
    return filling.summed_over_strips(partial(_add_permuted, x, y), x, work, count)

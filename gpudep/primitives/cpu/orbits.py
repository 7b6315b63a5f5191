"""The transforms as operations on whole rows of a tile, with a transposition between its sides.

An orbit of 64 takes the fast Walsh-Hadamard transform, and smaller ones a matrix product. That is
real too: of two conjugate frequencies, the first slot holds the real part and the second the
imaginary part.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.cpu import filling, simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.filling import SIDE, Layout, Strip, fill_shifted
from gpudep.primitives.dispatch import registered
from gpudep.primitives.orbits import Tiles, action, is_binary
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import Array


class RealActions(NamedTuple):
    """For each size of orbit in use, along the first axis, its `Action` in real arithmetic."""

    size: Array
    shifts: Array  # their number
    transform: Array  # (64, 64)
    characters: Array  # (64, 64)
    slots: Array  # (3, 64): the slot of each frequency's real part, imaginary part, and conjugate
    signs: Array  # (64,): 1 for a real part, -1 for an imaginary one, 0 for a real frequency


class ShiftedTiles(NamedTuple):
    """The arguments of `orbit_sums`, other than the matrices."""

    actions: RealActions
    action_of: Array  # (tiles,)
    filled: Array  # (tiles,)
    shifts: Array  # (tiles, B)
    diagonal: bool


@cache
def _real_action(size: int) -> RealActions:
    partners, transform, characters = action(size)
    slot = np.arange(SIDE)
    is_real = is_binary(size) | (slot >= partners.shape[1])
    conjugate = np.where(is_real, slot, slot - slot % size + -slot % size)
    signs = np.sign(conjugate - slot) * 1.0
    real = np.minimum(slot, conjugate)
    return RealActions(
        size=size,
        shifts=len(partners),
        transform=np.where(signs[:, None] < 0, transform[real].imag, transform.real),
        characters=np.where(signs < 0, characters.imag, characters.real) * size * (1 + abs(signs)),
        slots=np.array([real, np.maximum(slot, conjugate), conjugate], dtype=np.uint8),
        signs=signs,
    )


@inline
def _load_four(tile: Array, at: int, step: int) -> Any:
    first_two = simd.load(tile, at), simd.load(tile, at + step)
    return *first_two, simd.load(tile, at + 2 * step), simd.load(tile, at + 3 * step)


@inline
def _load(tile: Array, at: int, step: int) -> Any:
    """Eight vectors that lie `step` apart. In a tuple they stay in registers."""
    return _load_four(tile, at, step) + _load_four(tile, at + 4 * step, step)


@inline
def _store(tile: Array, at: int, step: int, vectors: Any) -> None:
    for k in range(8):
        simd.store(tile, at + k * step, vectors[k])


@tight_loop
def _walsh(tile: Array) -> None:
    """Transform the rows: each eight neighbours, and then each eight that lie eight apart."""
    for stride in (1, 8):
        for group in range(8):
            start = SIDE * (8 * group if stride == 1 else group)
            for at in range(start, start + SIDE, simd.LANES):
                rows = _load(tile, at, SIDE * stride)
                for _ in range(3):
                    a, b, c, d, e, f, g, h = rows
                    rows = a + b, c + d, e + f, g + h, a - b, c - d, e - f, g - h
                _store(tile, at, SIDE * stride, rows)


@inline
def _zipped(vectors: Any) -> Any:
    """Interleave each of the first four vectors with its like among the last four."""
    a, b, c, d, e, f, g, h = vectors
    upper = simd.zip_low(a, e), simd.zip_high(a, e), simd.zip_low(b, f), simd.zip_high(b, f)
    lower = simd.zip_low(c, g), simd.zip_high(c, g), simd.zip_low(d, h), simd.zip_high(d, h)
    return upper + lower


@tight_loop
def _transpose(tile: Array) -> None:
    for i in range(0, SIDE, 8):
        for j in range(0, i + 8, 8):
            lower = _load(tile, i * SIDE + j, SIDE)
            upper = _load(tile, j * SIDE + i, SIDE)
            for _ in range(3):  # which transposes eight vectors of eight
                lower = _zipped(lower)
                upper = _zipped(upper)
            _store(tile, j * SIDE + i, SIDE, lower)
            _store(tile, i * SIDE + j, SIDE, upper)


@inline
def _add_scaled(totals: Any, weight: Any, vectors: Any) -> Any:
    a, b, c, d = vectors
    first_two = totals[0] + weight * a, totals[1] + weight * b
    return *first_two, totals[2] + weight * c, totals[3] + weight * d


@tight_loop
def _combine(out: Array, weights: Array, rows: Any, run: Any, tile: Array) -> None:
    """The first `rows` of `weights @ tile`, for weights in diagonal blocks of side `run`."""
    zero = simd.splat(0.0)
    for i in range(rows):
        left = right = (zero, zero, zero, zero)
        for j in range(i - i % run, min(i - i % run + run, SIDE)):
            weight = simd.splat(weights[i, j])
            left = _add_scaled(left, weight, _load_four(tile, j * SIDE, simd.LANES))
            right = _add_scaled(right, weight, _load_four(tile, j * SIDE + SIDE // 2, simd.LANES))
        _store(out, i * SIDE, simd.LANES, left + right)


@tight_loop
def _transform(
    tile: Array, spare: Array, actions: RealActions, first: int, second: int, to_shifts: bool
) -> Any:
    """Transform the rows by one action, transpose, and transform the rows by the other.

    It goes from slots to frequencies, or from those `to_shifts`. Returns the new tile and spare.
    """
    for side in range(2):
        k = second if side else first
        if side:
            _transpose(tile)
        if actions.size[k] == SIDE:
            _walsh(tile)
            continue
        if to_shifts:
            _combine(spare, actions.characters[k], actions.shifts[k], np.int64(SIDE), tile)
        else:
            _combine(spare, actions.transform[k], np.int64(SIDE), actions.size[k], tile)
        tile, spare = spare, tile
    return tile, spare


@inline
def _row_product(a: Array, i: int, b: Array, k: int, slots: Array, signs: Array, j: int) -> Any:
    """Eight entries, from j on, of the conjugate of a's row at i times b's row at k."""
    real = simd.gather(a, i, slots, j)
    imaginary = simd.gather(a, i, slots, SIDE + j)
    crossed = simd.load(signs, j) * simd.gather(b, k, slots, 2 * SIDE + j)
    return real * simd.load(b, k + j) + imaginary * crossed


@tight_loop
def _conjugate_product(
    out: Array, a: Array, b: Array, actions: RealActions, down: int, across: int
) -> None:
    """The conjugate of a times b, entry by entry."""
    slots = actions.slots[across]
    signs = actions.signs[across]
    for i in range(SIDE):
        real = actions.slots[down, 0, i] * SIDE
        imaginary = actions.slots[down, 1, i] * SIDE
        conjugate = actions.slots[down, 2, i] * SIDE
        sign = simd.splat(actions.signs[down, i])
        for j in range(0, SIDE, simd.LANES):
            first = _row_product(a, real, b, i * SIDE, slots, signs, j)
            second = _row_product(a, imaginary, b, conjugate, slots, signs, j)
            simd.store(out, i * SIDE + j, first + sign * second)


@tight_loop
def _add_orbits(
    x: Layout, y: Layout, tiles: ShiftedTiles, strip: Strip, scratch: Array, out: Array
) -> None:
    actions, action_of, filled, shifts, diagonal = tiles
    row = strip.top // SIDE
    for column in range(strip.first // SIDE, strip.last // SIDE):
        a = scratch[0]
        b = scratch[1]
        spare = scratch[2]
        down = action_of[row]
        across = action_of[column]
        fill_shifted(x, strip.top, column * SIDE, a)
        for i in range(SIDE):
            for j in range(filled[column] if i < filled[row] else 0, SIDE):
                a[i, j] = 0.0
            if row == column and not diagonal:
                a[i, i] = 0.0
        a, spare = _transform(a, spare, actions, down, across, False)
        fill_shifted(y, strip.top, column * SIDE, b)
        b, spare = _transform(b, spare, actions, down, across, False)

        size = actions.size[down] * actions.size[across]
        if size & (size - 1) == 0:  # both orbits are binary, so their transforms are real
            for at in range(0, SIDE * SIDE, simd.LANES):
                simd.store(b, at, simd.load(a, at) * simd.load(b, at))
        else:
            _conjugate_product(spare, a, b, actions, across, down)
            b = spare
        table, _ = _transform(b, a, actions, across, down, True)
        scale = (0.5 if row == column else 1.0) / size
        for resample in range(len(out)):
            out[resample] += scale * table[shifts[row, resample], shifts[column, resample]]


def orbit_sums(
    shifts: Array, tiles: Tiles, index: Array, a: Shifted, b: Shifted, diagonal: bool
) -> Array:
    if not filling.can_fill(a, b):
        return registered["orbit_sums"](shifts, tiles, index, a, b, diagonal)
    x = filling.laid_out(a, index[:1])
    y = filling.laid_out(b, index[1:])
    count = shifts.shape[1]
    sizes, action_of = np.unique(tiles.sizes, return_inverse=True)
    fields = zip(*map(_real_action, sizes.tolist()), strict=True)
    actions = RealActions(*map(np.array, fields))
    shifts = np.ascontiguousarray(shifts)
    shifted = ShiftedTiles(actions, action_of, np.array(tiles.filled), shifts, diagonal)
    work = x.work + y.work + 30 + count // 200  # with the transforms and the look-ups
    return filling.summed_over_strips(partial(_add_orbits, x, y, shifted), x, work, count, LABEL)

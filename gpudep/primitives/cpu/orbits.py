"""The transforms as operations on whole rows of a tile, with a transposition between its sides.

Binary orbits take the fast Walsh-Hadamard transform. Cycles take real arithmetic too: of two
conjugate frequencies, the first slot holds the real part and the second the imaginary part.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.cpu import filling, simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.filling import SIDE, Layout, Source, fill_shifted
from gpudep.primitives.orbits import Tiles, action, is_binary
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import Array

BITS = 6  # of a slot's number


class Kinds(NamedTuple):
    """For each size of orbit in use, along the first axis, its `Action` in real arithmetic."""

    size: Array
    bits: Array  # of a binary size, and -1 for a cycle
    shifts: Array  # their number
    frequencies: Array  # (64,)
    transform: Array  # (64, 64)
    characters: Array  # (64, 64)
    slots: Array  # (3, 64): the slot of each frequency's real part, imaginary part, and conjugate
    signs: Array  # (64,): 1 for a real part, -1 for an imaginary one, 0 for a real frequency


@cache
def _kind(size: int) -> Kinds:
    partners, frequencies, transform, characters = action(size)
    slot = np.arange(SIDE)
    used = len(frequencies)
    other = np.where(is_binary(size) | (slot >= used), slot, slot - slot % size + -slot % size)
    signs = np.sign(other - slot) * 1.0
    real = np.minimum(slot, other)
    return Kinds(
        size,
        size.bit_length() - 1 if is_binary(size) else -1,
        len(partners),
        np.pad(frequencies, (0, SIDE - used)),
        np.where(signs[:, None] < 0, transform[real].imag, transform.real),
        np.where(signs < 0, characters.imag, characters.real) * size * (1 + abs(signs)),
        np.array([real, np.maximum(slot, other), other], dtype=np.uint8),
        signs,
    )


@inline
def _load(tile: Array, at: int, step: int) -> Any:
    return (
        simd.load(tile, at), simd.load(tile, at + step),
        simd.load(tile, at + 2 * step), simd.load(tile, at + 3 * step),
        simd.load(tile, at + 4 * step), simd.load(tile, at + 5 * step),
        simd.load(tile, at + 6 * step), simd.load(tile, at + 7 * step),
    )  # fmt: skip


@inline
def _store(tile: Array, at: int, step: int, vectors: Any) -> None:
    for k in range(8):
        simd.store(tile, at + k * step, vectors[k])


@tight_loop
def _butterflies(tile: Array, stride: int, bits: int) -> None:
    """Up to three stages of the transform, on each eight rows that lie `stride` apart."""
    for group in range(8):
        start = SIDE * (8 * group if stride == 1 else group)
        for at in range(start, start + SIDE, simd.LANES):
            a, b, c, d, e, f, g, h = _load(tile, at, SIDE * stride)
            a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
            if bits > 1:
                a, b, c, d, e, f, g, h = a + c, b + d, a - c, b - d, e + g, f + h, e - g, f - h
            if bits > 2:
                a, b, c, d, e, f, g, h = a + e, b + f, c + g, d + h, a - e, b - f, c - g, d - h
            _store(tile, at, SIDE * stride, (a, b, c, d, e, f, g, h))


@inline
def _walsh(tile: Array, bits: int) -> None:
    for done in range(0, bits, 3):
        _butterflies(tile, 1 << done, bits - done)


@inline
def _zipped(vectors: Any) -> Any:
    a, b, c, d, e, f, g, h = vectors
    return (
        simd.zip_low(a, e), simd.zip_high(a, e), simd.zip_low(b, f), simd.zip_high(b, f),
        simd.zip_low(c, g), simd.zip_high(c, g), simd.zip_low(d, h), simd.zip_high(d, h),
    )  # fmt: skip


@tight_loop
def _transpose(tile: Array) -> None:
    for i in range(0, SIDE, 8):
        for j in range(0, i + 8, 8):
            lower, upper = _load(tile, i * SIDE + j, SIDE), _load(tile, j * SIDE + i, SIDE)
            for _ in range(3):
                lower, upper = _zipped(lower), _zipped(upper)
            _store(tile, j * SIDE + i, SIDE, lower)
            _store(tile, i * SIDE + j, SIDE, upper)


@tight_loop
def _combine(out: Array, weights: Array, rows: Any, run: Any, tile: Array) -> None:
    """The first `rows` of `weights @ tile`, for weights in diagonal blocks of side `run`."""
    for i in range(rows):
        a = b = c = d = e = f = g = h = simd.splat(0.0)
        for j in range(i - i % run, min(i - i % run + run, SIDE)):
            w, row = simd.splat(weights[i, j]), _load(tile, j * SIDE, simd.LANES)
            a, b, c, d = a + w * row[0], b + w * row[1], c + w * row[2], d + w * row[3]
            e, f, g, h = e + w * row[4], f + w * row[5], g + w * row[6], h + w * row[7]
        _store(out, i * SIDE, simd.LANES, (a, b, c, d, e, f, g, h))


@tight_loop
def _to_frequencies(tile: Array, spare: Array, kinds: Kinds, k: int) -> Any:
    """Transform each orbit's rows. Like the next function, it returns the new tile and spare."""
    if kinds.bits[k] >= 0:
        _walsh(tile, kinds.bits[k])
        return tile, spare
    _combine(spare, kinds.transform[k], np.int64(SIDE), kinds.size[k], tile)
    return spare, tile


@tight_loop
def _to_shifts(tile: Array, spare: Array, kinds: Kinds, k: int) -> Any:
    if kinds.bits[k] < 0:
        _combine(spare, kinds.characters[k], kinds.shifts[k], np.int64(SIDE), tile)
        return spare, tile
    if kinds.bits[k] < BITS:  # add up the rows of each frequency
        for at in range(0, SIDE * SIDE, simd.LANES):
            simd.store(spare, at, simd.splat(0.0))
        for i in range(SIDE):
            for j in range(0, SIDE, simd.LANES):
                at = kinds.frequencies[k, i] * SIDE + j
                simd.store(spare, at, simd.load(spare, at) + simd.load(tile, i * SIDE + j))
        tile, spare = spare, tile
    _walsh(tile, BITS)
    return tile, spare


@tight_loop
def _spectrum(tile: Array, spare: Array, kinds: Kinds, down: int, across: int) -> Any:
    """The transform of both sides, transposed."""
    tile, spare = _to_frequencies(tile, spare, kinds, down)
    _transpose(tile)
    return _to_frequencies(tile, spare, kinds, across)


@inline
def _row_product(a: Array, i: int, b: Array, k: int, slots: Array, signs: Array, j: int) -> Any:
    """Eight entries of the conjugate of a's row i times b's row k."""
    real, imaginary = simd.gather(a, i, slots, j), simd.gather(a, i, slots, SIDE + j)
    crossed = simd.load(signs, j) * simd.gather(b, k, slots, 2 * SIDE + j)
    return real * simd.load(b, k + j) + imaginary * crossed


@tight_loop
def _conjugate_product(
    out: Array, a: Array, b: Array, kinds: Kinds, down: int, across: int
) -> None:
    rows, slots, signs = kinds.slots[down], kinds.slots[across], kinds.signs[across]
    for i in range(SIDE):
        real, imaginary, other = rows[0, i] * SIDE, rows[1, i] * SIDE, rows[2, i] * SIDE
        sign = simd.splat(kinds.signs[down, i])
        for j in range(0, SIDE, simd.LANES):
            first = _row_product(a, real, b, i * SIDE, slots, signs, j)
            second = _row_product(a, imaginary, b, other, slots, signs, j)
            simd.store(out, i * SIDE + j, first + sign * second)


@tight_loop
def _add_orbits(
    x: Layout, y: Layout, shifts: Array, kinds: Kinds, kind_of: Array, filled: Array,
    diagonal: bool, top: int, first: int, last: int, scratch: Array, out: Array,
) -> None:  # fmt: skip
    row = top // SIDE
    for column in range(first // SIDE, last // SIDE):
        a, b, spare = scratch[0], scratch[1], scratch[2]
        down = kind_of[row]
        across = kind_of[column]
        fill_shifted(x, top, column * SIDE, a)
        for i in range(SIDE):
            for j in range(filled[column] if i < filled[row] else 0, SIDE):
                a[i, j] = 0.0
            if row == column and not diagonal:
                a[i, i] = 0.0
        a, spare = _spectrum(a, spare, kinds, down, across)
        fill_shifted(y, top, column * SIDE, b)
        b, spare = _spectrum(b, spare, kinds, down, across)
        if min(kinds.bits[down], kinds.bits[across]) < 0:
            _conjugate_product(spare, a, b, kinds, across, down)
            b = spare
        else:
            for at in range(0, SIDE * SIDE, simd.LANES):
                simd.store(b, at, simd.load(a, at) * simd.load(b, at))
        b, a = _to_shifts(b, a, kinds, across)
        _transpose(b)
        b, a = _to_shifts(b, a, kinds, down)
        scale = (0.5 if row == column else 1.0) / (kinds.size[down] * kinds.size[across])
        for resample in range(len(out)):
            out[resample] += scale * b[shifts[row, resample], shifts[column, resample]]


def orbit_sums(
    shifts: Array, tiles: Tiles, index: Array, a: Shifted, b: Shifted, diagonal: bool
) -> Array:
    x = Source(a, index[:1])
    y = Source(b, index[1:])
    count = shifts.shape[1]
    sizes, kind_of = np.unique(tiles.sizes, return_inverse=True)
    kinds = Kinds(*map(np.array, zip(*map(_kind, sizes.tolist()), strict=True)))
    shape = np.ascontiguousarray(shifts), kinds, kind_of, np.array(tiles.filled), diagonal
    work = x.work + y.work + 30 + count // 200
    return filling.summed_over_strips(_add_orbits, (x, y), shape, work, count, LABEL)

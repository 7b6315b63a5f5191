"""The sum of products of two matrices under every shift within orbits, in one pass over the pairs.

Samples are laid out in tiles of 64 slots, each filled with orbits of one size. An orbit is a
commutative group: bits under XOR if its size is a power of two, and otherwise a cycle. A tile has
up to 64 shifts, which form a group too, and each shift moves every orbit in the tile.

Between two tiles, the sum of products as a function of their two shifts is a cross-correlation.
The Fourier transform turns that into an entrywise product, so a few transforms give the whole
table, and a resample looks up one entry for each two tiles.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace, on_cuda
from gpudep.runtime.groups import Codes
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import serial_blas, spans, spread

SLOTS = 64


def is_binary(size: Array) -> Array:
    return size & (size - 1) == 0


class Action(NamedTuple):
    """How a tile's shifts move orbits of one size. Slots beyond the last whole orbit are idle."""

    partners: Codes  # (shifts, slots): the slot whose y each slot takes
    transform: Array  # (64, 64): the Fourier transform of each orbit
    characters: Array  # (64, 64): each row's factor in each shift, over the orbits' size


def _vectors(radix: int, digits: int) -> Codes:
    """(radix ** digits, digits): every number, by its digits."""
    return np.arange(radix**digits)[:, None] // radix ** np.arange(digits) % radix


@cache
def action(size: int) -> Action:
    """Each orbit follows its own linear map of the shifts, so that orbits move independently."""
    # Items and shifts are vectors of digits, added without carrying.
    radix = 2 if is_binary(size) else size
    digits = size.bit_length() - 1 if is_binary(size) else 1
    items = _vectors(radix, digits)
    shifts = _vectors(radix, int(math.log(SLOTS + 0.5, radix)))
    places = radix ** np.arange(shifts.shape[1])
    # The legacy generator's stream is frozen. These maps fix seeded p-values.
    random = np.random.RandomState(0)
    maps = [np.eye(digits, dtype=np.intp)] if size == SLOTS else []
    while len(maps) < SLOTS // size:
        candidate = random.randint(radix, size=(digits, len(places)))
        if len(np.unique(items @ candidate % radix @ places)) == size:  # it reaches every shift
            maps.append(candidate)
    partners = [
        orbit * size + (items + (shifts @ linear.T)[:, None]) % radix @ places[:digits]
        for orbit, linear in enumerate(maps)
    ]
    # (slots, digits of a shift): the character of the shifts that each transformed row follows
    frequencies = np.concatenate([items @ linear % radix for linear in maps])
    roots = np.array([1.0, -1.0]) if radix == 2 else np.exp(2j * np.pi * np.arange(radix) / radix)

    def padded(matrix: Array) -> Array:
        return np.pad(matrix, [(0, SLOTS - length) for length in matrix.shape])

    transform = padded(np.kron(np.eye(len(maps)), roots[-items @ items.T % radix]))
    characters = padded(roots[shifts @ frequencies.T % radix] / size)
    return Action(np.hstack(partners), transform, characters)


class Tiles(NamedTuple):
    """Tiles of binary orbits come first, so that few blocks need complex arithmetic."""

    sizes: tuple[int, ...]  # of each tile's orbits
    filled: tuple[int, ...]  # how many of its slots hold samples


@primitive
def orbit_sums(
    shifts: Array, tiles: Tiles, index: Array, a: Shifted, b: Shifted, diagonal: bool
) -> Array:
    """(B,) sums over slots i and j of `a[index[0, i], index[0, j]] * b[index[1, k], index[1, l]]`.

    k and l are the partners of i and j in the `shifts` of their tiles, which is (tiles, B) uint8.
    `index` is (2, 64 tiles) int32. Terms with i = j count only with `diagonal`.
    """
    xp = namespace(index)
    device = device_of(index)
    step = 32 if on_cuda(index) else 4  # tiles along each side of a block
    bands = spans(len(tiles.sizes), step)

    @cache
    def matrices(sizes: tuple[int, ...]) -> list[Array]:
        """Some tiles' transforms and characters, each as (tiles, 64, 64)."""
        transforms = np.stack([action(size).transform for size in sizes])
        characters = np.stack([action(size).characters for size in sizes])
        return [beside(transforms, index), beside(characters, index)]

    occupied = beside(np.arange(SLOTS) < np.array(tiles.filled)[:, None], index, xp.float64)

    def block(down: slice, across: slice) -> Array:
        rows = index[:, SLOTS * down.start : SLOTS * down.stop]
        columns = index[:, SLOTS * across.start : SLOTS * across.stop]
        left, left_characters = matrices(tiles.sizes[down])
        right, right_characters = matrices(tiles.sizes[across])
        x = _entries(a, rows[0, :], columns[0, :])
        y = _entries(b, rows[1, :], columns[1, :])
        height, width = x.shape[:2]
        if down == across and not diagonal:
            same_tile = xp.eye(height, dtype=xp.float64, device=device)[:, :, None, None]
            x = x * (1 - same_tile * xp.eye(SLOTS, dtype=xp.float64, device=device))
        x_left = xp.conj(left) * occupied[down, None, :]
        x_right = xp.conj(right) * occupied[across, None, :]
        product = _both_sides(x_left, x, x_right) * _both_sides(left, y, right)
        # For each two tiles, the (64, 64) table of their sum by their two shifts
        tables = xp.reshape(xp.real(_both_sides(left_characters, product, right_characters)), (-1,))
        starts = xp.arange(height * width, dtype=xp.int32, device=device) * SLOTS**2
        cells = xp.astype(shifts[down, None, :], xp.int32) * SLOTS
        cells = cells + xp.reshape(starts, (height, width, 1))
        cells += xp.astype(shifts[across, :], xp.int32)
        advance(height * width)
        return xp.sum(lookup(tables, cells), axis=(0, 1)) * (1 if down == across else 2)

    total = xp.zeros(shifts.shape[1], dtype=xp.float64, device=device)
    with serial_blas(), progress_bar(len(tiles.sizes) ** 2 / 2, LABEL) as advance:
        for last, down in enumerate(bands):
            total += sum(spread(partial(block, down), bands[: last + 1]))
    return total


def _both_sides(left: Array, entries: Array, right: Array) -> Array:
    """Transform the rows and columns of (tiles down, tiles across, 64, 64) entries."""
    return left[:, None, :, :] @ (entries @ right.mT)


def _entries(matrix: Shifted, rows: Array, columns: Array) -> Array:
    """A block of the matrix, as (tiles down, tiles across, 64, 64)."""
    xp = namespace(rows)
    shape = (-1, SLOTS, columns.shape[0] // SLOTS, SLOTS)
    return xp.permute_dims(xp.reshape(matrix.between(rows, columns), shape), (0, 2, 1, 3))

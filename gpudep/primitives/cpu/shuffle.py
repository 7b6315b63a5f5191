"""The counter-based shuffle, a whole group at a time so that it vectorises."""

import math
from typing import Any

import numpy as np

from gpudep.primitives import shuffle
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.shuffle import GOLDEN, ROUND_PAIRS, SMALL_GROUP, Seed
from gpudep.runtime.arrays import Array

mix = inline(shuffle.mix)


@inline
def group_keys(seed: Seed, resample: int, group: int) -> Seed:
    key = mix(mix(resample ^ seed[0]) ^ group)
    return key, mix(mix(mix(group ^ seed[1]) ^ (resample >> 32)) + resample)


@inline
def draw(keys: Seed, step: int, value: Any, bound: Any) -> Any:
    return (mix(mix(keys[0] + step * GOLDEN) ^ keys[1] ^ value) * np.uint32(bound)) >> 32


@inline
def rectangle(size: int) -> tuple[int, int]:
    height = 2 * math.ceil(math.sqrt(size) / 2)
    return height, (size + height - 1) // height


@inline
def _turn(keys: Seed, step: int, moved: Any, fixed: Any, side: int) -> Any:
    """One Feistel round. In unsigned arithmetic the smaller candidate is the sum modulo `side`."""
    total = np.uint32(moved + draw(keys, step, fixed, side))
    return min(total, np.uint32(total - side))


@inline
def _swap(keys: Seed, step: int, item: Any) -> Any:
    other = draw(keys, step, 0, step + 1)
    swapped = other if item == step else item
    return step if item == other else swapped


@inline
def _shuffle_small(keys: Seed, size: int, items: Array) -> None:
    """Fisher-Yates, followed by every item at once. Those beyond `size` fill the vectors."""
    for i in range(SMALL_GROUP):
        items[i] = i
    for step in range(1, size):
        for i in range(SMALL_GROUP):
            items[i] = _swap(keys, step, items[i])


@inline
def _shuffle_rectangle(keys: Seed, size: int, rows: Array, columns: Array) -> None:
    """The Feistel network, which leaves in `rows` the cell that each cell goes to."""
    height, width = rectangle(size)
    for row in range(height):
        for column in range(width):
            cell = np.uint64(row * width + column)
            rows[cell] = row
            columns[cell] = column
    cells = (height * width + 63) // 64 * 64  # whole vectors; the excess is ignored
    for pair in range(ROUND_PAIRS):
        for i in range(cells):
            rows[i] = _turn(keys, 2 * pair, rows[i], columns[i], height)
            columns[i] = _turn(keys, 2 * pair + 1, columns[i], rows[i], width)
    for i in range(cells):
        rows[i] = rows[i] * width + columns[i]


@tight_loop
def _fill(bounds: Array, seed: Seed, first: int, out: Array, moves: Array, spare: Array) -> None:
    for b in range(out.shape[0]):
        for group in range(len(bounds) - 1):
            start = bounds[group]
            size = bounds[group + 1] - start
            keys = group_keys(seed, first + b, group)
            if size <= SMALL_GROUP:
                _shuffle_small(keys, size, moves)
            else:
                _shuffle_rectangle(keys, size, moves, spare)
            for i in range(size):
                item = moves[i]
                while item >= size:  # outside the group, so it moves again
                    item = moves[item]
                out[b, np.uint64(start + i)] = start + item


def shuffled_positions(bounds: Array, n: int, seed: Seed, first: int, count: int) -> Array:
    out = np.empty((count, n), dtype=np.int32)
    moves, spare = np.zeros((2, n + math.isqrt(n) + 128), dtype=np.uint32)
    _fill(bounds, seed, first, out, moves, spare)
    return out

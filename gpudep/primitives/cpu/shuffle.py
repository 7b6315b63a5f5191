"""The counter-based shuffle, a whole group at a time so that it vectorises."""

import math
from typing import Any

import numpy as np

from gpudep.primitives import shuffle
from gpudep.primitives.cpu.compiler import inline, loop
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
    return step if item == other else other if item == step else item


@loop
def _fill(bounds: Array, seed: Seed, first: int, out: Array, rows: Array, columns: Array) -> None:
    for b in range(out.shape[0]):
        for group in range(len(bounds) - 1):
            start, size = bounds[group], bounds[group + 1] - bounds[group]
            keys = group_keys(seed, first + b, group)
            if size <= SMALL_GROUP:
                for i in range(SMALL_GROUP):
                    rows[i] = i
                for step in range(1, size):
                    for i in range(SMALL_GROUP):
                        rows[i] = _swap(keys, step, rows[i])
                for i in range(size):
                    out[b, start + i] = start + rows[i]
                continue
            height, width = rectangle(size)
            for row in range(height):
                for column in range(width):
                    cell = np.uint64(row * width + column)
                    rows[cell], columns[cell] = row, column
            cells = (height * width + 63) // 64 * 64  # whole vectors; the excess is ignored
            for pair in range(ROUND_PAIRS):
                for i in range(cells):
                    rows[i] = _turn(keys, 2 * pair, rows[i], columns[i], height)
                    columns[i] = _turn(keys, 2 * pair + 1, columns[i], rows[i], width)
            for i in range(cells):
                rows[i] = rows[i] * width + columns[i]
            for i in range(size):
                item = rows[i]
                while item >= size:
                    item = rows[item]
                out[b, np.uint64(start + i)] = start + item


def shuffled_positions(bounds: Array, n: int, seed: Seed, first: int, count: int) -> Array:
    out = np.empty((count, n), dtype=np.int32)
    rows, columns = np.zeros((2, n + math.isqrt(n) + 128), dtype=np.uint32)
    _fill(bounds, seed, first, out, rows, columns)
    return out

"""Bins from two vector comparisons, and sums into tables that stay in the first-level cache."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudep.primitives.binned import BITS, MOST_BINS, STEP, Centres
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.runtime.arrays import Array

MASK = MOST_BINS - 1
CACHED_WORDS = 1 << 15  # of the first tile, while the permutations pass


@inline
def _below(table: Array, offset: Any, value: Any) -> Any:
    """How many of eight rising entries are below the value."""
    return trailing_zeros(np.int64(simd.greater_bits(value, simd.load(table, offset))) + 1)


@inline
def _bin(distance: float, coarse: Array, t: int, cuts: Array, centre: int) -> Any:
    value = simd.splat(distance)
    group = _below(coarse, t * coarse.shape[1], value)
    if coarse.shape[1] > 8:
        for more in range(8, coarse.shape[1], 8):
            group += _below(coarse, t * coarse.shape[1] + more, value)
    return 8 * group + _below(cuts, centre * cuts.shape[1] + 8 * group, value)


@loop
def _fill(tile: Any, centres: Any, codes: Array, by_column: bool, room: Any, out: Array) -> None:
    (distance, values), (cuts, means, per_step), (coarse, mean) = tile, centres, room
    height, width = out.shape
    for t in range(len(codes)):
        mean[t] = means[codes[t]]
        for group in range(cuts.shape[1] // 8):
            coarse[t, group] = cuts[codes[t], 8 * group + 7]
    for i in range(height):
        row, value, words = distance[i], values[i], out[i]
        if by_column:
            for j in range(width):
                words[j] = np.int64(np.rint((value[j] - mean[j]) * per_step)) << BITS
            for j in range(width):
                words[j] |= _bin(row[j], coarse, j, cuts, codes[j])
        else:
            centre, own = codes[i], mean[i]
            for j in range(width):
                words[j] = np.int64(np.rint((value[j] - own) * per_step)) << BITS
            for j in range(width):
                words[j] |= _bin(row[j], coarse, i, cuts, centre)


def binned_words(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    tile = tuple(np.require(part, requirements="CW") for part in (distance, values))
    cuts, out = np.ascontiguousarray(centres.cuts), np.empty(distance.shape, dtype=np.int64)
    room = np.full((len(codes), -(-cuts.shape[1] // 64) * 8), np.inf), np.empty(len(codes))
    per_step = 1 / (centres.size * STEP)
    _fill(tile, (cuts, centres.means, per_step), np.ascontiguousarray(codes), by_column, room, out)
    return out


@loop
def _add_by_bin(words: Array, shift: int, by_row: Array, by_column: Array) -> None:
    half = 1 << (shift - 1)
    for i in range(words.shape[0]):
        row, sums = words[i], by_row[i]
        for j in range(len(row)):
            value, k = (row[j] + half) >> shift, np.uint64(row[j] & MASK)
            sums[k] += value
            by_column[j, k] += value


def bin_sums(words: Array, bins: int, dropped: int) -> tuple[Array, Array]:
    by_row, by_column = (np.zeros((count, bins), dtype=np.int64) for count in words.shape)
    _add_by_bin(np.ascontiguousarray(words), BITS + dropped, by_row, by_column)
    return by_row, by_column


@inline
def _add(sums: Array, columns: int, a: int, b: int) -> None:
    sums[np.uint64((a & MASK) * columns + (b & MASK))] += float(a >> BITS) * float(b >> BITS)


@loop
def _add_aligned(a: Array, b: Array, columns: int, sums: Array) -> None:
    for i in range(len(a)):
        _add(sums, columns, a[i], b[i])


@loop
def _add_permuted(a: Array, b: Array, index: Array, columns: int, out: Array) -> None:
    n, m = len(a), len(b)
    height = max(CACHED_WORDS // n, 1)
    for first in range(0, n, height):
        for t in range(len(index)):
            order, sums = index[t], out[t]
            for i in range(first, min(first + height, n)):
                left, right, upcoming = a[i], b[order[i]], order[min(i + 1, n - 1)] * m
                for group in range(n >> 3):
                    simd.prefetch(b, upcoming + min(8 * group, m))
                    for lane in range(8):
                        j = np.uint64(8 * group + lane)
                        _add(sums, columns, left[j], right[np.uint32(order[j])])
                for rest in range(n & ~7, n):
                    _add(sums, columns, left[rest], right[order[rest]])


def pair_histograms(a: Array, b: Array, index: Array | None, shape: tuple[int, int]) -> Array:
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    out = np.zeros((1 if index is None else len(index), shape[0] * shape[1]))
    if index is None:
        _add_aligned(a.ravel(), b.ravel(), shape[1], out[0])
    else:
        _add_permuted(a, b, np.ascontiguousarray(index), shape[1], out)
    out *= STEP * STEP
    return out.reshape(-1, *shape)

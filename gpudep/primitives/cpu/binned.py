"""Bins from two vector comparisons, and sums into tables that stay in the first-level cache."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudep.primitives.binned import BITS, MOST_BINS, STEP, Centres
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.cpu.permuted_words import add_permuted
from gpudep.runtime.arrays import Array

MASK = MOST_BINS - 1
STRIP = 32  # rows and columns whose cuts are in cache together


@inline
def _below(cuts: Array, offset: Any, distance: float) -> Any:
    """How many of eight rising cuts are below the distance."""
    bits = simd.greater_bits(simd.splat(distance), simd.load(cuts, offset))
    return trailing_zeros(np.int64(bits) + 1)


@inline
def _groups(a: float, b: float, c: float, d: float, distance: float) -> int:
    """The bins below the distance, in four rising groups of eight that end at a, b, c and d."""
    low = 16 if b < distance else 8 if a < distance else 0
    return 32 if d < distance else 24 if c < distance else low


@loop
def _fill_rows(distance: Array, values: Array, centres: Any, coarse: Array, out: Array) -> None:
    (cuts, means, per_step), width = centres, out.shape[1]
    for i in range(len(out)):
        row, value, words, own, mean = distance[i], values[i], out[i], cuts[i], means[i]
        for j in range(width):
            words[j] = np.int64(np.rint((value[j] - mean) * per_step)) << BITS
        for first in range(0, len(coarse), 4):
            c = coarse[first, i], coarse[first + 1, i], coarse[first + 2, i], coarse[first + 3, i]
            for j in range(width):
                words[j] += _groups(c[0], c[1], c[2], c[3], row[j])
        for j in range(width):
            words[j] += _below(own, words[j] & MASK, row[j])


@loop
def _fill_columns(distance: Array, values: Array, centres: Any, coarse: Array, out: Array) -> None:
    (cuts, means, per_step), width, size = centres, out.shape[1], centres[0].shape[1]
    for top in range(0, len(out), STRIP):
        rows = range(top, min(top + STRIP, len(out)))
        for i in rows:
            row, value, words = distance[i], values[i], out[i]
            for j in range(width):
                words[j] = np.int64(np.rint((value[j] - means[j]) * per_step)) << BITS
            for first in range(0, len(coarse), 4):
                c = coarse[first], coarse[first + 1], coarse[first + 2], coarse[first + 3]
                for j in range(width):
                    words[j] += _groups(c[0][j], c[1][j], c[2][j], c[3][j], row[j])
        for left in range(0, width, STRIP):
            own = cuts[left:]
            for i in rows:
                row, words = distance[i][left:], out[i][left:]
                for j in range(min(STRIP, width - left)):
                    words[j] += _below(own, j * size + (words[j] & MASK), row[j])


def binned_words(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    distance, values = (np.require(part, requirements=("C", "W")) for part in (distance, values))
    cuts, out = centres.cuts.take(codes, axis=0), np.empty(distance.shape, dtype=np.int64)
    groups = cuts.shape[1] // 8 - 1
    coarse = np.full((-(-groups // 4) * 4, len(codes)), np.inf)  # where each group of 8 bins ends
    coarse[:groups] = cuts[:, 7:-1:8].T
    own = cuts, centres.means.take(codes), 1 / (centres.size * STEP)
    (_fill_columns if by_column else _fill_rows)(distance, values, own, coarse, out)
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


@loop
def _add_aligned(a: Array, b: Array, columns: int, sums: Array) -> None:
    for i in range(len(a)):
        cell = np.uint64((a[i] & MASK) * columns + (b[i] & MASK))
        sums[cell] += float(a[i] >> BITS) * float(b[i] >> BITS)


def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    out = np.zeros((1 if index is None else len(index), shape[0] * shape[1]))
    if index is None:
        _add_aligned(a.ravel(), b.ravel(), shape[1], out[0])
    else:
        add_permuted(a, b, np.ascontiguousarray(index), top, shape[1], out)
    out *= STEP * STEP
    return out.reshape(-1, *shape)

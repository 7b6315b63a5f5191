"""Bins by searching in vectors, and sums into tables that stay in the first-level cache."""

from typing import Any

import numpy as np

from gpudep.primitives.binned import BITS, MOST_BINS, STEP, Centres
from gpudep.primitives.cpu import simd, words
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.cpu.products import SIDE, TILE, add_aligned, add_permuted
from gpudep.runtime.arrays import Array

MASK = MOST_BINS - 1


@inline
def _fill_table(cuts: Array, centre: int, starts: Array, tables: Array, at: int) -> None:
    """Each 64 of a centre's cuts as eight vectors, with a lane for each group of eight."""
    width = cuts.shape[1]
    for first in range(0, width, TILE):
        for group in range(SIDE):  # no search passes the last cut, which is infinite
            starts[group] = centre * width + min(first + SIDE * group, width - SIDE)
        words.transpose(cuts, 0, starts, tables, at + first)


@inline
def _minus_below(cuts: Any, distance: Any) -> Any:
    """-1 where the cut is below the distance, and otherwise 0. Signs are quicker than masks."""
    return words.bits_of(cuts - distance) >> 63


@inline
def _bins(tables: Array, at: int, width: int, distance: Any) -> Any:
    """How many cuts are below each of eight distances."""
    bins = zero = words.bits_of(simd.splat(0.0))
    for first in range(at, at + width, TILE):
        group = zero
        for end in range(SIDE - 1):
            ends = simd.splat(tables[np.uint64(first + TILE - SIDE + end)])
            group = group - _minus_below(ends, distance)
        bins = bins + (group << 3)
        for cut in range(SIDE):
            cuts = words.pick(simd.load(tables, first + SIDE * cut), group)
            bins = bins - _minus_below(cuts, distance)
    return bins


@inline
def _put(values: Array, at: int, means: Any, per_step: float, bins: Any, out: Array) -> None:
    steps = simd.rounded((simd.load(values, at) - means) * simd.splat(per_step))
    words.store(out, at, (words.from_floats(steps) << BITS) + bins)


@tight_loop
def _fill_rows(distance: Array, values: Array, centres: Any, work: Any, out: Array) -> None:
    (cuts, codes, means, per_step), (tables, _, starts), width = centres, work, out.shape[1]
    for i in range(len(out)):
        _fill_table(cuts, codes[i], starts[0], tables, 0)
        for j in range(0, width, SIDE):
            at = i * width + min(j, width - SIDE)  # the last vector ends with the row
            bins = _bins(tables, 0, cuts.shape[1], simd.load(distance, at))
            _put(values, at, simd.splat(means[i]), per_step, bins, out)


@tight_loop
def _fill_columns(distance: Array, values: Array, centres: Any, work: Any, out: Array) -> None:
    """Tiles of eight by eight are transposed, so that a vector has one centre."""
    (cuts, codes, means, per_step), (tables, tile, starts), (height, width) = (
        centres,
        work,
        out.shape,
    )
    for r in range(SIDE):
        starts[1, r], starts[2, r] = r * width, r * SIDE
    for j in range(0, width, SIDE):
        left = min(j, width - SIDE)
        for c in range(SIDE):
            _fill_table(cuts, codes[left + c], starts[0], tables, c * MOST_BINS)
        for i in range(0, height, SIDE):
            corner = min(i, height - SIDE) * width + left
            words.transpose(distance, corner, starts[1], tile, 0)
            for c in range(SIDE):
                bins = _bins(tables, c * MOST_BINS, cuts.shape[1], simd.load(tile, SIDE * c))
                words.store(tile, SIDE * c, bins)
            words.transpose(tile, 0, starts[2], tile, 0)
            for r in range(SIDE):
                at = corner + r * width
                simd.prefetch(distance, at + 2 * SIDE)
                simd.prefetch(out, at + 2 * SIDE)
                _put(values, at, simd.load(means, left), per_step, words.load(tile, SIDE * r), out)


def binned_words(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    height, width = distance.shape
    if min(height, width) < SIDE:
        padding = (0, max(SIDE - height, 0)), (0, max(SIDE - width, 0))
        distance, values = (np.pad(part, padding) for part in (distance, values))
        codes = np.pad(codes, padding[by_column])
    distance, values, cuts, codes = (
        np.require(part, requirements=("C", "W"))
        for part in (distance, values, centres.cuts, codes)
    )
    own = cuts, codes, centres.means.take(codes), 1 / (centres.size * STEP)
    tables, out = (
        simd.aligned_zeros(SIDE * MOST_BINS + TILE),
        np.empty(distance.shape, dtype=np.int64),
    )
    work = tables[TILE:], tables[:TILE], np.empty((3, SIDE), dtype=np.int64)
    (_fill_columns if by_column else _fill_rows)(distance, values, own, work, out)
    return np.ascontiguousarray(out[:height, :width])


@loop
def _add_by_bin(tile: Array, shift: int, by_row: Array, by_column: Array) -> None:
    half = 1 << (shift - 1)
    for i in range(len(tile)):
        row, sums = tile[i], by_row[i]
        for j in range(len(row)):
            value, k = (row[j] + half) >> shift, np.uint64(row[j] & MASK)
            sums[k] += value
            by_column[j, k] += value


def bin_sums(words: Array, bins: int, dropped: int) -> tuple[Array, Array]:
    by_row, by_column = (np.zeros((count, bins), dtype=np.int64) for count in words.shape)
    _add_by_bin(np.ascontiguousarray(words), BITS + dropped, by_row, by_column)
    return by_row, by_column


def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
    out = np.zeros((1 if index is None else len(index), shape[0] * shape[1]))
    if index is None:
        add_aligned(a.ravel(), b.ravel(), shape[1], out[0], np.empty(4 * TILE))
    else:
        add_permuted(a, b, np.ascontiguousarray(index), top, shape[1], out)
    out *= STEP * STEP
    return out.reshape(-1, *shape)

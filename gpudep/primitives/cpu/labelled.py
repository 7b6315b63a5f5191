"""Sums against a table of labels: by subsets for two labels, and by sorting for more."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu import filling, simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.filling import SIDE, Layout, Strip, fill_lower
from gpudep.primitives.dispatch import registered
from gpudep.primitives.tiles import Shifted
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans

HALF = SIDE // 2
SORTED_COLUMNS = 2048  # at a time. Half a tile's rows of them stay in cache


def labelled_sums(labels: Array, a: Shifted, table: Array) -> Array:
    if not filling.can_fill(a):
        return registered["labelled_sums"](labels, a, table)
    x = filling.laid_out(a)
    work = x.work + len(labels) // 8
    if len(table) == 2:  # four times as fast
        return table[1, 1] * _subset_sums(x, labels.astype(bool), work)
    return _sorted_sums(x, labels, table, work)


@inline
def _tabulate(tile: Array, left: int, subsets: Array) -> None:
    """Sum each four rows in all 16 ways, in the 16 columns from `left` on.

    `subsets` is (16 fours, 16 ways, 16 columns). Way w has the rows whose bits are set in w.
    """
    for four in range(16):
        for at in range(256 * four, 256 * four + 16, simd.LANES):
            simd.store(subsets, at, simd.splat(0.0))
            for bit in range(4):
                row = simd.load(tile, (4 * four + bit) * SIDE + left + at % 16)
                for way in range(at, at + (16 << bit), 16):
                    simd.store(subsets, way + (16 << bit), simd.load(subsets, way) + row)


@tight_loop
def _add_subsets(x: Layout, masks: Array, strip: Strip, scratch: Array, out: Array) -> None:
    """Four bits of a mask pick a sum of rows ready made (the method of the Four Russians)."""
    tile = scratch[0]
    subsets = scratch[1]
    for left in range(strip.first, strip.last, SIDE):
        fill_lower(x, strip.top, left, tile)
        for j in range(0, SIDE, 16):
            _tabulate(tile, j, subsets)
            for resample in range(len(out)):
                rows = masks[strip.top // SIDE, resample]
                low = high = simd.splat(0.0)
                for four in range(16):
                    at = 256 * four + 16 * ((rows >> 4 * four) & 15)
                    low = low + simd.load(subsets, at)
                    high = high + simd.load(subsets, at + 8)
                columns = masks[left // SIDE, resample] >> j
                chosen = simd.masked(low, columns) + simd.masked(high, columns >> 8)
                out[resample] += simd.lane_sum(chosen)


def _subset_sums(x: Layout, members: Array, work: int) -> Array:
    """(B,) sums over the pairs of the (B, n) `members`."""
    bits = np.packbits(members, axis=1, bitorder="little")
    # (tiles, B): one bit for each of a tile's 64 samples
    masks = simd.padded(bits, 8, np.uint8).view("<i8").T.astype(np.int64, "C")
    return filling.summed_over_strips(partial(_add_subsets, x, masks), x, work, len(members))


class SortedLabels(NamedTuple):
    """Each resample's labels, and its order of some consecutive columns by label."""

    labels: Array  # (B, n)
    table: Array  # (k, k)
    order: Array  # (B, SORTED_COLUMNS), counted from the first of those columns
    ends: Array  # (B, k) where each label ends in `order`


@tight_loop
def _sort_by_label(y: SortedLabels, first: int, last: int) -> None:
    """A counting sort of the columns from `first` to `last`. `y.ends` starts as zeros."""
    labels, _, order, ends = y
    for resample in range(len(labels)):
        for i in range(first, last):
            ends[resample, labels[resample, i]] += 1
        start = 0
        for label in range(ends.shape[1]):
            count = ends[resample, label]
            ends[resample, label] = start
            start += count
        for i in range(first, last):
            order[resample, ends[resample, labels[resample, i]]] = i - first
            ends[resample, labels[resample, i]] += 1


@tight_loop
def _add_sorted(
    x: Layout, y: SortedLabels, strip: Strip, tile: Array, halves: Array, out: Array
) -> None:
    """A label's columns are added up first, so that they share one row of the table.

    `halves` is room for the strip, transposed, as (2, width, 32 rows).
    """
    labels, table, order, ends = y
    for left in range(strip.first, strip.last, SIDE):
        fill_lower(x, strip.top, left, tile)
        for j in range(SIDE):
            for i in range(SIDE):
                halves[i // HALF, left - strip.first + j, i % HALF] = tile[i, j]
    k = len(table)
    width = strip.last - strip.first
    for half in range(2):
        columns = halves[half]
        for resample in range(len(out)):
            total = simd.splat(0.0)
            rows = resample * labels.shape[1] + strip.top + half * HALF
            for label in range(1, k):
                start = place = np.uint64(ends[resample, label - 1])
                end = np.uint64(ends[resample, label])
                sum0 = sum1 = sum2 = sum3 = simd.splat(0.0)  # of eight rows each
                while place < end and order[resample, place] < width:
                    at = np.int64(order[resample, place]) * HALF
                    sum0 = sum0 + simd.load(columns, at)
                    sum1 = sum1 + simd.load(columns, at + 8)
                    sum2 = sum2 + simd.load(columns, at + 16)
                    sum3 = sum3 + simd.load(columns, at + 24)
                    place += np.uint64(1)
                if place > start:
                    sum0 = sum0 * simd.gather(table, label * k, labels, rows)
                    sum1 = sum1 * simd.gather(table, label * k, labels, rows + 8)
                    sum2 = sum2 * simd.gather(table, label * k, labels, rows + 16)
                    sum3 = sum3 * simd.gather(table, label * k, labels, rows + 24)
                    total = total + ((sum0 + sum1) + (sum2 + sum3))
            out[resample] += simd.lane_sum(total)


def _sorted_sums(x: Layout, labels: Array, table: Array, work: int) -> Array:
    count, n = labels.shape
    labels = simd.padded(labels, SIDE, np.uint16)
    table = np.require(table, requirements=("C", "W"))

    def within(columns: slice) -> Array:
        order = np.empty((count, SORTED_COLUMNS), dtype=np.uint16)
        y = SortedLabels(labels, table, order, np.zeros((count, len(table)), dtype=np.uint16))
        _sort_by_label(y, columns.start, columns.stop)

        def task(top: int) -> Array:
            strip = Strip(top, columns.start, min(columns.stop, top + SIDE))
            tile = simd.aligned_zeros(SIDE, SIDE)
            halves = simd.aligned_zeros(2, min(SORTED_COLUMNS, top + SIDE - columns.start), HALF)
            out = np.zeros(count)
            _add_sorted(x, y, strip, tile, halves, out)
            return out

        tops = range(columns.start, n, SIDE)[::-1]
        return sum(filling.mapper(n, work)(task, tops))

    return 2 * sum(map(within, spans(n, SORTED_COLUMNS)))

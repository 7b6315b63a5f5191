"""Tiles that are computed and summed while they are in cache."""

import math
from typing import Any

import numpy as np

from gpudep.primitives.cpu import filling, simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.filling import SIDE, Layout, Source, fill, fill_shifted
from gpudep.primitives.dispatch import registered
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import Array
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import spans, spread, stop_if_failed

HALF = SIDE // 2
STRIP = 2048  # columns, of which half a tile's rows stay in cache


@tight_loop
def _fill_lower(x: Layout, top: int, left: int, n: int, tile: Array) -> None:
    """The shifted matrix in one tile, with zeros except below the diagonal."""
    fill_shifted(x, top, left, tile)
    for i in range(SIDE):
        for j in range(0 if top + i >= n else i if top == left else SIDE, SIDE):
            tile[i, j] = 0.0


@tight_loop
def _add_sums(
    x: Layout, y: Layout, both: bool, weights: Array, n: int, top: int, first: int, last: int,
    scratch: Array, of_rows: Array, of_columns: Array, products: Array,
) -> None:  # fmt: skip
    """One strip of tiles. Each row's sum is kept as a vector, which the caller adds up."""
    a = scratch[0]
    b = scratch[int(both)]
    width = last - first
    for left in range(first, last, SIDE):
        _fill_lower(x, top, left, n, a)
        if both:
            _fill_lower(y, top, left, n, b)
        for i in range(SIDE):
            down = simd.splat(weights[top + i])
            sum_a = sum_b = aa = ab = bb = simd.splat(0.0)
            for j in range(0, SIDE, simd.LANES):
                u, v = simd.load(a, i * SIDE + j), simd.load(b, i * SIDE + j)
                across = simd.load(weights, left + j)
                at = left - first + j
                wu, wv = across * u, across * v
                sum_a = sum_a + wu
                sum_b = sum_b + wv
                aa = aa + wu * u
                ab = ab + wu * v
                bb = bb + wv * v
                simd.store(of_columns, at, simd.load(of_columns, at) + down * u)
                simd.store(of_columns, width + at, simd.load(of_columns, width + at) + down * v)
            _add(of_rows, i, sum_a)
            _add(of_rows, SIDE + i, sum_b)
            _add(products, i, down * aa)
            _add(products, SIDE + i, down * ab)
            _add(products, 2 * SIDE + i, down * bb)


@inline
def _add(sums: Array, slot: int, value: Any) -> None:
    simd.store(sums, slot * simd.LANES, simd.load(sums, slot * simd.LANES) + value)


@tight_loop
def _add_permuted(
    x: Layout, y: Layout, n: int, top: int, first: int, last: int, scratch: Array, out: Array
) -> None:
    a, b = scratch[0], scratch[1]
    effects = y.effects
    for left in range(first, last, SIDE):
        _fill_lower(x, top, left, n, a)
        for resample in range(len(out)):
            fill(y, resample, top, left, b)
            total = simd.splat(0.0)
            columns = resample * effects.shape[1] + left
            for i in range(SIDE):
                effect = simd.splat(effects[resample, top + i])
                row = simd.splat(0.0)
                for j in range(0, SIDE, simd.LANES):
                    shifted = simd.load(b, i * SIDE + j) - simd.load(effects, columns + j) - effect
                    row = row + simd.load(a, i * SIDE + j) * shifted
                total = total + row
            out[resample] += simd.lane_sum(total)


def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> Any:
    n = len(weights)
    k = len(matrices)
    sources = [Source(matrix) for matrix in matrices]
    weights = filling.padded(weights, SIDE, np.float64)
    sums = np.zeros((2, len(weights)))
    products = []

    def strip(where: tuple[int, int, int]) -> tuple[Array, ...]:
        of_rows = np.zeros((2, SIDE, simd.LANES))
        of_columns = np.zeros((2, where[2] - where[1]))
        of_products = np.zeros((3, SIDE, simd.LANES))
        outputs = of_rows, of_columns, of_products
        layouts = [source.at(*where) for source in sources]
        _add_sums(layouts[0], layouts[-1], k == 2, weights, n, *where, filling.scratch(), *outputs)
        advance(where[2] - where[1])
        return of_rows.sum(axis=2), of_columns, of_products.sum(axis=(1, 2))

    work = sum(source.work for source in sources)
    strips = filling.strips(n, work)
    widths = [last - first for _, first, last in strips]
    with progress_bar(sum(widths), LABEL) as advance:
        for wave in spans(len(strips), filling.WAVE_BYTES // (16 * max(widths) + 2048)):
            parts = filling.mapper(n, work)(strip, strips[wave])
            for (top, first, last), part in zip(strips[wave], parts, strict=True):
                sums[:, top : top + SIDE] += part[0]
                sums[:, first:last] += part[1]
                products.append(part[2])
    aa, ab, bb = (2 * math.fsum(column) for column in zip(*products, strict=True))
    return sums[:k, :n], np.array([[aa, ab], [ab, bb]])[:k, :k]


def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    if b.norm is None and b.d.metric != "precomputed":
        return registered["permuted_pair_sums"](index, a, b)
    count, n = index.shape
    x = Source(a)
    y = Source(b, index)
    return filling.summed_over_strips(_add_permuted, (x, y), (n,), x.work + count * y.work, count)


@tight_loop
def _add_subsets(
    x: Layout, masks: Array, n: int, top: int, first: int, last: int, scratch: Array, out: Array
) -> None:
    """Each four rows are summed in all sixteen ways, so that four bits pick a sum ready made."""
    tile, table = scratch[0], scratch[1]
    for left in range(first, last, SIDE):
        _fill_lower(x, top, left, n, tile)
        for j in range(0, SIDE, 16):
            for four in range(16):
                for at in range(256 * four, 256 * four + 16, simd.LANES):
                    simd.store(table, at, simd.splat(0.0))
                    for bit in range(4):
                        row = simd.load(tile, (4 * four + bit) * SIDE + j + at % 16)
                        for way in range(at, at + (16 << bit), 16):
                            simd.store(table, way + (16 << bit), simd.load(table, way) + row)
            for resample in range(len(out)):
                rows = masks[top // SIDE, resample]
                low = high = simd.splat(0.0)
                for four in range(16):
                    at = 256 * four + 16 * ((rows >> 4 * four) & 15)
                    low, high = low + simd.load(table, at), high + simd.load(table, at + 8)
                columns = masks[left // SIDE, resample] >> j
                chosen = simd.masked(low, columns) + simd.masked(high, columns >> 8)
                out[resample] += simd.lane_sum(chosen)


def _subset_sums(members: Array, x: Source) -> Array:
    count, n = members.shape
    bits = np.packbits(members, axis=1, bitorder="little")
    # (tiles, B): one bit for each of a tile's 64 samples
    masks = filling.padded(bits, 8, np.uint8).view("<i8").T.astype(np.int64, "C")
    return filling.summed_over_strips(_add_subsets, [x], (masks, n), x.work + count // 8, count)


@tight_loop
def _sort_by_label(labels: Array, first: int, last: int, order: Array, ends: Array) -> None:
    """A counting sort of each resample's samples from `first` to `last`. `ends` starts as zeros."""
    for b in range(len(labels)):
        for i in range(first, last):
            ends[b, labels[b, i]] += 1
        start = 0
        for label in range(ends.shape[1]):
            count = ends[b, label]
            ends[b, label] = start
            start += count
        for i in range(first, last):
            order[b, ends[b, labels[b, i]]] = i - first
            ends[b, labels[b, i]] += 1


@tight_loop
def _add_labelled(
    x: Layout, labels: Array, order: Array, ends: Array, table: Array, n: int,
    top: int, first: int, last: int, tile: Array, panels: Array, out: Array,
) -> None:  # fmt: skip
    """One strip. A label's columns are added up first, so that they share one row of weights."""
    for left in range(first, last, SIDE):
        _fill_lower(x, top, left, n, tile)
        for j in range(SIDE):
            for i in range(SIDE):
                panels[i // HALF, left - first + j, i % HALF] = tile[i, j]
    k = len(table)
    width = last - first
    for half in range(2):
        panel = panels[half]
        for b in range(len(out)):
            total = simd.splat(0.0)
            rows = b * labels.shape[1] + top + half * HALF
            for label in range(1, k):
                start = place = np.uint64(ends[b, label - 1])
                end = np.uint64(ends[b, label])
                s0 = s1 = s2 = s3 = simd.splat(0.0)
                while place < end and order[b, place] < width:
                    at = np.int64(order[b, place]) * HALF
                    s0 = s0 + simd.load(panel, at)
                    s1 = s1 + simd.load(panel, at + 8)
                    s2 = s2 + simd.load(panel, at + 16)
                    s3 = s3 + simd.load(panel, at + 24)
                    place += np.uint64(1)
                if place > start:
                    s0 = s0 * simd.gather(table, label * k, labels, rows)
                    s1 = s1 * simd.gather(table, label * k, labels, rows + 8)
                    s2 = s2 * simd.gather(table, label * k, labels, rows + 16)
                    s3 = s3 * simd.gather(table, label * k, labels, rows + 24)
                    total = total + ((s0 + s1) + (s2 + s3))
            out[b] += simd.lane_sum(total)


def labelled_sums(labels: Array, a: Shifted, table: Array) -> Array:
    count, n = labels.shape
    x = Source(a)
    if len(table) == 2:  # four times as fast
        return table[1, 1] * _subset_sums(labels.astype(bool), x)
    labels = filling.padded(labels, SIDE, np.uint16)
    table = np.require(table, requirements=("C", "W"))

    def within(columns: slice) -> Array:
        order = np.empty((count, STRIP), dtype=np.uint16)
        ends = np.zeros((count, len(table)), dtype=np.uint16)
        _sort_by_label(labels, columns.start, columns.stop, order, ends)

        def strip(top: int) -> Array:
            where = top, columns.start, min(columns.stop, top + SIDE)
            width = min(STRIP, top + SIDE - columns.start)
            scratch = simd.aligned_zeros(SIDE, SIDE), simd.aligned_zeros(2, width, HALF)
            out = np.zeros(count)
            _add_labelled(x.at(*where), labels, order, ends, table, n, *where, *scratch, out)
            return out

        tops = range(columns.start, n, SIDE)[::-1]
        return sum(filling.mapper(n, x.work + count // 8)(strip, tops))

    return 2 * sum(map(within, spans(n, STRIP)))


@tight_loop
def _add_groups(
    x: Layout, weights: Array, groups: Array, skipped: int, top: int, first: int, last: int,
    tile: Array, out: Array,
) -> None:  # fmt: skip
    """One strip. The matrix is symmetric, so the weighted columns are laid out as its rows."""
    sums = tile[1]
    for left in range(first, last, SIDE):
        fill_shifted(x, top, left, tile[0])
        offset = top - skipped
        height = min(SIDE, len(weights) - offset)
        lowest = groups[offset]
        for i in range(height):
            weight = simd.splat(weights[offset + i])
            row = (groups[offset + i] - lowest) * SIDE
            continues = i > 0 and groups[offset + i] == groups[offset + i - 1]
            for j in range(0, SIDE, simd.LANES):
                before = simd.load(sums, row + j) if continues else simd.splat(0.0)
                simd.store(sums, row + j, before + weight * simd.load(tile[0], i * SIDE + j))
        for j in range(SIDE):
            for group in range(groups[offset + height - 1] + 1 - lowest):
                out[left + j, lowest + group] += sums[group, j]


def group_sums(weights: Array, a: Shifted, columns: Array, bounds: Array) -> Array:
    n = len(a.effects)
    everyone = filling.padded(np.arange(n), SIDE, np.int32)
    x = Source(a, np.concatenate([everyone, columns])[None, :])
    groups = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    out = np.zeros((len(everyone), len(bounds) - 1))
    skipped = len(everyone)

    def band(part: slice) -> None:
        scratch = filling.scratch()
        for top in range(skipped, skipped + len(columns), SIDE):
            stop_if_failed()
            where = top, part.start, part.stop
            _add_groups(x.at(*where), weights, groups, skipped, *where, scratch, out)

    threaded = n * len(columns) * x.work > filling.THREADED_PAIRS
    list((spread if threaded else map)(band, spans(len(everyone), 16 * SIDE)))
    return out[:n]

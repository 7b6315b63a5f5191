"""Neighbours through NumPy's vectorised sort of short keys, mended where the keys collide."""

import numpy as np

from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.neighbours import Neighbours
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans, spread

SHORT_KEYS_UP_TO = 8192  # beyond this a 32-bit key keeps too few bits of the distance
PAIRS_PER_TASK = 1 << 19
TILE = 32


@inline
def _ordinal(bits: int) -> int:
    """An integer in the order of the float with these bits."""
    return bits if bits >= 0 else -(bits & 0x7FFFFFFFFFFFFFFF)


@loop
def _fill_keys(bits: Array, index_bits: int, keys: Array) -> None:
    """Keys of a row's leading distance bits, counted from its least non-zero one, and the index."""
    room = 8 * keys.itemsize - index_bits - 1
    for c in range(bits.shape[0]):
        low, high = 1 << 61, -(1 << 61)
        for i in range(bits.shape[1]):
            value = _ordinal(bits[c, i]) >> 2
            low, high = min(low, value - 1 if value else 1 << 61), max(high, value)
        shift = 0
        while (high - low) >> (shift + 1) >> room > 0:
            shift += 1
        for i in range(bits.shape[1]):
            lead = max((_ordinal(bits[c, i]) >> 2) - low, 0) >> shift
            keys[c, i] = (lead << index_bits) | i


@inline
def _shell_sort(distance: Array, order: Array, start: int, stop: int) -> None:
    gap = stop - start
    while gap > 1:
        gap = 1 if gap < 8 else gap * 5 // 13
        for i in range(start + gap, stop):
            value, point = distance[i], order[i]
            while i >= start + gap and (distance[i - gap], order[i - gap]) > (value, point):
                distance[i], order[i] = distance[i - gap], order[i - gap]
                i -= gap
            distance[i], order[i] = value, point


@loop
def _read_keys(
    keys: Array, index_bits: int, unsorted: Array, tolerance: float, out: tuple[Array, ...]
) -> None:
    m = keys.shape[1]
    for c in range(keys.shape[0]):
        key, row, distance, order, rank = keys[c], unsorted[c], out[0][c], out[1][c], out[2][c]
        for i in range(m):
            order[i] = key[i] & ((1 << index_bits) - 1)
        for i in range(m):
            distance[i] = row[order[i]]
        level, i = 0, 1
        rank[0] = 0
        while i < m:
            gap = distance[np.uint64(i)] - distance[np.uint64(i - 1)]
            if gap >= 0:
                level += gap > tolerance
                rank[np.uint64(i)] = level
                i += 1
                continue
            start, stop, lead = i, i, key[i] >> index_bits
            while start > 0 and key[start - 1] >> index_bits == lead:
                start -= 1
            while stop < m and key[stop] >> index_bits == lead:
                stop += 1
            _shell_sort(distance, order, start, stop)
            i = max(start, 1)
            level = int(rank[i - 1])


def sorted_neighbours(distance: Array, tolerance: float) -> Neighbours:
    distance = np.require(distance, requirements=("C", "W"))
    shape, index_bits = distance.shape, (distance.shape[1] - 1).bit_length()
    keys = np.empty(shape, dtype=np.uint32 if shape[1] <= SHORT_KEYS_UP_TO else np.uint64)
    _fill_keys(distance.view(np.int64), index_bits, keys)
    keys.sort(axis=1)
    out = np.empty(shape), np.empty(shape, dtype=np.uint16), np.empty(shape, dtype=np.uint16)
    _read_keys(keys, index_bits, distance, tolerance, out)
    return Neighbours(*out)


@loop
def _unsort(order: Array, rank: Array, out: Array) -> None:
    for c in range(order.shape[0]):
        for s in range(order.shape[1]):
            out[c, order[c, s]] = rank[c, s]


@loop
def _mirror(
    around: tuple[Array, ...],
    ranks: Array,
    means: Array,
    counts: Array,
    rows: tuple[int, int],
    packing: tuple[float, int],
    out: tuple[Array, ...],
) -> None:
    (distance, order, rank), (per_step, bits), (sums, words, tile) = around, packing, out
    m = len(means)
    for first in range(rows[0], rows[1], TILE):
        height = min(TILE, rows[1] - first)
        for i in range(m):
            for t in range(height):
                tile[t, i] = ranks[i, np.uint64(first + t)]
        for t in range(height):
            c = first + t
            row, points, levels, mirrored = distance[c], order[c], rank[c], tile[t]
            mean, count = means[c], counts[c]
            for s in range(m):
                i, k = points[s], levels[s]
                weighted = count * (counts[i] - (i == c)) * (row[s] - mean)
                sums[0, k] += weighted
                sums[1, max(k, mirrored[i])] += weighted * (row[s] - means[i])
            if per_step:
                unsorted = words[c].view(np.float64)
                for s in range(m):
                    unsorted[points[s]] = row[s]
                for i in range(m):
                    steps = np.int64(np.rint((unsorted[i] - means[i]) * per_step))
                    words[c, i] = (steps << bits) | mirrored[i]


def reverse_neighbours(
    around: Neighbours, means: Array, counts: Array, scales: int, step: float, bits: int
) -> tuple[Array, Array]:
    m = len(means)
    ranks = np.empty((m, m), dtype=np.uint16)
    words = np.empty((m if step else 0, m), dtype=np.int64)
    # Fixed cuts, so that the sums are added in one order for any number of workers.
    tasks = spans(m, TILE * -(-PAIRS_PER_TASK // (TILE * m)))

    def mirror(rows: slice) -> Array:
        out = np.zeros((2, scales)), words, np.empty((TILE, m), dtype=np.uint16)
        packing = (1 / step if step else 0.0, bits)
        _mirror(tuple(around), ranks, means, counts, (rows.start, rows.stop), packing, out)
        return out[0]

    spread(lambda rows: _unsort(around.order[rows], around.rank[rows], ranks[rows]), tasks)
    return sum(spread(mirror, tasks)), words

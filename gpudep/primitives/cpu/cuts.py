"""Cuts from NumPy's vectorised sort, and a count of the rises that skips from edge to edge.

Long rows without ties are sorted as int32 keys, which is twice as fast. Only the distances beside
a cut, or whose keys nearly collide, are then looked up and sorted themselves.
"""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.cuts import Cuts
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans

KEYS_FROM, LARGEST_KEY = 4096, 2.0**31 - 2
MARKS = 1 << 15  # keys are marked by their low bits, in a table that stays in cache
CACHED_VALUES = 1 << 17


@loop
def _read_cuts(distance: Array, tolerance: float, edges: Array, cuts: Array, ranks: Array) -> None:
    last = distance.shape[1] - 1
    for c in range(distance.shape[0]):
        row, at, rises = distance[c], 0, 0
        for g in range(len(edges) + 1):
            wanted = edges[g] if g < len(edges) else last + 1
            while rises < wanted and at < last:
                stop = min(at + wanted - rises, last)  # each step rises at most once
                for i in range(at, stop):
                    rises += row[np.uint64(i + 1)] - row[np.uint64(i)] > tolerance
                at = stop
            if g < len(edges):
                cuts[c, g] = (row[at - 1] + row[at]) / 2 if rises == wanted else np.inf
        ranks[c] = rises + 1


@inline
def _key(distance: float, low: float, per_key: float) -> Any:
    return np.int32((distance - low) * per_key)


@loop
def _fill_keys(distance: Array, ends: Array, keys: Array) -> None:
    """Also each row's least and largest distance, and its keys to a unit of distance."""
    m, lanes = distance.shape[1], np.empty((2, simd.LANES))
    for c in range(len(keys)):
        least = largest = simd.load(distance, (c + 1) * m - simd.LANES)
        for at in range(c * m, (c + 1) * m - simd.LANES, simd.LANES):
            values = simd.load(distance, at)
            least, largest = simd.minimum(least, values), simd.maximum(largest, values)
        simd.store(lanes, 0, least)
        simd.store(lanes, simd.LANES, largest)
        low, high = lanes[0, 0], lanes[1, 0]
        for lane in range(simd.LANES):
            low, high = min(low, lanes[0, lane]), max(high, lanes[1, lane])
        per_key = LARGEST_KEY / max(high - low, 1e-290)
        ends[0, c], ends[1, c], ends[2, c] = low, high, per_key
        for i in range(m):
            keys[c, i] = _key(distance[c, i], low, per_key)


@tight_loop
def _look_up(distance: Array, keys: Any, edges: Array, marks: Array, found: Array) -> bool:
    """Collect the distances of the keys that matter, and a few more. False if they are too many."""
    m, room = distance.shape[1], found.shape[1]
    for c in range(len(distance)):
        row, unsorted, key, count = distance[c], keys[0][c], keys[1][c], 0
        for slot in range(MARKS):
            marks[slot] = 0
        for first in range(0, m - 1, 256):
            stop, close = min(first + 256, m - 1), 0
            for i in range(first, stop):
                close += key[np.uint64(i + 1)] - key[np.uint64(i)] <= 1
            for i in range(first, stop if close else first):
                if key[i + 1] - key[i] <= 1:
                    marks[key[i] & (MARKS - 1)] = marks[key[i + 1] & (MARKS - 1)] = 1
        for edge in edges:
            if edge < m:
                marks[key[edge - 1] & (MARKS - 1)] = marks[key[edge] & (MARKS - 1)] = 1
        for i in range(m):
            if marks[np.uint64(unsorted[i] & (MARKS - 1))]:
                if count == room:
                    return False
                found[c, count], count = row[i], count + 1
        for slot in range(count, room):
            found[c, slot] = np.inf
    return True


@tight_loop
def _read_found(
    found: Array, keys: Array, ends: Array, tolerance: float, edges: Array, cuts: Array
) -> bool:
    """The cuts, from the sorted distances that were looked up. False if any two are tied."""
    for c in range(len(found)):
        row, key, at = found[c], keys[c], 0
        for i in range(1, len(row)):
            if row[i] - row[i - 1] <= tolerance:
                return False
        for g, edge in enumerate(edges):
            cuts[c, g] = np.inf
            if edge < len(key):
                while _key(row[at], ends[0, c], ends[2, c]) < key[edge]:
                    at += 1
                equal = 0
                while equal < edge and key[edge - 1 - equal] == key[edge]:
                    equal += 1
                cuts[c, g] = (row[at + equal - 1] + row[at + equal]) / 2
    return True


def _by_keys(distance: Array, tolerance: float, edges: Array, out: Cuts, room: Array) -> bool:
    """Whether the rows have no ties, in which case `out` is filled in."""
    (count, m), ends = distance.shape, np.empty((3, len(distance)))
    unsorted, keys = room[:, :count]
    _fill_keys(distance, ends, unsorted)
    if ends[2].max() * tolerance > 0.5:  # tied distances might have keys far apart
        return False
    keys[...] = unsorted
    keys.sort(axis=1)
    found = np.empty((count, m // 32 + 3 * len(edges)))
    if not _look_up(distance, (unsorted, keys), edges, np.empty(MARKS, dtype=np.uint8), found):
        return False
    found.sort(axis=1)
    out.ranks[...], out.extent[...] = m, np.maximum(ends[1], -ends[0])
    return _read_found(found, keys, ends, tolerance, edges, out.distance)


def rank_cuts(distance: Array, tolerance: float, edges: Array) -> Cuts:
    (count, m), untied = distance.shape, distance.shape[1] >= KEYS_FROM
    cuts = Cuts(np.empty((count, len(edges))), np.empty(count, dtype=np.int64), np.empty(count))
    height = max(CACHED_VALUES // m, 1)
    room = np.empty((2, height, m), dtype=np.int32)
    for rows in spans(count, height):
        block = np.require(distance[rows], requirements=("C", "W"))
        out = Cuts(*(part[rows] for part in cuts))
        untied = untied and _by_keys(block, tolerance, edges, out, room)
        if not untied:
            ordered = np.sort(block, axis=1)
            _read_cuts(ordered, tolerance, edges, out.distance, out.ranks)
            out.extent[...] = np.maximum(ordered[:, -1], -ordered[:, 0])
    return cuts

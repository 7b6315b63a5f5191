"""Genotypes are read 32 at a time, and a distance of some rank is found by bisection."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.levels import GENOTYPE_CODES
from gpudep.runtime.arrays import Array
from gpudep.runtime.runs import run_starts

LOW_BITS = np.uint64(0x5555555555555555)  # of each pair


def _in_64_bits(codes: Array, rows: Array) -> tuple[Array, Array]:
    """The codes as (F, chunks) uint64, and (chunks,) with the low bit of each sample in use."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), dtype=np.uint8)
    padded[:, : codes.shape[1]] = codes
    used = np.zeros(8 * padded.shape[1], dtype=bool)
    used[: 2 * len(rows) : 2] = rows >= 0
    return padded.view("<u8"), np.packbits(used, bitorder="little").view("<u8")


@inline
def _matches(chunk: Any, code: int) -> Any:
    """Sets the low bit of each pair that equals `code`. The high bits mean nothing."""
    differences = chunk ^ (LOW_BITS * np.uint64(code))
    return ~(differences | (differences >> np.uint64(1)))


@loop
def _list_rows(chunks: Array, used: Array, rows: Array, listed: Array, found: Array) -> None:
    done = np.uint64(0)
    for variant in range(len(chunks)):
        for kind in range(4):
            if listed[variant, kind] == 0:
                continue
            for chunk in range(len(used)):
                bits = _matches(chunks[variant, chunk], GENOTYPE_CODES[kind]) & used[chunk]
                while bits:
                    found[done] = rows[
                        np.uint64(32 * chunk) + (trailing_zeros(bits) >> np.uint64(1))
                    ]
                    done += np.uint64(1)
                    bits &= bits - np.uint64(1)


def genotype_counts(codes: Array, rows: Array) -> Array:
    chunks, used = _in_64_bits(codes, rows)
    low = chunks & used
    high = (chunks >> np.uint64(1)) & used
    lows, highs, both = (
        np.bitwise_count(b).sum(1, dtype=np.int64) for b in (low, high, low & high)
    )
    neither = np.count_nonzero(rows >= 0) - lows - highs + both
    return np.stack([both, highs - both, neither, lows - both], axis=1)


def genotype_rows(codes: Array, rows: Array, listed: Array) -> Array:
    found = np.empty(listed.sum(), dtype=np.int32)
    _list_rows(*_in_64_bits(codes, rows), rows, listed, found)
    return found


@inline
def _within(values: Array, left: Array, below: Array, reach: float) -> tuple[int, float, float]:
    """The pairs no further apart than `reach`, their largest distance, and the next distance.

    `below` is the running sum of `right`.
    """
    pairs = 0
    inner = 0.0
    outer = values[-1] - values[0]
    start = stop = 0  # the levels within reach of level i
    for i in range(len(values)):
        while stop < len(values) and values[stop] - values[i] <= reach:
            stop += 1
        while values[i] - values[start] > reach:
            start += 1
        pairs += left[i] * (below[stop] - below[start])
        inner = max(inner, values[stop - 1] - values[i])
        if stop < len(values):
            outer = min(outer, values[stop] - values[i])
    return pairs, inner, outer


@loop
def _bisect(values: Array, left: Array, below: Array, rank: int, low: float) -> float:
    """The distance of a rank, which is at least `low`. Each step ends on a distance that occurs."""
    high = values[-1] - values[0]
    reach = low
    steps = 0
    while low < high:
        pairs, inner, outer = _within(values, left, below, reach)
        if pairs > rank:
            high = inner
        else:
            low = outer
        steps += 1
        reach = (low + high) / 2
        if reach == high or steps == 1:  # the next rank is mostly at `low` or just above it
            reach = low
    return float(high)


@loop
def _fill_distances(
    values: Array, starts: Array, left: Array, below: Array, ranks: Array, out: Array
) -> None:
    for feature in range(len(out)):
        first = starts[feature]
        last = starts[feature + 1]
        own = values[first:last], left[first:last], below[first : last + 1]
        out[feature, 0] = _bisect(*own, ranks[feature], 0.0)
        out[feature, 1] = _bisect(*own, ranks[feature] + 1, out[feature, 0])


def distances_of_rank(
    values: Array, starts: Array, left: Array, right: Array, ranks: Array
) -> Array:
    out = np.zeros((len(ranks), 2))
    _fill_distances(values, starts, left, run_starts(right), ranks, out)
    return out

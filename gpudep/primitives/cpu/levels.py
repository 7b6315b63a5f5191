"""Genotypes are read 32 at a time, and a median distance is found by bisection."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.levels import GENOTYPE_CODES
from gpudep.runtime.arrays import Array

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


@loop
def _distance_of_rank(values: Array, left: Array, below: Array, rank: int) -> tuple[float, float]:
    """The distances of this rank and the next, from 0. `below` is the running sum of `right`."""
    low = 0.0
    high = values[-1] - values[0]
    following = high
    while low < high:
        reach = (low + high) / 2
        if reach == high:
            reach = low
        within = 0  # pairs no further apart than `reach`
        inner = 0.0  # the largest distance among them
        outer = values[-1] - values[0]  # the smallest among the others
        start = stop = 0
        for i in range(len(values)):
            while stop < len(values) and values[stop] - values[i] <= reach:
                stop += 1
            while values[i] - values[start] > reach:
                start += 1
            within += left[i] * (below[stop] - below[start])
            inner = max(inner, values[stop - 1] - values[i])
            if stop < len(values):
                outer = min(outer, values[stop] - values[i])
        if within > rank:
            high = inner
            following = inner if within > rank + 1 else np.nan
        else:
            low = outer
    return high, following


@loop
def _medians(
    values: Array, starts: Array, left: Array, right: Array, selves: Array, out: Array
) -> None:
    below = np.zeros(len(values) + 1, dtype=np.int64)
    for feature in range(len(out)):
        first = starts[feature]
        last = starts[feature + 1]
        tied = pairs = 0
        for i in range(first, last):
            below[i + 1] = below[i] + right[i]
            tied += left[i] * right[i]
            pairs += left[i]
        pairs *= below[last] - below[first]
        if pairs == tied:
            continue
        skipped = selves[feature]
        if tied - skipped > (pairs - skipped) // 2:
            skipped = tied
        own = values[first:last], left[first:last], below[first : last + 1]
        lower, upper = _distance_of_rank(*own, skipped + (pairs - skipped - 1) // 2)
        if (pairs - skipped) % 2:
            upper = lower
        elif np.isnan(upper):
            upper = _distance_of_rank(*own, skipped + (pairs - skipped) // 2)[0]
        out[feature] = (lower + upper) / 2


def median_distances(
    values: Array, starts: Array, left: Array, right: Array, selves: Array
) -> Array:
    medians = np.zeros(len(selves))
    _medians(values, starts, left, right, selves, medians)
    return medians

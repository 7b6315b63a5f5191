"""Permutations from a counter: resample b is a pure function of the seed and b.

Any position of any permutation costs O(1) and has the same bits on every device. A group of up
to 32 items follows its item through a Fisher-Yates shuffle, which is exactly uniform. A larger
group is laid out as a rectangle and goes through a Feistel network, again and again until it
lands inside the group (Black and Rogaway, "Ciphers with Arbitrary Finite Domains", 2002).

These bits fix every seeded p-value, so they must not change.
"""

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, namespace
from gpudep.runtime.groups import Codes

Seed = tuple[int, int]  # two 32-bit integers

SMALL_GROUP = 32
ROUND_PAIRS = 6
WORD = 0xFFFFFFFF  # the low 32 bits
GOLDEN = 0x9E3779B9  # 2³² over the golden ratio, whose multiples spread evenly


def fixed_order(n: int, stream: int = 0) -> Codes:
    """A scattered order on the host that needs no seed. NumPy's legacy stream is frozen."""
    return np.random.RandomState(stream).permutation(n)


def mix(value: Array) -> Array:
    """A 32-bit hash. The multipliers are below 2³¹, so int64 arithmetic never overflows."""
    value = value & WORD
    value = ((value ^ (value >> 16)) * 0x21F0AAAD) & WORD
    value = ((value ^ (value >> 15)) * 0x735A2D97) & WORD
    return value ^ (value >> 15)


@primitive
def shuffled_positions(bounds: Array, n: int, seed: Seed, first: int, count: int) -> Array:
    """Resamples `first` to `first + count` of n positions: (count, n) int32.

    Group g holds positions `bounds[g]` to `bounds[g + 1]` (int64) and is shuffled within itself.
    """
    xp = namespace(bounds)
    device = device_of(bounds)
    position = xp.arange(n, dtype=xp.int64, device=device)
    group = xp.astype(xp.searchsorted(bounds, position, side="right"), xp.int64) - 1
    start = xp.take(bounds, group)
    size = xp.take(bounds, group + 1) - start
    resample = xp.arange(first, first + count, dtype=xp.int64, device=device)[:, None]
    salt = group if bounds.shape[0] > 2 else group[:1]
    key = mix(mix(resample ^ seed[0]) ^ salt)
    tweak = mix(mix(mix(salt ^ seed[1]) ^ (resample >> 32)) + resample)

    def draw(step: int, value: Array, bound: Array) -> Array:
        return (mix(mix(key + step * GOLDEN) ^ tweak ^ value) * bound) >> 32

    small = size <= SMALL_GROUP
    item = xp.broadcast_to(position - start, (count, n))
    for step in range(1, int(xp.max(size * xp.astype(small, xp.int64)))):
        other = draw(step, 0, step + 1)
        swapped = xp.where(item == other, step, xp.where(item == step, other, item))
        item = xp.where(small & (step < size), swapped, item)

    # An even side lets the network reach odd permutations too.
    height = 2 * xp.astype(xp.ceil(xp.sqrt(xp.astype(size, xp.float64)) / 2), xp.int64)
    width = (size + height - 1) // height
    walking = xp.broadcast_to(~small, (count, n))
    while bool(xp.any(walking)):
        row = item // width
        column = item % width
        for pair in range(ROUND_PAIRS):
            row = (row + draw(2 * pair, column, height)) % height
            column = (column + draw(2 * pair + 1, row, width)) % width
        item = xp.where(walking, row * width + column, item)
        walking = item >= size
    return xp.astype(start + item, xp.int32)

"""Centred distances with their bin of ranks, and their sums by bin.

A packed entry is an int64: a value between -1 and 1 in units of `STEP`, above `BITS` bits of bin.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, submatrix, sum_by_bin

BITS = 8
MOST_BINS = 1 << BITS
STEP = 2.0**-54


class Centres(NamedTuple):
    """What m points need to centre and bin their distances to any other."""

    limits: Array  # (m, a multiple of 8) rising to infinity. A bin is the number of them below
    means: Array  # (m,)
    size: float  # a power of two that no centred value passes


def unpacked(packed: Array) -> tuple[Array, Array]:
    """The values and the bins."""
    xp = namespace(packed)
    return xp.astype(packed >> BITS, xp.float64) * STEP, packed & (MOST_BINS - 1)


@primitive
def binned_tile(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    """The packed tile whose row (or column) t is centre `codes[t]` (int32).

    The distances decide the bins, and the values are centred.
    """
    xp = namespace(distance)
    limits, means, size = centres
    centre = xp.astype(codes, xp.int64)
    width = limits.shape[1]
    centre = centre[None, :] if by_column else centre[:, None]
    bins = xp.zeros(distance.shape, dtype=xp.int64, device=device_of(distance))
    for bit in reversed(range((width - 1).bit_length())):
        probe = centre * width + xp.clip(bins + ((1 << bit) - 1), max=width - 1)
        bins += xp.astype(lookup(xp.reshape(limits, (-1,)), probe) < distance, xp.int64) << bit
    steps = xp.round((values - lookup(means, centre)) * (1 / (size * STEP)))
    return xp.astype(steps, xp.int64) * MOST_BINS + bins


@primitive
def bin_sums(packed: Array, bins: int, dropped: int) -> tuple[Array, Array]:
    """The int64 sums of a tile's values by (row, bin) and by (column, bin).

    Each value is first rounded to `2**dropped` steps, which leaves room for that many terms.
    """
    xp = namespace(packed)
    device = device_of(packed)
    values = (packed + (1 << (BITS + dropped - 1))) >> (BITS + dropped)

    def by_row(values: Array, bin_of: Array) -> Array:
        count = values.shape[0]
        cells = bins * xp.arange(count, dtype=xp.int64, device=device)[:, None] + bin_of
        halves = values >> 26, values & ((1 << 26) - 1)  # each sums exactly in float64
        high, low = (sum_by_bin(cells, xp.astype(h, xp.float64), count * bins) for h in halves)
        total = xp.astype(high, xp.int64) * (1 << 26) + xp.astype(low, xp.int64)
        return xp.reshape(total, (count, bins))

    bin_of = packed & (MOST_BINS - 1)
    return by_row(values, bin_of), by_row(values.T, bin_of.T)


@primitive
def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    """(B, *shape) sums of the products of two tiles' values, by their pair of bins.

    With an `index` (B, n) of int32, `a[i, j]` meets `b[index[t, top + i], index[t, j]]` in sum t.
    It may be wider than `a`, so that the rows have an order of their own. Without, B is 1 and
    it meets `b[i, j]`.
    """
    xp = namespace(a)
    a_values, a_bins = unpacked(a)
    rows = slice(top, top + a.shape[0])
    columns = slice(a.shape[1])
    orders = [None] if index is None else [index[t, :] for t in range(index.shape[0])]
    sums = []
    for order in orders:
        values, bins = unpacked(b if order is None else submatrix(b, order[rows], order[columns]))
        sums.append(sum_by_bin(a_bins * shape[1] + bins, a_values * values, shape[0] * shape[1]))
    return xp.reshape(xp.stack(sums), (-1, *shape))

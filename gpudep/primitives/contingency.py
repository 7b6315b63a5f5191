"""Contingency tables under a batch of permutations, and MGC's sums of products from them."""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, diagonal, lookup, namespace, sum_by_bin


class RankedValues(NamedTuple):
    """A variable's centred distances between its distinct values."""

    values: Array  # (m, m) float64
    ranks: Array  # (m, m) int64
    scales: int  # one more than the highest rank


@primitive
def contingency_tables(
    index: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    """(B, *shape) float64 counts of `(x_codes[i], y_codes[index[b, i]])`."""
    xp = namespace(index)
    count = index.shape[0]
    resample = xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None]
    cells = (resample * shape[0] + x_codes) * shape[1] + lookup(y_codes, index)
    counts = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), count * shape[0] * shape[1])
    return xp.reshape(counts, (count, *shape))


@primitive
def table_histograms(tables: Array, x: RankedValues, y: RankedValues) -> Array:
    """(B, K, L) sums of `x[a, a'] * y[c', c]` by their two ranks, over pairs of distinct samples.

    `tables[b, a, c]` samples have the values a and c. It is cheaper if y has fewer values.
    """
    xp = namespace(tables)
    count = tables.shape[0]
    device = device_of(tables)
    size = x.scales * y.scales
    layer = xp.arange(y.scales, dtype=xp.int64, device=device)[:, None]
    layers = xp.astype(layer[:, :, None] == y.ranks.T, xp.float64) * y.values.T
    start = xp.arange(count, dtype=xp.int64, device=device)[:, None, None] * size + layer
    products = tables[:, None, ...] @ layers @ tables.mT[:, None, ...]
    products *= x.values
    sums = sum_by_bin(start[..., None] + x.ranks * y.scales, products, count * size)
    own = xp.astype(diagonal(y.ranks) == layer, xp.float64) * diagonal(y.values)
    own = (own @ tables.mT) * diagonal(x.values)
    sums -= sum_by_bin(start + diagonal(x.ranks) * y.scales, own, count * size)
    return xp.reshape(sums, (count, x.scales, y.scales))

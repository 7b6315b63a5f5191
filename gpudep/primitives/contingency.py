"""Contingency tables under a batch of permutations, and MGC's sums of products from them."""

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import PackedRanks
from gpudep.runtime.arrays import Array, device_of, diagonal, lookup, namespace, sum_by_bin


@primitive
def contingency_tables(
    index: Array, samples: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    """(B, *shape) float64 counts of `(x_codes[i], y_codes[index[b, i]])` over i in `samples`."""
    xp = namespace(index)
    count = index.shape[0]
    resample = xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None]
    cells = (resample * shape[0] + xp.take(x_codes, samples)) * shape[1]
    cells += lookup(y_codes, xp.take(index, samples, axis=1))
    counts = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), count * shape[0] * shape[1])
    return xp.reshape(counts, (count, *shape))


@primitive
def table_histograms(
    tables: Array, x: PackedRanks, y: PackedRanks, shape: tuple[int, int]
) -> Array:
    """(B, *shape) sums of `x[a, a'] * y[c', c]` by their two ranks, over pairs of distinct samples.

    `tables[b, a, c]` samples have the points a and c. It is cheaper if y has fewer points.
    """
    xp = namespace(tables)
    device = device_of(tables)
    count = tables.shape[0]
    size = shape[0] * shape[1]
    x_values, x_ranks = x.unpacked()
    y_values, y_ranks = y.unpacked()
    y_rank = xp.arange(shape[1], dtype=xp.int64, device=device)[:, None]  # (L, 1)
    y_by_rank = xp.astype(y_rank[:, :, None] == y_ranks.T, xp.float64) * y_values.T  # (L, c, c')
    products = tables[:, None, ...] @ y_by_rank @ tables.mT[:, None, ...]  # (B, L, a, a')
    products *= x_values
    start = xp.arange(count, dtype=xp.int64, device=device)[:, None, None] * size + y_rank
    sums = sum_by_bin(start[..., None] + x_ranks * shape[1], products, count * size)
    # That paired each sample with itself too.
    own = xp.astype(diagonal(y_ranks) == y_rank, xp.float64) * diagonal(y_values)
    own = (own @ tables.mT) * diagonal(x_values)
    sums -= sum_by_bin(start + diagonal(x_ranks) * shape[1], own, count * size)
    return xp.reshape(sums, (count, *shape))

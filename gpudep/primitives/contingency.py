"""MGC's sums of products, from a batch of contingency tables."""

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Packed
from gpudep.runtime.arrays import Array, device_of, diagonal, namespace, sum_by_bin


@primitive
def table_histograms(tables: Array, x: Packed, y: Packed, shape: tuple[int, int]) -> Array:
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

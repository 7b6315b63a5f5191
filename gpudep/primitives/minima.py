"""The O(n log n) sum behind distance covariance in one dimension."""

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, lookup, namespace


@primitive
def earlier_minima(ranks: Array, heights: Array, weights: Array) -> Array:
    """(B,) sums over i < j of `weights[j] * min(heights[ranks[:, i]], heights[ranks[:, j]])`.

    `ranks` is (B, n) int32 and `heights` ascends. An item whose rank is negative is left out.
    As in a merge sort, each pair is counted at the level where it spans two neighbouring runs.
    """
    xp = namespace(ranks)
    device = device_of(ranks)
    count, n = ranks.shape
    size = 1 << (n - 1).bit_length()
    values = xp.zeros((count, size), dtype=xp.float64, device=device)
    padded = xp.zeros_like(values[0, :])
    total = xp.zeros_like(values[:, 0])
    values[:, :n] = lookup(heights, xp.clip(ranks, min=0)) * xp.astype(ranks >= 0, xp.float64)
    padded[:n] = weights
    for level in range(size.bit_length() - 1):
        runs = xp.reshape(values, (count, -1, 2 << level))
        order = xp.argsort(runs, axis=-1)
        merged = xp.take_along_axis(runs, order, axis=-1)
        early = xp.astype(order < 1 << level, xp.float64)  # from the first of the two runs
        below = xp.cumulative_sum(merged * early, axis=-1)  # the sum of the lower early values
        above = (1 << level) - xp.cumulative_sum(early, axis=-1)  # the number of the others
        places = order + xp.arange(0, size, 2 << level, device=device)[:, None]
        minima = (1 - early) * (below + merged * above)
        total += xp.sum(lookup(padded, places) * minima, axis=(1, 2))
    return total

"""The sum of the entrywise product of several matrices, under relabellings of all but the first."""

import math

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, joined, namespace, submatrix
from gpudep.runtime.blocks import blocks


@primitive
def permuted_products(first: Array, others: Array, index: Array) -> Array:
    """(B,) sums over i and j of `first[i, j] * Π others[k, index[:, k, i], index[:, k, j]]`.

    `first` (n, n) and `others` (d, n, n) are symmetric float64, and `index` is (B, d, n) int32.
    """
    xp = namespace(first)
    count, d, n = index.shape

    def sums(batch: slice) -> Array:
        taken = (
            submatrix(others[k, ...], index[batch, k, :], index[batch, k, :]) for k in range(d)
        )
        return xp.sum(math.prod(taken, start=first), axis=(1, 2))

    return joined([sums(batch) for batch in blocks(count, first, item_bytes=32 * n * n)])

"""The sum of products of two matrices, under a batch of relabellings of the second."""

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, joined, namespace, submatrix
from gpudep.runtime.blocks import blocks


@primitive
def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    """(B,) sums over i and j of `a[i, j] * b[index[:, i], index[:, j]]`.

    `a` (n, n) and `b` (m, m) are symmetric float64. `index` (B, n) is int32, and may repeat.
    """
    xp = namespace(a)
    n = a.shape[0]
    flat = xp.reshape(a, (-1,))
    batches = blocks(index.shape[0], a, item_bytes=16 * n * max(n, b.shape[0]))
    taken = (submatrix(b, index[batch, :], index[batch, :]) for batch in batches)
    return joined([xp.vecdot(xp.reshape(matrices, (-1, n * n)), flat) for matrices in taken])

"""The sum of products of stored matrices, under a batch of relabellings of all but the first."""

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, joined, namespace, submatrix
from gpudep.runtime.blocks import blocks


@primitive
def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    """(B,) sums over i and j of `a[i, j] * b[index[:, i], index[:, j]]`.

    `a` (n, n) and `b` (m, m) are symmetric float64. `index` (B, n) is int32, and may repeat.
    If `b` is (d, m, m) and `index` is (B, d, n), each of the d matrices gives a factor.
    """
    xp = namespace(a)
    count = index.shape[0]
    n = a.shape[0]
    m = b.shape[-1]
    b = xp.reshape(b, (-1, m, m))
    index = xp.reshape(index, (count, -1, n))

    def sums(batch: slice) -> Array:
        product = a
        for k in range(b.shape[0]):
            product = product * submatrix(b[k, ...], index[batch, k, :], index[batch, k, :])
        return xp.sum(product, axis=(1, 2))

    return joined([sums(batch) for batch in blocks(count, a, item_bytes=24 * n * max(n, m))])

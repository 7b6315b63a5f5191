"""Centring a dissimilarity matrix: `d[i, j] - effects[i] - effects[j]`, whose rows sum to 0."""

from gpudep.runtime.arrays import Array, namespace, without_diagonal


def row_effects(row_sums: Array, total: Array, n: int, bias: bool = False) -> Array:
    """What centring subtracts from each row and each column of a symmetric (n, n) matrix.

    U-centring (Székely and Rizzo, 2014) takes sums without the diagonal. With `bias` the matrix is
    double-centred, and the sums include it.
    """
    if bias:
        return (row_sums - total / (2 * n)) / n
    return (row_sums - total / (2 * (n - 1))) / (n - 2)


def u_centre(d: Array) -> Array:
    """Symmetric (..., n, n) matrices U-centred, with zeros on the diagonal."""
    xp = namespace(d)
    row_sums = xp.sum(without_diagonal(d), axis=-1)
    total = xp.sum(row_sums, axis=-1, keepdims=True)
    effects = row_effects(row_sums, total, d.shape[-1])
    return without_diagonal(d - (effects[..., :, None] + effects[..., None, :]))

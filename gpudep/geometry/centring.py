"""The centring behind the unbiased distance covariance."""

from gpudep.runtime.arrays import Array, namespace, without_diagonal


def u_centre(d: Array) -> Array:
    """Symmetric (..., n, n) matrices U-centred (Székely and Rizzo, 2014), ignoring the diagonal."""
    xp, n = namespace(d), d.shape[-1]
    sums = xp.sum(without_diagonal(d), axis=-1)
    effects = (sums - xp.sum(sums, axis=-1, keepdims=True) / (2 * (n - 1))) / (n - 2)
    return without_diagonal(d - (effects[..., :, None] + effects[..., None, :]))

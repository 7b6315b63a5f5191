"""Contingency tables under a batch of permutations."""

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, sum_by_bin


@primitive
def contingency_tables(
    index: Array, samples: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    """(B, *shape) float64 counts of `(x_codes[i], y_codes[index[b, i]])` over i in `samples`."""
    xp, count = namespace(index), index.shape[0]
    resample = xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None]
    cells = (resample * shape[0] + xp.take(x_codes, samples)) * shape[1]
    cells += lookup(y_codes, xp.take(index, samples, axis=1))
    counts = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), count * shape[0] * shape[1])
    return xp.reshape(counts, (count, *shape))

"""The permuted sum, a warp to each row."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.runtime.arrays import Array, contiguous, namespace


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    xp, (count, n) = namespace(a), index.shape
    rows = xp.empty((count, n), dtype=xp.float64)
    args = (contiguous(a), contiguous(b), contiguous(index), n, b.shape[0], count, rows)
    launch("inner.cu:permuted_rows", blocks(count * n, 8), 256, args)
    return xp.sum(rows, axis=1)

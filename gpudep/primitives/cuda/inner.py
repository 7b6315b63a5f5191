"""The permuted sum, with the scattered reads in shared memory and the others in the L2 cache."""

from gpudep.primitives.cuda.launcher import blocks, launch, limits
from gpudep.primitives.dispatch import registered
from gpudep.runtime.arrays import Array, contiguous, namespace

STAGED_FROM = 128  # rows of b
USES_PER_BLOCK = 64
THREADS = 512


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    if b.ndim > 2:
        return registered["permuted_inner"](a, b, index)
    xp = namespace(a)
    count, n = index.shape
    m = b.shape[0]
    a = contiguous(a)
    b = contiguous(b)
    index = contiguous(index)
    rows = xp.empty((count, n), dtype=xp.float64)
    if m < STAGED_FROM or 8 * m > limits().shared_bytes or count * n < 4 * m:
        launch("inner.cu:cached_rows", blocks(count * n, 8), 256, (a, b, index, n, m, count, rows))
        return xp.sum(rows, axis=1)
    height = blocks(USES_PER_BLOCK * m, count)
    groups = blocks(n, height) * m
    keys = xp.reshape(index.T + (xp.arange(n, dtype=xp.int32) // height * m)[:, None], (-1,))
    uses = xp.argsort(keys)
    starts = xp.searchsorted(xp.take(keys, uses), xp.arange(groups + 1, dtype=xp.int32))
    args = (a, b, xp.astype(index, xp.uint16), uses, starts, n, m, count, rows)
    launch("inner.cu:staged_rows", groups, THREADS, args, 8 * m)
    return xp.sum(rows, axis=1)

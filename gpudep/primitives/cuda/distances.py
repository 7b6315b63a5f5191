"""Distances in shared-memory tiles."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import Array, contiguous, namespace


def distances(x: Array, y: Array, norm: str) -> Array:
    m, p = x.shape
    n = y.shape[0]
    xp = namespace(x)
    out = xp.empty((m, n), dtype=xp.float64)
    args = (contiguous(x), contiguous(y), m, n, p, NORMS.index(norm), out)
    launch("distances.cu:distances", blocks(m, 64) * blocks(n, 64), 256, args)
    return out

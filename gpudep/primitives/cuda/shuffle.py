"""The counter-based shuffle, one thread per position."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import Array, namespace


def shuffled_positions(bounds: Array, n: int, seed: Seed, first: int, count: int) -> Array:
    xp = namespace(bounds)
    out = xp.empty((count, n), dtype=xp.int32)
    args = (bounds, bounds.shape[0] - 1, n, *seed, first, count, out)
    launch("shuffle.cu:shuffled_positions", blocks(count * n, 256), 256, args)
    return out

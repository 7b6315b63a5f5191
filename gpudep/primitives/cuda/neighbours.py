"""Mirrored pairs, one thread each. Sorting is left to CuPy."""

import math

import numpy as np

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.primitives.neighbours import Neighbours
from gpudep.runtime.arrays import Array, beside, contiguous, namespace, to_numpy

COPIES = 32  # of the sums, so that tied ranks do not queue for one address


def reverse_neighbours(
    around: Neighbours, means: Array, counts: Array, scales: int, step: float, bits: int
) -> tuple[Array, Array]:
    xp = namespace(means)
    m = means.shape[0]
    distance, order, rank = (contiguous(part) for part in around)
    mirrored = xp.empty((m, m), dtype=xp.uint16)
    grid = blocks(m * m, 256)
    launch("neighbours.cu:mirror_ranks", grid, 256, (order, rank, m, mirrored))

    # The fixed-point units that keep each of the two sums below 2⁶².
    ends = to_numpy(xp.stack([distance.min(axis=1), distance.max(axis=1), means, counts]))
    extent = 2 * float(np.abs(ends[:3]).max())
    pairs = float(ends[3].sum()) ** 2
    per_unit = [math.ldexp(1.0, 62 - math.frexp(pairs * extent**power)[1]) for power in (1, 2)]
    sums = xp.zeros((COPIES, 2, 2, scales), dtype=xp.uint64)
    packed = xp.empty((m if step else 0, m), dtype=xp.int64)
    data = (distance, order, rank, mirrored, contiguous(means), contiguous(counts), m, scales)
    packing = (*per_unit, 1 / step if step else 0.0, bits)
    launch("neighbours.cu:pair_with_mirror", grid, 256, (*data, COPIES, *packing, sums, packed))
    units = beside(np.outer(np.reciprocal(per_unit), [1, 2.0**-31])[:, :, None], means)
    return (sums.view(xp.int64).sum(axis=0) * units).sum(axis=1), packed

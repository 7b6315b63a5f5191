"""Each pair beside its mirror image, a tile of rows at a time."""

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.neighbours import Neighbours
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans, spread

PAIRS_PER_TASK = 1 << 19
TILE = 32  # rows whose mirrored ranks fill a cache line


@loop
def _unsort(order: Array, rank: Array, out: Array) -> None:
    for c in range(order.shape[0]):
        for s in range(order.shape[1]):
            out[c, order[c, s]] = rank[c, s]


@loop
def _mirror(
    around: tuple[Array, ...],
    ranks: Array,
    means: Array,
    counts: Array,
    rows: tuple[int, int],
    packing: tuple[float, int],
    out: tuple[Array, ...],
) -> None:
    distance, order, rank = around
    per_step, bits = packing
    sums, packed, tile = out
    m = len(means)
    for first in range(rows[0], rows[1], TILE):
        height = min(TILE, rows[1] - first)
        for i in range(m):
            for t in range(height):
                tile[t, i] = ranks[i, np.uint64(first + t)]
        for t in range(height):
            c = first + t
            row = distance[c]
            points = order[c]
            levels = rank[c]
            mirrored = tile[t]
            mean = means[c]
            count = counts[c]
            for s in range(m):
                i = points[s]
                k = levels[s]
                weighted = count * (counts[i] - (i == c)) * (row[s] - mean)
                sums[0, k] += weighted
                sums[1, max(k, mirrored[i])] += weighted * (row[s] - means[i])
            if per_step:
                unsorted = packed[c].view(np.float64)
                for s in range(m):
                    unsorted[points[s]] = row[s]
                for i in range(m):
                    steps = np.int64(np.rint((unsorted[i] - means[i]) * per_step))
                    packed[c, i] = (steps << bits) | mirrored[i]


def reverse_neighbours(
    around: Neighbours, means: Array, counts: Array, scales: int, step: float, bits: int
) -> tuple[Array, Array]:
    m = len(means)
    ranks = np.empty((m, m), dtype=np.uint16)
    packed = np.empty((m if step else 0, m), dtype=np.int64)
    # Tasks of a fixed size, so that the sums are added in one order for any number of workers.
    tasks = spans(m, TILE * -(-PAIRS_PER_TASK // (TILE * m)))

    def mirror(rows: slice) -> Array:
        out = np.zeros((2, scales)), packed, np.empty((TILE, m), dtype=np.uint16)
        packing = (1 / step if step else 0.0, bits)
        _mirror(tuple(around), ranks, means, counts, (rows.start, rows.stop), packing, out)
        return out[0]

    spread(lambda rows: _unsort(around.order[rows], around.rank[rows], ranks[rows]), tasks)
    return sum(spread(mirror, tasks)), packed

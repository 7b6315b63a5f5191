"""Each pair beside its mirror image, a tile of rows at a time."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu.compiler import tight_loop
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans, spread

PAIRS_PER_TASK = 1 << 19
TILE = 32  # rows whose mirrored ranks fill a cache line


class _Points(NamedTuple):
    means: Array  # (m,)
    counts: Array  # (m,)
    ranks: Array  # (m, m) of each point around each centre


@tight_loop
def _unsort(order: Array, rank: Array, out: Array) -> None:
    for c in range(order.shape[0]):
        for s in range(order.shape[1]):
            out[c, order[c, s]] = rank[c, s]


@tight_loop
def _mirror(
    around: Neighbours,
    points: _Points,
    top: int,
    bottom: int,
    tile: Array,
    sums: Array,
    out: PackedRanks,
) -> None:
    means, counts, ranks = points
    m = len(means)
    for first in range(top, bottom, TILE):
        height = min(TILE, bottom - first)
        for i in range(m):
            for t in range(height):
                tile[t, i] = ranks[i, np.uint64(first + t)]
        for t in range(height):
            c = first + t
            distance = around.distance[c]
            order = around.order[c]
            rank = around.rank[c]
            mirror_rank = tile[t]  # of c around each point
            mean = means[c]
            count = counts[c]
            for s in range(m):
                i = order[s]
                weighted = count * (counts[i] - (i == c)) * (distance[s] - mean)
                sums[0, rank[s]] += weighted
                sums[1, max(rank[s], mirror_rank[i])] += weighted * (distance[s] - means[i])
            if out.step:
                unsorted = out.entries[c].view(np.float64)  # borrowed until it is packed
                for s in range(m):
                    unsorted[order[s]] = distance[s]
                for i in range(m):
                    steps = np.int64(np.rint((unsorted[i] - means[i]) * (1 / out.step)))
                    out.entries[c, i] = (steps << out.bits) | mirror_rank[i]


def reverse_neighbours(
    around: Neighbours, means: Array, counts: Array, scales: int, step: float, bits: int
) -> tuple[Array, Array]:
    m = len(means)
    ranks = np.empty((m, m), dtype=np.uint16)
    out = PackedRanks(np.empty((m if step else 0, m), dtype=np.int64), step, bits)
    # Tasks of a fixed size, so that the sums are added in one order for any number of workers.
    tasks = spans(m, TILE * -(-PAIRS_PER_TASK // (TILE * m)))

    def mirror(rows: slice) -> Array:
        sums = np.zeros((2, scales))
        tile = np.empty((TILE, m), dtype=np.uint16)
        _mirror(around, _Points(means, counts, ranks), rows.start, rows.stop, tile, sums, out)
        return sums

    spread(lambda rows: _unsort(around.order[rows], around.rank[rows], ranks[rows]), tasks)
    return sum(spread(mirror, tasks)), out.entries

"""One sweep per resample, over a tree of running counts and sums with eight children to a node.

It does the job of a Fenwick tree, but one vector updates a whole node.
"""

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array, contiguous

CHUNK = 256  # items whose terms are added up before they join the total
LOOKAHEAD = 16  # items, so that their nodes arrive from memory in time
# Row c marks the children after c.
AFTER = np.triu(np.ones((8, 8)), 1)


@loop
def _sweep(ranks: Array, heights: Array, weights: Array, after: Array, out: Array) -> None:
    levels = 1
    while len(heights) > 1 << 3 * levels:
        levels += 1
    # A node holds, for each child, the count and then the sum of the items in earlier children.
    starts = np.zeros(levels + 1, dtype=np.int64)
    for level in range(levels):
        starts[level + 1] = starts[level] + 16 * ((len(heights) >> 3 * level + 3) + 1)
    tree = np.empty(starts[levels])
    # The items that count. Unsigned indices spare numba its check for negative ones.
    kept = np.zeros(ranks.shape[1] + 1 + LOOKAHEAD, dtype=np.uint32)
    for resample in range(len(out)):
        tree[:] = 0.0
        size = 0
        for j in range(ranks.shape[1]):
            kept[np.uint64(size)] = j
            size += ranks[resample, j] >= 0
        out[resample] = 0.0
        for first in range(0, size, CHUNK):
            total = 0.0
            for seen in range(first, min(first + CHUNK, size)):
                ahead = ranks[resample, kept[np.uint64(seen + LOOKAHEAD)]]
                simd.prefetch(heights, ahead)
                simd.prefetch(tree, 16 * (ahead >> 3))
                simd.prefetch(tree, 16 * (ahead >> 3) + 8)
                item = kept[np.uint64(seen)]
                rank = np.int64(ranks[resample, item])
                height = heights[np.uint64(rank)]
                count = 0.0  # of the earlier items that are lower
                below = 0.0  # their sum
                for level in range(levels):
                    node = starts[level] + 16 * (rank >> 3)
                    child = rank & 7
                    count += tree[np.uint64(node + child)]
                    below += tree[np.uint64(node + child + 8)]
                    later = simd.load(after, 8 * child)
                    simd.store(tree, node, simd.load(tree, node) + later)
                    sums = simd.load(tree, node + 8) + later * simd.splat(height)
                    simd.store(tree, node + 8, sums)
                    rank >>= 3
                total += weights[item] * (below + height * (seen - count))
            out[resample] += total


def earlier_minima(ranks: Array, heights: Array, weights: Array) -> Array:
    out = np.empty(len(ranks))
    _sweep(contiguous(ranks), contiguous(heights), contiguous(weights), AFTER, out)
    return out

"""Limits from NumPy's vectorised sort, and a count of the rises that skips from edge to edge."""

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.rank_limits import RankLimits
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks


@loop
def _read_limits(
    distance: Array, tolerance: float, edges: Array, limits: Array, ranks: Array
) -> None:
    last = distance.shape[1] - 1
    for c in range(distance.shape[0]):
        row = distance[c]
        at = 0
        rises = 0
        for g in range(len(edges) + 1):
            wanted = edges[g] if g < len(edges) else last + 1
            while rises < wanted and at < last:
                stop = min(at + wanted - rises, last)  # each step rises at most once
                for i in range(at, stop):
                    rises += row[np.uint64(i + 1)] - row[np.uint64(i)] > tolerance
                at = stop
            if g < len(edges):
                limits[c, g] = (row[at - 1] + row[at]) / 2 if rises == wanted else np.inf
        ranks[c] = rises + 1


def rank_limits(distance: Array, tolerance: float, edges: Array) -> RankLimits:
    count, m = distance.shape
    out = RankLimits(
        np.empty((count, len(edges))), np.empty(count, dtype=np.int64), np.empty(count)
    )
    for rows in blocks(count, distance, item_bytes=16 * m, in_cache=True):
        ordered = np.sort(np.ascontiguousarray(distance[rows]), axis=1)
        _read_limits(ordered, tolerance, edges, out.distance[rows], out.ranks[rows])
        out.extent[rows] = np.maximum(ordered[:, -1], -ordered[:, 0])
    return out

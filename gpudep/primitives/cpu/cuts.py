"""Cuts from NumPy's vectorised sort, and a count of the rises that skips from edge to edge."""

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.primitives.cuts import Cuts
from gpudep.runtime.arrays import Array


@loop
def _read_cuts(distance: Array, tolerance: float, edges: Array, cuts: Array, ranks: Array) -> None:
    last = distance.shape[1] - 1
    for c in range(distance.shape[0]):
        row, at, rises = distance[c], 0, 0
        for g in range(len(edges) + 1):
            wanted = edges[g] if g < len(edges) else last + 1
            while rises < wanted and at < last:
                stop = min(at + wanted - rises, last)  # each step rises at most once
                for i in range(at, stop):
                    rises += row[np.uint64(i + 1)] - row[np.uint64(i)] > tolerance
                at = stop
            if g < len(edges):
                cuts[c, g] = (row[at - 1] + row[at]) / 2 if rises == wanted else np.inf
        ranks[c] = rises + 1


def rank_cuts(distance: Array, tolerance: float, edges: Array) -> Cuts:
    count, m = distance.shape
    cuts, ranks = np.empty((count, len(edges))), np.empty(count, dtype=np.int64)
    extent, height = np.empty(count), max((1 << 15) // m, 1)  # rows that stay in cache
    room = np.empty((height, m))
    for first in range(0, count, height):
        rows, ordered = slice(first, first + height), room[: count - first]
        ordered[...] = distance[rows]
        ordered.sort(axis=1)
        _read_cuts(ordered, tolerance, edges, cuts[rows], ranks[rows])
        extent[rows] = np.maximum(ordered[:, -1], -ordered[:, 0])
    return Cuts(cuts, ranks, extent)

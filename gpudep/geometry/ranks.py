"""Neighbour ranks, with the dissimilarities laid out in their order."""

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.geometry.wide import stored_if_wide
from gpudep.primitives.neighbours import Neighbours, sorted_neighbours
from gpudep.runtime.arrays import device_of, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spans, spread

SORT_BYTES_PER_PAIR = 64
TALLEST_BAND = 128  # rows


def neighbours(d: Dissimilarity) -> Neighbours:
    """Every point's neighbours, nearest first.

    Ranks come from the distances beneath a kernel, whose own values saturate and invent ties.
    """

    def sort(rows: slice) -> Neighbours:
        band = sorted_neighbours(d.distances(rows), d.tolerance)
        return band._replace(distance=d.through_kernel(band.distance))

    cached = blocks(d.n, d.points, item_bytes=SORT_BYTES_PER_PAIR * d.n, in_cache=True)
    if len(cached) == 1:
        return sort(ALL)
    d = stored_if_wide(d)
    xp = namespace(d.points)
    device = device_of(d.points)
    kinds = (xp.float64, xp.uint16, xp.uint16)
    whole = Neighbours(*(xp.empty((d.n, d.n), dtype=kind, device=device) for kind in kinds))

    def fill(rows: slice) -> None:
        for matrix, band in zip(whole, sort(rows), strict=True):
            matrix[rows, :] = band

    # Wide points take taller bands than the cache holds, since each band reads every coordinate.
    height = max(cached[0].stop, min(d.points.shape[1], TALLEST_BAND))
    spread(fill, spans(d.n, height), "ranking neighbours")
    return whole

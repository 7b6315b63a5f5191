"""Neighbour ranks, with the dissimilarities laid out in their order."""

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.wide import stored_if_wide
from gpudep.primitives.neighbours import Neighbours, sorted_neighbours
from gpudep.runtime.arrays import Array, device_of, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spans, spread

SORT_BYTES_PER_PAIR = 64
TALLEST_BAND = 128  # rows


def neighbours(d: Dissimilarity) -> Neighbours:
    """Every point's neighbours, nearest first.

    Ranks come from the distances beneath a kernel, whose own values saturate and invent ties.
    """

    def sort(distance: Array) -> Neighbours:
        block = sorted_neighbours(distance, d.tolerance)
        return block._replace(distance=d.through_kernel(block.distance))

    def sorts(rows: int) -> list[slice]:
        return blocks(rows, d.points, item_bytes=SORT_BYTES_PER_PAIR * d.n, in_cache=True)

    rows_per_sort = sorts(d.n)[0].stop
    if rows_per_sort == d.n:
        return sort(d.distances())
    d = stored_if_wide(d)
    xp = namespace(d.points)
    device = device_of(d.points)
    kinds = (xp.float64, xp.uint16, xp.uint16)
    whole = Neighbours(*(xp.empty((d.n, d.n), dtype=kind, device=device) for kind in kinds))

    def fill(band: slice) -> None:
        distance = d.distances(band)
        for part in sorts(distance.shape[0]):
            rows = slice(band.start + part.start, band.start + part.stop)
            for target, block in zip(whole, sort(distance[part, :]), strict=True):
                target[rows, :] = block

    # Distances come in taller bands than sorts do, since each band reads every coordinate.
    height = max(rows_per_sort, min(8 * d.points.shape[1], TALLEST_BAND))
    spread(fill, spans(d.n, height), "ranking neighbours")
    return whole

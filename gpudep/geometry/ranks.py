"""Neighbour ranks, with the dissimilarities laid out in their order."""

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.wide import stored_for_ranks
from gpudep.primitives.neighbours import Neighbours, sorted_neighbours
from gpudep.runtime.arrays import Array, device_of, namespace, on_cuda
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import spans, spread

CACHED_PAIRS = 1 << 15
SORT_BYTES_PER_PAIR = 64


def neighbours(measure: Dissimilarity) -> Neighbours:
    """Every point's neighbours, nearest first.

    Ranks come from the distances beneath a kernel, whose own values saturate and invent ties.
    """
    xp, m, device = namespace(measure.points), measure.n, device_of(measure.points)

    def sort(distance: Array) -> Neighbours:
        block = sorted_neighbours(distance, measure.tolerance)
        return block._replace(distance=measure.through_kernel(block.distance))

    gpu = on_cuda(measure.points)
    pairs = batch_bytes(measure.points) // SORT_BYTES_PER_PAIR if gpu else CACHED_PAIRS
    if m * m <= pairs:
        return sort(measure.distances())
    measure = stored_for_ranks(measure)
    kinds = (xp.float64, xp.uint16, xp.uint16)
    whole = Neighbours(*(xp.empty((m, m), dtype=kind, device=device) for kind in kinds))

    def fill(rows: slice) -> None:
        distance = measure.distances(rows)
        for part in spans(distance.shape[0], pairs // m):
            for target, block in zip(whole, sort(distance[part, :]), strict=True):
                target[rows.start + part.start : rows.start + part.stop, :] = block

    # Distances come in taller blocks than sorts do, since each block reads every point.
    height = max(pairs // m, 1 if gpu else min(8 * measure.points.shape[1], 128))
    spread(fill, spans(m, height), "ranking neighbours")
    return whole

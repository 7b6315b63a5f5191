"""A merge sort of every resample at once, one launch to a level."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.runtime.arrays import Array, contiguous, namespace


def earlier_minima(ranks: Array, heights: Array, weights: Array) -> Array:
    xp = namespace(ranks)
    count, n = ranks.shape
    ranks = contiguous(ranks)
    heights = contiguous(heights)
    totals = xp.zeros((count, n))
    runs = ranks, None, xp.where(ranks < 0, 0.0, heights[xp.maximum(ranks, 0)])
    for level in range((n - 1).bit_length()):
        merged = xp.empty_like(ranks), xp.empty_like(ranks), xp.empty_like(totals)
        args = (*runs, heights, count, n, 1 << level, *merged, totals)
        launch("minima.cu:merge_level", blocks(count * n, 256), 256, args)
        runs = merged
    return xp.sum(totals * weights, axis=1)

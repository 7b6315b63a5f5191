"""MGC under a batch of permutations. The bodies fuse these steps, and store no map."""

import functools
import math
import operator
from typing import Any

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import (
    Array,
    device_of,
    inverse,
    namespace,
    on_cuda,
    submatrix,
    sum_by_bin,
)
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import spans, spread

BYTES_PER_PAIR = 72
CACHED_PAIRS = 1 << 16


@primitive
def permuted_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    keep_maps: bool,
    scratch: dict[str, Any],
) -> Maxima:
    """MGC where sample i has y's point `index[b, i]` (int32).

    x's distances are already centred, and 0 from each sample to itself. A body may keep what it
    derives from x in `scratch`, for later calls with the same x and y.
    """
    together = batch_bytes(index) // (BYTES_PER_PAIR * index.shape[1] ** 2)

    def maxima(batch: slice) -> Maxima:
        return smoothed_maxima(
            _histograms(x, y, index[batch, :], smoothing, scratch), smoothing, keep_maps
        )

    return Maxima.of_batches(spread(maxima, spans(index.shape[0], together)))


def _histograms(
    x: Neighbours, y: Reverse, index: Array, smoothing: Smoothing, scratch: Any
) -> Array:
    xp = namespace(index)
    count, n = index.shape
    shape = (count, smoothing.x.total.shape[0], smoothing.y.total.shape[0])
    if "by sample" not in scratch:
        place = inverse(xp.astype(x.order, xp.int64))
        parts = x.distance, xp.astype(x.rank, xp.int64) * shape[2]
        scratch["by sample"] = [xp.take_along_axis(part, place, axis=1) for part in parts]
    values, row_starts = scratch["by sample"]
    starts = xp.arange(count, device=device_of(index))[:, None, None] * (shape[1] * shape[2])

    def histogram(rows: slice) -> Array:
        packed = submatrix(y.packed, index[:, rows], index)
        products = xp.astype(packed >> y.bits, xp.float64)
        products *= values[rows, :]
        packed &= (1 << y.bits) - 1
        packed += row_starts[rows, :]
        if count > 1:
            packed += starts
        return sum_by_bin(packed, products, math.prod(shape))

    pairs = n * n if on_cuda(index) else max(CACHED_PAIRS, 2 * shape[1] * shape[2])
    histograms = functools.reduce(operator.iadd, map(histogram, spans(n, pairs // n)))
    histograms *= y.step
    return xp.reshape(histograms, shape)

"""MGC under a batch of permutations. The bodies fuse these steps, and store no map."""

import functools
import math
import operator
from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, Packed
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
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spans, spread

SECONDS_PER_PAIR = 1e-9  # of a permutation on one core. It sizes batches, and decides no result
BYTES_PER_PAIR = 72
CACHED_PAIRS = 1 << 16


class Crossings(NamedTuple):
    """What a first look at some maps found."""

    overall: Array  # (B,) the global correlation, which is MGC wherever `reach` is 0
    reach: Array  # (B,) int64: no region lies beyond this many rows


@primitive
def permuted_maxima(
    x: Neighbours,
    y: Packed,
    index: Array,
    smoothing: Smoothing,
    keep_maps: bool,
    known: Crossings | None = None,
) -> Maxima:
    """MGC where sample i has y's point `index[b, i]` (int32).

    x's distances are already centred, and 0 from each sample to itself. A body may skip work by
    what is `known` from its own `first_pass`.
    """
    xp = namespace(index)
    count, n = index.shape
    rows, columns = smoothing.shape
    place = inverse(xp.astype(x.order, xp.int64))
    x_values = xp.take_along_axis(x.distance * y.step, place, axis=1)  # (n, n) by sample
    x_cells = xp.take_along_axis(xp.astype(x.rank, xp.int64) * columns, place, axis=1)
    # Each stripe of pairs gets a histogram of its own, so it must be worth one.
    pairs = n * n if on_cuda(index) else max(CACHED_PAIRS, 2 * rows * columns)

    def maxima(batch: slice) -> Maxima:
        shape = batch.stop - batch.start, rows, columns
        starts = xp.arange(shape[0], device=device_of(index))[:, None, None] * (rows * columns)

        def histograms(stripe: slice) -> Array:
            entries = submatrix(y.entries, index[batch, stripe], index[batch, :])
            products = xp.astype(entries >> y.bits, xp.float64)
            products *= x_values[stripe, :]
            entries &= (1 << y.bits) - 1  # from here on, each product's cell
            entries += x_cells[stripe, :]
            entries += starts
            return sum_by_bin(entries, products, math.prod(shape))

        sums = functools.reduce(operator.iadd, map(histograms, spans(n, pairs // n)))
        return smoothed_maxima(xp.reshape(sums, shape), smoothing, keep_maps)

    batches = blocks(count, index, item_bytes=BYTES_PER_PAIR * n**2)
    return Maxima.of_batches(spread(maxima, batches))

"""MGC under a batch of permutations. The bodies fuse these steps, and store no map."""

from typing import NamedTuple, Protocol

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.regions import Maxima, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, device_of, inverse, namespace, submatrix, sum_by_bin
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread

SECONDS_PER_PAIR = 1e-9  # of a permutation on one core. It sizes batches, and decides no result
BYTES_PER_PAIR = 72


class Crossings(NamedTuple):
    """What a first look at some maps found."""

    overall: Array  # (B,) the global correlation, which is MGC wherever `reach` is 0
    reach: Array  # (B,) int64: no region lies beyond this many rows


class PermutedMaxima(Protocol):
    def __call__(self, index: Array, keep_maps: bool, known: Crossings | None = None) -> Maxima:
        """MGC where sample i has y's point `index[b, i]` (int32).

        A body may skip work by what is `known` from its own `first_pass`.
        """


@primitive
def permuted_maxima(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> PermutedMaxima:
    """Lay out x once for all batches. It is already centred, and 0 from each sample to itself."""
    xp = namespace(x.distance)
    n = x.order.shape[0]
    rows, columns = smoothing.shape
    place = inverse(xp.astype(x.order, xp.int64))
    x_values = xp.take_along_axis(x.distance * y.step, place, axis=1)  # (n, n) by sample
    x_cells = xp.take_along_axis(xp.astype(x.rank, xp.int64) * columns, place, axis=1)

    def of_batch(index: Array, keep_maps: bool) -> Maxima:
        count = index.shape[0]
        entries = submatrix(y.entries, index, index)  # (count, n, n)
        products = xp.astype(entries >> y.bits, xp.float64) * x_values
        starts = rows * columns * xp.arange(count, dtype=xp.int64, device=device_of(index))
        cells = (entries & ((1 << y.bits) - 1)) + x_cells + starts[:, None, None]
        histograms = sum_by_bin(cells, products, count * rows * columns)
        return smoothed_maxima(xp.reshape(histograms, (count, rows, columns)), smoothing, keep_maps)

    def maxima(index: Array, keep_maps: bool, known: Crossings | None = None) -> Maxima:
        batches = blocks(index.shape[0], index, item_bytes=BYTES_PER_PAIR * n**2, in_cache=True)
        return Maxima.of_batches(spread(lambda part: of_batch(index[part, :], keep_maps), batches))

    return maxima

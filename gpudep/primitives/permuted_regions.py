"""MGC under a batch of permutations. The bodies fuse these steps, and store no map."""

from typing import Any

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, sum_by_bin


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
    derives from x in `scratch`, for later calls with the same x and the same number of scales.
    """
    xp, (count, n) = namespace(index), index.shape
    shape = (count, smoothing.x.total.shape[0], smoothing.y.total.shape[0])
    if "order" not in scratch:
        scratch["row"] = xp.astype(x.rank, xp.int64) * shape[2]
        scratch["order"] = xp.reshape(xp.astype(x.order, xp.int64), (-1,))
    index = xp.astype(index, xp.int64)
    pairs = xp.reshape(xp.take(index, scratch["order"], axis=1), (count, n, n))
    pairs += index[:, :, None] * y.words.shape[0]
    words = lookup(xp.reshape(y.words, (-1,)), pairs)
    bins = words & ((1 << y.bits) - 1)
    bins += scratch["row"]
    if count > 1:
        bins += xp.arange(count, device=device_of(index))[:, None, None] * (shape[1] * shape[2])
    words >>= y.bits
    products = xp.astype(words, xp.float64)
    products *= x.distance
    histograms = sum_by_bin(bins, products, shape[0] * shape[1] * shape[2])
    histograms *= y.step
    return smoothed_maxima(xp.reshape(histograms, shape), smoothing, keep_maps)

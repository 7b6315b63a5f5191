"""MGC under a batch of permutations. The bodies fuse these steps, and store no map."""

from typing import Any

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing, smoothed_maxima
from gpudep.runtime.arrays import Array, device_of, inverse, namespace, submatrix, sum_by_bin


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
    xp, count = namespace(index), index.shape[0]
    shape = (count, smoothing.x.total.shape[0], smoothing.y.total.shape[0])
    if "by sample" not in scratch:
        place = inverse(xp.astype(x.order, xp.int64))
        parts = x.distance, xp.astype(x.rank, xp.int64) * shape[2]
        scratch["by sample"] = [xp.take_along_axis(part, place, axis=1) for part in parts]
    values, row_starts = scratch["by sample"]
    words = submatrix(y.words, index, index)
    products = xp.astype(words >> y.bits, xp.float64)
    products *= values
    words &= (1 << y.bits) - 1
    words += row_starts
    if count > 1:
        words += xp.arange(count, device=device_of(index))[:, None, None] * (shape[1] * shape[2])
    histograms = sum_by_bin(words, products, shape[0] * shape[1] * shape[2])
    histograms *= y.step
    return smoothed_maxima(xp.reshape(histograms, shape), smoothing, keep_maps)

"""The permuted products over the lower triangle, in the order of `inner`.

A band of `first` stays in cache, and its uses are grouped by their row of the last matrix. The rows
of the other matrices come from memory, so each is fetched during the use before it.
"""

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array, contiguous
from gpudep.runtime.threads import spread

BAND = 32


@loop
def _band(band: Array, others: Array, index: Array, uses: Array, top: int, sums: Array) -> None:
    _, d, stride = index.shape
    n = others.shape[1]
    height = sums.shape[1]
    width = band.shape[1]
    spare = height * width  # the band's last row holds the product so far
    for position in range(len(uses)):
        resample, i = divmod(uses[position], height)
        upcoming, next_i = divmod(uses[min(position + 1, len(uses) - 1)], height)
        source = i * width
        for k in range(d):
            row = (k * n + index[resample, k, top + i]) * n
            columns = (resample * d + k) * stride
            # The start of the next use's row. The last matrix needs none, and fetches the end of
            # the row of the matrix before.
            fetched = max(min(k, d - 2), 0)
            ahead = (fetched * n + index[upcoming, fetched, top + next_i]) * n
            if k == d - 1:
                ahead += n - width
            total = simd.splat(0.0)
            for j in range(0, width, simd.LANES):
                simd.prefetch(others, ahead + j)
                simd.prefetch(index, (upcoming * d + k) * stride + j)
                product = simd.load(band, source + j) * simd.gather(others, row, index, columns + j)
                simd.store(band, spare + j, product)
                total = total + product
            source = spare
            sums[resample, i] = simd.lane_sum(total)


def permuted_products(first: Array, others: Array, index: Array) -> Array:
    others = contiguous(others)
    count, d, n = index.shape
    padded = np.zeros((count, d, n + -n % 8), dtype=np.uint16 if n <= 1 << 16 else np.uint32)
    padded[..., :n] = index

    def band_sums(top: int) -> Array:
        bottom = min(top + BAND, n)
        rows = first[top:bottom, :bottom]
        band = np.pad(np.tril(rows, top) + np.tril(rows, top - 1), ((0, 1), (0, -bottom % 8)))
        uses = np.argsort(padded[:, -1, top:bottom], axis=None, kind="stable")
        sums = np.empty((count, bottom - top))
        _band(band, others, padded, uses, top, sums)
        return sums.sum(axis=1)

    return sum(spread(band_sums, range(0, n, BAND)[::-1]), np.zeros(count))

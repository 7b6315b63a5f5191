"""The permuted sum over the lower triangle.

A band of `a` stays in cache while every resample uses it, and the uses are grouped by their row
of `b`, so that the scattered reads hit a row that is already in L1.
"""

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array, contiguous
from gpudep.runtime.threads import spread

BAND = 64
THREADED_PRODUCTS = 1 << 22


@loop
def _band(a: Array, b: Array, index: Array, top: int) -> Array:
    count, stride = index.shape
    m = len(b)
    bottom = min(top + BAND, len(a))
    width = (bottom + 7) // 8 * 8
    band = np.zeros((BAND, width))  # zeros above the diagonal give every row the same length
    for i in range(top, bottom):
        for j in range(i):
            band[i - top, j] = 2 * a[i, j]
        band[i - top, i] = a[i, i]
    latest = np.full(m, -1, dtype=np.int32)  # linked lists of the uses of each row of b
    earlier = np.empty(count * BAND, dtype=np.int32)
    for resample in range(count):
        for i in range(top, bottom):
            use = resample * BAND + i - top
            row = index[resample, i]
            earlier[use] = latest[row]
            latest[row] = use
    sums = np.zeros((count, BAND))
    for row in range(m):
        use = latest[row]
        ahead = (row + 1) * m - width
        while use >= 0:
            resample = use // BAND
            i = use % BAND
            use = earlier[use]
            total = simd.splat(0.0)
            ahead = min(ahead + width, (row + 2) * m)
            for j in range(0, width, simd.LANES):
                simd.prefetch(index, use // BAND * stride + j)  # for the next use
                simd.prefetch(b, ahead + j)  # the next row, a part with each use
                taken = simd.gather(b, row * m, index, resample * stride + j)
                total = total + simd.load(band, i * width + j) * taken
            sums[resample, i] = simd.lane_sum(total)
    return sums


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    a = contiguous(a)
    b = contiguous(b)
    count, n = index.shape
    padded = np.zeros((count, n + -n % 8), dtype=np.uint16 if len(b) <= 1 << 16 else np.uint32)
    padded[:, :n] = index
    tops = range(0, n, BAND)[::-1]  # the longest first
    each = spread if count * n * n > THREADED_PRODUCTS else map
    return sum(each(lambda top: _band(a, b, padded, top).sum(axis=1), tops), np.zeros(count))

"""The permuted sum over the lower triangle.

A band of rows of `a` stays in cache while every resample uses it. A *use* is one of those rows in
one resample. The uses are grouped by their row of the last matrix of `b`, so that the scattered
reads hit a row that is already in the fastest cache.
"""

from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.runtime.arrays import Array, contiguous
from gpudep.runtime.threads import spread

BAND = 64  # rows
THREADED_PRODUCTS = 1 << 22  # fewer take less time than starting threads


@inline
def _multiply_others(band: Array, b: Array, index: Array, top: int, use: int, upcoming: int) -> Any:
    """Multiply a use's row by all matrices but the last. Returns where `band` holds the product."""
    _, d, stride = index.shape
    m = b.shape[1]
    width = band.shape[1]
    source = use % BAND * width
    for k in range(d - 1):
        row = (k * m + index[use // BAND, k, top + use % BAND]) * m
        next_row = (k * m + index[upcoming // BAND, k, top + upcoming % BAND]) * m
        columns = (use // BAND * d + k) * stride
        for j in range(0, width, simd.LANES):
            simd.prefetch(b, next_row + j)
            simd.prefetch(index, (upcoming // BAND * d + k) * stride + j)
            product = simd.load(band, source + j) * simd.gather(b, row, index, columns + j)
            simd.store(band, BAND * width + j, product)
        source = BAND * width
    return source


@loop
def _band_sums(a: Array, b: Array, index: Array, top: int) -> Array:
    """(B, BAND) sums of the rows from `top` on."""
    count, d, stride = index.shape
    m = b.shape[1]
    bottom = min(top + BAND, len(a))
    width = bottom + -bottom % simd.LANES
    # Zeros above the diagonal give every row one length. The extra row is for products.
    band = np.zeros((BAND + 1, width))
    for i in range(top, bottom):
        for j in range(i):
            band[i - top, j] = 2 * a[i, j]
        band[i - top, i] = a[i, i]

    latest = np.full(m, -1, dtype=np.int32)  # linked lists of the uses of each row
    earlier = np.empty(count * BAND, dtype=np.int32)
    for resample in range(count):
        for i in range(top, bottom):
            use = resample * BAND + i - top
            row = index[resample, d - 1, i]
            earlier[use] = latest[row]
            latest[row] = use

    sums = np.zeros((count, BAND))
    for row in range(m):
        start = ((d - 1) * m + row) * m
        ahead = start + m - width
        use = latest[row]
        while use >= 0:
            upcoming = max(earlier[use], 0)
            source = _multiply_others(band, b, index, top, use, upcoming)
            columns = (use // BAND * d + d - 1) * stride
            next_columns = (upcoming // BAND * d + d - 1) * stride
            ahead = min(ahead + width, start + 2 * m)
            total = simd.splat(0.0)
            for j in range(0, width, simd.LANES):
                simd.prefetch(index, next_columns + j)
                simd.prefetch(b, ahead + j)  # the next row, a part with each use
                taken = simd.gather(b, start, index, columns + j)
                total = total + simd.load(band, source + j) * taken
            sums[use // BAND, use % BAND] = simd.lane_sum(total)
            use = earlier[use]
    return sums


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    count = len(index)
    n = len(a)
    m = b.shape[-1]
    a = contiguous(a)
    b = contiguous(b).reshape(-1, m, m)
    narrow_type = np.uint16 if m <= 1 << 16 else np.uint32
    index = simd.padded(index.reshape(count, len(b), n), simd.LANES, narrow_type)
    tops = range(0, n, BAND)[::-1]  # the longest first
    each = spread if count * n * n > THREADED_PRODUCTS else map
    return sum(each(lambda top: _band_sums(a, b, index, top).sum(axis=1), tops), np.zeros(count))

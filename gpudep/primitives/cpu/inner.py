"""The permuted sum over the lower triangle.

A band of `a` stays in cache while every resample uses it, and the uses are grouped by their row
of `b`, so that the scattered reads hit a row that is already in L1.
"""

import numpy as np

from gpudep.primitives.cpu.compiler import summing_loop
from gpudep.runtime.arrays import Array, contiguous
from gpudep.runtime.threads import spans, spread

BAND = 64
THREADED_PRODUCTS = 1 << 21


@summing_loop
def _band(a: Array, b: Array, index: Array, top: int, bottom: int) -> Array:
    count = index.shape[0]
    latest = np.full(b.shape[0], -1, dtype=np.int64)  # linked lists of the uses of each row of b
    earlier = np.empty(count * BAND, dtype=np.int64)
    for resample in range(count):
        for i in range(top, bottom):
            use, row = resample * BAND + i - top, index[resample, i]
            earlier[use], latest[row] = latest[row], use
    sums = np.zeros((count, BAND))
    for row in range(b.shape[0]):
        use = latest[row]
        while use >= 0:
            resample, i, total = use // BAND, top + use % BAND, 0.0
            for j in range(i):
                total += a[i, j] * b[row, index[resample, j]]
            sums[resample, i - top] = 2 * total + a[i, i] * b[row, row]
            use = earlier[use]
    return sums


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    a, b = contiguous(a), contiguous(b)
    index = index.astype(np.uint16 if len(b) <= 1 << 16 else np.uint32, order="C")

    def band(rows: slice) -> Array:
        return _band(a, b, index, rows.start, rows.stop).sum(axis=1)

    bands = spans(len(a), BAND)[::-1]  # the longest first
    each = spread if a.size * len(index) > THREADED_PRODUCTS else map
    return sum(each(band, bands), np.zeros(len(index)))

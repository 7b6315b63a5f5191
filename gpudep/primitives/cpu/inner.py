"""The permuted sum over the lower triangle, one cached row of `a` against a batch."""

import numpy as np

from gpudep.primitives.cpu.compiler import summing_loop
from gpudep.runtime.arrays import Array, contiguous


@summing_loop
def _add_rows(a: Array, b: Array, index: Array, out: Array) -> None:
    for i in range(a.shape[0]):
        for resample in range(index.shape[0]):
            row, total = index[resample, i], 0.0
            for j in range(i):
                total += a[i, j] * b[row, index[resample, j]]
            out[resample] += 2 * total + a[i, i] * b[row, row]


def permuted_inner(a: Array, b: Array, index: Array) -> Array:
    out = np.zeros(index.shape[0])
    _add_rows(contiguous(a), contiguous(b), contiguous(index).view(np.uint32), out)
    return out

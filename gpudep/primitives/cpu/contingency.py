"""Contingency tables, counted without temporaries."""

import numpy as np

from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array


@loop
def _count(index: Array, samples: Array, rows: Array, y_codes: Array, out: Array) -> None:
    for b in range(len(index)):
        for s in range(len(samples)):
            column = y_codes[np.uint32(index[b, np.uint64(samples[s])])]
            out[b, np.uint32(rows[s]), np.uint32(column)] += 1


def contingency_tables(
    index: Array, samples: Array, x_codes: Array, y_codes: Array, shape: tuple[int, int]
) -> Array:
    counts = np.zeros((len(index), *shape), dtype=np.uint32)
    _count(np.ascontiguousarray(index), samples, x_codes[samples], y_codes, counts)
    return counts.astype(np.float64)

"""Each level's rows are added first, eight columns at a time."""

import numpy as np

from gpudep.primitives.cpu.compiler import tight_loop
from gpudep.primitives.cpu.simd import LANES, aligned_zeros, load, splat, store
from gpudep.primitives.knot_sums import Hats
from gpudep.runtime.arrays import Array


@tight_loop
def _add_sums(x: Hats, columns: Array, first: int, sums: Array) -> None:
    """`columns` is (n, 8), and goes to columns `first` onward of `sums`."""
    width = sums.shape[2]
    for feature in range(len(sums)):
        lower = upper = splat(0.0)  # for the knots on either side of the levels passed
        last = x.starts[feature + 1] - 1
        for level in range(x.starts[feature], last + 1):
            start = np.uint64(x.row_starts[level])
            stop = np.uint64(x.row_starts[level + 1])
            # Two sums, so that each addition need not wait for the one before.
            even = odd = splat(0.0)
            while start + np.uint64(1) < stop:
                even = even + load(columns, LANES * x.rows[start])
                odd = odd + load(columns, LANES * x.rows[start + np.uint64(1)])
                start += np.uint64(2)
            if start < stop:
                even = even + load(columns, LANES * x.rows[start])
            total = even + odd
            lower = lower + splat(1 - x.fraction[level]) * total
            upper = upper + splat(x.fraction[level]) * total
            knot = x.knot[level]
            if level == last or x.knot[level + 1] != knot:
                place = (feature * x.n_knots + knot) * width + first
                store(sums, place, load(sums, place) + lower)
                if knot + 1 < x.n_knots:
                    store(sums, place + width, load(sums, place + width) + upper)
                lower = upper = splat(0.0)


def knot_sums(x: Hats, columns: Array) -> Array:
    n, width = columns.shape
    sums = aligned_zeros(len(x.starts) - 1, x.n_knots, -(-width // LANES) * LANES)
    eight = aligned_zeros(n, LANES)  # stays in the cache while all features pass
    for first in range(0, width, LANES):
        eight[:, : width - first] = columns[:, first : first + LANES]
        _add_sums(x, eight, first, sums)
    return sums[:, :, :width]


@tight_loop
def _add_moments(x: Hats, strata: Array, moments: Array) -> None:
    for feature in range(moments.shape[1]):
        for level in range(x.starts[feature], x.starts[feature + 1]):
            fraction = x.fraction[level]
            knot = np.uint64(x.knot[level])
            for place in range(x.row_starts[level], x.row_starts[level + 1]):
                stratum = np.uint64(strata[np.uint64(x.rows[np.uint64(place)])])
                moments[0, feature, knot, stratum] += 1
                if fraction:
                    moments[1, feature, knot, stratum] += fraction
                    moments[2, feature, knot, stratum] += fraction * fraction


def knot_moments(x: Hats, strata: Array, n_strata: int) -> Array:
    moments = np.zeros((3, len(x.starts) - 1, x.n_knots, n_strata))
    _add_moments(x, strata, moments)
    return moments

"""The product of sparse features with y's columns, in a basis of hat functions.

A value that lies a fraction t of the way from knot j to knot j + 1 gives the weight 1 - t to the
one and t to the other. Any embedding that is linear between knots is a small matrix times these
weights, so each listed sample costs two rows of the product, whatever the embedding's rank.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, namespace, sum_by_bin
from gpudep.runtime.runs import owners


class Hats(NamedTuple):
    """Where the levels of F features lie among each one's knots."""

    knot: Array  # (L,) int64: the knot at or below each level, from 0 in each feature
    fraction: Array  # (L,) float64
    starts: Array  # these three are as in `Levels`
    rows: Array
    row_starts: Array
    n_knots: int


def _by_sample(x: Hats) -> tuple[Array, Array]:
    """For each listed sample, its knot among those of all features, and its fraction."""
    xp = namespace(x.knot)
    level = owners(x.row_starts)
    knot = owners(x.starts) * x.n_knots + x.knot
    return xp.take(knot, level), xp.take(x.fraction, level)


@primitive
def knot_sums(x: Hats, columns: Array) -> Array:
    """(F, knots, K): the listed samples' rows of `columns` (n, K), summed with their weights."""
    xp = namespace(columns)
    knot, fraction = _by_sample(x)
    size = (x.starts.shape[0] - 1) * x.n_knots
    sums = xp.empty((size, columns.shape[1]), dtype=xp.float64)
    for c in range(columns.shape[1]):
        values = xp.take(columns[:, c], x.rows)
        sums[:, c] = sum_by_bin(knot, (1 - fraction) * values, size)
        sums[1:, c] += sum_by_bin(knot, fraction * values, size)[:-1]
    return xp.reshape(sums, (-1, x.n_knots, columns.shape[1]))


@primitive
def knot_moments(x: Hats, strata: Array, n_strata: int) -> Array:
    """(3, F, knots, strata): Σ1, Σt and Σt² over the listed samples from each knot to the next."""
    xp = namespace(strata)
    knot, fraction = _by_sample(x)
    cell = knot * n_strata + xp.take(strata, x.rows)
    size = (x.starts.shape[0] - 1) * x.n_knots * n_strata
    moments = xp.stack([sum_by_bin(cell, fraction**power, size) for power in range(3)])
    return xp.reshape(moments, (3, -1, x.n_knots, n_strata))

"""MGC's histogram for an x that is mostly one value, from the other samples alone.

Start as if every sample had that value, the *baseline*. Each other sample then changes its own row
and column, whose sums by y's rank are known, and what that does twice to a pair of them is undone.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.neighbours import PackedRanks
from gpudep.runtime.arrays import (
    Array,
    device_of,
    joined,
    namespace,
    submatrix,
    sum_by_bin,
    without_diagonal,
)
from gpudep.runtime.blocks import blocks


class Margins(NamedTuple):
    """For one sample of each of y's points, the sums by rank of its pairs with all the others."""

    rows: Array  # (m, L) along its row of the `PackedRanks`
    columns: Array  # (m, L)
    total: Array  # (L,) over all samples

    @classmethod
    def of(cls, y: PackedRanks, counts: Array, scales: int) -> "Margins":
        xp = namespace(counts)
        m = counts.shape[0]
        point = xp.arange(m, dtype=xp.int64, device=device_of(counts))

        def by_rank(entries: Array, rows: slice) -> Array:
            values, ranks = y._replace(entries=entries[rows, :]).unpacked()
            height = ranks.shape[0]
            partners = counts - xp.astype(point[rows, None] == point, xp.float64)
            cells = ranks + scales * point[:height, None]
            return xp.reshape(sum_by_bin(cells, values * partners, scales * height), (-1, scales))

        stripes = blocks(m, counts, item_bytes=64 * m)
        rows = joined([by_rank(y.entries, stripe) for stripe in stripes])
        columns = joined([by_rank(y.entries.T, stripe) for stripe in stripes])
        return cls(rows, columns, counts @ rows)


@primitive
def sparse_histogram(
    x_points: Array,
    y_points: Array,
    x: PackedRanks,
    y: PackedRanks,
    margins: Margins,
    baseline: int,
    x_scales: int,
) -> Array:
    """(K, L) the histogram, from the samples that are off x's baseline.

    Those have the points `x_points` and `y_points`, both int32. Samples i and j add
    `x[x_points[j], x_points[i]] * y[y_points[i], y_points[j]]`.
    """
    xp = namespace(x_points)
    y_scales = margins.rows.shape[1]
    x_values, x_ranks = x.unpacked()
    y_values, y_ranks = y._replace(entries=submatrix(y.entries, y_points, y_points)).unpacked()
    y_values = without_diagonal(y_values)
    every_rank = xp.arange(y_scales, dtype=xp.int64, device=device_of(x_points))
    rows = xp.take(margins.rows, y_points, axis=0)
    columns = xp.take(margins.columns, y_points, axis=0)

    def sums(first: Array, second: Array, values: Array, ranks: Array) -> Array:
        products = x_values[first, second] * values
        cells = xp.broadcast_to(x_ranks[first, second] * y_scales + ranks, products.shape)
        return sum_by_bin(cells, products, x_scales * y_scales)

    i = x_points[:, None]
    j = x_points[None, :]
    base = xp.full((1, 1), baseline, dtype=xp.int32, device=device_of(x_points))
    histogram = sums(base, base, margins.total, every_rank)
    histogram += sums(base, i, rows, every_rank) + sums(i, base, columns, every_rank)
    histogram -= sums(base, base, rows + columns, every_rank)
    histogram += sums(j, i, y_values, y_ranks) + sums(base, base, y_values, y_ranks)
    histogram -= sums(base, i, y_values, y_ranks) + sums(j, base, y_values, y_ranks)
    return xp.reshape(histogram, (x_scales, y_scales))

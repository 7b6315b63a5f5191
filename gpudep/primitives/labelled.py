"""The sum of products of a matrix with one that has only a few distinct rows."""

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.tiles import Shifted, tile_spans
from gpudep.runtime.arrays import Array, device_of, lookup, namespace
from gpudep.runtime.threads import serial_blas, spread


@primitive
def labelled_sums(labels: Array, a: Shifted, table: Array) -> Array:
    """(B,) sums over i != j of `a[i, j] * table[labels[:, i], labels[:, j]]`.

    `labels` is (B, n) uint16. The (k, k) table is symmetric, and its first row is 0.
    """
    xp = namespace(labels)
    edges = tile_spans(a.effects)

    def band(last: int) -> Array:
        columns = edges[last]
        total = xp.zeros(labels.shape[0], dtype=xp.float64, device=device_of(labels))
        for rows in edges[: last + 1]:
            tile = a.off_diagonal(rows, columns) * (1 if rows == columns else 2)
            for label in range(1, table.shape[0]):
                members = xp.astype(labels[:, rows] == label, xp.float64)
                total += xp.vecdot(members @ tile, lookup(table[label, :], labels[:, columns]))
        return total

    with serial_blas():
        return sum(spread(band, range(len(edges))[::-1]))

"""MGC's sums of products from contingency tables, at the cost of the distinct values."""

from gpudep.primitives.neighbours import Reverse
from gpudep.primitives.regions import Smoothing
from gpudep.runtime.arrays import Array, device_of, diagonal, namespace, sum_by_bin


def table_seconds(x_values: int, y_values: int) -> float:
    """The rough cost of one table, if the variable with fewer values has a rank for each."""
    few, many = sorted((x_values, y_values))
    return few * many**2 * (3e-9 + 1e-10 * few)


def _unpacked(table: Reverse) -> tuple[Array, Array]:
    xp = namespace(table.words)
    values = xp.astype(table.words >> table.bits, xp.float64) * table.step
    return values, table.words & ((1 << table.bits) - 1)


class RankTables:
    """Two variables' distinct values, the one with fewer split into a layer per rank.

    With counts C and layers B[l], the sum at ranks (k, l) is that of A * (C B[l] Cᵀ) over A's
    entries of rank k, less the pairs of a sample with itself.
    """

    def __init__(self, x: Reverse, y: Reverse, smoothing: Smoothing) -> None:
        xp = namespace(x.words)
        sizes = smoothing.x.total.shape[0], smoothing.y.total.shape[0]
        self.swapped = x.words.shape[0] < y.words.shape[0]
        many, few = (y, x) if self.swapped else (x, y)
        self.ranks, layers = sizes[::-1] if self.swapped else sizes
        self.values, rank = _unpacked(many)
        few_values, few_rank = _unpacked(few)
        layer = xp.arange(layers, dtype=xp.int64, device=device_of(rank))[:, None, None]
        self.layers = xp.astype(layer == few_rank.T, xp.float64) * few_values.T
        own = xp.astype(diagonal(few_rank) == layer[:, :, 0], xp.float64) * diagonal(few_values)
        self.own, self.own_values = own, diagonal(self.values)
        self.bins = rank * layers + layer
        self.own_bins = diagonal(rank) * layers + layer[:, :, 0]
        self.bytes_per_table = 24 * self.bins.size

    def histograms(self, tables: Array) -> Array:
        """(B, K, L) sums of products, from (B, x's values, y's values) counts."""
        xp, count = namespace(tables), tables.shape[0]
        tables = tables.mT if self.swapped else tables
        size = self.ranks * self.layers.shape[0]
        start = xp.arange(count, dtype=xp.int64, device=device_of(tables))[:, None, None] * size
        products = tables[:, None, ...] @ self.layers @ tables.mT[:, None, ...]
        products *= self.values
        sums = sum_by_bin(start[..., None] + self.bins, products, count * size)
        own = (self.own @ tables.mT) * self.own_values
        sums -= sum_by_bin(start + self.own_bins, own, count * size)
        histograms = xp.reshape(sums, (count, self.ranks, -1))
        return histograms.mT if self.swapped else histograms

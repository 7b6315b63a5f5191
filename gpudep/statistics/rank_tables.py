"""MGC's sums of products from contingency tables, at the cost of the distinct values."""

from gpudep.primitives.contingency import RankedValues, table_histograms
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.neighbours import Reverse
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, namespace


def table_seconds(x_values: int, y_values: int) -> float:
    """The rough cost of one table, if the variable with fewer values has a rank for each."""
    few, many = sorted((x_values, y_values))
    return few * many**2 * (3e-9 + 1e-10 * few)


def _unpacked(table: Reverse, scales: Scales) -> RankedValues:
    xp = namespace(table.words)
    values = xp.astype(table.words >> table.bits, xp.float64) * table.step
    return RankedValues(values, table.words & ((1 << table.bits) - 1), scales.total.shape[0])


class RankTables:
    """Two variables' distinct values, with the one that has more of them first."""

    def __init__(self, x: Reverse, y: Reverse, smoothing: Smoothing) -> None:
        self.swapped = x.words.shape[0] < y.words.shape[0]
        both = _unpacked(x, smoothing.x), _unpacked(y, smoothing.y)
        self.many, self.few = both[::-1] if self.swapped else both
        rows, columns = self.many.values.shape[0], self.few.values.shape[0]
        in_loops = body_for(x.words) == "cpu"
        self.bytes_per_table = 24 * rows * (2 * columns if in_loops else rows * self.few.scales)

    def histograms(self, tables: Array) -> Array:
        """(B, K, L) sums of products, from (B, x's values, y's values) counts."""
        histograms = table_histograms(tables.mT if self.swapped else tables, self.many, self.few)
        return histograms.mT if self.swapped else histograms

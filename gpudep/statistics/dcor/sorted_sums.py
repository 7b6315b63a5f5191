"""Sums of products in O(n log n), where x and y are lines or labels.

Each algorithm sums the products of two matrices that are not yet centred (see `closed_form`).
Centring then subtracts twice the sum of the first one's effects times the second one's row sums.
"""

from gpudep.primitives.minima import earlier_minima
from gpudep.runtime.arrays import Array, lookup, namespace, sum_by_bin
from gpudep.statistics.dcor import closed_form
from gpudep.statistics.dcor.centred import Centred
from gpudep.statistics.dcor.variable import Variable


def _y_along(line: Variable, y: Variable, index: Array) -> Array:
    """(B, n): the value of y that each sample takes, in the line's order."""
    return y.codes_of(namespace(index).take(index, line.order, axis=1))


class TwoLines:
    """Only pairs on the same side of both medians count, with the product of their minima."""

    shares_work = False

    def __init__(self, x: Centred, y: Centred) -> None:
        xp = namespace(x.effects)
        n = x.variable.n
        self.x = x.variable
        self.y = y
        line = lookup(self.x.values.points[:, 0], self.x.codes_in_order)
        self.heights = xp.abs(line)  # (n,) distances from the median
        self.y_heights = closed_form.effects(y.variable)  # (m,)
        self.effects = lookup(x.effects, self.x.codes_in_order) - self.heights

        self.halves = []  # of x's samples, the furthest first
        below = int(xp.count_nonzero(line < 0))
        above = int(xp.count_nonzero(line > 0))
        if below:
            self.halves.append(slice(0, below))
        if above:
            self.halves.append(slice(n - 1, n - 1 - above, -1))
        self.y_median = closed_form.halves(y.variable)[0].stop  # its code
        self.resample_bytes = 48 * n

    def __call__(self, index: Array) -> Array:
        xp = namespace(index)
        median = self.y_median
        codes = _y_along(self.x, self.y.variable, index)
        total = -2 * xp.sum(self.effects * lookup(self.y.row_sums, codes), axis=1)
        if self.y.bias:
            total += 4 * xp.sum(self.heights * lookup(self.y_heights, codes), axis=1)
        # Each pair counts twice, and each of its two entries is -2 times a minimum.
        for half in self.halves:
            weights = self.heights[half]
            if median > 0:
                ranks = (median - 1) - codes[:, half]
                total += 8 * earlier_minima(ranks, xp.flip(self.y_heights[:median]), weights)
            if median + 1 < self.y.variable.m:
                ranks = codes[:, half] - (median + 1)
                total += 8 * earlier_minima(ranks, self.y_heights[median + 1 :], weights)
        return total


class LineAndLabels:
    """The distances within a class add up to its sorted values times fixed coefficients."""

    shares_work = False

    def __init__(self, x: Centred, y: Centred) -> None:
        xp = namespace(x.effects)
        self.x = x.variable
        self.y = y.variable
        self.line = lookup(self.x.values.points[:, 0], self.x.codes_in_order)
        self.effects = lookup(x.effects, self.x.codes_in_order)
        # NumPy sorts integers of up to 16 bits in linear time.
        self.label_type = next(
            dtype for dtype in (xp.uint8, xp.uint16, xp.int32) if self.y.m <= xp.iinfo(dtype).max
        )
        # For each place among the samples, once they are sorted by class and then by value:
        classes = xp.astype(xp.sort(xp.astype(self.y.codes, self.label_type)), xp.int32)
        middles = xp.cumulative_sum(self.y.counts) - (self.y.counts + 1) / 2
        from_middle = xp.astype(self.y.everyone(), xp.float64) - lookup(middles, classes)
        self.line_weights = -4 * closed_form.label_gap(self.y) * from_middle
        self.effect_weights = -2 * lookup(y.row_sums, classes)
        self.resample_bytes = 48 * self.x.n

    def __call__(self, index: Array) -> Array:
        xp = namespace(index)
        labels = xp.astype(_y_along(self.x, self.y, index), self.label_type)
        order = xp.argsort(labels, axis=1, stable=True)
        terms = lookup(self.line, order) * self.line_weights
        terms += lookup(self.effects, order) * self.effect_weights
        return xp.sum(terms, axis=1)


class TwoLabels:
    """Only pairs that agree in both labels count, and sorting brings those together."""

    shares_work = False

    def __init__(self, x: Centred, y: Centred) -> None:
        xp = namespace(x.effects)
        self.y = y
        self.first_cells = xp.astype(x.variable.codes, xp.int64) * y.variable.m
        self.effects = x.variable.per_sample(x.effects - closed_form.effects(x.variable))
        self.gaps = closed_form.label_gap(x.variable) * closed_form.label_gap(y.variable)
        self.resample_bytes = 64 * x.variable.n

    def __call__(self, index: Array) -> Array:
        xp = namespace(index)
        count, n = index.shape
        labels = self.y.variable.codes_of(index)
        cells = xp.sort(self.first_cells + labels, axis=1, stable=False)
        starts = xp.ones_like(cells)
        starts[:, 1:] = xp.astype(cells[:, 1:] != cells[:, :-1], xp.int64)
        runs = xp.reshape(xp.cumulative_sum(xp.reshape(starts, (-1,))), (count, n)) - 1
        sizes = sum_by_bin(runs, xp.ones_like(runs, dtype=xp.float64), count * n)
        pairs = xp.sum(lookup(sizes, runs), axis=1) - (0 if self.y.bias else n)
        return self.gaps * pairs - 2 * xp.vecdot(lookup(self.y.row_sums, labels), self.effects)

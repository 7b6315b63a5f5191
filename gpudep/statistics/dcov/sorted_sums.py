"""Lines and labels need no matrix: sorting gives the sum of products in O(n log n).

Each algorithm sums the products of two matrices that are not yet centred. Centring then subtracts
twice the sum of the first one's effects times the second one's row sums.
"""

from gpudep.primitives.minima import earlier_minima
from gpudep.runtime.arrays import Array, device_of, lookup, namespace
from gpudep.statistics.dcov.centred import Centred, branches, closed_form_shift, label_gap
from gpudep.statistics.dcov.sums import Cost, Sums
from gpudep.statistics.dcov.values import Values


def _in_order(x: Values, per_value: Array) -> Array:
    """A number for each sample, in the order of x's values."""
    return lookup(per_value, x.runs)


def _y_in_x_order(x: Values, y: Values, index: Array) -> Array:
    return y.codes_of(namespace(index).take(index, x.order, axis=1))


class TwoLines(Sums):
    """Only pairs on the same side of both medians count, with the product of their minima."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        return Cost(2.5e-8 * x.n, 2e-4) if x.kind == y.kind == "line" else None

    def __init__(self, x: Centred, y: Centred) -> None:
        xp, self.x, self.y = namespace(x.effects), x.values, y
        line = _in_order(x.values, x.values.distinct.points[:, 0])
        self.heights, self.y_heights = xp.abs(line), closed_form_shift(y.values)
        self.effects = _in_order(x.values, x.effects) - self.heights
        below, above = int(xp.count_nonzero(line < 0)), int(xp.count_nonzero(line > 0))
        sides = (slice(0, below), below), (slice(self.x.n - 1, self.x.n - 1 - above, -1), above)
        self.sides = [side for side, size in sides if size]  # the furthest samples first
        self.zero = branches(y.values)[0].stop
        self.resample_bytes = 48 * self.x.n

    def __call__(self, index: Array) -> Array:
        xp, codes, zero = namespace(index), _y_in_x_order(self.x, self.y.values, index), self.zero
        total = -2 * xp.sum(self.effects * lookup(self.y.rows, codes), axis=1)
        if self.y.bias:
            total += 4 * xp.sum(self.heights * lookup(self.y_heights, codes), axis=1)
        for side in self.sides:
            taken, weights = codes[:, side], self.heights[side]
            if zero > 0:
                negative = xp.flip(self.y_heights[:zero])
                total += 8 * earlier_minima((zero - 1) - taken, negative, weights)
            if zero + 1 < self.y.values.m:
                total += 8 * earlier_minima(taken - (zero + 1), self.y_heights[zero + 1 :], weights)
        return total


class LineAndLabels(Sums):
    """The distances within a class add up to its sorted values times fixed coefficients."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        return Cost(1.2e-8 * x.n, 2e-4) if (x.kind, y.kind) == ("line", "labels") else None

    def __init__(self, x: Centred, y: Centred) -> None:
        xp, self.x, self.y, counts = namespace(x.effects), x.values, y.values, y.values.counts
        self.line = _in_order(x.values, x.values.distinct.points[:, 0])
        self.effects = _in_order(x.values, x.effects)
        middles = _in_order(y.values, xp.cumulative_sum(counts) - (counts + 1) / 2)
        places = xp.astype(y.values.everyone(), xp.float64)
        self.line_weights = -4 * label_gap(y.values) * (places - middles)
        self.effect_weights = -2 * _in_order(y.values, y.rows)
        # NumPy sorts integers of up to 16 bits in linear time.
        self.key = (
            xp.uint8 if self.y.m <= 1 << 8 else xp.uint16 if self.y.m <= 1 << 16 else xp.int32
        )
        self.resample_bytes = 48 * self.x.n

    def __call__(self, index: Array) -> Array:
        xp = namespace(index)
        labels = xp.astype(_y_in_x_order(self.x, self.y, index), self.key)
        order = xp.argsort(labels, axis=1, stable=True)
        terms = lookup(self.line, order) * self.line_weights
        terms += lookup(self.effects, order) * self.effect_weights
        return xp.sum(terms, axis=1)


class TwoLabels(Sums):
    """A count of the pairs that share both labels, for too many labels to tabulate."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        cancels = max(x.others, y.others) < x.n / 10
        return Cost(2.5e-8 * x.n, 2e-4) if x.kind == y.kind == "labels" and not cancels else None

    def __init__(self, x: Centred, y: Centred) -> None:
        xp, self.y = namespace(x.effects), y
        self.keys = xp.astype(x.values.codes, xp.int64) * y.values.m
        self.effects = x.values.per_sample(x.effects - closed_form_shift(x.values))
        self.gaps = label_gap(x.values) * label_gap(y.values)
        self.resample_bytes = 64 * x.values.n

    def __call__(self, index: Array) -> Array:
        xp, (count, n), codes = namespace(index), index.shape, self.y.values.codes_of(index)
        keys = xp.sort(self.keys + xp.astype(codes, xp.int64), axis=1, stable=False)
        ends = xp.concat([keys[:, 1:] != keys[:, :-1], keys[:, :1] >= 0], axis=1)
        stops = xp.nonzero(xp.reshape(ends, (-1,)))[0] + 1  # of each cell, through the whole batch
        sizes = stops - xp.concat([xp.zeros_like(stops[:1]), stops[:-1]])
        running = xp.cumulative_sum(sizes * sizes, include_initial=True)
        edges = xp.arange(count + 1, dtype=stops.dtype, device=device_of(index)) * n
        running = xp.take(running, xp.searchsorted(stops, edges, side="right"))
        pairs = xp.astype(running[1:] - running[:-1] - (0 if self.y.bias else n), xp.float64)
        return self.gaps * pairs - 2 * xp.sum(self.effects * lookup(self.y.rows, codes), axis=1)

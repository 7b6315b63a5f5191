"""Sums of products in O(n log n), where x and y are lines or labels.

Each algorithm sums the products of two matrices that are not yet centred (see `closed_form`).
Centring then subtracts twice the sum of the first one's effects times the second one's row sums.
"""

from gpudep.primitives.minima import earlier_minima
from gpudep.runtime.arrays import Array, lookup, namespace, sum_by_bin
from gpudep.statistics.dcor import closed_form
from gpudep.statistics.dcor.centred import Centred
from gpudep.statistics.dcor.matrix_sums import Sums


def of_two_lines(x: Centred, y: Centred) -> Sums:
    """Only pairs on the same side of both medians count, with the product of their minima."""
    xp = namespace(x.effects)
    line = x.variable.in_order(x.variable.values.points[:, 0])  # (n,) ascending
    x_heights = xp.abs(line)  # distances from the median
    y_heights = closed_form.effects(y.variable)  # (m,)
    effects = x.variable.in_order(x.effects) - x_heights
    x_halves = closed_form.halves(line)
    y_median = int(xp.argmin(y_heights))  # its code

    def sums(index: Array) -> Array:
        codes = y.variable.codes_taken(index, x.variable.order)
        total = -2 * xp.sum(effects * lookup(y.row_sums, codes), axis=1)
        if y.bias:
            total += 4 * xp.sum(x_heights * lookup(y_heights, codes), axis=1)
        # Each pair counts twice, and each of its two entries is -2 times a minimum.
        for half in x_halves:
            weights = x_heights[half]
            if y_median > 0:
                ranks = (y_median - 1) - codes[:, half]
                total += 8 * earlier_minima(ranks, xp.flip(y_heights[:y_median]), weights)
            if y_median + 1 < y.variable.m:
                ranks = codes[:, half] - (y_median + 1)
                total += 8 * earlier_minima(ranks, y_heights[y_median + 1 :], weights)
        return total

    return Sums(sums, 48 * x.variable.n)


def of_line_and_labels(x: Centred, y: Centred) -> Sums:
    """The distances within a class add up to its sorted values times fixed coefficients."""
    xp = namespace(x.effects)
    labels = y.variable
    line = x.variable.in_order(x.variable.values.points[:, 0])  # (n,) ascending
    effects = x.variable.in_order(x.effects)
    # NumPy sorts integers of up to 16 bits in linear time.
    narrow_type = next(t for t in (xp.uint8, xp.uint16, xp.int32) if labels.m <= xp.iinfo(t).max)
    # For each place among the samples, once they are sorted by class and then by value:
    classes = xp.astype(xp.sort(xp.astype(labels.codes, narrow_type)), xp.int32)
    middles = xp.cumulative_sum(labels.counts) - (labels.counts + 1) / 2
    from_middle = xp.astype(labels.everyone(), xp.float64) - lookup(middles, classes)
    line_weights = -4 * closed_form.label_gap(labels) * from_middle
    effect_weights = -2 * lookup(y.row_sums, classes)

    def sums(index: Array) -> Array:
        codes = xp.astype(labels.codes_taken(index, x.variable.order), narrow_type)
        order = xp.argsort(codes, axis=1, stable=True)
        terms = lookup(line, order) * line_weights
        terms += lookup(effects, order) * effect_weights
        return xp.sum(terms, axis=1)

    return Sums(sums, 48 * labels.n)


def of_two_labels(x: Centred, y: Centred) -> Sums:
    """Only pairs that agree in both labels count, and sorting brings those together."""
    xp = namespace(x.effects)
    first_cells = xp.astype(x.variable.codes, xp.int64) * y.variable.m  # of each sample's row
    effects = x.variable.per_sample(x.effects - closed_form.effects(x.variable))
    gaps = closed_form.label_gap(x.variable) * closed_form.label_gap(y.variable)

    def sums(index: Array) -> Array:
        count, n = index.shape
        labels = y.variable.codes_of(index)
        cells = xp.sort(first_cells + labels, axis=1, stable=False)
        starts_run = xp.ones_like(cells)
        starts_run[:, 1:] = xp.astype(cells[:, 1:] != cells[:, :-1], xp.int64)
        runs = xp.reshape(xp.cumulative_sum(xp.reshape(starts_run, (-1,))), (count, n)) - 1
        sizes = sum_by_bin(runs, xp.ones_like(runs, dtype=xp.float64), count * n)
        pairs = xp.sum(lookup(sizes, runs), axis=1) - (0 if y.bias else n)
        return gaps * pairs - 2 * xp.vecdot(lookup(y.row_sums, labels), effects)

    return Sums(sums, 64 * x.variable.n)

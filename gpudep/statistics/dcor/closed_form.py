"""Lines and labels, whose matrices never need to be formed.

Centring removes any row and column effects, so a simpler matrix may stand in:

- for labels, minus their gap where two are equal, and 0 elsewhere;
- for a line with median 0, `|u - v| - |u| - |v|`. That is -2 min(|u|, |v|) on one side of the
  median, and 0 across it. Sums of these have one sign, so they do not cancel.
"""

from fractions import Fraction

import numpy as np

from gpudep.runtime.arrays import Array, namespace, to_numpy
from gpudep.statistics.dcor.variable import Variable


def label_gap(labels: Variable) -> float:
    """The dissimilarity between two different labels."""
    return float(labels.samples.through_kernel(np.ones(1))[0])


def halves(line: Array) -> list[slice]:
    """The negative and the positive of ascending numbers, each from the furthest to 0, if any."""
    xp = namespace(line)
    last = line.shape[0] - 1
    below = int(xp.count_nonzero(line < 0))
    above = int(xp.count_nonzero(line > 0))
    return [slice(0, below)] * (below > 0) + [slice(last, last - above, -1)] * (above > 0)


def effects(x: Variable) -> Array:
    """(m,) the effects whose removal leaves the simpler matrix."""
    xp = namespace(x.counts)
    if x.kind == "labels":
        return xp.full_like(x.counts, label_gap(x) / 2)
    return xp.abs(x.values.points[:, 0])


def times(x: Variable, table: Array) -> Array:
    """The simpler matrix times an (m, k) table, in O(m k)."""
    if x.kind == "labels":
        return -label_gap(x) * table
    xp = namespace(table)
    product = xp.zeros_like(table)
    for half in halves(x.values.points[:, 0]):
        heights = xp.abs(x.values.points[half, :])
        rows = table[half, :]
        # A value is the smaller of a pair with those further out, and the larger with the rest.
        further = xp.cumulative_sum(rows, axis=0) - rows
        nearer = xp.flip(xp.cumulative_sum(xp.flip(heights * rows, axis=0), axis=0), axis=0)
        product[half, :] = -2 * (heights * further + nearer)
    return product


def line_squares(line: Variable, bias: bool) -> float:
    """The simpler matrix's sum of squares over all pairs of samples, before centring."""
    xp = namespace(line.counts)
    squares = 0.0
    for half in halves(line.values.points[:, 0]):
        counts = line.counts[half]
        heights = line.values.points[half, 0]
        ties = counts if bias else counts + 1
        pairs = counts * (2 * xp.cumulative_sum(counts) - ties)  # whose nearer value this is
        squares += 4 * float(xp.sum(pairs * heights * heights))
    return squares


def label_squares(labels: Variable, bias: bool) -> float:
    """The centred sum of squares, in exact arithmetic since its terms nearly cancel."""
    n = labels.n
    total = 0  # of the matrix that is 1 between equal labels
    row_squares = 0  # the sum of its squared row sums
    for size, classes in zip(*np.unique(to_numpy(labels.counts), return_counts=True), strict=True):
        row_sum = int(size) if bias else int(size) - 1
        samples = int(size) * int(classes)
        total += samples * row_sum
        row_squares += samples * row_sum**2
    if bias:
        exact = total - Fraction(2 * row_squares, n) + Fraction(total**2, n * n)
    else:
        exact = total - Fraction(2 * row_squares, n - 2) + Fraction(total**2, (n - 2) * (n - 1))
    return float(exact) * label_gap(labels) ** 2

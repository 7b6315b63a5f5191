"""A variable's centred matrix, as the row effects that centring subtracts."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpudep.geometry.centring import u_centre
from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.distances import NORMS
from gpudep.primitives.tiles import Shifted, pair_sums
from gpudep.runtime.arrays import (
    Array,
    device_of,
    diagonal,
    joined,
    namespace,
    on_cuda,
    to_numpy,
)
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spans
from gpudep.statistics.dcov.values import Values

ALWAYS_STORED = 256  # distinct values
PILOTS = 9
ROUNDING = 32 * sys.float_info.epsilon  # of a centred entry, as a share of its two effects


@dataclass(frozen=True)
class Centred:
    """The matrix `d[u, v] - effects[u] - effects[v]` between distinct values.

    The unbiased statistic leaves out the entry between a sample and itself. Two samples with
    equal values keep theirs, so the diagonal matters either way.
    """

    values: Values
    bias: bool
    effects: Array  # (m,)
    diagonal: Array  # (m,)
    norm: float  # over all pairs of samples; 0 if it is no more than rounding
    matrix: Array | None = None  # (m, m) if stored, with 0 in diagonal entries that never count
    # For lines and labels, the row sums of the simpler matrix that `closed_form` describes.
    rows: Array | None = None

    @property
    def shifted(self) -> Shifted:
        return Shifted(self.values.distinct, self.effects)

    @property
    def entries(self) -> Shifted:
        """The same as `shifted` wherever an entry counts, and looked up if they are stored."""
        if self.matrix is None:
            return self.shifted
        zeros = namespace(self.effects).zeros_like(self.effects)
        return Shifted(Dissimilarity(self.matrix, "precomputed"), zeros)


def effects_of(rows: Array, counts: Array, n: int, bias: bool) -> Array:
    """What centring subtracts from each row and column, given the row sums."""
    total = namespace(rows).sum(rows * counts)
    return (rows - total / (2 * n)) / n if bias else (rows - total / (2 * (n - 1))) / (n - 2)


def _repeats(values: Values, bias: bool) -> Array:
    """How often the diagonal entry counts in the row of one sample."""
    return values.counts if bias else values.counts - 1


def own_dissimilarities(d: Dissimilarity) -> Array:
    xp = namespace(d.points)
    if d.metric in (*NORMS, "discrete"):
        return xp.zeros(d.n, dtype=xp.float64, device=device_of(d.points))
    return joined([diagonal(d.block(part, part)) for part in spans(d.n, 64)])


def set_diagonal(matrix: Array, entries: Array | float) -> None:
    namespace(matrix).reshape(matrix, (-1,))[:: matrix.shape[0] + 1] = entries


def _bands(matrix: Array) -> list[slice]:
    """Groups of rows whose temporaries stay small."""
    return spans(matrix.shape[0], (1 << (24 if on_cuda(matrix) else 16)) // matrix.shape[0])


def stored(source: Dissimilarity | Shifted, n: int, like: Array) -> Array:
    """A new array with the whole of a symmetric matrix, of which only half is computed."""
    xp = namespace(like)
    matrix = xp.empty((n, n), dtype=xp.float64, device=device_of(like))
    for rows in spans(n, min(max(n // 8, 256), (1 << (25 if on_cuda(like) else 22)) // n + 1)):
        matrix[: rows.stop, rows] = block = source.block(slice(rows.stop), rows)
        matrix[rows, : rows.start] = block[: rows.start, :].T
    return matrix


def _norm(squares: float, values: Values, effects: Array) -> float:
    """The root of a centred sum of squares, or 0 if rounding alone explains it."""
    d, xp = values.samples, namespace(effects)
    noise = 2 * ROUNDING * math.sqrt(values.n * float(xp.sum(values.counts * effects * effects)))
    norm = math.sqrt(max(squares, 0.0))
    return norm if norm > max(noise, 0.0 if d.kernel else d.tolerance) else 0.0


def by_matrix(values: Values, bias: bool) -> Centred:
    xp, counts, repeats = namespace(values.counts), values.counts, _repeats(values, bias)
    matrix = stored(values.distinct, values.m, counts)
    own, bands = diagonal(matrix), _bands(matrix)
    set_diagonal(matrix, 0.0)
    rows = joined([xp.sum(matrix[band, :] * counts, axis=1) for band in bands]) + repeats * own
    effects = effects_of(rows, counts, values.n, bias)
    own = own - 2 * effects
    for band in bands:
        matrix[band, :] -= effects[band, None] + effects
    set_diagonal(matrix, 0.0)
    squares = joined([xp.sum(matrix[band, :] ** 2 * counts, axis=1) for band in bands])
    total = float(xp.sum(counts * (squares + repeats * own * own)))
    set_diagonal(matrix, own * xp.astype(repeats > 0, xp.float64))
    return Centred(values, bias, effects, own, _norm(total, values, effects), matrix)


def _pilot_effects(values: Values) -> Array:
    """Rough effects, from a few samples. With them subtracted, one pass of sums cancels little."""
    xp, pilots = namespace(values.counts), slice(0, values.n, max(values.n // PILOTS, 1))
    to_pilots = values.samples.block(ALL, pilots)
    among = to_pilots[pilots, :]
    removed = among - u_centre(among)  # effect i plus effect j
    effects = removed[0, :] - (removed[0, 1] + removed[0, 2] - removed[1, 2]) / 2
    effects[0] = removed[0, 1] - effects[1]
    # The median ignores a pilot's distance to itself.
    return values.per_value(xp.sort(to_pilots - effects, stable=False)[:, among.shape[0] // 2])


def by_tiles(variables: Sequence[Values], bias: bool) -> tuple[list[Centred], float]:
    """Centre one variable, or two that pair value by value, in one pass over the pairs.

    Also returns the sum of products of the first and last centred matrices.
    """
    xp, counts, n = namespace(variables[0].counts), variables[0].counts, variables[0].n
    columns = sum(v.samples.points.shape[1] for v in variables if v.samples.metric in NORMS)
    reserve(n * (24.0 * columns + 300), counts, "the pass over all pairs", 'Use method="blocks".')
    shifted = tuple(Shifted(v.distinct, _pilot_effects(v)) for v in variables)
    repeats = _repeats(variables[0], bias)
    own = [own_dissimilarities(v.distinct) - 2 * s.effects
           for v, s in zip(variables, shifted, strict=True)]  # fmt: skip
    off_diagonal, products = pair_sums(counts, shifted)
    rows = [off_diagonal[i, :] + repeats * entries for i, entries in enumerate(own)]
    rest = [effects_of(sums, counts, n, bias) for sums in rows]

    def inner(i: int, j: int) -> float:
        corrections = repeats * own[i] * own[j] - 2 * rest[i] * rows[j]
        return float(products[i, j] + xp.sum(counts * corrections))

    def centred(i: int) -> Centred:
        effects = shifted[i].effects + rest[i]
        norm = _norm(inner(i, i), variables[i], effects)
        return Centred(variables[i], bias, effects, own[i] - 2 * rest[i], norm)

    return [centred(i) for i in range(len(variables))], inner(0, len(variables) - 1)


def branches(line: Values) -> tuple[slice, slice]:
    """A line's negative and positive values, each from the furthest to the nearest to 0."""
    xp, points = namespace(line.counts), line.distinct.points[:, 0]
    zero = int(xp.count_nonzero(points < 0))
    return slice(0, zero), slice(line.m - 1, zero, -1)


def label_gap(labels: Values) -> float:
    """The dissimilarity between two different labels."""
    return float(labels.samples.through_kernel(np.ones(1))[0])


def closed_form_times(values: Values, table: Array) -> Array:
    """The matrix that `closed_form` describes, times an (m, k) table, in O(m k)."""
    if values.kind == "labels":
        return -label_gap(values) * table
    xp, heights = namespace(table), namespace(table).abs(values.distinct.points)
    product = xp.zeros_like(table)
    for branch in branches(values):
        height, part = heights[branch, :], table[branch, :]
        if height.shape[0]:
            nearer = xp.flip(xp.cumulative_sum(xp.flip(height * part, axis=0), axis=0), axis=0)
            product[branch, :] = -2 * (height * (xp.cumulative_sum(part, axis=0) - part) + nearer)
    return product


def closed_form_shift(values: Values) -> Array:
    """The effects whose removal leaves the matrix that `closed_form` describes."""
    xp = namespace(values.counts)
    if values.kind == "labels":
        return xp.full_like(values.counts, label_gap(values) / 2)
    return xp.abs(values.distinct.points[:, 0])


def closed_form(values: Values, bias: bool) -> Centred:
    """Centre a line or labels in O(m).

    Up to row effects, labels give minus their gap where two are equal, and 0 elsewhere. A line
    gives `|u - v| - |u| - |v|`: -2 min(|u|, |v|) on one side of the median, and 0 across it. Sums
    of those have one sign, so they do not cancel.
    """
    xp, counts, n = namespace(values.counts), values.counts, values.n
    shift = closed_form_shift(values)
    rows = closed_form_times(values, counts[:, None])[:, 0]
    rows = rows if bias else rows + 2 * shift
    rest = effects_of(rows, counts, n, bias)
    if values.kind == "labels":
        squares = _label_squares(values, bias)
    else:
        squares = -2 * float(xp.sum(counts * rest * rows))
        for branch in branches(values):
            count, height = counts[branch], shift[branch]
            pairs = count * (2 * xp.cumulative_sum(count) - (count if bias else count + 1))
            squares += 4 * float(xp.sum(pairs * height * height))
    effects = shift + rest
    return Centred(values, bias, effects, -2 * effects, math.sqrt(max(squares, 0.0)), rows=rows)


def _label_squares(labels: Values, bias: bool) -> float:
    """The centred sum of squares, in exact arithmetic since its terms nearly cancel."""
    n, (sizes, times) = labels.n, np.unique(to_numpy(labels.counts), return_counts=True)
    rows = [(int(size) - (not bias), int(size * k)) for size, k in zip(sizes, times, strict=True)]
    total, squares = (sum(samples * row**power for row, samples in rows) for power in (1, 2))
    first, second = (n, n) if bias else (n - 2, n - 1)
    exact = total - Fraction(2 * squares, first) + Fraction(total * total, first * second)
    return float(exact) * label_gap(labels) ** 2


def centre(values: Values, bias: bool, store: bool = False) -> Centred:
    """The centred matrix by the cheapest route, with its entries if `store`."""
    if store:
        return by_matrix(values, bias)
    if values.kind != "general":
        return closed_form(values, bias)
    return by_matrix(values, bias) if values.m <= ALWAYS_STORED else by_tiles([values], bias)[0][0]


def together(x: Values, y: Values, bias: bool) -> tuple[list[Centred], float]:
    """Both centred matrices and their sum of products, from one pass over the pairs of samples."""
    both, product = by_tiles([x.ungrouped(), y.ungrouped()], bias)

    def grouped(centred: Centred, values: Values) -> Centred:
        if values.kind != "general":
            return closed_form(values, bias)
        effects, own = values.per_value(centred.effects), values.per_value(centred.diagonal)
        return Centred(values, bias, effects, own, centred.norm)

    return [grouped(both[0], x), grouped(both[1], y)], product


def centring_seconds(values: Values, store: bool = False) -> float:
    if store:
        return values.m**2 * (values.pair_seconds / 2 + 4e-9)
    pairs = values.m**2 / 2 if values.kind == "general" else 0
    return pairs * (values.pair_seconds + 0.15e-9) + 3e-8 * values.m

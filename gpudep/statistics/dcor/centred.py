"""A variable's centred matrix, held as the row effects that centring subtracts."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from gpudep.geometry.centring import row_effects
from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.distances import NORMS
from gpudep.primitives.tiles import Shifted, pair_sums, stored
from gpudep.runtime.arrays import (
    Array,
    beside,
    diagonal,
    joined,
    lookup,
    namespace,
    set_diagonal,
    to_numpy,
    without_diagonal,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import first_members
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.dcor import closed_form
from gpudep.statistics.dcor.variable import Variable

ALWAYS_STORED = 256  # distinct values, up to which no loop need be compiled to centre them
PILOTS = 9  # enough that a median over them ignores a few outliers
MARGIN = 32  # a centred entry or norm counts as 0 up to this many times its rounding


@dataclass(frozen=True)
class Centred:
    """The matrix `d[u, v] - effects[u] - effects[v]` between distinct values.

    The unbiased statistic leaves out the entry between a sample and itself. Two samples with
    equal values keep theirs, so the diagonal matters either way.
    """

    variable: Variable
    bias: bool
    effects: Array  # (m,)
    diagonal: Array  # (m,)
    norm: float  # over all pairs of samples; 0 if it is no more than rounding
    matrix: Array | None = None  # (m, m) if stored, with 0 in diagonal entries that never count
    row_sums: Array | None = None  # (m,) of the simpler matrix, if there is a `closed_form`
    rounding: float = 0.0  # about the norm of the entries' errors. Closed forms do not cancel

    @property
    def shifted(self) -> Shifted:
        return Shifted(self.variable.values, self.effects)

    @property
    def entries(self) -> Shifted:
        """The same as `shifted` wherever an entry counts, and looked up if they are stored."""
        if self.matrix is None:
            return self.shifted
        zeros = namespace(self.effects).zeros_like(self.effects)
        return Shifted(Dissimilarity(self.matrix, "precomputed"), zeros)

    @property
    def own_entries(self) -> Array:
        """(m,) what `entries` and `times` count between a sample and itself."""
        return self.diagonal if self.matrix is None else diagonal(self.matrix)

    def times(self, table: Array) -> Array:
        """The matrix times an (m, k) table. It must be stored or have a closed form."""
        if self.matrix is not None:
            with serial_blas():
                return self.matrix @ table
        xp = namespace(table)
        rest = (self.effects - closed_form.effects(self.variable))[:, None]
        product = closed_form.times(self.variable, table) - rest * xp.sum(table, axis=0)
        return product - xp.sum(rest * table, axis=0)


def centre(x: Variable, bias: bool, store: bool = False) -> Centred:
    """The centred matrix by the cheapest route, with its entries if `store`."""
    if store or (x.kind == "general" and x.m <= ALWAYS_STORED):
        return _by_matrix(x, bias)
    if x.kind != "general":
        return _by_closed_form(x, bias)
    (centred,), _ = centre_in_one_pass([x], bias)
    return centred


def _effects(row_sums: Array, x: Variable, bias: bool) -> Array:
    total = namespace(row_sums).sum(row_sums * x.counts)
    return row_effects(row_sums, total, x.n, bias)


def _repeats(x: Variable, bias: bool) -> Array:
    """How often the diagonal entry counts in the row of one sample."""
    return x.counts if bias else x.counts - 1


def _rounding(x: Variable, effects: Array) -> float:
    """An entry is off by the last digit of its two effects, however little is left of it."""
    effect_squares = x.n * float(namespace(effects).sum(x.counts * effects * effects))
    return 2 * sys.float_info.epsilon * math.sqrt(effect_squares)


def _norm(squares: float, x: Variable, rounding: float) -> float:
    """The root of a centred sum of squares, or 0 if rounding alone explains it."""
    noise = MARGIN * rounding
    if x.samples.kernel is None:
        noise = max(noise, x.samples.tolerance)
    norm = math.sqrt(max(squares, 0.0))
    return norm if norm > noise else 0.0


def _by_matrix(x: Variable, bias: bool) -> Centred:
    xp = namespace(x.counts)
    repeats = _repeats(x, bias)
    matrix = stored(x.values, x.counts)
    # The diagonal is summed apart. An outlier's is huge, and would cost its row the other digits.
    own = diagonal(matrix)
    set_diagonal(matrix, 0.0)
    bands = blocks(x.m, matrix, item_bytes=32 * x.m, in_cache=True)

    row_sums = joined([xp.sum(matrix[band, :] * x.counts, axis=1) for band in bands])
    effects = _effects(row_sums + repeats * own, x, bias)
    for band in bands:
        matrix[band, :] -= effects[band, None] + effects
    own = own - 2 * effects
    set_diagonal(matrix, 0.0)

    row_squares = joined([xp.sum(matrix[band, :] ** 2 * x.counts, axis=1) for band in bands])
    squares = float(xp.sum(x.counts * (row_squares + repeats * own * own)))
    set_diagonal(matrix, own * xp.astype(repeats > 0, xp.float64))
    rounding = _rounding(x, effects)
    return Centred(x, bias, effects, own, _norm(squares, x, rounding), matrix, rounding=rounding)


def _by_closed_form(x: Variable, bias: bool) -> Centred:
    xp = namespace(x.counts)
    simplifying = closed_form.effects(x)
    row_sums = closed_form.times(x, x.counts[:, None])[:, 0]
    if not bias:
        row_sums = row_sums + 2 * simplifying  # less the diagonal
    rest = _effects(row_sums, x, bias)  # beyond the simplifying ones
    if x.kind == "labels":
        squares = closed_form.label_squares(x, bias)
    else:
        squares = closed_form.line_squares(x, bias) - 2 * float(xp.sum(x.counts * rest * row_sums))
    effects = simplifying + rest
    return Centred(x, bias, effects, -2 * effects, math.sqrt(max(squares, 0.0)), row_sums=row_sums)


def pilot_effects(x: Variable) -> Array:
    """Rough effects, from a few samples. With them subtracted, one pass of sums cancels little."""
    xp = namespace(x.counts)
    pilots = slice(0, x.n, max(x.n // PILOTS, 1))
    to_pilots = x.samples.block(ALL, pilots)  # (n, pilots)
    row_sums = xp.sum(without_diagonal(to_pilots[pilots, :]), axis=1)
    count = row_sums.shape[0]
    effects = row_effects(row_sums, xp.sum(row_sums), count)  # of the pilots among themselves
    # The median ignores a pilot's distance to itself.
    medians = xp.sort(to_pilots - effects, stable=False)[:, count // 2]
    if x.untied:
        return medians
    return lookup(medians, beside(first_members(to_numpy(x.codes)), medians))


def centre_in_one_pass(variables: Sequence[Variable], bias: bool) -> tuple[list[Centred], float]:
    """Centre one variable, or two that are `untied`, without storing a matrix.

    Also returns the sum of products of the first and last centred matrices. Centring takes from a
    sum of products twice the sum of one matrix's effects times the other's row sums.
    """
    first = variables[0]
    xp = namespace(first.counts)
    columns = sum(v.samples.points.shape[1] for v in variables if v.samples.metric in NORMS)
    needed = first.n * (24.0 * columns + 300)  # three copies of the points, and some vectors
    reserve(needed, first.counts, "the pass over all pairs", 'Use method="embedding".')

    repeats = _repeats(first, bias)
    matrices = tuple(Shifted(v.values, pilot_effects(v)) for v in variables)
    own = [matrix.diagonal() for matrix in matrices]
    off_diagonal, products = pair_sums(first.counts, matrices)
    row_sums = [off_diagonal[k, :] + repeats * entries for k, entries in enumerate(own)]
    rest = [_effects(sums, first, bias) for sums in row_sums]  # beyond the pilot effects

    def centred_product(i: int, j: int) -> float:
        corrections = repeats * own[i] * own[j] - 2 * rest[i] * row_sums[j]
        return float(products[i, j] + xp.sum(first.counts * corrections))

    centred = []
    for k, variable in enumerate(variables):
        effects = matrices[k].effects + rest[k]
        own_entries = own[k] - 2 * rest[k]
        rounding = _rounding(variable, effects)
        norm = _norm(centred_product(k, k), variable, rounding)
        centred.append(Centred(variable, bias, effects, own_entries, norm, rounding=rounding))
    return centred, centred_product(0, len(variables) - 1)

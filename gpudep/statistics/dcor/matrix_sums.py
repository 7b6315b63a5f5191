"""Sums of products over pairs of samples, or over pairs of distinct values.

Since y's matrix is centred, x's may have any row effects. The effects that zero the row of x's
commonest value make every sample with that value drop out.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpudep.primitives.inner import permuted_inner
from gpudep.primitives.labelled import labelled_sums
from gpudep.primitives.tiles import Shifted, permuted_pair_sums, stored
from gpudep.runtime.arrays import (
    Array,
    device_of,
    diagonal,
    lookup,
    namespace,
    on_cuda,
    set_diagonal,
    sum_by_bin,
)
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.dcor.centred import Centred
from gpudep.statistics.dcor.variable import Variable

THREADED_FROM = 256  # rows, from which a batch is spread over the workers by rows


class Sums(NamedTuple):
    """An algorithm for the sum of products of two centred matrices, ready to run."""

    of: Callable[[Array], Array]  # (B,) sums, where sample i takes the y of `index[b, i]`
    resample_bytes: int
    shares_work: bool = False  # whether a batch costs less than its resamples, on every worker


def by_stored_matrices(x: Centred, y: Centred) -> Sums:
    """Both matrices in memory, so that a resample only looks entries up."""
    samples, source = _summed_samples(x)
    size = source.effects.shape[0]
    matrix = stored(source, source.effects)
    if not x.bias:
        set_diagonal(matrix, 0.0)

    def sums(index: Array) -> Array:
        return permuted_inner(matrix, y.matrix, y.variable.codes_taken(index, samples))

    return Sums(sums, (64 if on_cuda(matrix) else 8) * size, shares_work=size > THREADED_FROM)


def by_streaming(x: Centred, y: Centred) -> Sums:
    """No matrix in memory: each resample computes y's dissimilarities again."""
    samples, source = _summed_samples(x)
    own = source.diagonal()

    def sums(index: Array) -> Array:
        partners = y.variable.codes_taken(index, samples)
        total = permuted_pair_sums(partners, source, y.shifted)
        if y.bias:
            total += namespace(index).sum(own * lookup(y.diagonal, partners), axis=1)
        return total

    d = y.variable.samples
    copied_columns = 0 if d.metric == "precomputed" else d.points.shape[1]
    partial_sums = 1 << 20 if on_cuda(own) else 0  # of the kernel
    return Sums(sums, (16 * copied_columns + 48) * own.shape[0] + partial_sums, shares_work=True)


def by_groups(x: Centred, y: Centred) -> Sums:
    """y has few values, so a resample first adds up x's matrix over the samples that take each."""
    xp = namespace(x.effects)
    numbers = _commonest_first(y.variable)
    labels = xp.astype(y.variable.per_sample(numbers), xp.uint16)
    table = stored(_without_commonest(y.variable).take(numbers), numbers)
    source = Shifted(x.variable.samples, x.variable.per_sample(x.effects))
    x_own = x.variable.per_sample(x.diagonal)
    y_own = lookup(diagonal(table), labels)

    def sums(index: Array) -> Array:
        total = labelled_sums(lookup(labels, index), source, table)
        if x.bias:
            with serial_blas():
                total += lookup(y_own, index) @ x_own
        return total

    return Sums(sums, 16 * x.variable.n, shares_work=True)


def by_contingency_table(x: Centred, y: Centred) -> Sums:
    """With T the table of y's m values by x's k other than the commonest, it is `tr(T A Tᵀ B)`."""
    xp = namespace(x.effects)
    m = y.variable.m
    k = x.variable.m - 1
    numbers = _commonest_first(x.variable)
    matrix = stored(_without_commonest(x.variable).take(numbers[1:]), numbers[1:])  # A
    samples = x.variable.other_samples()
    columns = xp.astype(lookup(numbers, x.variable.codes_of(samples)), xp.int64) - 1

    def sums(index: Array) -> Array:
        count = index.shape[0]
        cells = xp.astype(y.variable.codes_taken(index, samples), xp.int64)
        cells *= count * k
        cells += xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None] * k
        cells += columns
        tables = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), m * count * k)

        with serial_blas():
            times_x = xp.reshape(tables, (m * count, k)) @ matrix
        times_y = y.times(xp.reshape(tables, (m, count * k)))
        terms = xp.reshape(times_x, (m, count, k)) * xp.reshape(times_y, (m, count, k))
        if not y.bias:
            own = y.own_entries[:, None, None] * diagonal(matrix)
            terms -= own * xp.reshape(tables, (m, count, k))
        return xp.sum(xp.sum(terms, axis=0), axis=1)

    return Sums(sums, 32 * (x.variable.shape.others + k * m))


def _commonest_first(x: Variable) -> Array:
    """(m,) new numbers for the values: the commonest trades with the first."""
    xp = namespace(x.counts)
    numbers = xp.arange(x.m, dtype=xp.int32, device=device_of(x.counts))
    numbers[x.commonest] = 0
    numbers[0] = x.commonest
    return numbers


def _without_commonest(x: Variable) -> Shifted:
    """The matrix between distinct values, with zeros in the row and column of the commonest."""
    to_commonest = x.values.block(slice(x.commonest, x.commonest + 1))[0, :]
    return Shifted(x.values, to_commonest - to_commonest[x.commonest] / 2)


def _summed_samples(x: Centred) -> tuple[Array | None, Shifted]:
    """The samples that the sum needs (None for all), and x's matrix between them."""
    variable = x.variable
    if not variable.shape.sparse:
        return None, Shifted(variable.samples, variable.per_sample(x.effects))
    samples = variable.other_samples()
    return samples, _without_commonest(variable).take(variable.codes_of(samples))

"""Sums of products over pairs of samples, or over pairs of distinct values.

Since y's matrix is centred, x's may have any row effects. The effects that zero the row of x's
commonest value make every sample with that value drop out.
"""

from gpudep.primitives.inner import permuted_inner
from gpudep.primitives.tiles import Shifted, labelled_sums, permuted_pair_sums
from gpudep.runtime.arrays import Array, device_of, diagonal, lookup, namespace, on_cuda, sum_by_bin
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.dcor.centred import Centred, own_dissimilarities, set_diagonal, stored
from gpudep.statistics.dcor.variable import Variable

THREADED_FROM = 256  # rows, from which a batch is spread over the workers by rows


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


def _partners(y: Variable, samples: Array | None, index: Array) -> Array:
    """(B, samples): the value of y that each of `samples` takes."""
    if samples is not None:
        index = namespace(index).take(index, samples, axis=1)
    return y.codes_of(index)


class Stored:
    """Both matrices in memory, so that a resample only looks entries up."""

    def __init__(self, x: Centred, y: Centred) -> None:
        self.y = y
        self.samples, source = _summed_samples(x)
        size = source.effects.shape[0]
        self.matrix = stored(source, size, x.effects)
        if not x.bias:
            set_diagonal(self.matrix, 0.0)
        self.shares_work = size > THREADED_FROM
        self.resample_bytes = (64 if on_cuda(x.effects) else 8) * size

    def __call__(self, index: Array) -> Array:
        partners = _partners(self.y.variable, self.samples, index)
        return permuted_inner(self.matrix, self.y.matrix, partners)


class Streamed:
    """No matrix in memory: each resample computes y's dissimilarities again."""

    shares_work = True

    def __init__(self, x: Centred, y: Centred) -> None:
        self.y = y
        self.samples, self.source = _summed_samples(x)
        self.own = own_dissimilarities(self.source.d) - 2 * self.source.effects  # type: ignore[arg-type]
        points = y.variable.samples
        copied_columns = 0 if points.metric == "precomputed" else points.points.shape[1]
        self.resample_bytes = (16 * copied_columns + 48) * self.own.shape[0]
        if on_cuda(x.effects):
            self.resample_bytes += 1 << 20  # the kernel's partial sums

    def __call__(self, index: Array) -> Array:
        partners = _partners(self.y.variable, self.samples, index)
        total = permuted_pair_sums(partners, self.source, self.y.shifted)
        if self.y.bias:
            total += namespace(index).sum(self.own * lookup(self.y.diagonal, partners), axis=1)
        return total


class Groups:
    """y has few values, so a resample first adds up x's matrix over the samples that take each."""

    shares_work = True

    def __init__(self, x: Centred, y: Centred) -> None:
        xp = namespace(x.effects)
        groups = y.variable
        self.source = Shifted(x.variable.samples, x.variable.per_sample(x.effects))
        # The commonest value trades its number with the first.
        numbers = xp.arange(groups.m, dtype=xp.int32, device=device_of(x.effects))
        numbers[groups.commonest] = 0
        numbers[0] = groups.commonest
        self.labels = xp.astype(groups.per_sample(numbers), xp.uint16)
        self.table = stored(_without_commonest(groups).take(numbers), groups.m, x.effects)
        self.own = x.variable.per_sample(x.diagonal) if x.bias else None
        self.own_weights = lookup(diagonal(self.table), self.labels)
        self.resample_bytes = 16 * x.variable.n

    def __call__(self, index: Array) -> Array:
        total = labelled_sums(lookup(self.labels, index), self.source, self.table)
        if self.own is not None:
            with serial_blas():
                total += lookup(self.own_weights, index) @ self.own
        return total


class Table:
    """With T the contingency table of y's m values by x's other k, the sum is `tr(T A Tᵀ B)`."""

    shares_work = False

    def __init__(self, x: Centred, y: Centred) -> None:
        xp = namespace(x.effects)
        variable = x.variable
        self.y = y
        self.samples = variable.other_samples()
        k = variable.m - 1
        others = xp.arange(k, device=device_of(x.effects))
        others += xp.astype(others >= variable.commonest, others.dtype)
        self.matrix = stored(_without_commonest(variable).take(others), k, x.effects)  # A
        codes = xp.astype(variable.codes_of(self.samples), xp.int64)
        self.columns = codes - xp.astype(codes > variable.commonest, xp.int64)
        self.resample_bytes = 32 * (variable.shape.others + k * y.variable.m)

    def __call__(self, index: Array) -> Array:
        xp = namespace(index)
        count = index.shape[0]
        k = self.matrix.shape[0]
        m = self.y.variable.m
        cells = xp.astype(_partners(self.y.variable, self.samples, index), xp.int64)
        cells *= count * k
        cells += xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None] * k
        cells += self.columns
        tables = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), m * count * k)

        with serial_blas():
            times_x = xp.reshape(tables, (m * count, k)) @ self.matrix
        times_y = self.y.times(xp.reshape(tables, (m, count * k)))
        terms = xp.reshape(times_x, (m, count, k)) * xp.reshape(times_y, (m, count, k))
        if not self.y.bias:
            own = self.y.own_entries[:, None, None] * diagonal(self.matrix)
            terms -= own * xp.reshape(tables, (m, count, k))
        return xp.sum(xp.sum(terms, axis=0), axis=1)

"""Sums of products over pairs of samples, or over pairs of distinct values.

Since y's matrix is centred, x's may have any row effects. The effects that zero the row of x's
commonest value make every sample with that value drop out.
"""

from gpudep.primitives.inner import permuted_inner
from gpudep.primitives.tiles import Shifted, permuted_pair_sums, subset_sums, tile_spans
from gpudep.runtime.arrays import (
    Array,
    device_of,
    diagonal,
    joined,
    lookup,
    namespace,
    on_cuda,
    sum_by_bin,
)
from gpudep.runtime.threads import serial_blas, spread, stop_if_failed
from gpudep.statistics.dcov.centred import (
    Centred,
    closed_form_shift,
    closed_form_times,
    own_dissimilarities,
    set_diagonal,
    stored,
)
from gpudep.statistics.dcov.sums import Cost, Sums
from gpudep.statistics.dcov.values import Values

TABLE_CELLS = 1 << 24
STORED_FOR_TABLES = 2048  # distinct values


def _anchored(x: Values) -> Shifted:
    """The matrix between distinct values, with zeros in the row and column of the commonest."""
    to_mode = x.distinct.block(slice(x.mode, x.mode + 1))[0, :]
    return Shifted(x.distinct, to_mode - to_mode[x.mode] / 2)


def _contributing(x: Centred) -> tuple[Array | None, Shifted]:
    """The samples that the sum needs (None for all), and x's matrix between them."""
    values = x.values
    if not values.sparse:
        return None, Shifted(values.samples, values.per_sample(x.effects))
    samples = values.other_samples()
    return samples, _anchored(values).take(values.codes_of(samples))


def _contributors(x: Values) -> int:
    return x.others if x.sparse else x.n


def _partners(y: Values, samples: Array | None, index: Array) -> Array:
    """The value of y that each of `samples` takes."""
    return y.codes_of(index if samples is None else namespace(index).take(index, samples, axis=1))


class Dense(Sums):
    """Both matrices stored, so that a resample only looks entries up."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        size = _contributors(x)
        lookups = size * size / 2 * (0.25e-9 if max(size, y.m) <= 2000 else 0.35e-9)
        building = 0 if x.codes is None else size * size * (x.pair_seconds / 2 + 2e-9)
        return Cost(
            lookups + 8e-9 * size, building, (x.codes is None, True), 8 * (size**2 + y.m**2)
        )

    def __init__(self, x: Centred, y: Centred) -> None:
        self.y, (self.samples, source) = y, _contributing(x)
        size = source.effects.shape[0]
        self.matrix = x.matrix if x.values.codes is None else stored(source, size, x.effects)
        if not x.bias:
            set_diagonal(self.matrix, 0.0)
        self.shares_work, self.resample_bytes = size > 256, (64 if on_cuda(x.effects) else 8) * size

    def __call__(self, index: Array) -> Array:
        partners = _partners(self.y.values, self.samples, index)
        return permuted_inner(self.matrix, self.y.matrix, partners)


class Tiles(Sums):
    """No matrix stored: each resample computes y's dissimilarities again."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        pairs = _contributors(x) ** 2 / 2
        return Cost(pairs * (y.pair_seconds + 0.05e-9) + 3e-8 * x.n, pairs * x.pair_seconds + 1e-3)

    def __init__(self, x: Centred, y: Centred) -> None:
        self.y, (self.samples, self.source) = y, _contributing(x)
        self.own = own_dissimilarities(self.source.d) - 2 * self.source.effects  # type: ignore[arg-type]
        stays = y.values.samples.metric == "precomputed"
        columns = 0 if stays else y.values.samples.points.shape[1]
        self.shares_work, self.resample_bytes = True, (16 * columns + 48) * self.own.shape[0]
        self.resample_bytes += on_cuda(x.effects) << 20

    def __call__(self, index: Array) -> Array:
        partners = _partners(self.y.values, self.samples, index)
        total = permuted_pair_sums(partners, self.source, self.y.shifted)
        if self.y.bias:
            total += namespace(index).sum(self.own * lookup(self.y.diagonal, partners), axis=1)
        return total


class Subsets(Sums):
    """y has two values, so a resample sums x's matrix over the samples that take the second."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        if y.m != 2:
            return None
        pairs = x.n**2 / 2
        tiles = pairs * (x.pair_seconds + 0.3e-9)
        return Cost(pairs * 6e-12 + 2e-9 * x.n + tiles * min(1, 5e-7 * x.n), 3e-4 + tiles)

    def __init__(self, x: Centred, y: Centred) -> None:
        xp, values, between = namespace(x.effects), x.values, y.values.distinct.block()
        self.source = Shifted(values.samples, values.per_sample(x.effects))
        self.own = values.per_sample(x.diagonal if x.bias else xp.zeros_like(x.diagonal))
        self.second = y.values.codes_of(y.values.everyone()) == 1
        self.weight = float(between[0, 0] + between[1, 1] - 2 * between[0, 1])
        self.shares_work, self.resample_bytes = True, 10 * values.n

    def __call__(self, index: Array) -> Array:
        return self.weight * subset_sums(lookup(self.second, index), self.source, self.own)


def times(x: Centred, table: Array, *, lower: bool = False) -> Array:
    """The centred matrix times an (m, k) table.

    With `lower`, the matrix may be replaced by its lower triangle doubled. That halves the work,
    and gives the same quadratic forms.
    """
    xp = namespace(table)
    if x.rows is not None:
        rest = (x.effects - closed_form_shift(x.values))[:, None]
        product = closed_form_times(x.values, table) - rest * xp.sum(table, axis=0)
        return product - xp.sum(rest * table, axis=0)
    edges = tile_spans(table)

    def band(i: int) -> Array:
        rows, total = edges[i], xp.zeros_like(table[edges[i], :])
        for columns in edges[: i + 1] if lower else edges:
            stop_if_failed()
            block = x.shifted.block(rows, columns) if x.matrix is None else x.matrix[rows, columns]
            total += (block @ table[columns, :]) * (2 if lower and columns != rows else 1)
        return total

    with serial_blas():
        return joined(spread(band, range(len(edges))[::-1])[::-1])


def self_pairs(x: Centred) -> Array:
    """What `times` counts between a sample and itself."""
    return x.diagonal if x.matrix is None else diagonal(x.matrix)


class Table(Sums):
    """A contingency table of y's values by x's few, and matrix products with it."""

    @staticmethod
    def cost(x: Values, y: Values) -> Cost | None:
        k, m = x.m - 1, y.m
        if x.codes is None or k > STORED_FOR_TABLES or k * m > TABLE_CELLS:
            return None
        each = 6e-9 * x.others + m * k * (8e-9 + 0.03e-9 * k)
        if y.kind != "general":
            return Cost(each + 1.5e-8 * m * k, 3e-4)
        store, tiles = m <= STORED_FOR_TABLES, m * m / 2 * (y.pair_seconds + 1.5e-9)
        batches = 0 if store else tiles * min(1, 1e-6 * (m * k + x.n / 2))
        return Cost(
            each + 0.02e-9 * m * m * k + batches, 3e-4 + tiles, (False, store), 8 * m * m * store
        )

    def __init__(self, x: Centred, y: Centred) -> None:
        xp, values, device = namespace(x.effects), x.values, device_of(x.effects)
        self.y, self.samples, k = y, values.other_samples(), values.m - 1
        kept = xp.arange(k, device=device)
        kept += xp.astype(kept >= values.mode, kept.dtype)
        self.matrix = stored(_anchored(values).take(kept), k, x.effects)
        codes = xp.astype(values.codes_of(self.samples), xp.int64)
        # Several copies of a small table keep the additions from queueing at a few cells.
        self.copies = min(max(values.others // (16 * k * y.values.m), 1), 256)
        copy = xp.arange(values.others, dtype=xp.int64, device=device) % self.copies
        self.columns = (codes - xp.astype(codes > values.mode, xp.int64)) * self.copies + copy
        self.shares_work = y.rows is None and y.values.m > 256
        self.resample_bytes = 32 * (values.others + k * y.values.m)

    def __call__(self, index: Array) -> Array:
        xp, count, k, m = namespace(index), index.shape[0], self.matrix.shape[0], self.y.values.m
        width = k * self.copies
        bins = xp.astype(_partners(self.y.values, self.samples, index), xp.int64)
        bins *= count * width
        bins += xp.arange(count, dtype=xp.int64, device=device_of(index))[:, None] * width
        bins += self.columns
        table = sum_by_bin(bins, xp.ones_like(bins, dtype=xp.float64), m * count * width)
        table = xp.reshape(table, (m * count, k, self.copies))
        table = xp.sum(table, axis=2) if self.copies > 1 else table[:, :, 0]
        across = times(self.y, xp.reshape(table, (m, count * k)), lower=True)
        with serial_blas():
            terms = xp.reshape(table @ self.matrix, (m, count * k)) * across
            if not self.y.bias:
                own = self_pairs(self.y)[:, None, None] * diagonal(self.matrix)
                terms -= xp.reshape(own * xp.reshape(table, (m, count, k)), terms.shape)
        return xp.sum(xp.reshape(xp.sum(terms, axis=0), (count, k)), axis=1)

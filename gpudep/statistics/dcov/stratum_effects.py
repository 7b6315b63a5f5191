"""What centring by blocks removes from matrices that are already centred as a whole.

Both centrings are orthogonal projections that commute with permutation within strata, and the one
by blocks removes more. So a sum of products within strata is the pooled sum, from any algorithm,
less the sum of products of what is removed.

That is one effect for each sample i and stratum t: how far i lies from t's samples on average.
Scaled as in `_effects`, the removed sum is that of `x_effects[i, t] * y_effects[partner of i, t]`.
The two tables have n rows and a column per stratum, so they are made a few columns at a time. A
small stratum keeps only the products of its rows, and a large one keeps the rows.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.geometry.strata import Indices, members_by_size
from gpudep.runtime.arrays import Array, beside, device_of, joined, lookup, namespace, on_cuda
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import serial_blas, spans, spread
from gpudep.statistics.dcov.centred import Centred
from gpudep.statistics.dcov.matrix_sums import self_pairs
from gpudep.statistics.dcov.stratum_sums import stratum_sums, stratum_sums_seconds
from gpudep.statistics.dcov.values import Values

# A table is kept if it has at most the larger of these many numbers, so memory is linear in n.
KEPT_IN_ALL = 1 << 24
KEPT_PER_SAMPLE = 64
PRODUCTS_PER_COLUMN = 32  # a stratum's products may take this many times the room of its rows
MOST_COLUMNS = 256  # at a time


def _room(n: int) -> int:
    return max(KEPT_IN_ALL, KEPT_PER_SAMPLE * n)


def _is_small(sizes: Indices) -> Array:
    """Whether each stratum keeps the products of its rows."""
    n = int(sizes.sum())
    return sizes <= min(_room(n) // n, PRODUCTS_PER_COLUMN * len(sizes))


class EffectsCost(NamedTuple):
    once: float  # seconds on one core
    each: float  # for each resample
    overflow: float  # the large strata's rows over their room. Above 1 they are computed again


def effects_cost(x: Values, y: Values, strata: Indices | None) -> EffectsCost:
    if strata is None:
        return EffectsCost(0.0, 0.0, 0.0)
    sizes = np.unique(strata, return_counts=True)[1]
    count = len(sizes)
    once = stratum_sums_seconds(x, count) + stratum_sums_seconds(y, count) + 4e-9 * x.n * count
    entries = float(sizes[~_is_small(sizes)].sum()) * count
    overflow = entries / _room(x.n)
    each = 1e-8 * x.n + 1.5e-9 * entries
    return EffectsCost(once, each + once if overflow > 1 else each, overflow)


class Band(NamedTuple):
    """Consecutive strata of one size."""

    strata: slice
    members: Indices  # (strata, size)


def _bands(strata: Indices, most_samples: int) -> list[Band]:
    """The strata, numbered afresh from the smallest to the largest."""
    bands = []
    first = 0
    for members in members_by_size(strata):
        count, size = members.shape
        for part in spans(count, most_samples // size):
            bands.append(Band(slice(first + part.start, first + part.stop), members[part]))
        first += count
    return bands


def _effects(x: Centred, sums: Array, columns: slice, band: Band) -> Array:
    """(strata, size, columns) effects, from the sums over each column's stratum times √(2 / size).

    Double-centring takes from a block's sum of products those of its row means and of its column
    means, which counts the grand means twice. Shrinking them by √2 makes up for that.
    """
    xp = namespace(sums)
    count, size = band.members.shape
    codes = x.values.codes_of(beside(band.members.reshape(-1), sums))
    rows = xp.reshape(xp.take(sums, codes, axis=0), (count, size, -1))
    own_column = np.arange(band.strata.start, band.strata.stop) - columns.start
    has_own = not x.bias and own_column[-1] >= 0 and own_column[0] < rows.shape[2]
    if has_own:
        is_own = beside(own_column[:, None, None] == np.arange(rows.shape[2]), sums)
        own_sums = xp.sum(rows * xp.astype(is_own, xp.float64), axis=2) * math.sqrt(size / 2)
        diagonal = xp.reshape(xp.take(self_pairs(x), codes), (count, size))
        own_effects = _u_effects(own_sums - diagonal)
    rows -= xp.sum(rows, axis=1, keepdims=True) * ((1 - math.sqrt(0.5)) / size)
    return xp.where(is_own, own_effects[:, :, None], rows) if has_own else rows


def _u_effects(sums: Array) -> Array:
    """(strata, size) effects for the strata's own blocks, from their row sums off the diagonal.

    U-centring m samples takes `2 Σ r s / (m - 2) - Σ r Σ s / ((m - 1)(m - 2))` from a sum of
    products, for row sums r and s (Székely and Rizzo, 2014). From two it takes all, `Σ r s`.
    """
    size = sums.shape[1]
    if size <= 2:
        return sums
    shrinkage = 1 - math.sqrt((size - 2) / (2 * (size - 1)))
    means = namespace(sums).mean(sums, axis=1, keepdims=True)
    return (sums - shrinkage * means) * math.sqrt(2 / (size - 2))


def _inner(a: Array, b: Array) -> Array:
    xp = namespace(a)
    return xp.vecdot(xp.reshape(a, (-1,)), xp.reshape(b, (-1,)))


class StratumEffects:
    """The removed sums of products: `xy`, `xx` and `yy`, and that of x with a permuted y."""

    def __init__(self, x: Centred, y: Centred, strata: Indices) -> None:
        self.x = x
        self.y = y
        like = x.effects
        n = len(strata)
        self.cached = 1 << (24 if on_cuda(like) else 17)  # numbers that one step works on
        width = min(max((self.cached << 5) // n, 4), MOST_COLUMNS, int(strata.max()) + 1)
        bands = _bands(strata, self.cached // width)
        self.order = np.concatenate([band.members.reshape(-1) for band in bands])
        self.sizes = np.concatenate([np.full(*band.members.shape) for band in bands])
        self.columns = spans(len(self.sizes), width)

        is_small = _is_small(self.sizes)
        self.small = [band for band in bands if is_small[band.strata.start]]
        self.large = bands[len(self.small) :]
        self.n_small = int(self.sizes[is_small].sum())
        entries = (n - self.n_small) * len(self.sizes)
        self.keeps_rows = entries <= _room(n)
        kept = 2 * entries * self.keeps_rows + 2 * int(np.sum(self.sizes[is_small] ** 2))
        reserve(8.0 * kept + 48.0 * n * width, like, "centring by strata", 'Use method="blocks".')

        self.place = beside(np.argsort(self.order).astype(np.int32), like)  # in `order`
        self.rows: list[tuple[Array, Array]] = []
        self._first_pass()

    def _tables(self, columns: slice) -> list[Array]:
        start = int(self.sizes[: columns.start].sum())
        sizes = self.sizes[columns]
        members = self.order[start : start + int(sizes.sum())]
        return [stratum_sums(v, members, sizes, np.sqrt(2 / sizes)) for v in (self.x, self.y)]

    def _both(self, tables: list[Array], columns: slice, band: Band) -> tuple[Array, Array]:
        x_effects = _effects(self.x, tables[0], columns, band)
        return x_effects, _effects(self.y, tables[1], columns, band)

    def _first_pass(self) -> None:
        like = self.x.effects
        xp = namespace(like)
        products: list[Array] = [0.0] * len(self.small)  # of each band, as (strata, size, size)
        bands = [*self.small, *self.large]

        def visit(tables: list[Array], columns: slice, position: int) -> tuple[Array, Array]:
            a, b = self._both(tables, columns, bands[position])
            sums = xp.stack([_inner(a, b), _inner(a, a), _inner(b, b)])
            if position < len(self.small):
                products[position] += a @ b.mT
            return sums, (a, b) if position >= len(self.small) and self.keeps_rows else None

        totals: Array = 0.0
        each = spread if len(self.order) * len(self.sizes) > self.cached else map
        with serial_blas(), progress_bar(len(self.columns), "strata") as advance:
            for columns in self.columns:
                task = partial(visit, self._tables(columns), columns)
                sums, rows = zip(*each(task, range(len(bands))), strict=True)
                totals += xp.sum(xp.stack(sums), axis=0)
                if self.large and self.keeps_rows:
                    self.rows.append(_stacked(rows[len(self.small) :]))
                advance(1)
        self.xy, self.xx, self.yy = (float(totals[k]) for k in range(3))

        # Row i of the products starts here, less the place of the first sample of its stratum.
        sizes = self.sizes[_is_small(self.sizes)]
        lengths = np.repeat(sizes, sizes)
        firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.starts = beside(np.cumsum(lengths) - lengths - firsts, like)
        if self.small:
            self.products = joined([xp.reshape(band, (-1,)) for band in products])

    def _large_rows(self) -> Iterator[tuple[Array, Array]]:
        """x's and y's effects in the large strata, as (samples, columns), a few at a time."""
        if self.keeps_rows:
            yield from self.rows
            return
        for columns in self.columns:
            yield _stacked(spread(partial(self._both, self._tables(columns), columns), self.large))

    def permuted(self, index: Array) -> Array:
        """(B,) removed sums, where sample i takes the y of `index[b, i]`, from its own stratum."""
        xp = namespace(index)
        count = index.shape[0]
        partners = lookup(self.place, xp.take(index, beside(self.order, index), axis=1))
        total = xp.zeros(count, dtype=xp.float64, device=device_of(index))
        if self.small:
            cells = self.starts + xp.astype(partners[:, : self.n_small], self.starts.dtype)
            total += xp.sum(lookup(self.products, cells), axis=1)
        partners = partners[:, self.n_small :] - self.n_small
        for a, b in self._large_rows():
            for part in spans(a.shape[0], self.cached // (count * a.shape[1])):
                taken = xp.take(b, xp.reshape(partners[:, part], (-1,)), axis=0)
                total += xp.vecdot(xp.reshape(taken, (count, -1)), xp.reshape(a[part, :], (-1,)))
        return total

    def among(self, groups: Array) -> Array:
        """(groups, size, size): what sample i adds to the removed sum if it takes the y of j.

        `groups` is (groups, size) samples. Entries between two strata mean nothing.
        """
        xp = namespace(groups)
        count, size = groups.shape
        places = lookup(self.place, groups)
        terms = xp.zeros((count, size, size), dtype=xp.float64, device=device_of(groups))
        parts = spans(count, self.cached // size**2)
        is_small = xp.astype(places < self.n_small, xp.float64)[:, :, None]
        if self.small:
            starts = lookup(self.starts, xp.clip(places, max=self.n_small - 1))
            for part in parts:
                cells = starts[part, :, None] + xp.astype(places[part, None, :], starts.dtype)
                cells = xp.clip(cells, 0, self.products.shape[0] - 1)
                terms[part, ...] = lookup(self.products, cells) * is_small[part, ...]
        places = xp.clip(places - self.n_small, min=0)
        for rows in self._large_rows():
            for part in parts:
                taken = xp.reshape(places[part, :], (-1,))
                shape = (part.stop - part.start, size, -1)
                a, b = (xp.reshape(xp.take(table, taken, axis=0), shape) for table in rows)
                terms[part, ...] += (a * (1 - is_small[part, ...])) @ b.mT
        return terms


def _stacked(bands: Array) -> tuple[Array, Array]:
    """x's and y's effects in several bands, as two (samples, columns) arrays."""
    xp = namespace(bands[0][0])
    columns = bands[0][0].shape[2]
    x_effects = joined([xp.reshape(a, (-1, columns)) for a, _ in bands])
    y_effects = joined([xp.reshape(b, (-1, columns)) for _, b in bands])
    return x_effects, y_effects

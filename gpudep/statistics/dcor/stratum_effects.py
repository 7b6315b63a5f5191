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
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.planning.dcor_work import keeps_products, sorts_by_stratum, strata_work
from gpudep.primitives.tiles import group_sums
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    joined,
    lookup,
    namespace,
    on_cuda,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, members_by_size
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import serial_blas, spans, spread
from gpudep.statistics.dcor.centred import Centred

MOST_COLUMNS = 256  # of the tables at a time


def _stratum_sums(x: Centred, members: Codes, sizes: Codes) -> Array:
    """(values, strata) sums of the centred entries between a value and a stratum's samples.

    `members` lists the samples, stratum after stratum. Each column is multiplied by √(2 / size).
    """
    variable = x.variable
    like = x.effects
    count = len(sizes)
    scales = np.sqrt(2 / sizes)
    strata = np.repeat(np.arange(count), sizes)
    codes = to_numpy(variable.codes_of(beside(members, like)))
    if x.row_sums is not None and sorts_by_stratum(variable.shape, len(members), count):
        cells = beside(codes * np.int64(count) + strata, like)
        weights = sum_by_bin(cells, beside(scales[strata], like), variable.m * count)
        return x.times(namespace(like).reshape(weights, (variable.m, count)))
    # Samples that share both their value and their stratum are summed as one.
    cells, repeats = np.unique(strata * variable.m + codes, return_counts=True)
    strata, codes = np.divmod(cells, variable.m)
    weights = beside(repeats * scales[strata], like)
    bounds = np.searchsorted(strata, np.arange(count + 1)).tolist()
    return group_sums(weights, x.entries, beside(codes.astype(np.int32), like), bounds)


class Band(NamedTuple):
    """Consecutive strata of one size."""

    strata: slice
    members: Codes  # (strata, size)


def _bands(strata: Codes, most_samples: int) -> list[Band]:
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
    """(strata, size, columns) effects, from `_stratum_sums`.

    Double-centring takes from a block's sum of products those of its row means and of its column
    means, which counts the grand means twice. Shrinking them by √2 makes up for that.
    """
    xp = namespace(sums)
    count, size = band.members.shape
    codes = x.variable.codes_of(beside(band.members.reshape(-1), sums))
    rows = xp.reshape(xp.take(sums, codes, axis=0), (count, size, -1))
    own_column = np.arange(band.strata.start, band.strata.stop) - columns.start
    has_own = not x.bias and own_column[-1] >= 0 and own_column[0] < rows.shape[2]
    if has_own:
        is_own = beside(own_column[:, None, None] == np.arange(rows.shape[2]), sums)
        own_sums = xp.sum(rows * xp.astype(is_own, xp.float64), axis=2) * math.sqrt(size / 2)
        diagonal = xp.reshape(xp.take(x.own_entries, codes), (count, size))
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

    def __init__(self, x: Centred, y: Centred, strata: Codes) -> None:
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

        is_small = keeps_products(self.sizes)
        self.small = [band for band in bands if is_small[band.strata.start]]
        self.large = bands[len(self.small) :]
        self.n_small = int(self.sizes[is_small].sum())
        kept = strata_work(x.variable.shape, y.variable.shape, self.sizes).stored_bytes
        reserve(2 * kept + 48.0 * n * width, like, "centring by strata", "Use fewer strata.")

        self.place = beside(np.argsort(self.order).astype(np.int32), like)  # in `order`
        # x's and y's effects in the large strata, as (samples, a few columns).
        self.rows: list[tuple[Array, Array]] = []
        self._first_pass()

    def _tables(self, columns: slice) -> list[Array]:
        start = int(self.sizes[: columns.start].sum())
        sizes = self.sizes[columns]
        members = self.order[start : start + int(sizes.sum())]
        return [_stratum_sums(side, members, sizes) for side in (self.x, self.y)]

    def _first_pass(self) -> None:
        like = self.x.effects
        xp = namespace(like)
        products: list[Array] = [0.0] * len(self.small)  # of each band, as (strata, size, size)
        bands = [*self.small, *self.large]

        def visit(tables: list[Array], columns: slice, position: int) -> tuple[Array, Array]:
            a = _effects(self.x, tables[0], columns, bands[position])
            b = _effects(self.y, tables[1], columns, bands[position])
            sums = xp.stack([_inner(a, b), _inner(a, a), _inner(b, b)])
            if position < len(self.small):
                products[position] += a @ b.mT
                return sums, None
            return sums, (a, b)

        totals: Array = 0.0
        each = spread if len(self.order) * len(self.sizes) > self.cached else map
        with serial_blas(), progress_bar(len(self.columns), "strata") as advance:
            for columns in self.columns:
                task = partial(visit, self._tables(columns), columns)
                sums, rows = zip(*each(task, range(len(bands))), strict=True)
                totals += xp.sum(xp.stack(sums), axis=0)
                if self.large:
                    self.rows.append(_stacked(rows[len(self.small) :]))
                advance(1)
        self.xy, self.xx, self.yy = (float(totals[k]) for k in range(3))

        # Row i of the products starts here, less the place of the first sample of its stratum.
        sizes = self.sizes[keeps_products(self.sizes)]
        lengths = np.repeat(sizes, sizes)
        firsts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.starts = beside(np.cumsum(lengths) - lengths - firsts, like)
        if self.small:
            self.products = joined([xp.reshape(band, (-1,)) for band in products])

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
        for a, b in self.rows:
            for part in blocks(a.shape[0], a, item_bytes=16 * count * a.shape[1], in_cache=True):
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
        parts = blocks(count, groups, item_bytes=16 * size**2, in_cache=True)
        is_small = xp.astype(places < self.n_small, xp.float64)[:, :, None]
        if self.small:
            starts = lookup(self.starts, xp.minimum(places, self.n_small - 1))
            for part in parts:
                cells = starts[part, :, None] + xp.astype(places[part, None, :], starts.dtype)
                cells = xp.clip(cells, 0, self.products.shape[0] - 1)
                terms[part, ...] = lookup(self.products, cells) * is_small[part, ...]
        places = xp.maximum(places - self.n_small, 0)
        for rows in self.rows:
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

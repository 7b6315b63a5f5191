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

from gpudep.geometry.group_sums import FilledCells, sums_to_groups
from gpudep.planning.dcor_work import keeps_products, sorts_by_stratum, strata_work
from gpudep.runtime.arrays import Array, beside, device_of, lookup, namespace, sum_by_bin, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, members_by_size
from gpudep.runtime.memory import batch_bytes, reserve
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.runs import run_starts
from gpudep.runtime.threads import serial_blas, spans, spread
from gpudep.statistics.dcor.centred import Centred

FEWEST_COLUMNS = 4  # of the tables at a time, so that they share each look-up of a sample
MOST_COLUMNS = 256


class StratumBand(NamedTuple):
    """Consecutive strata of one size, once they are sorted by size."""

    strata: slice
    places: slice  # of their samples, once those are sorted likewise
    members: Codes  # (strata, size)


class SumsToStrata(NamedTuple):
    """The centred entries between each value and some strata's samples, summed."""

    x: Centred
    columns: slice  # those strata
    sums: Array  # (values, strata), times √(2 / size)


class StratumEffects:
    """The removed sums of products: `xy`, `xx` and `yy`, and those of x with a permuted y.

    A sample's *place* is its position in `order`, which runs from the smallest stratum to the
    largest. So the small strata come first.
    """

    def __init__(self, x: Centred, y: Centred, strata: Codes) -> None:
        like = x.effects
        xp = namespace(like)
        n = len(strata)
        classes = members_by_size(strata)
        self.order = np.concatenate([members.reshape(-1) for members in classes])  # (n,) samples
        self.sizes = np.concatenate([np.full(*members.shape) for members in classes])
        self.place = beside(np.argsort(self.order).astype(np.int32), like)
        count = len(self.sizes)
        width = min(max(batch_bytes(like) // (8 * n), FEWEST_COLUMNS), MOST_COLUMNS, count)
        kept = strata_work(x.variable.shape, y.variable.shape, self.sizes).stored_bytes
        reserve(kept + 48.0 * n * width, like, "centring by strata", "Use fewer strata.")

        # The small strata's (size, size) products lie end to end. That of the places i and j is at
        # `offsets[i] + j`.
        small = self.sizes[keeps_products(self.sizes)]
        self.n_small = int(small.sum())
        self._row_starts = run_starts(np.repeat(small, small))
        first_places = np.repeat(run_starts(small)[:-1], small)
        self.offsets = beside(self._row_starts[:-1] - first_places, like)
        zeros = partial(xp.zeros, dtype=xp.float64, device=device_of(like))
        self.products = zeros(int(self._row_starts[-1]))
        self.x_rows = zeros((n - self.n_small, count))  # the large strata's effects
        self.y_rows = zeros((n - self.n_small, count))

        bands = _bands(classes, like, width)
        totals = zeros(3)
        with serial_blas(), progress_bar(count, "strata") as advance:
            for columns in spans(count, width):
                task = partial(self._keep, self._table(x, columns), self._table(y, columns))
                totals += sum(spread(task, bands))
                advance(width)
        self.xy, self.xx, self.yy = to_numpy(totals).tolist()

    def _table(self, x: Centred, columns: slice) -> SumsToStrata:
        start = int(self.sizes[: columns.start].sum())
        sizes = self.sizes[columns]
        members = self.order[start : start + int(sizes.sum())]
        return SumsToStrata(x, columns, _stratum_sums(x, members, sizes))

    def _keep(self, x: SumsToStrata, y: SumsToStrata, band: StratumBand) -> Array:
        """Keep a band's effects in some columns. Returns their three sums of products."""
        a = _effects(x, band)
        b = _effects(y, band)
        xp = namespace(a)
        start = band.places.start
        stop = band.places.stop
        if stop <= self.n_small:
            cells = slice(int(self._row_starts[start]), int(self._row_starts[stop]))
            self.products[cells] += xp.reshape(a @ b.mT, (-1,))
        else:
            rows = slice(start - self.n_small, stop - self.n_small)
            self.x_rows[rows, x.columns] = xp.reshape(a, (stop - start, -1))
            self.y_rows[rows, y.columns] = xp.reshape(b, (stop - start, -1))
        a = xp.reshape(a, (-1,))
        b = xp.reshape(b, (-1,))
        return xp.stack([xp.vecdot(a, b), xp.vecdot(a, a), xp.vecdot(b, b)])

    def terms(self, index: Array) -> Array:
        """(B, n): what each sample adds to the removed sum, in `order`.

        Sample i takes the y of `index[b, i]`, from its own stratum.
        """
        xp = namespace(index)
        count = index.shape[0]
        partners = lookup(self.place, xp.take(index, beside(self.order, index), axis=1))
        small = xp.astype(partners[:, : self.n_small], self.offsets.dtype)
        terms = [lookup(self.products, self.offsets + small)]
        large = partners[:, self.n_small :] - self.n_small
        height, width = self.x_rows.shape
        for part in blocks(height, index, item_bytes=16 * count * width, in_cache=True):
            taken = xp.take(self.y_rows, xp.reshape(large[:, part], (-1,)), axis=0)
            terms.append(xp.vecdot(xp.reshape(taken, (count, -1, width)), self.x_rows[part, :]))
        return xp.concat(terms, axis=1)


def _bands(classes: list[Codes], like: Array, width: int) -> list[StratumBand]:
    """The strata of `members_by_size`, in bands whose `width` columns of effects stay in cache."""
    bands = []
    strata = slice(0)
    places = slice(0)
    for members in classes:
        count, size = members.shape
        for part in blocks(count, like, item_bytes=16 * size * width, in_cache=True):
            strata = slice(strata.stop, strata.stop + len(members[part]))
            places = slice(places.stop, places.stop + members[part].size)
            bands.append(StratumBand(strata, places, members[part]))
    return bands


def _stratum_sums(x: Centred, members: Codes, sizes: Codes) -> Array:
    """`SumsToStrata.sums` for strata of these sizes. `members` has their samples, end to end."""
    variable = x.variable
    like = x.effects
    count = len(sizes)
    strata = np.repeat(np.arange(count), sizes)
    codes = to_numpy(variable.codes_of(beside(members, like)))
    scales = np.sqrt(2 / sizes)
    if x.row_sums is not None and sorts_by_stratum(variable.shape, len(members), count):
        cells = beside(codes * np.int64(count) + strata, like)
        weights = sum_by_bin(cells, beside(scales[strata], like), variable.m * count)
        return x.times(namespace(like).reshape(weights, (variable.m, count)))
    d, effects = x.entries
    sums = sums_to_groups(d, np.arange(variable.m), FilledCells.of(codes, strata))
    sums -= effects[:, None] * beside(sizes * 1.0, like)
    sums -= sum_by_bin(beside(strata, like), lookup(effects, beside(codes, like)), count)
    sums *= beside(scales, like)
    return sums


def _effects(table: SumsToStrata, band: StratumBand) -> Array:
    """(strata, size, columns) effects of a band's samples.

    Double-centring takes from a block's sum of products those of its row means and of its column
    means, which counts the grand means twice. Shrinking them by √2 makes up for that.
    """
    x, columns, sums = table
    xp = namespace(sums)
    count, size = band.members.shape
    codes = x.variable.codes_of(beside(band.members.reshape(-1), sums))
    rows = xp.reshape(xp.take(sums, codes, axis=0), (count, size, -1))
    effects = rows - xp.sum(rows, axis=1, keepdims=True) * ((1 - math.sqrt(0.5)) / size)
    if x.bias or band.strata.stop <= columns.start or columns.stop <= band.strata.start:
        return effects

    # A stratum's own block is U-centred instead.
    strata = np.arange(band.strata.start, band.strata.stop)
    is_own = beside(strata[:, None, None] == np.arange(columns.start, columns.stop), sums)
    own_sums = xp.sum(rows * xp.astype(is_own, xp.float64), axis=2) * math.sqrt(size / 2)
    diagonal = xp.reshape(xp.take(x.own_entries, codes), (count, size))
    return xp.where(is_own, _u_effects(own_sums - diagonal)[:, :, None], effects)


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

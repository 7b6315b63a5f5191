"""Dcor when y belongs to whole units. x is summed by unit, and y's variance changes each time."""

from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.inner import permuted_inner
from gpudep.primitives.tiles import LABEL, Shifted, tile_spans
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    inverse,
    lookup,
    namespace,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.threads import serial_blas, spans, spread, stop_if_failed
from gpudep.statistics.dcov.centred import Centred, by_matrix, set_diagonal
from gpudep.statistics.dcov.matrix_sums import self_pairs, times
from gpudep.statistics.dcov.values import Values

MOST_UNITS = 4096  # beyond it, matrices between units are too large to store
TABLE_CELLS = 1 << 21
CANCELLED = 1e-3  # a variance below this share of its largest term has lost too many digits


def _by_table(x: Values) -> bool:
    return x.kind != "general" or x.m < x.n / 4


def unit_seconds(x: Values, units: int) -> tuple[float, float]:
    """The cost of summing x by unit, and of each resample."""
    pairs = x.m**2 * 0.03e-9 * units if x.kind == "general" else 0
    summing = pairs + 3e-8 * x.n * units if _by_table(x) else x.n**2 / 2 * (x.pair_seconds + 2e-9)
    return summing, 0.4e-9 * units**2


def _run_sums(matrix: Array, starts: Array, axis: int) -> Array:
    """The sums over the runs of rows, or of columns, that begin at `starts`.

    A run is empty where a block of samples holds none of a unit.
    """
    xp = namespace(matrix)
    if xp is np:
        held = np.diff(starts, append=matrix.shape[axis]) > 0
        sums = np.add.reduceat(matrix, starts[held], axis=axis)
        return sums if held.all() else np.insert(sums, np.cumsum(held)[~held], 0, axis=axis)
    running = xp.cumulative_sum(matrix, axis=axis, include_initial=True)
    stops = xp.concat([starts[1:], xp.full_like(starts[:1], matrix.shape[axis])])
    return xp.take(running, stops, axis=axis) - xp.take(running, starts, axis=axis)


def _add_tiles(matrix: Shifted, units: Array, summed: Array) -> None:
    """Add twice the lower triangle of a matrix whose samples are sorted by unit."""
    xp, edges, on_host = namespace(units), tile_spans(units), to_numpy(units)
    runs = [on_host[edge] for edge in edges]
    targets = [slice(int(run[0]), int(run[-1]) + 1) for run in runs]
    starts = [beside(np.searchsorted(run, np.arange(run[0], run[-1] + 1)), units) for run in runs]

    def band(i: int) -> Array:
        strip = xp.zeros_like(summed[targets[i], :])
        for j in range(i + 1):
            stop_if_failed()
            across = _run_sums(matrix.block(edges[i], edges[j]), starts[j], 1)
            strip[:, targets[j]] += _run_sums(across, starts[i], 0) * (1 if i == j else 2)
        return strip

    for target, strip in zip(targets, spread(band, range(len(edges)), LABEL), strict=True):
        summed[target, :] += strip


def summed_by_unit(x: Centred, units: Array, count: int) -> tuple[Array, Array]:
    """x's centred matrix summed over each two units, and each unit's size."""
    xp, values, device = namespace(units), x.values, device_of(units)
    order = xp.argsort(units, stable=True)
    sorted_units, codes = xp.take(units, order), values.codes_of(order)
    bounds = xp.searchsorted(sorted_units, xp.arange(count + 1, dtype=units.dtype, device=device))
    starts, summed = bounds[:-1], xp.zeros((count, count), dtype=xp.float64, device=device)
    if _by_table(values):
        for part in spans(count, TABLE_CELLS // values.n):
            members, width = (
                slice(int(bounds[part.start]), int(bounds[part.stop])),
                part.stop - part.start,
            )
            bins = xp.astype(codes[members], xp.int64) * width
            bins += xp.astype(sorted_units[members], xp.int64) - part.start
            table = sum_by_bin(bins, xp.ones_like(bins, dtype=xp.float64), values.m * width)
            product = times(x, xp.reshape(table, (values.m, width)))
            summed[:, part] = _run_sums(xp.take(product, codes, axis=0), starts, 0)
        own = self_pairs(x)
    else:
        _add_tiles(x.shifted.take(codes), sorted_units, summed)
        own = x.diagonal
    summed = (summed + summed.T) / 2
    if not x.bias:
        set_diagonal(summed, diagonal(summed) - _run_sums(lookup(own, codes), starts, 0))
    return summed, xp.astype(bounds[1:] - starts, xp.float64)


class UnitCorrelations:
    """Dcor where unit u takes the y of unit `index[b, u]`. `y` has one point per unit."""

    def __init__(self, x: Centred, y: Dissimilarity, units: Array) -> None:
        self.x, (self.summed, self.sizes) = x, summed_by_unit(x, units, y.n)
        # Centring for the observed sizes leaves little to cancel under any others.
        self.y = by_matrix(Values("general", y, y, self.sizes, x.values.n), x.bias)
        self.matrix: Array = self.y.matrix
        set_diagonal(self.matrix, 0.0)
        self.squares = namespace(self.matrix).square(self.matrix)
        set_diagonal(self.matrix, self.y.diagonal)
        self.shares_work, self.resample_bytes = y.n > 256, 96 * y.n

    def _y_norms(self, index: Array) -> Array:
        """Infinite where they cancel."""
        xp, n, own = namespace(index), self.x.values.n, self.y.diagonal
        counts = lookup(self.sizes, inverse(index))  # of each value of y
        repeats, first, second = (counts, n, n) if self.x.bias else (counts - 1, n - 2, n - 1)
        with serial_blas():
            rows = counts @ self.matrix + (repeats - counts) * own
            raw = xp.sum(counts * (counts @ self.squares + repeats * own * own), axis=1)
        squares = raw - 2 * xp.sum(counts * rows * rows, axis=1) / first
        squares += xp.sum(counts * rows, axis=1) ** 2 / (first * second)
        return xp.sqrt(xp.where(squares > CANCELLED * raw, squares, xp.full_like(raw, np.inf)))

    def _centred_afresh(self, order: Array) -> Array:
        """One resample, as when an outlier moves to a unit of one and U-centring removes it."""
        y = by_matrix(
            replace(self.y.values, counts=lookup(self.sizes, inverse(order))), self.x.bias
        )
        total = permuted_inner(self.summed, y.matrix, order[None, :])[0]
        return total / (self.x.norm * (y.norm or np.inf))

    def __call__(self, index: Array) -> Array:
        norms = self._y_norms(index)
        correlations = permuted_inner(self.summed, self.matrix, index) / (self.x.norm * norms)
        for b in np.flatnonzero(np.isinf(to_numpy(norms))).tolist():
            correlations[b] = self._centred_afresh(index[b, :])
        return correlations

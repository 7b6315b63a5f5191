"""Dissimilarities between units, such as donors, from those between their samples.

With m[u, v] the mean dissimilarity between a sample of unit u and another of unit v, the unbiased
energy distance (Székely and Rizzo, 2013) is

    2 m[u, v] - m[u, u] - m[v, v].

Half of it is used, which for units of one sample is the samples' own dissimilarity.
"""

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.geometry.group_sums import FilledCells, sums_to_groups
from gpudep.primitives.tiles import LABEL, Shifted
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    joined,
    namespace,
    set_diagonal,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.runtime.memory import batch_bytes, reserve
from gpudep.runtime.threads import serial_blas, spans, spread

ROUNDING = 2.0**-46  # of a mean over many pairs, as a share of the largest
SORTING_COST = 8  # of one sample for each unit, in dissimilarities
ENOUGH_BANDS = 16  # of units. With them, little more than half of the pairs are computed
TABLE_CELLS = 1 << 24  # distinct values times units
FILLED_SHARE = 1 / 32  # of that table, from which matrix products beat visiting its filled cells
BAND_PAIRS = 1 << 20  # fewer cost less than starting a band


def between_units(x: Dissimilarity, units: Codes, *, for_ranks: bool = False) -> Dissimilarity:
    """Half the unbiased energy distances. `units` is (n,) codes from 0, without gaps.

    An unbiased distance can be negative. `for_ranks` adds a constant to them all, so that each
    unit is its own nearest neighbour.
    """
    sizes = np.bincount(units)
    count = len(sizes)
    if count == x.n:
        return x.take(beside(np.argsort(units), x.points))
    reserve(17.0 * count**2, x.points, f"the matrix of {count:,} units", "Use fewer units.")
    xp = namespace(x.points)
    with serial_blas():
        matrix = _sums(x, units, count)
    own = _mean_within(to_numpy(diagonal(matrix)), sizes)
    weights = beside(1 / sizes, matrix)
    halves = beside(own / 2, matrix)
    largest = 0.0  # of the means, whose differences carry its rounding
    for rows in blocks(count, matrix, item_bytes=32 * count):
        means = matrix[rows, :] * (weights[rows, None] * weights)
        largest = max(largest, float(xp.max(xp.abs(means))))
        matrix[rows, :] = means - (halves[rows, None] + halves)
    inherited = x.tolerance if x.kernel is None else x.tolerance / x.bandwidth
    tolerance = 2 * inherited + ROUNDING * largest
    if for_ranks:
        matrix -= min(float(xp.min(matrix)), 0.0)
        matrix *= xp.astype(matrix > tolerance, xp.float64)  # rounding alone would correlate
    set_diagonal(matrix, 0.0)
    return Dissimilarity(matrix, "precomputed", x.unit, tolerance)


def _mean_within(sums: Array, sizes: Codes) -> Array:
    """m[u, u]. A unit of one sample has none, and takes the mean of the others'."""
    several = sizes > 1
    means = sums / np.maximum(sizes * (sizes - 1.0), 1)
    return np.where(several, means, means[several].mean())


def _sums(x: Dissimilarity, units: Codes, count: int) -> Array:
    """(units, units): the dissimilarities summed over pairs of different samples."""
    xp = namespace(x.points)
    values = x
    codes = np.arange(x.n)
    if x.metric != "precomputed":  # whose distinct rows would cost more than their sums
        values = x.distinct.values
        codes = to_numpy(x.distinct.codes)
    cells = FilledCells.of(codes, units)
    is_line = x.points.shape[1] == 1 and x.metric == "cityblock" and x.kernel is None
    if is_line and SORTING_COST * x.n * count < values.n * len(cells.values):
        return _sums_by_sorting(x, units, count)
    shares_values = len(cells.values) >= 2 * values.n
    if shares_values and values.n * count <= min(len(cells.values) / FILLED_SHARE, TABLE_CELLS):
        sums = _sums_by_table(values, cells, count)
    else:
        sums = _sums_by_bands(values, cells, count)
    own = Shifted(x, xp.zeros_like(x.points[:, 0])).diagonal()
    within = diagonal(sums) - sum_by_bin(beside(units, own), own, count)
    sums = xp.tril(sums)
    sums = sums + sums.T
    set_diagonal(sums, within)
    return sums


def _sums_by_table(values: Dissimilarity, cells: FilledCells, count: int) -> Array:
    """Labels and counts: TᵀDT, where T says how often each unit holds each value."""
    table = np.zeros((values.n, count))
    table[cells.values, cells.groups] = cells.counts
    table = beside(table, values.points)
    bands = blocks(values.n, table, item_bytes=32 * values.n)
    return table.T @ joined(spread(lambda rows: values.block(rows, ALL) @ table, bands))


def _sums_by_bands(values: Dissimilarity, cells: FilledCells, count: int) -> Array:
    """The lower triangle of the same, from the filled cells alone."""
    xp = namespace(values.points)
    sums = xp.zeros((count, count), dtype=xp.float64, device=device_of(values.points))

    def fill(band: slice) -> None:
        """A band of units meets only those up to its own."""
        earlier = cells.of_groups(slice(0, band.stop))
        rows, row_of_cell = np.unique(earlier.values, return_inverse=True)
        to_band = sums_to_groups(values, rows, cells.of_groups(band))
        to_band = xp.take(to_band, beside(row_of_cell, sums), axis=0)  # (cells, units)
        to_band *= beside(earlier.counts[:, None], sums, xp.float64)
        sums[band, : band.stop] = sums_by_group(to_band.T, beside(earlier.groups, sums), band.stop)

    bands = min(values.n * len(cells.values) // BAND_PAIRS + 1, ENOUGH_BANDS)
    width = min(count // bands, batch_bytes(sums) // (16 * len(cells.values)))
    spread(fill, spans(count, width)[::-1], LABEL)
    return sums


def _sums_by_sorting(x: Dissimilarity, units: Codes, count: int) -> Array:
    """One column, in O(n) for each unit: a gap counts once for each pair that spans it."""
    xp = namespace(x.points)
    order = xp.argsort(x.points[:, 0], stable=False)
    line = xp.take(x.points[:, 0], order)
    gaps = line[1:] - line[:-1]
    owners = xp.take(beside(units, x.points), order)

    def from_below(unit: int) -> Array:
        """For each unit, the distances from its samples down to those of `unit`."""
        passed = xp.cumulative_sum(xp.astype(owners[:-1] == unit, xp.float64))
        return sum_by_bin(owners[1:], xp.cumulative_sum(passed * gaps), count)

    upward = xp.stack(spread(from_below, range(count), "units"))
    return upward + upward.T

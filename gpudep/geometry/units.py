"""Dissimilarities between units, such as donors, from those between their samples.

With m[u, v] the mean dissimilarity between a sample of unit u and another of unit v, the unbiased
energy distance (Székely and Rizzo, 2013) is

    2 m[u, v] - m[u, u] - m[v, v].

Half of it is used, which for units of one sample is the samples' own dissimilarity.
"""

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.tiles import LABEL, tile_spans
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    namespace,
    sum_by_bin,
    to_numpy,
    without_diagonal,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import serial_blas, spread, stop_if_failed

ROUNDING = 2.0**-46  # of a mean over many pairs, as a share of the largest
PAIR_TERMS = 32  # one dissimilarity costs about as much as this many terms of a matrix product
SORTED_TERMS = 256  # and one sample of a sorted column, for each unit
TABLE_CELLS = 1 << 24  # distinct values times units


def between_units(x: Dissimilarity, units: Codes, *, for_ranks: bool = False) -> Dissimilarity:
    """Half the unbiased energy distances. `units` is (n,) codes from 0, without gaps.

    An unbiased distance can be negative. `for_ranks` adds a constant to them all, so that each
    unit is its own nearest neighbour.
    """
    sizes = np.bincount(units)
    count = len(sizes)
    if count == x.n:
        return x.take(beside(np.argsort(units), x.points))
    reserve(16.0 * count**2, x.points, f"the matrix of {count:,} units", "Use fewer units.")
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
    if for_ranks:
        matrix -= min(float(xp.min(matrix)), 0.0)
    xp.reshape(matrix, (-1,))[:: count + 1] = 0.0
    inherited = x.tolerance if x.kernel is None else x.tolerance / x.bandwidth
    return Dissimilarity(matrix, "precomputed", x.unit, 2 * inherited + ROUNDING * largest)


def _mean_within(sums: Array, sizes: Codes) -> Array:
    """m[u, u]. A unit of one sample has none, and takes the mean of the others'."""
    several = sizes > 1
    means = sums / np.maximum(sizes * (sizes - 1.0), 1)
    return np.where(several, means, means[several].mean())


def _sums(x: Dissimilarity, units: Codes, count: int) -> Array:
    """(units, units): the dissimilarities summed over pairs of different samples."""
    if x.metric == "precomputed":
        return _sums_by_tiles(x, units, count)
    values = x.distinct.values.n
    # The work of each way, in terms of a matrix product.
    work = {_sums_by_tiles: PAIR_TERMS * x.n**2 / 2}
    if values * count <= TABLE_CELLS:
        work[_sums_by_table] = values**2 * (PAIR_TERMS + count) + values * count**2
    if _is_line(x):
        work[_sums_by_sorting] = SORTED_TERMS * x.n * count
    cheapest = min(work, key=work.__getitem__)
    return cheapest(x, units, count)


def _is_line(x: Dissimilarity) -> bool:
    return x.points.shape[1] == 1 and x.metric == "cityblock" and x.kernel is None


def _sums_by_tiles(x: Dissimilarity, units: Codes, count: int) -> Array:
    """Any dissimilarity, a tile of pairs at a time."""
    xp = namespace(x.points)
    order = np.argsort(units, kind="stable")
    units = units[order]
    samples = beside(order, x.points)
    edges = tile_spans(samples)
    # The units that each run of samples holds, and (samples, those units) indicators.
    held = [slice(int(units[edge][0]), int(units[edge][-1]) + 1) for edge in edges]
    members = [
        beside(units[edge, None] == np.arange(part.start, part.stop), x.points, xp.float64)
        for edge, part in zip(edges, held, strict=True)
    ]
    lower = xp.zeros((count, count), dtype=xp.float64, device=device_of(x.points))

    def band(i: int) -> Array:
        strip = xp.zeros_like(lower[held[i], : held[i].stop])
        for j in range(i + 1):
            stop_if_failed()
            tile = x.between(samples[edges[i]], samples[edges[j]])
            if i == j:
                tile = without_diagonal(tile) / 2
            strip[:, held[j]] += members[i].T @ tile @ members[j]
        return strip

    for part, strip in zip(held, spread(band, range(len(edges)), LABEL), strict=True):
        lower[part, : part.stop] += strip
    return lower + lower.T


def _sums_by_table(x: Dissimilarity, units: Codes, count: int) -> Array:
    """Labels and counts, from how often each unit holds each distinct value."""
    xp = namespace(x.points)
    values = x.distinct.values
    cells = xp.astype(x.distinct.codes, xp.int64) * count + beside(units, x.points)
    table = sum_by_bin(cells, xp.ones_like(cells, dtype=xp.float64), values.n * count)
    table = xp.reshape(table, (values.n, count))

    def band(rows: slice) -> tuple[Array, Array]:
        block = values.block(rows, ALL)
        return block @ table, diagonal(block[:, rows])

    bands = blocks(values.n, table, item_bytes=32 * values.n)
    products, own = zip(*spread(band, bands), strict=True)
    sums = table.T @ xp.concat(products)
    xp.reshape(sums, (-1,))[:: count + 1] -= xp.concat(own) @ table
    return (sums + sums.T) / 2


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

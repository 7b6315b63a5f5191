"""Arguments on which every body of each primitive must match its definition.

Each function is named after its primitive, takes a Generator and yields argument tuples. Sizes
avoid multiples of a vector, a warp or a block.
"""

import numpy as np

from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.primitives.distances import NORMS
from gpudep.primitives.neighbours import sorted_neighbours as sort_rows
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.statistics.local_correlations import Ranked, centred_neighbours, smoothing_for


def shuffled_positions(g):
    for sizes in ([1], [7], [32], [33], [1000], [2, 1, 45, 32, 3, 301]):
        yield np.cumsum([0, *sizes]), sum(sizes), (2**32 - 1, 12345), 2**33 + 5, 3


def distances(g):
    for norm in NORMS:
        for m, n, p in ((1, 5, 1), (67, 131, 11)):
            yield g.normal(size=(m, p)).round(1), g.normal(size=(n, p)).round(1), norm


def permuted_inner(g):
    for n, m, count in ((1, 1, 1), (5, 5, 2), (67, 67, 11), (131, 9, 3), (21, 150, 35)):
        a, b = g.normal(size=(n, n)), g.normal(size=(m, m))
        yield a + a.T, b + b.T, g.integers(m, size=(count, n), dtype=np.int32)


def sorted_neighbours(g):
    yield g.normal(size=(3, 1)), 0.0
    yield g.standard_cauchy(size=(5, 301)).round(), 0.0
    yield np.abs(g.normal(size=(2, 9001)).round(1) - g.normal(size=(2, 9001)).round(1)), 1e-14
    yield np.append([0, 1e-200, 1e200], 1 + 1e-13 * g.random(200))[None, :], 2e-15


def reverse_neighbours(g):
    for m, decimals, step in ((1, 0, 0.25), (45, 0, 0.0), (77, 9, 2.0**-30)):
        x = (4 * g.normal(size=m)).round(decimals)
        around = sort_rows(np.abs(x[:, None] - x), 0.0)
        counts = g.integers(1, 4, size=m).astype(float)
        yield around, g.random(m), counts, int(around.rank.max()) + 1, step, 7


def smoothed_maxima(g):
    """Noisy maps with many winding regions, on uneven grids, some clipped at 1."""
    for rows, columns, spread in ((1, 1, 1), (9, 2, 0.3), (23, 64, 0.2), (37, 131, 0.5)):
        maps = spread * g.normal(0.3, size=(6, rows, columns))
        maps[:4, -1, -1] = 0
        histograms = np.diff(np.diff(maps, axis=1, prepend=0), axis=2, prepend=0)
        x, y = (
            Scales(g.random(k) / 20, np.ones(k), np.cumsum([0, *g.integers(1, 4, size=k)]))
            for k in (rows, columns)
        )
        yield histograms, Smoothing(x, y, 0.01, rows * columns // 5 + 1), rows < 30


def permuted_maxima(g):
    for n, draw in ((5, g.normal), (67, g.lognormal), (90, g.geometric), (270, g.normal)):
        x, y = (Measure().of(as_sample(draw(0.1, size=n), name)) for name in "xy")
        x_scales, around = centred_neighbours(x)
        y_scales, reverse = Ranked.of(y.distinct.values).reversed(y.distinct.counts, n)
        index = g.permuted(np.tile(y.distinct.codes, (5, 1)), axis=1)
        index[0] = y.distinct.codes[np.argsort(y.points[:, 0])][
            np.argsort(np.argsort(x.points[:, 0] ** 2))
        ]
        smoothing = smoothing_for(x_scales, y_scales, n)
        yield around, reverse, np.ascontiguousarray(index), smoothing, n < 100, {}

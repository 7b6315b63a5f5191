"""Arguments on which every body of each primitive must match its definition.

Each function is named after its primitive, takes a Generator and yields argument tuples. Sizes
avoid multiples of a vector, a warp or a block.
"""

from itertools import pairwise

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.primitives.distances import NORMS
from gpudep.primitives.neighbours import PackedRanks
from gpudep.primitives.neighbours import sorted_neighbours as sort_rows
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.primitives.tiles import KERNELS, Shifted
from gpudep.statistics.mgc.variable import MgcVariable, smoothing_of


def shuffled_positions(g):
    for sizes in ([1], [7], [32], [33], [1000], [2, 1, 45, 32, 3, 301]):
        yield np.cumsum([0, *sizes]), sum(sizes), (2**32 - 1, 12345), 2**33 + 5, 3


def distances(g):
    for norm in NORMS:
        for m, n, p in ((1, 5, 1), (67, 131, 11), (3, 37, 70)):
            yield g.normal(size=(m, p)).round(1), g.normal(size=(n, p)).round(1), norm


def permuted_inner(g):
    for n, m, count in ((1, 1, 1), (5, 5, 2), (67, 67, 11), (131, 9, 3), (21, 150, 35)):
        a, b = g.normal(size=(n, n)), g.normal(size=(m, m))
        yield a + a.T, b + b.T, g.integers(m, size=(count, n), dtype=np.int32)
    for n, d, count in ((1, 1, 1), (5, 2, 2), (67, 3, 11), (131, 1, 3)):
        matrices = g.normal(size=(d + 1, n, n))
        matrices = matrices + matrices.mT
        yield matrices[0], matrices[1:], g.integers(n, size=(count, d, n), dtype=np.int32)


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
    for n, draw in ((5, g.normal), (67, g.lognormal), (90, g.geometric), (370, g.normal)):
        x, y = (Measure().of(as_sample(draw(0.1, size=n), name)) for name in "xy")
        x, y = MgcVariable(x), MgcVariable(y)
        x_scales, around = x.nearest_first()
        y_scales, reverse = y.packed
        index = g.permuted(np.tile(y.distinct.codes, (3, 1)), axis=1)
        bowl = np.argsort(np.argsort(np.abs(x.samples.points[:, 0] - np.median(x.samples.points))))
        index[0] = y.distinct.codes[np.argsort(y.samples.points[:, 0])][bowl]
        smoothing = smoothing_of(x, y, x_scales, y_scales)
        yield (around, reverse, smoothing), (np.ascontiguousarray(index), n < 100)


def _shifted_matrices(g, n):
    """Every norm and kernel, a stored matrix, and one of SciPy's metrics."""
    pairs = [(norm, None) for norm in NORMS] + list(zip(NORMS[::2], KERNELS[1:] * 2, strict=False))
    for norm, kernel in [*pairs, ("cityblock", "gaussian"), ("euclidean", "laplacian")]:
        d = Dissimilarity(g.normal(size=(n, 3)).round(1), norm, kernel=kernel, bandwidth=0.4)
        yield Shifted(d, g.random(n))
    yield Shifted(Dissimilarity(d.block(), "precomputed"), g.random(n))
    yield Shifted(Dissimilarity(d.points, "canberra", kernel="gaussian"), g.random(n))


def pair_sums(g):
    matrices = list(_shifted_matrices(g, 67))
    for both in pairwise(matrices):
        yield g.integers(1, 4, 67).astype(float), both
    for n in (1, 128, 301):
        yield np.ones(n), (next(_shifted_matrices(g, n)),)


def orbit_sums(g):
    from gpudep.primitives.orbits import Tiles, action

    layouts = [
        Tiles((64, 64, 32, 16, 8, 4, 2, 1), (64, 64, 32, 48, 64, 4, 62, 3)),
        Tiles((64, 2, 3, 31), (64, 10, 63, 31)),
        Tiles((7,), (14,)),
    ]
    matrices = list(_shifted_matrices(g, 67))
    for k, (a, b) in enumerate(zip(matrices[::2], matrices[::-2], strict=True)):
        tiles = layouts[k % 3]
        versions = np.uint8([g.integers(len(action(s).partners), size=5) for s in tiles.sizes])
        index = g.integers(67, size=(2, 64 * len(tiles.sizes)), dtype=np.int32)
        yield versions, tiles, index, a, b, k % 2 == 0


def permuted_pair_sums(g):
    for a, b in zip(_shifted_matrices(g, 67), list(_shifted_matrices(g, 90))[::-1], strict=True):
        yield g.integers(90, size=(2, 67), dtype=np.int32), a, b
    a = next(_shifted_matrices(g, 301))
    yield g.integers(301, size=(3, 301), dtype=np.int32), a, a


def labelled_sums(g):
    for n, k in ((67, 2), (301, 40), (2100, 3)):
        table = np.pad(g.normal(size=(k - 1, k - 1)), (1, 0))
        for a in list(_shifted_matrices(g, n))[: 1 if n > 2000 else None]:
            yield g.integers(k, size=(3, n), dtype=np.uint16), a, table + table.T


def earlier_minima(g):
    for n, m in ((1, 1), (2, 2), (64, 8), (67, 9), (301, 700)):
        ranks = g.integers(-m, m, size=(3, n), dtype=np.int32)
        yield ranks, np.sort(g.random(m).round(2)), g.random(n)


def rank_limits(g):
    edges = np.array([1, 2, 5, 30, 1200, 2500, 9000])
    yield np.zeros((2, 1)), 0.0, edges
    yield g.normal(size=(3, 7)), 1e-15, edges[:0]
    yield g.standard_cauchy(size=(5, 2501)), 1e-15, edges
    yield 0.1 * g.integers(30, size=(2, 1500)) + 0.1 * g.integers(9, size=1500), 1e-15, edges


def _packed(g, shape, bins):
    return g.integers(-(2**54), 2**54, size=shape) * 256 + g.integers(bins, size=shape)


def binned_tile(g):
    from gpudep.primitives.binned import Centres

    for width, by_column in ((8, False), (64, True), (104, False), (256, True)):
        limits = np.sort(g.random((9, width)), axis=1)
        limits[:, -3:] = np.inf
        codes = g.integers(9, size=37 if by_column else 70, dtype=np.int32)
        centres = Centres(limits, g.random(9), 2.0)
        yield g.random((70, 37)), g.random((70, 37)), centres, codes, by_column
        shape = (9, 3) if by_column else (3, 5)
        yield g.random(shape), g.random(shape), centres, codes[:3], by_column


def bin_sums(g):
    yield _packed(g, (1, 3), 1), 1, 1
    yield _packed(g, (37, 1100), 64), 64, 4


def pair_histograms(g):
    yield _packed(g, (3, 531), 5), _packed(g, (3, 531), 2), None, (5, 2)
    for n, m, shape in ((37, 9, (64, 64)), (21, 30, (200, 41))):
        index = g.integers(m, size=(3, n), dtype=np.int32)
        yield _packed(g, (n, n), shape[0]), _packed(g, (m, m), shape[1]), index, shape
    for n in (5, 16, 83):
        orders = np.argsort(g.random((3, n))).astype(np.int32)
        yield _packed(g, (n - 2, n), 7), _packed(g, (n, n), 64), orders, (7, 64), 1
    n = index.shape[1]
    yield _packed(g, (4, n), 3), _packed(g, (m, m), 2), index, (3, 2), 17
    yield _packed(g, (8, 13), 3), _packed(g, (m + 5, m), 2), index, (3, 2), 13


def contingency_tables(g):
    index = np.argsort(g.random((3, 77))).astype(np.int32)
    x, y = (g.integers(size, size=77, dtype=np.int32) for size in (5, 3))
    yield index, np.flatnonzero(x), x, y, (5, 3)


def table_histograms(g):
    def matrix(m, scales):
        packed = g.integers(-(2**50), 2**50, (m, m)) * 16 + g.integers(scales, size=(m, m))
        return PackedRanks(packed, 2.0**-50, 4)

    for columns, scales in ((4, 3), (10, 9)):
        tables = g.poisson(0.7, (5, 13, columns)).astype(float)
        yield tables, matrix(13, 11), matrix(columns, scales), (11, scales)


def walk_above(g):
    from gpudep.nulls.tails.rows import SparseRows, TiedRows
    from gpudep.nulls.tails.splitting import walk_tables
    from gpudep.primitives.walks import WALKERS, Stage, Walkers

    for n, r, q in ((23, 11, 2), (41, 3, 9)):
        rows = np.r_[g.permutation(n)[:5], g.permutation(n)]
        coordinates = g.normal(size=(len(rows), r))
        x = SparseRows(np.array([0, 5, n + 5]), rows, coordinates, g.random(n + 5), rows == 7)
        tables = walk_tables(
            x, TiedRows.of(g.normal(size=(n, q)), g.normal(size=n), np.arange(n) // 15)
        )[0]
        held = np.repeat(np.append(0, rows).astype(np.uint32)[:, None], WALKERS, axis=1)
        walkers = Walkers(held, g.normal(size=(2, WALKERS, r, q)), np.ones((2, 3, WALKERS)))
        limits = np.repeat([[120.0], [100], [150], [20], [900]], 2, axis=1)
        steps = np.repeat([[2], [1], [9], [40]], 2, axis=1)
        keys = np.array([7, 2**32 - 1])
        yield tables, walkers, Stage(np.array([1, 0]), keys, *limits, *steps)


def sparse_histogram(g):
    from gpudep.primitives.sparse_pairs import Margins

    _, x, y, (x_scales, y_scales) = list(table_histograms(g))[1]
    margins = Margins(*g.normal(size=(2, 10, y_scales)), g.normal(size=y_scales))
    x_points, y_points = g.integers(10, size=(2, 37), dtype=np.int32)
    yield x_points, y_points, x, y, margins, 11, x_scales


def genotype_counts(g):
    for stored in (1, 37, 130):
        rows = np.where(g.random(stored) < 0.8, g.permutation(stored), -1).astype(np.int32)
        yield g.integers(256, size=(5, -(-stored // 4)), dtype=np.uint8), rows


def genotype_rows(g):
    from gpudep.primitives.levels import genotype_counts as count

    for codes, rows in genotype_counts(g):
        yield codes, rows, count(codes, rows) * (g.random((5, 4)) < 0.7)


def _features(g, n, gaps):
    """(6, n): counts, signed and skewed values, a lone carrier and a constant."""
    x = [g.poisson(0.4, n), g.poisson(3, n), g.normal(size=n), g.lognormal(size=n).round(1)]
    x = np.array([*x, np.arange(n) == 2, np.ones(n)])
    return np.where(g.random(x.shape) < gaps, np.nan, x)


def _compared(values, kernel):
    from gpudep.screening.engine.comparison import compared
    from gpudep.screening.engine.levels import levels_of

    n = values.shape[1]
    return compared(levels_of(values, n), n, kernel=kernel, labels=False)


def distances_of_rank(g):
    for n in (6, 41):
        x = _compared(_features(g, n, 0), False).levels
        for counts in ((x.counts, x.counts), g.integers(3, size=(2, len(x.values)))):
            yield x.values, x.starts, *counts, g.integers(n * n // 4, size=6)
            yield x.values, x.starts, *counts, np.full(6, n * n - 1)


def _hats(g):
    from gpudep.primitives.knot_sums import Hats

    x = _compared(_features(g, 53, 0.1), False).levels
    knot = g.integers(5, size=len(x.values))
    return Hats(knot, g.random(len(knot)) * (knot % 2), x.starts, x.rows, x.row_starts, 5)


def knot_sums(g):
    for width in (1, 19):
        yield _hats(g), g.normal(size=(53, width))


def knot_moments(g):
    yield _hats(g), g.integers(3, size=53, dtype=np.int32), 3


def _permutations_within(g, strata):
    return np.array([np.lexsort((g.random(len(strata)), strata)) for _ in range(2)], np.int32)


def level_correlations(g):
    for sizes in ([97], [2, 1, 3, 30, 9]):
        strata = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        n, index = len(strata), _permutations_within(g, strata)
        labels = _compared(g.integers(4, size=(1, n)) * 1.0, False)
        labels = labels._replace(values=labels.levels.values, bandwidths=np.array([-1.0]))
        for kernel in (False, True):
            numbers = [_compared(g.normal(size=(count, n)), kernel) for count in (1, 6)]
            for y in (labels, *numbers):
                yield _compared(_features(g, n, 0.1), kernel), y, strata, len(sizes), index


def matrix_correlations(g):
    strata, y = np.arange(45, dtype=np.int32) // 20, g.normal(size=(45, 45))
    for kernel in (False, True):
        yield (
            _compared(_features(g, 45, 0), kernel),
            y + y.T,
            strata,
            3,
            _permutations_within(g, strata),
        )


def unit_sums(g):
    for kernel in (False, True):
        yield _compared(_features(g, 45, 0), kernel), np.sqrt(np.arange(45)).astype(np.int32), 7

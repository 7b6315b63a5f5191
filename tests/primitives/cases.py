"""Arguments on which every body of each primitive must match its definition.

Each function is named after its primitive, takes a Generator and yields argument tuples. Sizes
avoid multiples of a vector, a warp or a block.
"""

import numpy as np

from gpudep.primitives.distances import NORMS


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

"""Permutation p-values of an embedded statistic, far into the tail."""

import numpy as np

from gpudep.nulls.tails.floor import log_table_probability
from gpudep.nulls.tails.rows import SparseRows
from gpudep.nulls.tails.splitting import split
from gpudep.runtime.arrays import Array

__all__ = ["SparseRows", "log_tails"]

BATCH = 2**21  # numbers in the walkers' state


def log_tails(
    x: SparseRows,
    y: Array,
    y_diagonal: Array,
    strata: Array,
    *,
    factor: Array,
    guess: Array,
    seeds: Array,
) -> Array:
    """(F,) log P(T >= its observed value) when y is permuted within strata, ties included.

    T = ‖xᵀy‖² − Σ x.diagonal * y_diagonal, with y (n, q) and y_diagonal (n,) centred within
    strata. An absent entry keeps its own y. `factor` multiplies the observed ‖xᵀy‖², and `guess`
    is a rough log p. A feature's answer depends on its own seed and data alone.
    """
    log_p = np.zeros(len(seeds))
    listed = np.flatnonzero(x.sizes)
    if not len(listed) or not y.any():
        return log_p
    strata = np.unique(strata, return_inverse=True)[1]
    order = np.argsort(strata, kind="stable")
    x = SparseRows(x.starts, np.argsort(order)[x.rows], x.coordinates, x.diagonal, x.absent)
    y = np.asarray(y[order], dtype=np.float64)
    y_diagonal = np.asarray(y_diagonal[order], dtype=np.float64)
    strata = strata[order]
    costs = np.cumsum(64 * (x.sizes[listed] + x.coordinates.shape[1] * y.shape[1]))
    for part in np.split(listed, np.flatnonzero(np.diff(costs // BATCH)) + 1):
        some = x.take(part)
        estimate = split(some, y, y_diagonal, strata, factor[part], seeds[part])
        log_p[part] = np.maximum(estimate, log_table_probability(some, y, strata))
    return np.minimum(log_p, 0)

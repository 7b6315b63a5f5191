"""Permutation p-values of an embedded statistic, far into the tail."""

from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gpudep.nulls.tails.floor import log_table_probability
from gpudep.nulls.tails.rows import SparseRows
from gpudep.nulls.tails.splitting import split
from gpudep.primitives.walks import WALKERS
from gpudep.runtime.arrays import Array

__all__ = ["SparseRows", "log_tails"]

BATCH = 2**21  # numbers in the state of the walkers that are on their way at once
FAR = -35  # a guess below this is either far beyond doubt, or decided by few samples and so easy


def _rescaled(log_p: Array, factor: Array) -> Array:
    """Multiply the p-value's χ²₁. A multiple of T itself could be beyond every permutation."""
    z = ndtri_exp(log_p - np.log(2))
    return np.where(factor == 1, log_p, np.log(2) + log_ndtr(z * np.sqrt(factor)))


def log_tails(
    x: SparseRows,
    y: Array,
    y_diagonal: Array,
    strata: Array,
    *,
    factor: Array,
    guess: Array,
    seeds: Array,
    ceiling: Array | None = None,
) -> Array:
    """(F,) log P(T >= its observed value) when y is permuted within strata, ties included.

    T = ‖xᵀy‖² − Σ x.diagonal * y_diagonal, with y (n, q) and y_diagonal (n,) centred within
    strata. An absent entry keeps its own y. `factor` is the variance of xᵀy under permutation over
    its true one, and `guess` is a rough log p. A `ceiling` replaces an observed T above it. A
    feature's answer depends on its own seed and data alone.
    """
    log_p = np.zeros(len(seeds))
    listed = np.flatnonzero(x.sizes)
    if not len(listed) or not y.any():
        return log_p
    strata = np.unique(strata, return_inverse=True)[1]
    order = np.argsort(strata, kind="stable")
    x = replace(x, rows=np.argsort(order)[x.rows])
    y = np.asarray(y[order], dtype=np.float64)
    y_diagonal = np.asarray(y_diagonal[order], dtype=np.float64)
    strata = strata[order]
    ceiling = np.full(len(seeds), np.inf) if ceiling is None else ceiling
    # Errors add up over the levels, so a small p-value needs more care at each.
    effort = np.where(guess < FAR, 0.4, np.clip(-guess / 10, 0.4, 1.25))

    state = WALKERS * (x.sizes[listed] + x.coordinates.shape[1] * y.shape[1] + 64)
    for batch in np.split(listed, np.flatnonzero(np.diff(np.cumsum(state) // BATCH)) + 1):
        some = x.take(batch)
        estimate = split(some, y, y_diagonal, strata, ceiling[batch], effort[batch], seeds[batch])
        estimate = _rescaled(estimate, factor[batch])
        log_p[batch] = np.maximum(estimate, log_table_probability(some, y, strata))
    return np.minimum(log_p, 0)

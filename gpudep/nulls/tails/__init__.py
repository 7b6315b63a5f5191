"""Permutation p-values of an embedded statistic, far into the tail."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gpudep.nulls.tails.enumeration import MOST_WAYS, enumerate_tails, most_entries
from gpudep.nulls.tails.floor import log_table_probability
from gpudep.nulls.tails.rows import Observed, SparseRows, TiedRows
from gpudep.nulls.tails.splitting import split
from gpudep.primitives.walks import WALKERS
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import renumbered

__all__ = ["SparseRows", "log_tails"]

BATCH = 2**21  # numbers in the walkers or tables of the features that are taken at once
FAR = -35  # a guess below this is either far beyond doubt, or decided by few samples and so easy


def _rescaled(log_p: Array, factor: Array) -> Array:
    """Multiply the p-value's χ²₁. A multiple of T itself could be beyond every permutation."""
    z = ndtri_exp(log_p - np.log(2))
    return np.where(factor == 1, log_p, np.log(2) + log_ndtr(z * np.sqrt(factor)))


def _batches(x: SparseRows, y: TiedRows) -> Iterator[tuple[Array, bool]]:
    """Features that have something to permute, and whether they can be enumerated."""
    moving = np.diff(np.append(0, np.cumsum(~x.absent))[x.starts])
    most = most_entries(y)
    kinds = np.minimum(moving, most + 1)
    state = WALKERS * (x.sizes + x.coordinates.shape[1] * y.points.shape[1] + 64)
    for kind in np.unique(kinds[kinds > 0]):
        alike = np.flatnonzero(kinds == kind)
        sizes = state[alike] + (kind <= most) * MOST_WAYS ** (kind / max(most, 1))
        for batch in np.split(alike, np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH)) + 1):
            yield batch, bool(kind <= most)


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
    if not len(x.rows) or not y.any():
        return log_p
    strata = renumbered(strata)
    order = np.argsort(strata, kind="stable")
    x = replace(x, rows=np.argsort(order)[x.rows])
    rows = TiedRows.of(y[order], y_diagonal[order], strata[order])
    # Errors add up over the levels, so a small p-value needs more care at each.
    # The guess is rounded, so that its last digits, which differ between devices, steer no walk.
    effort = np.where(guess < FAR, 0.4, np.clip(-np.round(guess) / 10, 0.4, 1.25))

    def fill(features: tuple[Array, bool]) -> None:
        batch, enumerated = features
        some = x.take(batch)
        observed = Observed.of(some, rows)
        value = observed.value if ceiling is None else np.minimum(observed.value, ceiling[batch])
        if enumerated:
            tail = enumerate_tails(some, rows, value - observed.tie)
        else:
            tail = split(some, rows, observed, value - observed.tie, effort[batch], seeds[batch])
        tail = _rescaled(np.minimum(tail, 0), factor[batch])
        log_p[batch] = np.maximum(tail, log_table_probability(some, rows))

    with threads.on_idle_cores():
        threads.spread(fill, list(_batches(x, rows)))
    return np.minimum(log_p, 0)

"""Permutation p-values of an embedded statistic, far into the tail.

Start with `formula`, the weighted chi-square that most features get, and `cumulants`, which
predicts its error. Where `planning.tails` does not trust it, `log_tails` gives an exact tail, by
`enumeration` or by `splitting`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gpudep.nulls.tails.enumeration import enumerate_tails
from gpudep.nulls.tails.floor import log_table_probability
from gpudep.nulls.tails.rows import Observed, SparseRows, TiedRows
from gpudep.nulls.tails.splitting import split
from gpudep.planning.rules import choose_for_each
from gpudep.planning.tails import METHODS
from gpudep.primitives.walks import WALKERS
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import Codes, members_of, renumbered
from gpudep.runtime.runs import run_starts

__all__ = ["SparseRows", "log_tails"]

BATCH = 2**21  # numbers in the walkers or tables of the features that are taken at once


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

    def fill(batch: tuple[Codes, bool]) -> None:
        features, enumerated = batch
        some = x.take(features)
        observed = Observed.of(some, rows)
        value = observed.value if ceiling is None else np.minimum(observed.value, ceiling[features])
        target = value - observed.tie
        if enumerated:
            tail = enumerate_tails(some, rows, target)
        else:
            tail = split(some, rows, observed, target, guess[features], seeds[features])
        tail = _rescaled(np.minimum(tail, 0), factor[features])
        log_p[features] = np.maximum(tail, log_table_probability(some, rows))

    with threads.on_idle_cores():
        threads.spread(fill, list(_batches(x, rows)))
    return np.minimum(log_p, 0)


def _batches(x: SparseRows, y: TiedRows) -> Iterator[tuple[Codes, bool]]:
    """Features that have something to permute, and whether they are enumerated."""
    movable = np.diff(run_starts(~x.absent)[x.starts])
    log2_outcomes = movable * np.log2(max(y.values_per_stratum.max(), 2))
    enumerated = choose_for_each(METHODS, log2_outcomes) == "enumeration"
    numbers = WALKERS * (x.sizes + x.coordinates.shape[1] * y.points.shape[1] + 64)
    numbers = numbers + 2 ** (log2_outcomes * enumerated)
    # Features are enumerated together if they have as many entries, and the others all walk.
    for alike in members_of(np.where(enumerated, movable, -1)):
        if movable[alike[0]]:
            batch_numbers = np.cumsum(numbers[alike]) // BATCH
            for batch in members_of(batch_numbers):
                yield alike[batch], bool(enumerated[alike[0]])


def _rescaled(log_p: Array, factor: Array) -> Array:
    """Multiply the p-value's χ²₁. A multiple of T itself could be beyond every permutation."""
    z = ndtri_exp(log_p - np.log(2))
    return np.where(factor == 1, log_p, np.log(2) + log_ndtr(z * np.sqrt(factor)))

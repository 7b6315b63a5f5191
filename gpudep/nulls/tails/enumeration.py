"""Exact p-values of features with a few entries, when y has few values in each stratum.

The entries draw their values of y one after another, without replacement. Each draw multiplies the
number of outcomes by K, the most values that a stratum has.
"""

import numpy as np

from gpudep.nulls.tails.rows import SparseRows, TiedRows
from gpudep.runtime.arrays import Array
from gpudep.runtime.runs import places_in_runs


def enumerate_tails(x: SparseRows, y: TiedRows, target: Array) -> Array:
    """(F,) log P(T >= target), for features with equally many entries, E, that are not absent."""
    count = len(target)
    entries = np.flatnonzero(~x.absent).reshape(count, -1).T  # (E, F)
    strata = y.strata[x.rows[entries]]
    options, available = _options(x, y, strata)
    phi = x.coordinates[entries]  # (E, F, r)
    psi = y.points[options]  # (E, K, F, q)

    # Absent entries keep their rows, and so add a constant to the sums.
    fixed = np.zeros((count, phi.shape[-1], psi.shape[-1]))
    terms = x.coordinates[x.absent][:, :, None] * y.points[x.rows[x.absent]][:, None, :]
    np.add.at(fixed, x.spread(np.arange(count))[x.absent], terms)
    fixed_diagonal = x.totals(x.absent * x.diagonal * y.diagonal[x.rows])

    values = (np.sum(fixed**2, axis=(1, 2)) - fixed_diagonal)[None, :]  # (outcomes, F), of T
    chances = np.ones_like(values)
    for e in range(len(entries)):
        alone = np.sum(phi[e] ** 2, axis=1) * np.sum(psi[e] ** 2, axis=2)
        alone += 2 * np.sum(np.einsum("fr,frq->fq", phi[e], fixed) * psi[e], axis=2)
        alone -= x.diagonal[entries[e]] * y.diagonal[options[e]]
        # (K, outcomes, F): what each value would add to T, and how many rows still have it.
        added = alone[:, None, :]
        left = available[e][:, None, :].astype(np.float64)
        for earlier in range(e):
            overlap = 2 * np.sum(phi[e] * phi[earlier], axis=1)
            added = _extended(added, overlap * np.einsum("afq,bfq->abf", psi[e], psi[earlier]))
            left = _extended(left, -1.0 * (options[e][:, None] == options[earlier]))
        rows_left = available[e].sum(axis=0) - np.sum(strata[:e] == strata[e], axis=0)
        values = (values + added).transpose(1, 0, 2).reshape(-1, count)
        chances = (chances / rows_left * np.maximum(left, 0)).transpose(1, 0, 2).reshape(-1, count)
    # Each feature is summed alone, so that its rounding does not depend on the others.
    reaching = np.ascontiguousarray((chances * (values >= target)).T)
    return np.log(reaching.sum(axis=1))


def _options(x: SparseRows, y: TiedRows, strata: Array) -> tuple[Array, Array]:
    """(E, K, F): a row of y for each value in the (E, F) strata, and how many rows can give it."""
    _, examples, sizes = np.unique(y.codes, return_index=True, return_counts=True)
    places = y.strata[examples], places_in_runs(y.values_per_stratum)
    rows = np.zeros((len(y.values_per_stratum), y.values_per_stratum.max()), dtype=np.int64)
    copies = np.zeros_like(rows)
    rows[places] = examples
    copies[places] = sizes
    options = rows[strata].transpose(0, 2, 1)

    # The rows of absent entries stay out of the draw.
    count = strata.shape[1]
    absent = np.sort((y.codes[x.rows] * count + x.spread(np.arange(count)))[x.absent])
    keys = y.codes[options] * count + np.arange(count)
    withheld = np.searchsorted(absent, keys, side="right") - np.searchsorted(absent, keys)
    return options, np.maximum(copies[strata].transpose(0, 2, 1) - withheld, 0)


def _extended(so_far: Array, term: Array) -> Array:
    """(..., outcomes, F) and (..., K, F) give the (..., outcomes × K, F) sums of one of each."""
    sums = so_far[..., :, None, :] + term[..., None, :, :]
    return sums.reshape(*sums.shape[:-3], -1, sums.shape[-1])

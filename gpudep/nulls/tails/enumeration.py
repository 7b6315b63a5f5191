"""Exact p-values of features with a few entries, when y has few values in each stratum."""

import math

import numpy as np

from gpudep.nulls.tails.rows import SparseRows, TiedRows
from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import first_members

MOST_WAYS = 2**13  # to give each entry a value of y. More take longer than simulation


def most_entries(y: TiedRows) -> int:
    """That are not absent, in a feature that can be enumerated."""
    values = np.bincount(y.strata[first_members(y.codes)]).max()
    return int(math.log2(MOST_WAYS) / math.log2(max(values, 2)))


def _extended(so_far: Array, term: Array) -> Array:
    """(..., ways, F) and (..., K, F) give the (..., ways × K, F) sums of one of each."""
    sums = so_far[..., :, None, :] + term[..., None, :, :]
    return sums.reshape(*sums.shape[:-3], -1, sums.shape[-1])


def enumerate_tails(x: SparseRows, y: TiedRows, observed: Array) -> Array:
    """(F,) log P(T >= observed), for features with equally many entries that are not absent."""
    count = len(observed)
    # (S, K): a row of y for each of its values in each stratum, and how many rows have that value.
    _, examples, sizes = np.unique(y.codes, return_index=True, return_counts=True)
    stratum = y.strata[examples]
    place = np.arange(len(examples)) - np.searchsorted(stratum, stratum)
    rows, copies = np.zeros((2, stratum[-1] + 1, place.max() + 1), dtype=np.int64)
    rows[stratum, place] = examples
    copies[stratum, place] = sizes

    # Absent entries add a constant to the sums, and keep their rows out of the draw.
    owner = x.spread(np.arange(count))[x.absent]
    kept = x.rows[x.absent]
    fixed = np.zeros((count, x.coordinates.shape[1], y.points.shape[1]))
    np.add.at(fixed, owner, x.coordinates[x.absent][:, :, None] * y.points[kept][:, None, :])
    gone = np.sort(y.codes[kept] * count + owner)
    values = np.sum(fixed**2, axis=(1, 2)) - x.totals(x.absent * x.diagonal * y.diagonal[x.rows])
    values = values[None, :]  # (ways, F), as is `chances`
    chances = np.ones_like(values)

    entries = np.flatnonzero(~x.absent).reshape(count, -1).T  # (E, F)
    phi = x.coordinates[entries]  # (E, F, r)
    strata = y.strata[x.rows[entries]]
    options = rows[strata].transpose(0, 2, 1)  # (E, K, F)
    psi = y.points[options]
    keys = y.codes[options] * count + np.arange(count)
    removed = np.searchsorted(gone, keys, side="right") - np.searchsorted(gone, keys)
    available = np.maximum(copies[strata].transpose(0, 2, 1) - removed, 0)
    for e in range(len(entries)):
        own = np.sum(phi[e] ** 2, axis=1) * np.sum(psi[e] ** 2, axis=2)
        own += 2 * np.sum(np.einsum("fr,frq->fq", phi[e], fixed) * psi[e], axis=2)
        own -= x.diagonal[entries[e]] * y.diagonal[options[e]]
        # (K, ways, F): what each value would add to T, and how many rows still have it.
        added = own[:, None, :]
        left = available[e][:, None, :].astype(np.float64)
        for earlier in range(e):
            overlap = 2 * np.sum(phi[e] * phi[earlier], axis=1)
            added = _extended(added, overlap * np.einsum("afq,bfq->abf", psi[e], psi[earlier]))
            left = _extended(left, -1.0 * (options[e][:, None] == options[earlier]))
        draws = available[e].sum(axis=0) - np.sum(strata[:e] == strata[e], axis=0)
        values = (values + added).transpose(1, 0, 2).reshape(-1, count)
        chances = (chances / draws * np.maximum(left, 0)).transpose(1, 0, 2).reshape(-1, count)
    # Each feature is summed alone, so that its rounding does not depend on the others.
    return np.log(np.ascontiguousarray((chances * (values >= observed)).T).sum(axis=1))

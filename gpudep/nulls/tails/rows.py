"""The two sides of the statistic: sparse embedded features, and the rows of y."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpudep.runtime.arrays import Array
from gpudep.runtime.groups import first_members, renumbered
from gpudep.runtime.runs import runs_at

BITS = 26  # rows that agree to this many are tied
TIE = 1e-9  # so are statistics, as a share of their terms
NO_VARIANCE = 1e-13  # as a share of the largest


def fingerprints(points: Array) -> Array:
    """(rows,) a number for each row, the same for equal rows."""
    direction = np.cos(1.0 + np.arange(points.shape[1]))  # no two columns cancel
    return np.einsum("ik,k->i", points, direction)


def keys_within(groups: Array, values: Array) -> Array:
    """int64 keys that sort by group, and are equal where values between -1 and 1 are tied."""
    return (groups << (BITS + 2)) + np.rint(values * 2**BITS).astype(np.int64)


class TiedRows(NamedTuple):
    """y's side, sorted by stratum."""

    points: Array  # (n, q)
    diagonal: Array  # (n,)
    strata: Array  # (n,) codes from 0, without gaps
    codes: Array  # (n,) likewise, of the distinct rows of one stratum after another
    values_per_stratum: Array  # (S,) the numbers of those

    @classmethod
    def of(cls, points: Array, diagonal: Array, strata: Array) -> "TiedRows":
        values = fingerprints(points)
        codes = renumbered(keys_within(strata, values / (np.abs(values).max() or 1)))
        counts = np.bincount(strata[first_members(codes)])
        # T does not change if y is rotated, and the indicators of K labels span only K - 1 axes.
        variances, axes = np.linalg.eigh(points.T @ points)
        spanned = variances > NO_VARIANCE * variances[-1]
        if not spanned.all():
            points = points @ axes[:, spanned]
        return cls(points.astype(np.float64), diagonal.astype(np.float64), strata, codes, counts)


@dataclass(frozen=True)
class SparseRows:
    """F features with E entries in all, on the host. Samples not listed have coordinates 0."""

    starts: Array  # (F + 1,) int64
    rows: Array  # (E,) int32 sample of each entry, in any order within a feature
    coordinates: Array  # (E, r) on the feature's principal axes, largest first; the last may be 0
    diagonal: Array  # (E,) the entry's weight in the diagonal term, less the baseline's
    absent: Array  # (E,) bool: a missing value, imputed by its stratum's mean

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    def spread(self, values: Array) -> Array:
        """A value for each feature, repeated for each of its entries."""
        return np.repeat(values, self.sizes, axis=0)

    def totals(self, values: Array) -> Array:
        """A value for each entry, summed by feature. Every feature must have an entry."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def take(self, features: Array) -> "SparseRows":
        entries, starts = runs_at(self.starts, features)
        columns = (self.rows, self.coordinates, self.diagonal, self.absent)
        return SparseRows(starts, *(np.take(column, entries, axis=0) for column in columns))


class Observed(NamedTuple):
    """Of F features."""

    sums: Array  # (F, r, q): S = xᵀy
    value: Array  # (F,): T
    typical: Array  # (F,) the size of ‖S‖² under the null
    tie: Array  # (F,) what rounding may do to T

    @classmethod
    def of(cls, x: SparseRows, y: TiedRows) -> "Observed":
        shape = (len(x.sizes), len(y.points))
        by_axis = (sparse.csr_array((axis, x.rows, x.starts), shape) for axis in x.coordinates.T)
        sums = np.stack([features @ y.points for features in by_axis], axis=1)
        norm = np.sum(sums**2, axis=(1, 2))
        diagonal = x.totals(x.diagonal * y.diagonal[x.rows])
        typical = x.totals(np.einsum("er,er->e", x.coordinates, x.coordinates))
        typical *= np.sum(y.points**2) / len(y.points)
        tie = TIE * (norm + np.abs(diagonal) + typical) + 1e-300
        return cls(sums, norm - diagonal, typical, tie)

"""Embedded features, stored by the samples that are not at a baseline."""

from dataclasses import dataclass

import numpy as np

from gpudep.runtime.arrays import Array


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
        sizes = self.sizes[features]
        starts = np.append(0, np.cumsum(sizes))
        entries = np.arange(starts[-1]) + np.repeat(self.starts[features] - starts[:-1], sizes)
        columns = (self.rows, self.coordinates, self.diagonal, self.absent)
        return SparseRows(starts, *(np.take(column, entries, axis=0) for column in columns))

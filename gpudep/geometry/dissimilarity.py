"""One variable's pairwise dissimilarities, computed a block at a time."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudep.geometry.scipy_metrics import scipy_distances
from gpudep.inputs.conversion import distinct_rows
from gpudep.primitives.distances import NORMS, distances
from gpudep.runtime.arrays import Array, beside, joined, namespace, submatrix, to_numpy
from gpudep.runtime.caching import cached_property

ALL = slice(None)
PROBES = 16  # values whose nearest neighbours tell two variables apart,
PROBED = 4096  # among this many others


@dataclass(frozen=True)
class Dissimilarity:
    """Distances between samples, and optionally a kernel's induced metric on top of them.

    Everything is rescaled to be of order 1, so that products neither overflow nor underflow.
    """

    points: Array  # (n, p) float64 coordinates, or for "precomputed" the (n, n) distances
    metric: str  # one of NORMS, "discrete" (points are label codes), "precomputed", or SciPy's
    unit: float = 1.0  # a value here, times this, is on the user's scale
    tolerance: float = 0.0  # distances this close are tied
    kernel: str | None = None  # "gaussian" or "laplacian": values are 1 - k(distance)
    bandwidth: float = 1.0  # on the scale of `distances`

    @property
    def n(self) -> int:
        return int(self.points.shape[0])

    def distances(self, rows: slice = ALL, columns: slice = ALL) -> Array:
        """A block of the underlying distances, which decide ranks. It may be a view."""
        if self.metric == "precomputed":
            return self.points[rows, columns]
        x = self.points[rows, :]
        y = self.points[columns, :]
        if self.metric == "discrete" or self.metric in NORMS:
            return distances(x, y, "mismatches" if self.metric == "discrete" else self.metric)
        return scipy_distances(x, y, self.metric)

    def through_kernel(self, distance: Array) -> Array:
        """The dissimilarity at each distance."""
        if self.kernel is None:
            return distance
        xp = namespace(distance)
        with np.errstate(over="ignore"):
            ratio = distance / self.bandwidth
            return -xp.expm1(-0.5 * ratio * ratio if self.kernel == "gaussian" else -ratio)

    def block(self, rows: slice = ALL, columns: slice = ALL) -> Array:
        """A block of the dissimilarity matrix. It may be a view."""
        return self.through_kernel(self.distances(rows, columns))

    def between(self, rows: Array, columns: Array) -> Array:
        """The block of dissimilarities between two vectors of samples."""
        if self.metric == "precomputed":
            return self.through_kernel(self.points[rows[:, None], columns[None, :]])
        both = self.take(joined([rows, columns]))
        height = rows.shape[0]
        return both.block(slice(height), slice(height, None))

    def take(self, index: Array) -> "Dissimilarity":
        """The same measure, with the same bandwidth, on the samples in `index`."""
        if self.metric == "precomputed":
            return replace(self, points=submatrix(self.points, index, index))
        return replace(self, points=namespace(self.points).take(self.points, index, axis=0))

    @cached_property
    def distinct(self) -> "Distinct":
        """The distinct samples. It costs a sort of the points, and their copy to the host."""
        first, codes = _distinct_rows(to_numpy(self.points))
        counts = np.bincount(codes).astype(np.float64)
        # `self` would make a cycle, which keeps the points until the garbage collector runs.
        values = replace(self) if len(first) == self.n else self.take(beside(first, self.points))
        return Distinct(
            values, beside(codes.astype(np.int32), self.points), beside(counts, self.points)
        )


@dataclass(frozen=True)
class Distinct:
    """A variable as its m distinct values, in order of first appearance."""

    values: Dissimilarity
    codes: Array  # (n,) int32: which value each sample has
    counts: Array  # (m,) float64

    def checksum(self) -> int:
        """A seed for choosing some of the values, such as landmarks, without `rng`.

        If x and y chose the same positions, what is special about the chosen samples would pass
        for dependence. The checksum is of the ties and of a few nearest neighbours, so two
        variables seldom share it, and neither units nor a device's rounding change it.
        """
        checksum = zlib.crc32(to_numpy(self.codes).astype("<i4").tobytes())
        if self.values.n <= PROBES:
            return checksum
        others = slice(PROBES, min(PROBES + PROBED, self.values.n))
        distances = to_numpy(self.values.distances(slice(PROBES), others))
        nearest = distances.astype(np.float32).argmin(axis=1)  # coarser than rounding
        return zlib.crc32(nearest.astype("<i4").tobytes(), checksum)


def _distinct_rows(points: Any) -> tuple[Any, Any]:
    """`distinct_rows`, unless the first column tells all rows apart, as it does in most samples."""
    n = len(points)
    if np.unique(points[:, 0]).size == n:
        return np.arange(n), np.arange(n)
    return distinct_rows(points)

"""One variable on a grid of scales. A *bin* holds the ranks between two scales of the grid."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.geometry.wide import stored_if_wide
from gpudep.primitives.binned import MOST_BINS, Centres, binned_tile
from gpudep.primitives.rank_limits import rank_limits
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, on_cuda
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import serial_blas, spans, spread
from gpudep.statistics.mgc.block_centring import BlockCentring
from gpudep.statistics.mgc.variable import MgcVariable

Ranks = NDArray[np.int64]

DEFAULT_SCALES = 64  # a histogram of 64 x 64 fits a core's first cache, or a GPU's shared memory
PROBED_SAMPLES = 8
# Pairs in a stripe of rows on the host: within the second cache, or worth a call to the sort.
# They are fixed, so that sums over stripes round alike for any number of workers.
CACHED_PAIRS = 1 << 17
SORTED_PAIRS = 1 << 21
STRIPE_BYTES_PER_PAIR = 48


@dataclass(frozen=True)
class Grid:
    """The scales asked for: a number of them, or their ranks. The largest is always one."""

    scales: int | tuple[int, ...] = DEFAULT_SCALES

    @classmethod
    def of(cls, scales: Any) -> "Grid":
        """From the public keyword."""
        given = np.asarray(scales, dtype=object)
        if given.size and all(np.issubdtype(type(value), np.integer) for value in given.flat):
            if given.ndim == 0 and 2 <= scales <= MOST_BINS:
                return cls(int(scales))
            if given.ndim == 1 and given.min() > 0 and len(set(given)) < MOST_BINS:
                return cls(tuple(sorted({min(int(rank), 1 << 62) for rank in given})))
        raise ValueError(
            f"scales must be a number of scales from 2 to {MOST_BINS}, or a sequence of up to "
            f"{MOST_BINS - 1} positive neighbour ranks, not {scales!r}"
        )

    def ranks(self, measure: Dissimilarity, most: int) -> Ranks:
        """The scales below the largest, which is at most `most`. Small ones lie closer together."""
        if isinstance(self.scales, tuple):
            return np.array([rank for rank in self.scales if rank < most], dtype=np.int64)
        values = measure.distinct.values
        largest = min(values.n, most)
        if largest > self.scales:  # ties among distances can leave far fewer ranks than values
            largest = min(max(_probed_ranks(values), self.scales), largest)
        step = np.arange(1, min(self.scales, largest), dtype=np.int64)
        spare_ranks = max(largest - self.scales, 0)
        return step + spare_ranks * step**2 // self.scales**2


def _probed_ranks(values: Dissimilarity) -> int:
    """The largest rank around a few of the points."""
    probes = range(0, values.n, math.ceil(values.n / PROBED_SAMPLES))
    distance = joined([values.distances(slice(row, row + 1)) for row in probes])
    no_scales = beside(np.empty(0, dtype=np.int64), values.points)
    return int(namespace(distance).max(rank_limits(distance, values.tolerance, no_scales).ranks))


def edges_up_to(ranks: Ranks, largest: int) -> Ranks:
    """`Scales.edges` for a variable with `largest` ranks."""
    return np.concatenate([[0], ranks[ranks < largest], [largest]]).astype(np.int64)


def _stripe_height(measure: Dissimilarity, n: int, host_pairs: int) -> int:
    """Rows to take against n points: more for wide points, which each stripe reads anew."""
    points = measure.points
    if on_cuda(points):
        return max(batch_bytes(points) // STRIPE_BYTES_PER_PAIR // n, 1)
    return max(host_pairs // n, min(int(points.shape[1]), 64), 8)


class BothWays(NamedTuple):
    """A packed tile centred on its rows, and the same centred on its columns."""

    by_row: Array
    by_column: Array


@dataclass(frozen=True)
class Binned:
    """A variable whose centred distances and their bins can be worked out for any tile."""

    points: Dissimilarity  # the m distinct ones
    codes: Array  # (n,) int32: each sample's point
    centres: Centres  # each point's mean distance, and the distances at which its bins end
    edges: Ranks  # (bins + 1,) as in `Scales`
    centring: BlockCentring | None

    @classmethod
    def of(cls, variable: MgcVariable, ranks: Ranks, label: str | None = None) -> "Binned":
        """It costs a sort of each point's distances."""
        distinct = variable.distinct
        xp = namespace(distinct.codes)
        device = device_of(distinct.codes)
        points = stored_if_wide(distinct.values)
        wanted = beside(ranks, distinct.codes)
        width = len(ranks) // 8 * 8 + 8  # whole vectors, with at least one infinite limit
        limits = xp.full((points.n, width), math.inf, dtype=xp.float64, device=device)
        means = xp.zeros(points.n, dtype=xp.float64, device=device)

        def rank(rows: slice) -> tuple[Array, Array]:
            distance = points.distances(rows)
            found = rank_limits(distance, points.tolerance, wanted)
            limits[rows, : len(ranks)] = found.distance
            if variable.strata is None:  # centring within strata leaves means of 0
                means[rows] = points.through_kernel(distance) @ distinct.counts / (variable.n - 1)
            return found.ranks, found.extent

        stripes = spans(points.n, _stripe_height(points, points.n, SORTED_PAIRS))
        with serial_blas():
            largest_ranks, extents = zip(*spread(rank, stripes, label), strict=True)
        extent = float(xp.max(points.through_kernel(joined(extents))))
        # A centred distance is a distance less one mean, or with strata less two effects.
        bound = (2.5 if variable.strata is None else 4.5) * extent
        size = math.ldexp(1.0, max(math.frexp(bound)[1], -900))  # whose steps do not underflow
        edges = edges_up_to(ranks, int(xp.max(joined(largest_ranks))))
        centres = Centres(limits, means, size)
        return cls(points, distinct.codes, centres, edges, variable.centring)

    @property
    def n(self) -> int:
        return int(self.codes.shape[0])

    @property
    def bins(self) -> int:
        return len(self.edges) - 1

    def take(self, index: Array) -> "Binned":
        """Some samples, with the centring and the ranks that they have among all."""
        return replace(self, codes=namespace(index).take(self.codes, index))

    def each_point(self) -> "Binned":
        """One sample of each distinct point."""
        xp = namespace(self.codes)
        codes = xp.arange(self.points.n, dtype=xp.int32, device=device_of(self.codes))
        return replace(self, codes=codes)

    def _pairs(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """A tile's distances, which decide the bins, and its values, centred within any strata."""
        down = self.codes[rows]
        across = self.codes[columns]
        distance = replace(self.points, kernel=None).between(down, across)
        values = self.points.through_kernel(distance)
        if self.centring is None:
            return distance, values
        return distance, self.centring.centred(values, self.centring.between(down, across))

    def stripe(self, rows: slice, by_column: bool) -> Array:
        """Some whole rows, packed and centred on the rows or the columns, with their diagonal."""
        centres = self.codes if by_column else self.codes[rows]
        return binned_tile(*self._pairs(rows, ALL), self.centres, centres, by_column)

    def both_ways(self, rows: slice, columns: slice) -> BothWays:
        """A tile, in which no sample is its own neighbour."""
        distance, values = self._pairs(rows, columns)
        by_row = binned_tile(distance, values, self.centres, self.codes[rows], False)
        by_column = binned_tile(distance, values, self.centres, self.codes[columns], True)
        if rows == columns:
            return BothWays(zero_diagonal(by_row), zero_diagonal(by_column))
        return BothWays(by_row, by_column)

    @property
    def stripe_height(self) -> int:
        return _stripe_height(self.points, self.n, CACHED_PAIRS)

    def matrix(self, by_column: bool, *, diagonal: bool = False) -> Array:
        """(n, n) the packed entries of all pairs."""
        xp = namespace(self.codes)
        whole = xp.empty((self.n, self.n), dtype=xp.int64, device=device_of(self.codes))

        def fill(rows: slice) -> None:
            whole[rows, :] = self.stripe(rows, by_column)

        spread(fill, spans(self.n, self.stripe_height))
        return whole if diagonal else zero_diagonal(whole)


def zero_diagonal(tile: Array, top: int = 0) -> Array:
    """A tile whose row i is column `top + i`, changed so that no sample is its own neighbour."""
    xp = namespace(tile)
    flat = xp.reshape(tile, (-1,))
    flat[top :: tile.shape[1] + 1] = 0
    return xp.reshape(flat, tile.shape)

"""One variable on a grid of scales: each sample's mean distance, and where each scale ends."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.geometry.wide import stored_for_ranks
from gpudep.primitives.binned import MOST_BINS, Centres, binned_words
from gpudep.primitives.cuts import rank_cuts
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    joined,
    namespace,
    on_cuda,
    submatrix,
    sum_by_bin,
    to_numpy,
)
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import serial_blas, spans, spread

Ranks = NDArray[np.int64]

DEFAULT_SCALES = 64  # a histogram of 64 x 64 fits a core's first cache, or a GPU's shared memory
PROBED_SAMPLES = 8
CACHED_PAIRS, SORTED_PAIRS = 1 << 17, 1 << 21  # in a stripe of rows on the host
STRIPE_BYTES_PER_PAIR = 48


@dataclass(frozen=True)
class Grid:
    """The scales asked for: a number of them, or their ranks. The largest is always one."""

    scales: int | tuple[int, ...] = DEFAULT_SCALES

    @classmethod
    def of(cls, scales: Any) -> "Grid":
        if scales is None:
            return cls()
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
            none = beside(np.empty(0, dtype=np.int64), values.points)
            rows = spans(values.n, -(-values.n // PROBED_SAMPLES))
            probe = joined([values.distances(slice(s.start, s.start + 1)) for s in rows])
            found = int(to_numpy(rank_cuts(probe, values.tolerance, none).ranks).max())
            largest = min(max(found, self.scales), largest)
        step = np.arange(1, min(self.scales, largest), dtype=np.int64)
        return step + max(largest - self.scales, 0) * step**2 // self.scales**2


def edges_up_to(ranks: Ranks, largest: int) -> Ranks:
    """`Scales.edges` for a variable with `largest` ranks."""
    return np.concatenate([[0], ranks[ranks < largest], [largest]]).astype(np.int64)


def _stripe_height(measure: Dissimilarity, n: int, host_pairs: int) -> int:
    """Rows to take against n points: more for wide points, which each stripe reads anew."""
    points = measure.points
    if on_cuda(points):
        return max(batch_bytes(points) // STRIPE_BYTES_PER_PAIR // n, 1)
    return max(host_pairs // n, min(int(points.shape[1]), 64), 8)


def _stripes(measure: Dissimilarity) -> list[slice]:
    return spans(measure.n, _stripe_height(measure, measure.n, SORTED_PAIRS))


@dataclass(frozen=True)
class Binned:
    """A variable whose centred distances and binned ranks can be worked out for any tile."""

    values: Dissimilarity  # the distinct ones, which are the centres
    codes: Array  # (n,) int32: each sample's value
    centres: Centres
    edges: Ranks
    given: Dissimilarity | None = None  # the samples, if they are at hand

    @classmethod
    def of(cls, measure: Dissimilarity, ranks: Ranks, label: str | None = None) -> "Binned":
        xp, distinct, device = (
            namespace(measure.points),
            measure.distinct,
            device_of(measure.points),
        )
        values, placed = stored_for_ranks(distinct.values), beside(ranks, measure.points)
        shape = values.n, len(ranks) // 8 * 8 + 8
        cuts = xp.full(shape, math.inf, dtype=xp.float64, device=device)
        sums = xp.empty(values.n, dtype=xp.float64, device=device)

        def rank(rows: slice) -> tuple[Array, Array]:
            distance = values.distances(rows)
            found = rank_cuts(distance, values.tolerance, placed)
            cuts[rows, : len(ranks)] = found.distance
            sums[rows] = values.through_kernel(distance) @ distinct.counts
            return found.ranks, found.extent

        with serial_blas():
            most, extents = zip(*spread(rank, _stripes(values), label), strict=True)
        extent = float(xp.max(values.through_kernel(joined(extents))))
        size = math.ldexp(1.0, max(math.frexp(2.5 * extent)[1], -900))
        centres = Centres(cuts, sums / (measure.n - 1), size)
        edges = edges_up_to(ranks, int(xp.max(joined(most))))
        return cls(values, distinct.codes, centres, edges, measure)

    @property
    def n(self) -> int:
        return int(self.codes.shape[0])

    @property
    def bins(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def samples(self) -> Dissimilarity:
        return self.values.take(self.codes) if self.given is None else self.given

    @cached_property
    def counts(self) -> Array:
        """(values,) float64: how many samples have each."""
        xp = namespace(self.codes)
        return sum_by_bin(self.codes, xp.ones_like(self.codes, dtype=xp.float64), self.values.n)

    def take(self, index: Array) -> "Binned":
        """Some samples, with the centring and the ranks that they have among all."""
        return replace(self, codes=namespace(index).take(self.codes, index), given=None)

    def each_value(self) -> "Binned":
        xp = namespace(self.codes)
        codes = xp.arange(self.values.n, dtype=xp.int32, device=device_of(self.codes))
        return replace(self, codes=codes, given=self.values)

    def recentred(self) -> "Binned":
        """Centred on the samples at hand. Dense ranks stay as long as every value occurs."""
        values, counts = self.values, self.counts
        sums = joined(spread(lambda rows: values.block(rows) @ counts, _stripes(values)))
        return replace(self, centres=self.centres._replace(means=sums / (self.n - 1)))

    def _distances(self, rows: slice, columns: slice) -> Array:
        if self.values.metric != "precomputed":
            return self.samples.distances(rows, columns)
        if self.given is not None and self.values.n == self.n:
            return self.values.distances(rows, columns)
        return submatrix(self.values.points, self.codes[rows], self.codes[columns])

    def words(self, rows: slice, columns: slice, *by_column: bool) -> list[Array]:
        """A tile about its rows (False) or its columns (True). The diagonal is not yet zero."""
        distance = self._distances(rows, columns)
        values = self.values.through_kernel(distance)
        return [
            binned_words(distance, values, self.centres, self.codes[columns if way else rows], way)
            for way in by_column
        ]

    @property
    def stripe_height(self) -> int:
        return _stripe_height(self.values, self.n, CACHED_PAIRS)

    def matrix(self, by_column: bool, *, diagonal: bool = False) -> Array:
        """The words of all pairs."""
        xp, n = namespace(self.codes), self.n
        whole = xp.empty((n, n), dtype=xp.int64, device=device_of(self.codes))

        def fill(rows: slice) -> None:
            (whole[rows, :],) = self.words(rows, ALL, by_column)

        spread(fill, spans(n, self.stripe_height))
        return whole if diagonal else zero_diagonal(whole)


def zero_diagonal(words: Array, top: int = 0) -> Array:
    """A tile whose row i is column `top + i`, changed so that no sample is its own neighbour."""
    flat = namespace(words).reshape(words, (-1,))
    flat[top :: words.shape[1] + 1] = 0
    return namespace(words).reshape(flat, words.shape)

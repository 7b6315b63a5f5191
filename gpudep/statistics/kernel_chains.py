"""HSIC of many single features with one y, from low-rank factors of their Gaussian kernels.

A kernel on a feature's distinct values is F Fᵀ to within rounding, where F has few columns. With
the median's row taken off every row, samples at the median drop out. Likewise y's kernel is G Gᵀ,
and HSIC is the squared length of Fᵀ G, apart from terms that U-centring adds.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry import bandwidth
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.chain_sums import Chains, Factors, factor_sums
from gpudep.primitives.cpu.compiler import loop, summing_loop
from gpudep.runtime.arrays import Array
from gpudep.statistics.shared_sums import CANCELLED, SharedSums, u_centred_squares, within_memory

MOST_AXES = 128  # of y's kernel. With more, pairs of samples are cheaper
UNEXPLAINED = 1e-14  # of a kernel's diagonal


class Axes(NamedTuple):
    """y's kernel, between its k distinct values."""

    codes: Array  # (n,) int32
    factor: Array  # (k, axes), padded with zeros to whole vectors


@summing_loop
def _factor(points: Array, most: int) -> Array:
    """(rank, k): the Gaussian kernel's pivoted Cholesky factor, for (p, k) points in bandwidths."""
    k, rank, pivot = points.shape[1], 0, 0
    rows, left = np.empty((min(k, 24), k)), np.ones(k)
    while left[pivot] > UNEXPLAINED and rank < min(most, k):
        if rank == len(rows):
            kept, rows = rows, np.empty((2 * rank, k))
            for i in range(rank * k):
                rows.flat[i] = kept.flat[i]
        row, root = rows[rank], math.sqrt(left[pivot])
        for i in range(k):
            square = 0.0
            for axis in range(len(points)):
                square += (points[axis, i] - points[axis, pivot]) ** 2
            row[i] = math.exp(-square / 2)
        for earlier in range(rank):
            along = rows[earlier, pivot]
            for i in range(k):
                row[i] -= along * rows[earlier, i]
        for i in range(k):
            row[i] /= root
            left[i] -= row[i] * row[i]
        left[pivot] = 0
        for i in range(k):
            pivot = i if left[i] > left[pivot] else pivot
        rank += 1
    return rows[:rank]


def axes_of(y: Dissimilarity) -> Axes | None:
    """None if the kernel needs too many."""
    values = y.distinct.values
    if y.metric == "discrete":
        factor = np.eye(min(values.n, MOST_AXES + 1))
    else:
        points = (values.points - np.median(values.points, axis=0)) / y.bandwidth
        factor = _factor(np.ascontiguousarray(points.T), MOST_AXES + 1)
    padded = np.pad(factor, ((0, -len(factor) % 8), (0, 0)))
    return Axes(y.distinct.codes, padded.T.copy()) if len(factor) <= MOST_AXES else None


@loop
def _median_distance(values: Array, left: Array, right: Array, selves: float) -> float:
    """As `bandwidth.median_distance`, over pairs of ascending values with these counts.

    `selves` pairs at distance 0 are of a sample with itself. It is 0 if all distances are.
    """
    k, tied, running, middle = len(values), 0.0, np.zeros(len(values) + 1), 0.0
    for i in range(k):
        tied, running[i + 1], middle = (
            tied + left[i] * right[i],
            running[i] + right[i],
            middle + left[i],
        )
    pairs = middle * running[k]
    skipped = tied if tied - selves > (pairs - selves) // 2 else selves
    middle = 0.0
    for odd in range(2 if pairs > tied else 0):
        rank, low, high = skipped + (pairs - skipped - 1 + odd) // 2, 0.0, values[-1] - values[0]
        while low < high:  # halve the interval, and draw its ends in to distances that occur
            reach, within, inner, outer, stop = (low + high) / 2, tied, 0.0, high, 0
            reach, start = reach if reach < high else low, 0
            for i in range(k):
                while stop < k and values[stop] - values[i] <= reach:
                    stop += 1
                while values[i] - values[start] > reach:
                    start += 1
                within += left[i] * (running[stop] - running[start] - right[i])
                inner = max(inner, values[stop - 1] - values[i])
                outer = min(outer, values[stop] - values[i]) if stop < k else outer
            low, high = (low, inner) if within > rank else (outer, high)
        middle += high / 2
    return middle


@lru_cache(256)
def _sides(n: int) -> NDArray[np.uint8]:
    """1 or 2 for the samples whose pairs give a large sample's bandwidth, and 0 for the rest."""
    sides = np.zeros(n, dtype=np.uint8)
    sides[bandwidth.sampled_points(n).reshape(2, -1)] = [[1], [2]]
    return sides


class Levels(NamedTuple):
    """One feature's distinct values: its upper arm's, its lower arm's, and last its median."""

    values: NDArray[np.float64]
    counts: NDArray[np.float64]
    bandwidth: float


def levels_of(x: Chains, feature: int, samples: int) -> Levels:
    first, lower, last = x.arms[2 * feature : 2 * feature + 3].tolist()
    absent, edges = (
        x.absent[x.absences[feature] : x.absences[feature + 1]],
        x.levels[first : last + 1],
    )
    n, upper, k = samples - len(absent), lower - first, last - first
    values, counts = np.zeros((2, k + 1))
    values[:k], counts[:k], counts[k] = (
        x.heights[first:last],
        edges[1:] - edges[:-1],
        n - edges[k] + edges[0],
    )
    values[upper:k] *= -1
    order = np.concatenate([np.arange(upper, k + 1), np.arange(upper)[::-1]])
    ordered, everyone = values[order], counts[order]
    if n <= bandwidth.ALL_PAIRS_UP_TO:
        return Levels(
            values, counts, _median_distance(ordered, everyone, everyone, float(n)) or 1.0
        )
    rows = x.rows[edges[0] : edges[k]]
    places, level = rows - np.searchsorted(absent, rows), np.repeat(np.arange(k), np.diff(edges))
    sides = np.bincount(3 * level + _sides(n)[places], minlength=3 * k + 3).reshape(-1, 3).T * 1.0
    sides[:, k] = bandwidth.SAMPLED_POINTS - sides.sum(axis=1)
    if not (width := _median_distance(ordered, sides[1, order], sides[2, order], 0.0)):
        leader = 1.0 * (order == np.append(level[places == 0], k)[0])
        width = _median_distance(ordered, leader, everyone * (1 - leader), 0.0)
    return Levels(values, counts, width or 1.0)


class Moments(NamedTuple):
    """Of a kernel Fᵀ F between samples, of which `counts[l]` have column l."""

    sums: Array  # of F's columns
    rows: Array  # of the kernel without its diagonal, for each column
    total: float
    trace: float
    squares: float  # after U-centring. NaN if too few digits are left

    @classmethod
    def of(cls, factor: Array, counts: Array, n: int) -> "Moments":
        own, sums, products = (
            np.square(factor).sum(axis=0),
            factor @ counts,
            factor * counts @ factor.T,
        )
        rows, squares = sums @ factor - own, np.vdot(products, products)
        total = counts @ rows
        centred = u_centred_squares(
            squares - counts @ (own * own), counts @ (rows * rows), total, n
        )
        if counts.sum() < 2:  # no pair of samples
            centred = 0.0
        elif centred <= CANCELLED * squares:
            centred = math.nan
        return cls(sums, rows, total, counts @ own, centred)


def factor_of(levels: Levels) -> NDArray[np.float64]:
    """F, with a column for each level off the median."""
    factor = _factor((levels.values / levels.bandwidth)[None, :], len(levels.values))
    return np.asarray(factor[:, :-1] - factor[:, -1:])


def kernel_sums(x: Chains, y: Axes) -> Iterator[tuple[slice, SharedSums]]:
    """Sums over pairs i < j for the features of `x`, as many at a time as fit."""
    samples, counts = len(y.codes), np.bincount(y.codes).astype(np.float64)
    centred = (y.factor - y.factor[np.argmax(counts)]).T  # loses no digits if one value dominates
    whole = Moments.of(centred, counts, samples)

    def prepare(feature: int) -> tuple[Any, ...]:
        absent = x.absent[x.absences[feature] : x.absences[feature + 1]]
        if (n := samples - len(absent)) < 4:
            return np.empty(0), 0 * whole.sums, 0.0, 0.0, 0.0
        theirs, levels = whole, levels_of(x, feature, samples)
        if len(absent):
            theirs = Moments.of(
                centred, counts - np.bincount(y.codes[absent], None, len(counts)), n
            )
        own = Moments.of(factor := factor_of(levels), levels.counts[:-1], n)
        sums = theirs.sums + n * y.factor[np.argmax(counts)]  # of G's own rows, each of length 1
        offset = own.total * (2 + (sums @ sums - n) / (n - 1)) / (n - 2) - own.trace
        stacked, norm = (
            np.append(factor / math.sqrt(2), own.rows / 2),
            math.sqrt(own.squares * theirs.squares),
        )
        return stacked, -2 / (n - 2) * sums, norm / 2, own.sums @ own.sums + own.trace, offset / 2

    for part, (values, pulls, norms, weights, offsets) in within_memory(prepare, len(x.arms) // 2):
        chains, starts = x.of_features(part), np.cumsum([0, *map(len, values)])
        factors = Factors(np.concatenate(values), starts, np.array(pulls))
        steps = np.diff(chains.levels[chains.arms[::2]]) + np.diff(starts) + 16
        seconds = 5e-11 * y.factor.shape[1] * steps + 3e-9 * np.diff(chains.absences)
        norm, weight, offset = map(np.array, (norms, weights, offsets))
        arguments, norm[norm == 0] = (chains, factors, y.codes, y.factor), np.inf
        yield part, SharedSums(factor_sums, arguments, norm, weight, seconds, offset, grain=64)

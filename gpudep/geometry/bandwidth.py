"""The median heuristic."""

import math
from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, device_of, namespace, to_numpy
from gpudep.runtime.blocks import blocks

ALL_PAIRS_UP_TO = 4096
SAMPLED_POINTS = 2048  # on each side of the pairs used beyond that
FEW_SAMPLES = 256  # whose pairs cost less than finding their distinct values


def median_distance(d: Dissimilarity) -> float:
    """The median distance between two samples or, if that is 0, of those that are not."""
    if d.metric == "discrete" or d.n == 1:
        return 1.0
    if _has_few_values(d):
        distances = to_numpy(d.distinct.values.distances())
        pairs = _pair_counts(d)
        found = _weighted_median(distances, pairs)
        if found <= 0:
            found = _weighted_median(distances, pairs * (distances > 0))
    else:
        distances = _pair_distances(d)
        found = _median(distances)
        if found <= 0:
            found = _median(distances[distances > 0])
    if found > 0:
        return found
    # The sampled pairs missed every sample that differs, or none does.
    to_first = d.distances(slice(1), ALL)[0, :]
    return _median(to_first[to_first > 0]) or 1.0


def sampled_points(n: int) -> Array:
    """Beyond ALL_PAIRS_UP_TO, each of the first half is paired with each of the second."""
    return fixed_order(n)[: 2 * SAMPLED_POINTS]


def _pair_distances(d: Dissimilarity) -> Array:
    xp = namespace(d.points)
    if d.n > ALL_PAIRS_UP_TO:
        left, right = np.split(sampled_points(d.n), 2)
        block = replace(d, kernel=None).between(beside(left, d.points), beside(right, d.points))
        return xp.reshape(block, (-1,))
    index = xp.arange(d.n, dtype=xp.int16, device=device_of(d.points))
    pairs = xp.empty(math.comb(d.n, 2), dtype=xp.float64, device=device_of(d.points))
    for columns in blocks(d.n, d.points, item_bytes=16 * d.n, in_cache=True):
        above_diagonal = index[: columns.stop, None] < index[columns]
        band = d.distances(slice(columns.stop), columns)
        pairs[math.comb(columns.start, 2) : math.comb(columns.stop, 2)] = band[above_diagonal]
    return pairs


def _median(values: Array) -> float:
    """The median of a vector that may be reordered, or 0 if it is empty."""
    size = values.shape[0]
    if size == 0:
        return 0.0
    if isinstance(values, np.ndarray):  # `np.median` partitions twice, and takes far longer
        values.partition(size // 2)
        lower = values[size // 2] if size % 2 else values[: size // 2].max()
    else:
        values = namespace(values).sort(values)
        lower = values[(size - 1) // 2]
    return (float(lower) + float(values[size // 2])) / 2


def _has_few_values(d: Dissimilarity) -> bool:
    """Whether it is one column, such as counts, whose pairs are better counted than listed."""
    if d.n < FEW_SAMPLES or d.points.shape[1] > 1:
        return False
    return 4 * d.distinct.values.n <= min(d.n, ALL_PAIRS_UP_TO)


def _pair_counts(d: Dissimilarity) -> Array:
    """(values, values): how many of the pairs have each two values."""
    counts = to_numpy(d.distinct.counts)
    if d.n <= ALL_PAIRS_UP_TO:
        return (np.outer(counts, counts) - np.diag(counts)) / 2
    halves = np.split(to_numpy(d.distinct.codes)[sampled_points(d.n)], 2)
    return np.outer(*(np.bincount(half, minlength=len(counts)) for half in halves))


def _weighted_median(values: Array, counts: Array) -> float:
    order = np.argsort(values, axis=None)
    running = np.cumsum(counts.ravel()[order])
    if running[-1] == 0:
        return 0.0
    middle = np.searchsorted(running, [(running[-1] - 1) // 2, running[-1] // 2], side="right")
    return float(values.ravel()[order[middle]].mean())

"""The median heuristic."""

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
    for median in (_median_by_counts, _median_of_pairs):
        found = median(d)
        if found > 0:
            return found
    # The sampled pairs missed every sample that differs, or none does.
    return _positive_median(d.distances(slice(1), ALL)[0, :]) or 1.0


def sampled_points(n: int) -> Array:
    return fixed_order(n)[: 2 * SAMPLED_POINTS]


def _median_of_pairs(d: Dissimilarity) -> float:
    xp = namespace(d.points)
    if d.n > ALL_PAIRS_UP_TO:
        left, right = np.split(sampled_points(d.n), 2)
        block = replace(d, kernel=None).between(beside(left, d.points), beside(right, d.points))
        pairs = xp.reshape(block, (-1,))
    else:
        device = device_of(d.points)
        pairs = xp.empty(_pairs_among(d.n), dtype=xp.float64, device=device)
        index = xp.arange(d.n, dtype=xp.int16, device=device)
        for columns in blocks(d.n, d.points, item_bytes=16 * d.n, in_cache=True):
            above_diagonal = index[: columns.stop, None] < index[columns]
            band = d.distances(slice(columns.stop), columns)
            pairs[_pairs_among(columns.start) : _pairs_among(columns.stop)] = band[above_diagonal]
    median = _median(pairs)
    return median if median > 0 else _positive_median(pairs)


def _pairs_among(count: int) -> int:
    return count * (count - 1) // 2


def _positive_median(values: Array) -> float:
    positive = values[values > 0]
    return _median(positive) if positive.shape[0] else 0.0


def _median(values: Array) -> float:
    """The median of a vector that may be reordered."""
    size = values.shape[0]
    if isinstance(values, np.ndarray):
        values.partition(size // 2)
        lower = values[size // 2] if size % 2 else values[: size // 2].max()
    else:
        values = namespace(values).sort(values)
        lower = values[(size - 1) // 2]
    return (float(lower) + float(values[size // 2])) / 2


def _median_by_counts(d: Dissimilarity) -> float:
    """The same median for one column of few values, as counts are, and 0 for any other."""
    if d.n < FEW_SAMPLES or d.points.shape[1] > 1:
        return 0.0
    size = d.distinct.values.n
    if 4 * size > min(d.n, ALL_PAIRS_UP_TO):
        return 0.0
    # (size, size): how many of the pairs have each two values.
    if d.n > ALL_PAIRS_UP_TO:
        left, right = np.split(to_numpy(d.distinct.codes)[sampled_points(d.n)], 2)
        pairs = np.outer(np.bincount(left, minlength=size), np.bincount(right, minlength=size))
    else:
        counts = to_numpy(d.distinct.counts)
        pairs = (np.outer(counts, counts) - np.diag(counts)) / 2
    distances = to_numpy(d.distinct.values.distances())
    median = _weighted_median(distances, pairs)
    return median if median > 0 else _weighted_median(distances, pairs * (distances > 0))


def _weighted_median(values: Array, counts: Array) -> float:
    order = np.argsort(values, axis=None)
    running = np.cumsum(counts.ravel()[order])
    if running[-1] == 0:
        return 0.0
    middle = np.searchsorted(running, [(running[-1] - 1) // 2, running[-1] // 2], side="right")
    return float(values.ravel()[order[middle]].mean())

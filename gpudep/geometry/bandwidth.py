"""The median heuristic."""

from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, device_of, namespace, on_cuda, to_numpy
from gpudep.runtime.threads import spans

ALL_PAIRS_UP_TO = 4096
SAMPLED_POINTS = 2048  # on each side of the pairs used beyond that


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


def sampled_points(n: int) -> Array:
    return fixed_order(n)[: 2 * SAMPLED_POINTS]


def _tied_median(measure: Dissimilarity) -> float:
    """The same median from the distinct values of one column, or 0 if that saves nothing."""
    if measure.n < 256 or measure.points.shape[1] > 1:
        return 0.0
    distinct, size = measure.distinct, measure.distinct.values.n
    if 4 * size > min(measure.n, ALL_PAIRS_UP_TO):
        return 0.0
    if measure.n <= ALL_PAIRS_UP_TO:
        counts = to_numpy(distinct.counts)
        pairs = (np.outer(counts, counts) - np.diag(counts)) / 2
    else:
        sides = np.split(to_numpy(distinct.codes)[sampled_points(measure.n)], 2)
        pairs = np.outer(*(np.bincount(side, minlength=size) for side in sides))
    distances = to_numpy(distinct.values.distances()).reshape(-1)
    order = np.argsort(distances)
    distances, running = distances[order], np.cumsum(pairs.reshape(-1)[order])
    for skipped in (0, pairs.reshape(-1)[order][distances <= 0].sum()):
        rest = running[-1] - skipped
        middle = np.searchsorted(running, skipped + np.array([rest - 1, rest]) // 2, side="right")
        if rest and (median := float(distances[middle].mean())) > 0:
            return median
    return 0.0


def _pair_distances(measure: Dissimilarity) -> Array:
    xp, n = namespace(measure.points), measure.n
    if n <= ALL_PAIRS_UP_TO:
        device = device_of(measure.points)
        pairs = xp.empty(n * (n - 1) // 2, dtype=xp.float64, device=device)
        index = xp.arange(n, dtype=xp.int16, device=device)
        for rows in spans(n, n if on_cuda(pairs) else max(n // 8, 256)):
            first, last = (k * (k - 1) // 2 for k in (rows.start, rows.stop))
            upper = index[: rows.stop, None] < index[rows]
            pairs[first:last] = measure.distances(slice(rows.stop), rows)[upper]
        return pairs
    sides = (beside(side, measure.points) for side in np.split(sampled_points(n), 2))
    return xp.reshape(replace(measure, kernel=None).between(*sides), (-1,))


def median_distance(measure: Dissimilarity) -> float:
    """The median distance between two samples or, if that is 0, of those that are not."""
    if measure.metric == "discrete" or measure.n == 1:
        return 1.0
    if median := _tied_median(measure):
        return median
    pairs = _pair_distances(measure)
    if (median := _median(pairs)) > 0:
        return median
    pairs = pairs[pairs > 0]
    if pairs.shape[0] == 0:  # the sampled pairs missed every sample that differs
        pairs = measure.distances(slice(1), ALL)[0, :]
        pairs = pairs[pairs > 0]
    return _median(pairs) if pairs.shape[0] else 1.0

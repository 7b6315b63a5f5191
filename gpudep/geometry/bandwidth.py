"""The median heuristic."""

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.runtime.arrays import Array, beside, device_of, namespace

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


def _pair_distances(measure: Dissimilarity) -> Array:
    xp, n = namespace(measure.points), measure.n
    if n <= ALL_PAIRS_UP_TO:
        index = xp.arange(n, dtype=xp.int16, device=device_of(measure.points))
        return measure.distances()[index[:, None] < index]
    # The legacy generator's stream is frozen, so the pairs never change with NumPy's version.
    chosen = np.random.RandomState(0).permutation(n)[: 2 * SAMPLED_POINTS]
    subset = measure.take(beside(chosen, measure.points))
    return xp.reshape(subset.distances(slice(SAMPLED_POINTS), slice(SAMPLED_POINTS, None)), (-1,))


def median_distance(measure: Dissimilarity) -> float:
    """The median distance between two samples or, if that is 0, of those that are not."""
    if measure.metric == "discrete":
        return 1.0
    pairs = _pair_distances(measure)
    if (median := _median(pairs)) > 0:
        return median
    pairs = pairs[pairs > 0]
    if pairs.shape[0] == 0:  # the sampled pairs missed every sample that differs
        pairs = measure.distances(slice(1), ALL)[0, :]
        pairs = pairs[pairs > 0]
    return _median(pairs) if pairs.shape[0] else 1.0

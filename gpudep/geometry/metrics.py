"""From a sample and a metric's name, function or matrix to its distances."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpudep.geometry.bijection import symmetric
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.scipy_metrics import SCIPY_METRICS, russell_rao, scipy_points
from gpudep.inputs.conversion import EXACT_INTEGERS, Sample, as_sample
from gpudep.runtime.arrays import Array, beside, joined, namespace, on_cuda, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import reserve

# Distances are tied within this share of the largest coordinate: four float64 ulps.
TIE = 4 * sys.float_info.epsilon
FEW_VALUES = 1 << 14  # rescaling fewer on a GPU costs more in launches than copying them does

ALIASES = {"minkowski": "euclidean", "manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}
METRICS = (
    *("euclidean", "sqeuclidean", "cityblock", "chebyshev", "seuclidean", "mahalanobis"),
    *("cosine", "correlation", "hamming", *ALIASES, *SCIPY_METRICS, "discrete", "precomputed"),
)


def by_name(sample: Sample, metric: str) -> Dissimilarity:
    """The distances of a sample under one of METRICS, other than "precomputed"."""
    points = sample.values
    metric = ALIASES.get(metric, metric)
    if sample.labels:
        return Dissimilarity(points, "discrete")
    if metric == "hamming":
        return Dissimilarity(points, "mismatches", unit=1 / points.shape[1])
    if metric == "russellrao":
        return by_matrix(russell_rao(sample))
    if metric in SCIPY_METRICS:
        tolerance = TIE * math.sqrt(points.shape[1])
        return Dissimilarity(scipy_points(sample, metric), metric, tolerance=tolerance)
    if metric in ("cosine", "correlation"):
        return _angular(sample, metric)
    if metric in ("seuclidean", "mahalanobis"):
        return _whitened(sample, metric)
    return _by_differences(points, metric)


def row_keys(points: Array) -> Array:
    """Equal rows have equal keys, and other rows seldom do."""
    xp = namespace(points)
    n, p = points.shape
    if p == 1:
        return points[:, 0]
    direction = beside(np.sqrt(np.arange(p) + math.pi), points)
    bands = blocks(n, points, item_bytes=16 * p, in_cache=True)
    return joined([xp.sum(points[band, :] * direction, axis=1) for band in bands])


def _power_of_two(size: float) -> float:
    """A unit near `size` that divides without rounding."""
    return math.ldexp(1.0, max(math.frexp(size)[1] - 1, -1022)) if size > 0 else 1.0


def _whole(points: Array) -> bool:
    xp = namespace(points)
    return bool(xp.all(points == xp.round(points)))


def _by_differences(points: Array, norm: str) -> Dissimilarity:
    """The points moved and rescaled to order 1, with the rounding error of their distances."""
    if on_cuda(points) and points.size < FEW_VALUES:
        on_host = _by_differences(to_numpy(points), norm)
        return replace(on_host, points=beside(on_host.points, points))
    xp = namespace(points)
    low = to_numpy(xp.min(points, axis=0))
    high = to_numpy(xp.max(points, axis=0))
    # Moving each column toward 0, and no further, never loses a digit.
    origin = np.clip(0.0, low, high)
    moved = np.maximum(high - origin, origin - low)  # (p,): each column's largest size, afterwards
    largest = np.where(low < high, np.maximum(high, -low), 0.0)
    if largest.max() <= EXACT_INTEGERS and all(map(_whole, (points[:1, :], points))):
        largest = moved  # integers carry no rounding from their offset
    unit = _power_of_two(float(moved.max()))
    rounding = TIE * (largest / unit)
    if norm == "sqeuclidean":
        tolerance = 4 * float((moved / unit) @ rounding)
        scale = unit * unit
    else:
        order = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[norm]
        tolerance = float(np.linalg.norm(rounding, order))
        scale = unit
    # The three norms agree in one dimension, where only one needs no square root.
    if points.shape[1] == 1 and norm != "sqeuclidean":
        norm = "cityblock"
    points = points - beside(origin, points)
    points /= unit
    return Dissimilarity(points, norm, scale, tolerance)


def _angular(sample: Sample, metric: str) -> Dissimilarity:
    """1 - cos is half the squared distance between unit vectors, which does not cancel."""
    xp = namespace(sample.values)
    points = sample.values
    top = xp.max(points, axis=1)
    bottom = xp.min(points, axis=1)
    size = xp.maximum(top, -bottom)
    undefined = top == bottom if metric == "correlation" else size == 0
    if bool(xp.any(undefined)):
        row = sample.row_name(int(to_numpy(undefined).argmax()))
        fault = "constant" if metric == "correlation" else "all zero"
        raise ValueError(f"metric={metric!r} is undefined for {row}, which is {fault}")
    points = points / size[:, None]
    if metric == "correlation":
        points = points - xp.mean(points, axis=1, keepdims=True)
    points = points / xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
    return Dissimilarity(points, "sqeuclidean", unit=0.5, tolerance=8 * TIE)


def _whitened(sample: Sample, metric: str) -> Dissimilarity:
    """Euclidean distance in units of the sample's spread, as in `scipy.spatial.distance.pdist`."""
    xp = namespace(sample.values)
    points = sample.values
    n, p = points.shape
    size = xp.max(xp.abs(points), axis=0)
    points = points / xp.where(size > 0, size, xp.ones_like(size))
    centred = points - xp.mean(points, axis=0)
    varies = xp.max(points, axis=0) > xp.min(points, axis=0)
    spread = xp.where(varies, xp.std(centred, axis=0, correction=1), xp.full_like(size, math.inf))
    points = centred / spread
    rounding = TIE * float(xp.linalg.vector_norm(1 / spread))
    if metric == "mahalanobis":
        _, sizes, axes = xp.linalg.svd(points / math.sqrt(n - 1), full_matrices=False)
        if n <= p or float(sizes[-1]) <= 1e-8 * float(sizes[0]):
            raise ValueError(
                f'metric="mahalanobis" needs an invertible covariance, but the {p} columns of '
                f"{sample.name} are linearly dependent over its {n} samples"
            )
        points = points @ (axes.T / sizes)
        rounding = rounding / float(sizes[-1])
    whitened = _by_differences(points, "euclidean")
    return replace(whitened, tolerance=whitened.tolerance + rounding / whitened.unit)


def by_matrix(matrix: Array, rounding: float | None = None) -> Dissimilarity:
    """Symmetric precomputed distances, computed from numbers as large as `rounding`."""
    xp = namespace(matrix)
    largest = max(float(xp.max(matrix)), -float(xp.min(matrix)))
    unit = 1.0 if 2.0**-32 < largest < 2.0**32 else _power_of_two(largest)
    points = matrix if unit == 1 else matrix / unit
    return Dissimilarity(points, "precomputed", unit, TIE * (rounding or largest) / unit)


def matrix_of(function: Callable[..., Any], sample: Sample, keyword: str) -> Array:
    """The symmetric matrix from `function(points)`, or from `function(u, v)` on each two rows."""
    points = sample.values
    n = sample.values.shape[0]
    name = f"the matrix that the {keyword} function gave for {sample.name}"
    reserve(24.0 * n * n, points, name, f"A named {keyword} needs no n x n matrix.")
    if _takes_whole_sample(function):
        matrix = as_sample(function(namespace(points).asarray(points, copy=True)), name).values
    else:
        from scipy.spatial.distance import pdist, squareform

        rows = to_numpy(points).copy()
        matrix = squareform(pdist(rows, function))
        if keyword == "kernel":
            np.fill_diagonal(matrix, [function(row, row) for row in rows])
    if tuple(matrix.shape) != (n, n):
        raise ValueError(f"{name} must have shape {(n, n)}, not {tuple(matrix.shape)}")
    return symmetric(beside(to_numpy(matrix), points), name)


def _takes_whole_sample(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True

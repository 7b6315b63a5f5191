"""Wide samples, whose distances cost far more than all that is done with them afterwards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.metrics import SCIPY_METRICS, mostly_distinct, row_keys
from gpudep.primitives.distances import NORMS
from gpudep.primitives.tiles import LABEL
from gpudep.runtime.arrays import Array, device_of, namespace, on_cuda, without_diagonal
from gpudep.runtime.memory import can_spare, reserve
from gpudep.runtime.threads import serial_blas, spans, spread

FEWEST_COLUMNS, FEWEST_FOR_RANKS = 1000, 400
SCIPY_COLUMNS = 40  # a column in SciPy costs as much as this many in the loops
MOST_SAMPLES, MOST_GROWTH = 8192, 4  # the matrix is at most this many times the size of the sample
# A squared distance below this share of the two squared lengths has lost too many digits.
CANCELLED = 2.0**-8


def stored_if_wide(d: Dissimilarity) -> Dissimilarity:
    """The same distances, computed once. They may differ by rounding, so ranks cannot use them."""
    xp, (n, p) = namespace(d.points), d.points.shape
    if d.metric not in NORMS or p < FEWEST_COLUMNS or n > min(MOST_SAMPLES, MOST_GROWTH * p):
        return d
    if d.tolerance >= 1 or not mostly_distinct(row_keys(d.points)):
        return d  # ties save more
    reserve(8.0 * n * n, d.points, "the matrix of distances", "Use fewer samples.")
    if "euclidean" not in d.metric:
        return _stored(d, d.distances)
    return _stored(d, partial(_by_products, d, xp.vecdot(d.points, d.points)))


def stored_for_ranks(d: Dissimilarity) -> Dissimilarity:
    """The same distances to the last bit, computed once where that pays and memory allows.

    On a CPU the differences run about as fast as a matrix product, so ranks need no repair.
    """
    n, p = d.points.shape
    work = p if d.metric in NORMS else SCIPY_COLUMNS * p * (d.metric in SCIPY_METRICS)
    if on_cuda(d.points) or work < FEWEST_FOR_RANKS or n > max(MOST_SAMPLES, MOST_GROWTH * p):
        return d
    return _stored(d, d.distances) if can_spare(8 * n * n, d.points, 8) else d


def _stored(d: Dissimilarity, tile_of: Callable[[slice, slice], Array]) -> Dissimilarity:
    xp, n = namespace(d.points), d.n
    matrix = xp.empty((n, n), dtype=xp.float64, device=device_of(d.points))

    def fill(where: tuple[slice, slice]) -> None:
        rows, columns = where
        tile = tile_of(rows, columns)
        matrix[rows, columns], matrix[columns, rows] = tile, tile.T

    edges = spans(n, 2048 if on_cuda(matrix) else min(max(n // 4, 256), 1024))
    with serial_blas():
        spread(fill, [(a, b) for i, a in enumerate(edges) for b in edges[: i + 1]][::-1], LABEL)
    return replace(d, points=matrix, metric="precomputed")


def _by_products(d: Dissimilarity, squares: Array, rows: slice, columns: slice) -> Array:
    """Euclidean distances from a matrix product, and from differences where that cancels."""
    xp, lengths = namespace(squares), squares[rows, None] + squares[columns]
    tile = lengths - 2 * (d.points[rows, :] @ d.points[columns, :].T)
    cancelled = tile < CANCELLED * lengths
    if rows == columns:
        tile, cancelled = without_diagonal(tile + tile.T) / 2, without_diagonal(cancelled)
    tile = xp.sqrt(xp.abs(tile)) if d.metric == "euclidean" else tile
    if not xp.any(cancelled):
        return tile
    down, across = (xp.any(cancelled, axis=axis) for axis in (1, 0))
    exact = d.between(xp.nonzero(down)[0] + rows.start, xp.nonzero(across)[0] + columns.start)
    tile[down[:, None] & across] = xp.reshape(exact, (-1,))
    return tile

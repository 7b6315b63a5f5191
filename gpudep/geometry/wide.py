"""Wide samples, whose distances cost far more than all that is done with them afterwards."""

from dataclasses import replace

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.distances import NORMS
from gpudep.primitives.tiles import LABEL, tile_spans
from gpudep.runtime.arrays import device_of, namespace
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spread

FEWEST_COLUMNS = 1000
MOST_SAMPLES = 8192
MOST_GROWTH = 4  # the matrix is at most this many times the size of the sample


def stored_if_wide(d: Dissimilarity) -> Dissimilarity:
    """The same distances to the last bit, computed once for each pair."""
    n, p = d.points.shape
    if d.metric not in NORMS or p < FEWEST_COLUMNS or n > min(MOST_SAMPLES, MOST_GROWTH * p):
        return d
    if d.tolerance >= 1:  # it may be constant but for rounding, which only the points can show
        return d
    reserve(8.0 * n * n, d.points, "the matrix of distances", "Use fewer samples.")
    xp = namespace(d.points)
    matrix = xp.empty((n, n), dtype=xp.float64, device=device_of(d.points))

    def fill(rows: slice) -> None:
        columns = slice(rows.stop)  # as far as the diagonal
        band = d.distances(columns, rows)
        matrix[columns, rows] = band
        matrix[rows, columns] = band.T

    spread(fill, tile_spans(d.points)[::-1], LABEL)  # the longest first
    return replace(d, points=matrix, metric="precomputed")

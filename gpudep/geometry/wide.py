"""Wide samples, whose distances cost far more than all that is done with them afterwards."""

from dataclasses import replace

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.distances import NORMS
from gpudep.primitives.tiles import LABEL, stored
from gpudep.runtime.memory import reserve

# The planner counts a stored distance as cheap, so these limits are as frozen as its own.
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
    return replace(d, points=stored(d, d.points, LABEL), metric="precomputed")

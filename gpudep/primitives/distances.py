"""Distances from coordinate differences, which keep the ties that a Gram matrix breaks."""

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, namespace

# The bodies take a norm's position in this tuple. "mismatches" counts differing coordinates.
NORMS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "mismatches")


@primitive
def distances(x: Array, y: Array, norm: str) -> Array:
    """The (m, n) distances between the rows of x (m, p) and of y (n, p), all float64."""
    xp = namespace(x)
    total = xp.zeros((x.shape[0], y.shape[0]), dtype=xp.float64, device=device_of(x))
    for coordinate in range(x.shape[1]):
        gap = x[:, coordinate, None] - y[:, coordinate]
        if norm == "chebyshev":
            total = xp.maximum(total, xp.abs(gap))
        elif norm == "mismatches":
            total += xp.astype(gap != 0, xp.float64)
        else:
            total += xp.abs(gap) if norm == "cityblock" else gap * gap
    return xp.sqrt(total) if norm == "euclidean" else total

"""Distance covariance and correlation, by the cheapest algorithm that the data allow."""

import math

from gpudep.geometry.centring import double_centre, u_centre
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.inner import permuted_inner
from gpudep.runtime.arrays import Array, device_of, namespace


class DistanceCovariance:
    """Dcor of x with y, and of x with any permutation of y's points.

    With `units` (each sample's unit, int32), y has one point per unit. `resamples` is about how
    many permutations will follow, and only guides the choice of algorithm. `observed` is the
    correlation, and `covariance` is on the user's scale.
    """

    def __init__(
        self,
        x: Dissimilarity,
        y: Dissimilarity,
        *,
        bias: bool = False,
        units: Array | None = None,
        resamples: int = 0,
    ) -> None:
        xp, n = namespace(x.points), x.n
        self.centre, self.units, self.y = double_centre if bias else u_centre, units, y
        self.a, self.b = self.centre(x.block()), self.centre(y.block())
        self.resample_seconds, self.resample_bytes = 3e-10 * n * n, 8 * n
        self.norms = [math.sqrt(float(xp.sum(m * m))) for m in (self.a, self.b)]
        if min(self.norms) < 1e-13:
            self.norms = [math.inf, math.inf]
        same = xp.arange(y.n, dtype=xp.int32, device=device_of(x.points))[None, :]
        self.observed = float(self.permuted(same)[0])
        b = self.b if units is None else self.centre(y.take(units).block())
        self.covariance = float(xp.sum(self.a * b)) / (n * (n if bias else n - 3)) * x.unit * y.unit

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        if self.units is None:
            return permuted_inner(self.a, self.b, index) / math.prod(self.norms)
        index = xp.take(index, self.units, axis=1)
        each = (self.centre(self.y.take(index[b, :]).block()) for b in range(index.shape[0]))
        return xp.stack([xp.sum(self.a * b) / xp.sqrt(xp.sum(b * b)) for b in each]) / self.norms[0]

"""Distance covariance and correlation, by the cheapest algorithm that the data allow."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.strata import Indices, centre_by_blocks, degrees_of_freedom
from gpudep.runtime import memory
from gpudep.runtime.arrays import Array, beside, device_of, inverse, namespace, on_cuda, to_numpy
from gpudep.runtime.threads import spread
from gpudep.statistics.dcov.centred import ROUNDING, Centred, centre, centring_seconds, together
from gpudep.statistics.dcov.matrix_sums import Dense, Subsets, Table, Tiles
from gpudep.statistics.dcov.sorted_sums import LineAndLabels, TwoLabels, TwoLines
from gpudep.statistics.dcov.stratum_effects import StratumEffects, effects_cost
from gpudep.statistics.dcov.sums import Cost, Sums
from gpudep.statistics.dcov.values import Values

ALGORITHMS: tuple[type[Sums], ...] = (
    *(Dense, Tiles, Subsets, Table),
    *(TwoLines, LineAndLabels, TwoLabels),
)
# Matrices up to this size are stored whenever that is faster. Larger ones, up to the second
# size, only if recomputing them would take several times as long, as it does for wide data.
FREELY_STORED_BYTES = 160 << 20
MOST_STORED_BYTES = 8 << 30
WORTH_STORING = 3.0
THREADED_FROM = 20_000  # samples, from which x and y are prepared at the same time

# Sums within strata are differences of pooled sums, and carry their rounding.
POOLED_ROUNDING = 1e-13  # of a pooled correlation
LEFT_BY_ROUNDING = 1e-12  # of a pooled sum of squares
CANCELLED = 1e-3  # with a smaller share of its norm left, a matrix is centred by the definition,
MOST_CENTRED_WHOLE = 4096  # if it has at most this many samples or is stored already


class Plan(NamedTuple):
    algorithm: type[Sums]
    swapped: bool
    cost: Cost
    seconds: float  # in all


def _plans(x: Values, y: Values, resamples: int) -> Iterator[Plan]:
    for swapped, (first, second) in enumerate(((x, y), (y, x))):
        for algorithm in ALGORITHMS:
            if cost := algorithm.cost(first, second):
                cost = cost._replace(each=cost.each + swapped * 2e-9 * x.n)
                seconds = cost.setup + (1 + resamples) * cost.each
                seconds += sum(map(centring_seconds, (first, second), cost.store))
                yield Plan(algorithm, bool(swapped), cost, seconds)


def _cheapest(
    x: Values, y: Values, resamples: int, room: Callable[[], float] | None = None
) -> Plan:
    """The plan that the data suggest or, given the `room` left, one that suits the device."""
    gpu = room is not None and on_cuda(x.counts)

    def seconds(plan: Plan) -> float:
        size = plan.cost.stored_bytes
        if size > MOST_STORED_BYTES or (
            room and size > memory.NEVER_REFUSED_BYTES and size > room()
        ):
            return float("inf")
        return plan.seconds * (WORTH_STORING if size > FREELY_STORED_BYTES and not gpu else 1)

    return min(_plans(x, y, resamples), key=seconds)


def values_of(x: Dissimilarity, y: Dissimilarity, bias: bool) -> list[Values]:
    each = spread if x.n >= THREADED_FROM else map
    return list(each(lambda d: Values.of(d, bias), (x, y)))


def estimated_seconds(x: Values, y: Values) -> tuple[float, float]:
    """What the pooled statistic, and each resample, cost on one core. Only the data decide it."""
    alone = _cheapest(x, y, 0)
    return alone.seconds / (2 if _one_pass(alone, x, y) else 1), _cheapest(x, y, 999).cost.each


def _one_pass(plan: Plan, x: Values, y: Values) -> bool:
    """Whether centring and the observed sum are best done together, sample by sample."""
    return plan.algorithm is Tiles and not (x.sparse or y.sparse)


class DistanceCovariance:
    """Dcor of x with y, and of x with any permutation of y within the `strata`.

    `resamples` is about how many permutations will follow, and only guides the choice of
    algorithm. `observed` is the correlation, and `covariance` is on the user's scale. If either
    variance is 0, so is every correlation.
    """

    def __init__(
        self,
        x: Dissimilarity | Values,
        y: Dissimilarity | Values,
        *,
        bias: bool = False,
        strata: Indices | None = None,
        resamples: int = 0,
    ) -> None:
        sides = [v if isinstance(v, Values) else Values.of(v, bias) for v in (x, y)]
        product = self._prepare(sides, bias, strata, resamples)
        cancels = [
            norm < CANCELLED * pooled.norm and _can_store(pooled.values)
            for norm, pooled in zip(self.norms, (self.x, self.y), strict=True)
        ]
        if strata is not None and any(cancels):
            for side in np.flatnonzero(cancels):
                sides[side] = _centred_by_blocks(sides[side], strata, bias)
            product = self._prepare(sides, bias, strata, resamples)

        self.observed = 0.0
        if not self.constant:
            self.observed = max(-1.0, min(product / math.prod(self.norms), 1.0))
        n = sides[0].n
        if bias:
            pairs = float(n * n)
        else:
            pairs = n * (n - 3.0) if strata is None else degrees_of_freedom(strata)
        scaled = self.observed and self.observed * math.prod(self.norms) / pairs
        x_unit, y_unit = (side.samples.unit for side in sides)
        self.covariance = scaled and scaled * x_unit * y_unit  # 0 even if a unit is infinite

    def _prepare(
        self, sides: list[Values], bias: bool, strata: Indices | None, resamples: int
    ) -> float:
        """Centre both matrices and choose the algorithm. Returns their sum of products."""
        x, y = sides
        plan = _cheapest(x, y, resamples, lambda: memory.free_bytes(x.counts) / 2)
        step = -1 if plan.swapped else 1
        product = None
        self.x: Centred  # as a whole, whatever the strata
        self.y: Centred
        if _one_pass(plan, x, y):
            (self.x, self.y), product = together(x, y, bias)
        else:
            linear = x.n >= THREADED_FROM and "general" not in (x.kind, y.kind)
            jobs = list(zip((x, y), (bias, bias), plan.cost.store[::step], strict=True))
            self.x, self.y = (spread if linear else map)(lambda job: centre(*job), jobs)
        self.norms = self.x.norm, self.y.norm
        self.effects: StratumEffects | None = None
        self.resample_seconds = 0.0
        self.resample_bytes = 0
        self.shares_work = False
        if self.constant:
            return 0.0

        sums = plan.algorithm(*(self.x, self.y)[::step])
        self._pooled: Callable[[Array], Array] = lambda index: sums(
            inverse(index) if plan.swapped else index
        )
        self.resample_seconds = plan.cost.each
        self.resample_bytes = sums.resample_bytes + 16 * x.n * plan.swapped
        self.shares_work = sums.shares_work
        if product is None:
            product = float(self._pooled(x.everyone()[None, :])[0])
        if strata is None:
            return product

        self.effects = StratumEffects(self.x, self.y, strata)
        self.norms = _what_is_left(self.x, self.effects.xx), _what_is_left(self.y, self.effects.yy)
        self.resample_seconds += effects_cost(x, y, strata).each
        self.resample_bytes += 32 * x.n
        return product - self.effects.xy

    @property
    def constant(self) -> bool:
        return min(self.norms) == 0

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        if self.constant:
            return xp.zeros(index.shape[0], dtype=xp.float64, device=device_of(index))
        sums = self._pooled(index)
        if self.effects is None:
            return sums / math.prod(self.norms)
        values = (sums - self.effects.permuted(index)) / math.prod(self.norms)
        return self.observed + self.without_rounding(values - self.observed)

    def without_rounding(self, changes: Array) -> Array:
        """Changes of the correlation, with 0 for those within the rounding of the pooled sums."""
        xp = namespace(changes)
        rounding = POOLED_ROUNDING * self.x.norm * self.y.norm / math.prod(self.norms)
        return xp.where(xp.abs(changes) > rounding, changes, xp.zeros_like(changes))


def _what_is_left(x: Centred, removed: float) -> float:
    """The norm within strata, or 0 if rounding alone explains it."""
    squares = x.norm**2 - removed
    return math.sqrt(squares) if squares > LEFT_BY_ROUNDING * x.norm**2 else 0.0


def _can_store(x: Values) -> bool:
    return x.n <= MOST_CENTRED_WHOLE or x.samples.metric == "precomputed"


def _centred_by_blocks(x: Values, strata: Indices, bias: bool) -> Values:
    """The matrix by its definition, for strata so far apart that the pooled sums cancel."""
    d = x.samples
    memory.reserve(40.0 * x.n**2, np.empty(0), "centring by strata", "Use fewer samples.")
    matrix = to_numpy(d.block())
    centred = centre_by_blocks(matrix, strata, bias)
    centred = (centred + centred.T) / 2
    centred[np.abs(centred) <= ROUNDING * np.abs(matrix).max()] = 0.0
    return Values.of(Dissimilarity(beside(centred, d.points), "precomputed", d.unit), bias)

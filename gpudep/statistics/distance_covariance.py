"""Distance covariance and correlation, by the cheapest algorithm that the data allow."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime import memory
from gpudep.runtime.arrays import Array, beside, device_of, inverse, namespace, on_cuda
from gpudep.runtime.threads import spread
from gpudep.statistics.dcov import units as by_unit
from gpudep.statistics.dcov.centred import Centred, centre, centring_seconds, together
from gpudep.statistics.dcov.matrix_sums import Dense, Subsets, Table, Tiles
from gpudep.statistics.dcov.sorted_sums import LineAndLabels, TwoLabels, TwoLines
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


def estimated_seconds(x: Values, y: Values | Dissimilarity) -> tuple[float, float]:
    """What the statistic, and each resample, cost on one core. Only the data decide it.

    A `y` that is a Dissimilarity has one point per unit.
    """
    if isinstance(y, Values):
        alone = _cheapest(x, y, 0)
        return alone.seconds / (2 if _one_pass(alone, x, y) else 1), _cheapest(x, y, 999).cost.each
    if y.n > by_unit.MOST_UNITS:
        linear = x.kind != "general" and y.points.shape[1] == 1 and y.kernel is None
        once = 3e-7 * x.n + (0 if linear else x.n**2 * x.pair_seconds)
        return once, once
    summing, each = by_unit.unit_seconds(x, y.n)
    return centring_seconds(x) + summing, each


def _one_pass(plan: Plan, x: Values, y: Values) -> bool:
    """Whether centring and the observed sum are best done together, sample by sample."""
    return plan.algorithm is Tiles and not (x.sparse or y.sparse)


class DistanceCovariance:
    """Dcor of x with y, and of x with any permutation of y's points.

    With `units` (each sample's unit, int32), y has one point per unit. `resamples` is about how
    many permutations will follow, and only guides the choice of algorithm. `observed` is the
    correlation, and `covariance` is on the user's scale. If either variance is 0, so is every
    correlation.
    """

    observed = 0.0
    resample_seconds = 0.0
    resample_bytes = 0
    shares_work = False

    def __init__(
        self,
        x: Dissimilarity | Values,
        y: Dissimilarity | Values,
        *,
        bias: bool = False,
        units: Array | None = None,
        resamples: int = 0,
    ) -> None:
        x = x if isinstance(x, Values) else Values.of(x, bias)
        self._correlations: Callable[[Array], Array] | None = None
        self.x: Centred
        self.y: Centred
        if units is None:
            self._of_samples(x, y if isinstance(y, Values) else Values.of(y, bias), bias, resamples)
        else:
            assert isinstance(y, Dissimilarity)
            self._of_units(x, y, bias, units)
        self.observed = max(-1.0, min(self.observed, 1.0))
        scaled = self.observed * self.x.norm * self.y.norm / (x.n * (x.n if bias else x.n - 3))
        x_unit, y_unit = self.x.values.samples.unit, self.y.values.samples.unit
        self.covariance = scaled and scaled * x_unit * y_unit  # 0 even if a unit is infinite

    @property
    def constant(self) -> bool:
        return self.x.norm == 0 or self.y.norm == 0

    def permuted(self, index: Array) -> Array:
        if self._correlations is None:
            xp = namespace(index)
            return xp.zeros(index.shape[0], dtype=xp.float64, device=device_of(index))
        return self._correlations(index)

    def _unpermuted(self, n: int) -> float:
        xp = namespace(self.x.effects)
        same = xp.arange(n, dtype=xp.int32, device=device_of(self.x.effects))
        return float(self.permuted(same[None, :])[0])

    def _of_samples(self, x: Values, y: Values, bias: bool, resamples: int) -> None:
        plan = _cheapest(x, y, resamples, lambda: memory.free_bytes(x.counts) / 2)
        step, product = -1 if plan.swapped else 1, None
        if _one_pass(plan, x, y):
            (self.x, self.y), product = together(x, y, bias)
        else:
            linear = x.n >= THREADED_FROM and "general" not in (x.kind, y.kind)
            jobs = list(zip((x, y), (bias, bias), plan.cost.store[::step], strict=True))
            self.x, self.y = (spread if linear else map)(lambda job: centre(*job), jobs)
        if self.constant:
            return
        sums, norms = plan.algorithm(*(self.x, self.y)[::step]), self.x.norm * self.y.norm
        self._correlations = lambda index: sums(inverse(index) if plan.swapped else index) / norms
        self.resample_seconds, self.shares_work = plan.cost.each, sums.shares_work
        self.resample_bytes = sums.resample_bytes + 16 * x.n * plan.swapped
        self.observed = self._unpermuted(x.n) if product is None else product / norms

    def _of_units(self, x: Values, y: Dissimilarity, bias: bool, units: Array) -> None:
        xp = namespace(units)

        def expanded(index: Array) -> DistanceCovariance:
            return DistanceCovariance(x, y.take(xp.take(index, units)), bias=bias)

        def one_by_one(index: Array) -> Array:
            each = spread(lambda b: expanded(index[b, :]).observed, range(index.shape[0]))
            return beside(each, units, xp.float64)

        if y.n > by_unit.MOST_UNITS:
            given = DistanceCovariance(x, y.take(units), bias=bias)
            self.x, self.y, self.observed = given.x, given.y, given.observed
            self._correlations = None if self.constant else one_by_one
            self.resample_seconds = estimated_seconds(x, y)[1]
            return
        correlations = by_unit.UnitCorrelations(centre(x, bias), y, units)
        self.x, self.y = correlations.x, correlations.y
        self._correlations = None if self.constant else correlations
        self.resample_seconds = by_unit.unit_seconds(x, y.n)[1]
        self.resample_bytes = correlations.resample_bytes
        self.shares_work = correlations.shares_work
        self.observed = self._unpermuted(y.n)

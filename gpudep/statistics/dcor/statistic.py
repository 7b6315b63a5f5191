"""The statistic of `definition`, by the cheapest algorithm that the data allow."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.planning import dcor_work
from gpudep.planning.dcor_work import Work
from gpudep.runtime import memory
from gpudep.runtime.arrays import Array, beside, device_of, inverse, namespace, on_cuda, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spread
from gpudep.statistics.dcor import definition
from gpudep.statistics.dcor.centred import ROUNDING, Centred, centre, centre_together
from gpudep.statistics.dcor.matrix_sums import Groups, Stored, Streamed, Table
from gpudep.statistics.dcor.sorted_sums import LineAndLabels, TwoLabels, TwoLines
from gpudep.statistics.dcor.stratum_effects import StratumEffects
from gpudep.statistics.dcor.variable import THREADED_FROM, Variable


class Sums(Protocol):
    """An algorithm for the sum of products of two centred matrices."""

    shares_work: bool  # whether a batch costs less than its resamples, and uses every worker
    resample_bytes: int

    def __call__(self, index: Array) -> Array:
        """(B,) sums, where sample i takes the y of `index[b, i]`."""


# `planning.dcor_work` says when each applies, and what it costs.
ALGORITHMS: dict[str, Callable[[Centred, Centred], Sums]] = {
    "stored": Stored,
    "streamed": Streamed,
    "groups": Groups,
    "table": Table,
    "two lines": TwoLines,
    "line and labels": LineAndLabels,
    "two labels": TwoLabels,
}
SECONDS_PER_STEP = 3.3e-10  # on one core. It only sizes the batches

# Sums within strata are differences of pooled sums, and carry their rounding.
POOLED_ROUNDING = 1e-13  # of a pooled correlation
LEFT_BY_ROUNDING = 1e-12  # of a pooled sum of squares
CANCELLED = 1e-3  # with a smaller share of its norm left, a matrix is centred by the definition,
MOST_CENTRED_WHOLE = 4096  # if it has at most this many samples or is stored already


class DistanceCovariance:
    """Dcor of x with y, and of x with any permutation of y within the `strata`.

    `resamples` is about how many permutations will follow, and only guides the choice of
    algorithm. `observed` is the correlation, and `covariance` is on the user's scale. If either
    variance is 0, so is every correlation.
    """

    x: Centred  # as a whole, whatever the strata
    y: Centred
    norms: tuple[float, float]  # within the strata

    def __init__(
        self,
        x: Dissimilarity | Variable,
        y: Dissimilarity | Variable,
        *,
        bias: bool = False,
        strata: Codes | None = None,
        resamples: int = 0,
    ) -> None:
        x, y = (v if isinstance(v, Variable) else Variable.of(v, bias) for v in (x, y))
        product = self._prepare(x, y, bias, strata, resamples)
        if strata is not None:
            x_cancels = _cancels(self.x, self.norms[0])
            y_cancels = _cancels(self.y, self.norms[1])
            if x_cancels or y_cancels:
                x = _centred_whole(x, strata, bias) if x_cancels else x
                y = _centred_whole(y, strata, bias) if y_cancels else y
                product = self._prepare(x, y, bias, strata, resamples)

        self.observed = 0.0
        self.covariance = 0.0
        if product != 0 and not self.constant:  # a unit may be infinite
            self.observed = max(-1.0, min(product / math.prod(self.norms), 1.0))
            covariance = product / definition.divisor(x.n, strata, bias)
            self.covariance = covariance * x.samples.unit * y.samples.unit

    def _prepare(
        self, x: Variable, y: Variable, bias: bool, strata: Codes | None, resamples: int
    ) -> float:
        """Centre both matrices and set up the algorithm. Returns their sum of products."""
        work = _cheapest_that_fits(x, y, resamples)
        product = None
        if dcor_work.in_one_pass(work, x.shape, y.shape):
            (self.x, self.y), product = centre_together(x, y, bias)
        else:
            self.x, self.y = _centre_each(x, y, bias, work)
        self.norms = self.x.norm, self.y.norm
        self.effects: StratumEffects | None = None
        self.resample_seconds = 0.0
        self.resample_bytes = 0
        self.shares_work = False
        if self.constant:
            return 0.0

        algorithm = ALGORITHMS[work.algorithm]
        self._swapped = work.swapped
        self._sums = algorithm(self.y, self.x) if work.swapped else algorithm(self.x, self.y)
        self.resample_seconds = SECONDS_PER_STEP * work.each
        self.resample_bytes = self._sums.resample_bytes + 16 * x.n * work.swapped
        self.shares_work = self._sums.shares_work
        if product is None:
            product = float(self._pooled_sums(x.everyone()[None, :])[0])
        if strata is None:
            return product

        self.effects = StratumEffects(self.x, self.y, strata)
        self.norms = _norm_left(self.x, self.effects.xx), _norm_left(self.y, self.effects.yy)
        for_strata = dcor_work.strata_work(x.shape, y.shape, self.effects.sizes)
        self.resample_seconds += SECONDS_PER_STEP * for_strata.each
        self.resample_bytes += 32 * x.n
        return product - self.effects.xy

    def _pooled_sums(self, index: Array) -> Array:
        return self._sums(inverse(index) if self._swapped else index)

    @property
    def constant(self) -> bool:
        return min(self.norms) == 0

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        if self.constant:
            return xp.zeros(index.shape[0], dtype=xp.float64, device=device_of(index))
        sums = self._pooled_sums(index)
        if self.effects is None:
            return sums / math.prod(self.norms)
        values = (sums - self.effects.permuted(index)) / math.prod(self.norms)
        return self.observed + self.without_rounding(values - self.observed)

    def without_rounding(self, changes: Array) -> Array:
        """Changes of the correlation, with 0 for those within the rounding of the pooled sums."""
        xp = namespace(changes)
        rounding = POOLED_ROUNDING * self.x.norm * self.y.norm / math.prod(self.norms)
        return xp.where(xp.abs(changes) > rounding, changes, xp.zeros_like(changes))


def _cheapest_that_fits(x: Variable, y: Variable, resamples: int) -> Work:
    cheapest = partial(dcor_work.cheapest, x.shape, y.shape, resamples)
    if on_cuda(x.counts):
        cheapest = partial(cheapest, stores_freely=True, most_groups=dcor_work.MOST_GROUPS_ON_A_GPU)
    work = cheapest()
    if work.stored_bytes <= memory.NEVER_REFUSED_BYTES:
        return work
    return cheapest(room=min(memory.free_bytes(x.counts) / 2, dcor_work.MOST_STORED_BYTES))


def _centre_each(x: Variable, y: Variable, bias: bool, work: Work) -> list[Centred]:
    jobs = [(x, work.stores_y and work.swapped), (y, work.stores_y and not work.swapped)]
    # A pass over the pairs uses every worker by itself.
    side_by_side = x.n >= THREADED_FROM and "general" not in (x.kind, y.kind)
    each = spread if side_by_side else map
    return list(each(lambda job: centre(job[0], bias, store=job[1]), jobs))


def _norm_left(x: Centred, removed: float) -> float:
    """The norm within strata, or 0 if rounding alone explains it."""
    squares = x.norm**2 - removed
    return math.sqrt(squares) if squares > LEFT_BY_ROUNDING * x.norm**2 else 0.0


def _cancels(x: Centred, norm_left: float) -> bool:
    """Whether the strata lie so far apart that the definition is needed, and it is affordable."""
    samples = x.variable.samples
    affordable = samples.n <= MOST_CENTRED_WHOLE or samples.metric == "precomputed"
    return affordable and norm_left < CANCELLED * x.norm


def _centred_whole(x: Variable, strata: Codes, bias: bool) -> Variable:
    d = x.samples
    memory.reserve(40.0 * x.n**2, np.empty(0), "centring by strata", "Use fewer samples.")
    matrix = to_numpy(d.block())
    centred = definition.centred(matrix, strata, bias)
    centred = (centred + centred.T) / 2
    centred[np.abs(centred) <= ROUNDING * np.abs(matrix).max()] = 0.0
    return Variable.of(Dissimilarity(beside(centred, d.points), "precomputed", d.unit), bias)

"""The statistic of `definition`, by the cheapest algorithm that the data allow."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.scipy_metrics import SCIPY_METRICS
from gpudep.planning import dcor_work
from gpudep.planning.dcor_work import Work
from gpudep.runtime import memory
from gpudep.runtime.arrays import Array, beside, device_of, inverse, namespace, on_cuda, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import spread
from gpudep.statistics.dcor import definition, matrix_sums, sorted_sums, spectrum
from gpudep.statistics.dcor.centred import MARGIN, Centred, centre, centre_in_one_pass
from gpudep.statistics.dcor.stratum_effects import StratumEffects
from gpudep.statistics.dcor.variable import THREADED_FROM, Variable

# `planning.dcor_work` says when each applies, and what it costs.
ALGORITHMS: dict[str, Callable[[Centred, Centred], matrix_sums.Sums]] = {
    "stored": matrix_sums.by_stored_matrices,
    "streamed": matrix_sums.by_streaming,
    "groups": matrix_sums.by_groups,
    "table": matrix_sums.by_contingency_table,
    "two lines": sorted_sums.of_two_lines,
    "line and labels": sorted_sums.of_line_and_labels,
    "two labels": sorted_sums.of_two_labels,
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
    variance is 0, it is `constant`, and every correlation is 0.
    """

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
        pair = _centred_pair(x, y, bias, strata, resamples)
        x_rounding = pair.x.rounding  # of the dissimilarities, so centring afresh keeps it
        y_rounding = pair.y.rounding
        if strata is not None:
            precise_x = _kept_precise(pair.x, pair.x_norm, strata)
            precise_y = _kept_precise(pair.y, pair.y_norm, strata)
            if precise_x is not x or precise_y is not y:
                pair = _centred_pair(precise_x, precise_y, bias, strata, resamples)
        self.x = pair.x
        self.y = pair.y
        self.effects = pair.effects
        self.norm = pair.x_norm * pair.y_norm  # which turns a sum of products into a correlation
        self.constant = self.norm == 0
        self.observed = 0.0
        self.covariance = 0.0
        self.resample_seconds = 0.0
        self.resample_bytes = 0
        self.shares_work = False
        if self.constant:
            return

        # Correlations this close are tied. With a narrow kernel, whose entries are nearly equal,
        # that can be most of the null, which rounding would otherwise put in order.
        self._rounding = POOLED_ROUNDING * pair.x.norm * pair.y.norm / self.norm
        self._rounding += x_rounding / pair.x_norm + y_rounding / pair.y_norm
        self._swapped = pair.work.swapped
        algorithm = ALGORITHMS[pair.work.algorithm]
        self._sums = algorithm(self.y, self.x) if self._swapped else algorithm(self.x, self.y)
        self.resample_seconds = SECONDS_PER_STEP * pair.work.each
        self.resample_bytes = self._sums.resample_bytes + 16 * x.n * self._swapped
        self.shares_work = self._sums.shares_work
        product = pair.product
        if product is None:
            product = float(self._sums.of(x.everyone()[None, :])[0])
        if self.effects is not None:
            product -= self.effects.xy
            for_strata = dcor_work.strata_work(x.shape, y.shape, self.effects.sizes)
            self.resample_seconds += SECONDS_PER_STEP * for_strata.each
            self.resample_bytes += 40 * x.n
        if product != 0:  # a unit may be infinite
            self.observed = max(-1.0, min(product / self.norm, 1.0))
            self.covariance = self.on_users_scale(product / definition.divisor(x.n, strata, bias))

    def on_users_scale(self, product: float) -> float:
        return product * self.x.variable.samples.unit * self.y.variable.samples.unit

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        if self.constant:
            return xp.zeros(index.shape[0], dtype=xp.float64, device=device_of(index))
        sums = self._sums.of(inverse(index) if self._swapped else index)
        if self.effects is not None:
            sums = sums - xp.sum(self.effects.terms(index), axis=1)
        return self.observed + self.without_rounding(sums / self.norm - self.observed)

    def without_rounding(self, changes: Array) -> Array:
        """Changes of the correlation, with 0 for those that rounding could explain."""
        xp = namespace(changes)
        return xp.where(xp.abs(changes) > self._rounding, changes, xp.zeros_like(changes))

    @cached_property
    def limit_law(self) -> spectrum.LimitLaw | None:
        """Of permutations that ignore the strata. There is none if it is constant."""
        return None if self.constant else spectrum.limit_law(self.x, self.y)


class CentredPair(NamedTuple):
    x: Centred  # as a whole, whatever the strata
    y: Centred
    work: Work  # of the algorithm that they were centred for
    product: float | None  # their pooled sum of products, if the centring found it
    effects: StratumEffects | None
    x_norm: float  # within the strata
    y_norm: float


def _centred_pair(
    x: Variable, y: Variable, bias: bool, strata: Codes | None, resamples: int
) -> CentredPair:
    work = _cheapest_that_fits(x, y, resamples)
    product = None
    pair_by_value = all(side.untied and side.kind == "general" for side in (x, y))
    if work.algorithm == "streamed" and pair_by_value:
        (a, b), product = centre_in_one_pass([x, y], bias)
    else:
        stores = [work.stores_y and work.swapped, work.stores_y and not work.swapped]
        # A pass over the pairs uses every worker by itself.
        side_by_side = x.n >= THREADED_FROM and "general" not in (x.kind, y.kind)
        each = spread if side_by_side else map
        a, b = each(lambda k: centre((x, y)[k], bias, store=stores[k]), range(2))
    if strata is None or a.norm == 0 or b.norm == 0:
        return CentredPair(a, b, work, product, None, a.norm, b.norm)
    effects = StratumEffects(a, b, strata)
    norms = _norm_left(a, effects.xx), _norm_left(b, effects.yy)
    return CentredPair(a, b, work, product, effects, *norms)


def _cheapest_that_fits(x: Variable, y: Variable, resamples: int) -> Work:
    cheapest = partial(dcor_work.cheapest, x.shape, y.shape, resamples)
    # Without the CPU's loop, each group takes a matrix product.
    if on_cuda(x.counts):
        cheapest = partial(cheapest, stores_freely=True, most_groups=dcor_work.MOST_GROUPS_ON_A_GPU)
    elif x.samples.metric in SCIPY_METRICS or y.samples.metric in SCIPY_METRICS:
        cheapest = partial(cheapest, most_groups=dcor_work.MOST_GROUPS_BY_PRODUCTS)
    work = cheapest()
    if work.stored_bytes <= memory.NEVER_REFUSED_BYTES:
        return work
    return cheapest(room=min(memory.free_bytes(x.counts) / 2, dcor_work.MOST_STORED_BYTES))


def _norm_left(x: Centred, removed: float) -> float:
    """The norm within strata, or 0 if rounding alone explains it."""
    squares = x.norm**2 - removed
    return math.sqrt(squares) if squares > LEFT_BY_ROUNDING * x.norm**2 else 0.0


def _kept_precise(x: Centred, norm_left: float, strata: Codes) -> Variable:
    """x's variable or, if its strata lie so far apart that sums cancel, its centred matrix."""
    d = x.variable.samples
    affordable = d.n <= MOST_CENTRED_WHOLE or d.metric == "precomputed"
    if norm_left >= CANCELLED * x.norm or not affordable:
        return x.variable
    memory.reserve(40.0 * d.n**2, np.empty(0), "centring by strata", "Use fewer samples.")
    matrix = to_numpy(d.block())
    centred = definition.centred(matrix, strata, x.bias)
    centred = (centred + centred.T) / 2
    rounding = sys.float_info.epsilon * np.abs(matrix).max()
    centred[np.abs(centred) <= MARGIN * rounding] = 0.0
    return Variable.of(Dissimilarity(beside(centred, d.points), "precomputed", d.unit), x.bias)

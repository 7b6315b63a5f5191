"""One variable as Dcor's algorithms take it: its distinct values, and what kind they are."""

import math
import sys
from dataclasses import dataclass, replace

from gpudep.geometry.dissimilarity import Dissimilarity, Distinct
from gpudep.planning.dcor_work import Kind, Shape, distance_steps
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import Array, beside, device_of, inverse, lookup, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.threads import spread

LINE_METRICS = ("euclidean", "cityblock", "chebyshev")  # in one column they are all |u - v|
THREADED_FROM = 20_000  # samples, from which x and y are prepared at the same time


@dataclass(frozen=True)
class Variable(Distinct):
    """A line is one numeric column. Its values ascend, and its median is 0."""

    kind: Kind
    samples: Dissimilarity
    order: Array | None = None  # (n,) a line's samples, ascending
    codes_in_order: Array | None = None  # (n,) their values

    @classmethod
    def of(cls, d: Dissimilarity, bias: bool) -> "Variable":
        xp = namespace(d.points)
        may_be_constant = d.tolerance >= 1 and d.metric in NORMS
        if may_be_constant and float(xp.max(xp.abs(d.points))) <= d.tolerance:
            d = replace(d, points=xp.zeros_like(d.points))  # one value, rounded in several ways
        if d.points.shape[1] == 1 and d.kernel is None and d.metric in LINE_METRICS:
            return _line(d, bias)
        kind: Kind = "labels" if d.metric == "discrete" else "general"
        return cls(d.distinct.values, d.distinct.codes, d.distinct.counts, kind, d)

    @property
    def n(self) -> int:
        return self.samples.n

    @property
    def m(self) -> int:
        return self.values.n

    @cached_property
    def commonest(self) -> int:
        return int(namespace(self.counts).argmax(self.counts))

    @cached_property
    def shape(self) -> Shape:
        others = self.n - int(self.counts[self.commonest])
        return Shape(self.kind, self.n, self.m, others, distance_steps(self.samples))

    @property
    def untied(self) -> bool:
        """Whether sample i has value i."""
        return self.m == self.n and self.kind != "line"

    def codes_of(self, samples: Array) -> Array:
        """The value of each of `samples`."""
        return samples if self.untied else lookup(self.codes, samples)

    def codes_taken(self, index: Array, samples: Array | None) -> Array:
        """(B, samples): their values, if i takes that of `index[b, i]`. None means everyone."""
        if samples is not None:
            index = namespace(index).take(index, samples, axis=1)
        return self.codes_of(index)

    def in_order(self, per_value: Array) -> Array:
        """(n,) for a line's samples, ascending."""
        return lookup(per_value, self.codes_in_order)

    def per_sample(self, per_value: Array) -> Array:
        return lookup(per_value, self.codes)

    def other_samples(self) -> Array:
        """The samples whose value is not the commonest."""
        return namespace(self.codes).nonzero(self.codes != self.commonest)[0]

    def everyone(self) -> Array:
        xp = namespace(self.counts)
        return xp.arange(self.n, dtype=xp.int32, device=device_of(self.counts))


def variables(x: Dissimilarity, y: Dissimilarity, bias: bool) -> list[Variable]:
    each = spread if x.n >= THREADED_FROM else map
    return list(each(lambda d: Variable.of(d, bias), (x, y)))


def _line(d: Dissimilarity, bias: bool) -> Variable:
    xp = namespace(d.points)
    order = xp.argsort(d.points[:, 0], stable=False)
    ascending = xp.take(d.points, order, axis=0)
    # U-centring cannot see how far the two extremes lie beyond their neighbours. Moving them in
    # changes nothing, and keeps an outlier from costing the other samples their digits.
    inward = 0 if bias else 1
    low = float(ascending[inward, 0])
    high = float(ascending[d.n - 1 - inward, 0])
    median = float(ascending[d.n // 2, 0])
    _, exponent = math.frexp(max(high - low, sys.float_info.min))
    unit = math.ldexp(1.0, exponent)  # a power of two divides without rounding

    def standardised(points: Array) -> Array:
        points = xp.clip(points, low, high)
        points -= median
        points /= unit
        return points

    samples = Dissimilarity(standardised(d.points), "cityblock", d.unit * unit)
    ascending = standardised(ascending)

    # Each run of equal values is one distinct value.
    edge = beside([True], order)
    starts_run = xp.concat([edge, ascending[1:, 0] != ascending[:-1, 0], edge])  # (n + 1,)
    (bounds,) = xp.nonzero(starts_run)
    counts = xp.astype(bounds[1:] - bounds[:-1], xp.float64)
    codes_in_order = xp.cumulative_sum(xp.astype(starts_run[:-1], xp.int32), dtype=xp.int32) - 1
    codes = xp.take(codes_in_order, inverse(order))
    values = replace(samples, points=xp.take(ascending, bounds[:-1], axis=0))
    return Variable(values, codes, counts, "line", samples, order, codes_in_order)

"""What a variable's values allow: an order, labels, ties, or one value that dominates."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Literal

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.metrics import mostly_distinct, row_keys
from gpudep.primitives.distances import NORMS
from gpudep.runtime.arrays import Array, beside, device_of, inverse, lookup, namespace

Kind = Literal["line", "labels", "general"]

DOMINANT = 0.25  # the share of samples from which the commonest value is worth skipping


@dataclass(frozen=True)
class Values:
    """One variable as its m distinct values. A line's ascend, and its median is 0."""

    kind: Kind
    samples: Dissimilarity
    distinct: Dissimilarity
    counts: Array  # (m,) float64
    n: int  # their sum
    codes: Array | None = None  # (n,) int32, each sample's value; None if sample i has value i
    order: Array | None = None  # (n,) the samples, value after value
    runs: Array | None = None  # (n,) their values
    mode: int = 0  # the commonest value
    others: int = 0  # the number of samples with another value

    @classmethod
    def of(cls, d: Dissimilarity, bias: bool) -> "Values":
        xp, p = namespace(d.points), d.points.shape[1]
        if d.metric == "discrete":
            return _grouped("labels", d, xp.argsort(d.points[:, 0]))
        if (
            d.tolerance >= 1
            and d.metric in NORMS
            and float(xp.max(xp.abs(d.points))) <= d.tolerance
        ):
            d = replace(d, points=xp.zeros_like(d.points))  # one value, rounded in several ways
        if p == 1 and d.kernel is None and d.metric in ("euclidean", "cityblock", "chebyshev"):
            return _line(d, bias)
        # Different rows with equal keys would only split a group in two.
        if d.metric != "precomputed" and not mostly_distinct(keys := row_keys(d.points)):
            return _grouped("general", d, xp.argsort(keys, stable=False))
        return _ungrouped(d)

    @property
    def m(self) -> int:
        return self.distinct.n

    @property
    def sparse(self) -> bool:
        return self.codes is not None and self.others <= (1 - DOMINANT) * self.n

    @property
    def pair_seconds(self) -> float:
        return pair_seconds(self.samples)

    def codes_of(self, samples: Array) -> Array:
        """The value of each of `samples`."""
        return samples if self.codes is None else lookup(self.codes, samples)

    def per_sample(self, per_value: Array) -> Array:
        return per_value if self.codes is None else lookup(per_value, self.codes)

    def per_value(self, per_sample: Array) -> Array:
        xp = namespace(per_sample)
        if self.order is None:
            return per_sample
        lasts = xp.astype(xp.cumulative_sum(self.counts), xp.int64) - 1
        return xp.take(per_sample, xp.take(self.order, lasts))

    def ungrouped(self) -> "Values":
        return _ungrouped(self.samples)

    def other_samples(self) -> Array:
        """The samples whose value is not the commonest."""
        xp = namespace(self.counts)
        return xp.nonzero(self.codes_of(self.everyone()) != self.mode)[0]

    def everyone(self) -> Array:
        xp = namespace(self.counts)
        return xp.arange(self.n, dtype=xp.int32, device=device_of(self.counts))


def pair_seconds(d: Dissimilarity) -> float:
    """The cost of one dissimilarity on one core."""
    p, kernel = int(d.points.shape[1]), 0.4e-9 * (d.kernel is not None)
    if d.metric in (*NORMS, "discrete"):
        return 0.25e-9 + 0.025e-9 * p + kernel
    return 3e-9 + kernel + (0 if d.metric == "precomputed" else 1e-9 * p)


def _ungrouped(d: Dissimilarity) -> Values:
    xp = namespace(d.points)
    counts = xp.ones(d.n, dtype=xp.float64, device=device_of(d.points))
    return Values("general", d, d, counts, d.n, others=d.n - 1)


def _grouped(kind: Kind, d: Dissimilarity, order: Array, rows: Array | None = None) -> Values:
    """The runs of equal rows among the samples in `order`, which are `rows` if already taken."""
    xp = namespace(order)
    rows = xp.take(d.points, order, axis=0) if rows is None else rows
    edge = beside([True], order)
    starts = xp.concat([edge, xp.any(rows[1:, :] != rows[:-1, :], axis=1), edge])
    (bounds,) = xp.nonzero(starts)
    counts = xp.astype(bounds[1:] - bounds[:-1], xp.float64)
    runs = xp.cumulative_sum(xp.astype(starts[:-1], xp.int32), dtype=xp.int32) - 1
    distinct = replace(d, points=xp.take(rows, bounds[:-1], axis=0))
    mode = int(xp.argmax(counts))
    codes = xp.take(runs, inverse(order))
    return Values(kind, d, distinct, counts, d.n, codes, order, runs, mode, d.n - int(counts[mode]))


def _line(d: Dissimilarity, bias: bool) -> Values:
    xp = namespace(d.points)
    order = xp.argsort(d.points[:, 0], stable=False)
    rows = xp.take(d.points, order, axis=0)
    # U-centring cannot see how far the two extremes lie beyond their neighbours. Moving them in
    # changes nothing, and keeps an outlier from costing the other samples their digits.
    inward = 0 if bias else 1
    low, median, high = (float(rows[i, 0]) for i in (inward, d.n // 2, d.n - 1 - inward))
    unit = math.ldexp(1.0, math.frexp(max(high - low, sys.float_info.min))[1])

    def standard(points: Array) -> Array:
        points = xp.clip(points, low, high)
        points -= median
        points /= unit
        return points

    line = Dissimilarity(standard(d.points), "cityblock", d.unit * unit)
    return _grouped("line", line, order, standard(rows))

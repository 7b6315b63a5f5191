"""A confidence interval for the population's Dcor or HsiCor.

Dcor is a ratio of U-statistics, whose variance follows from each sample's influence (Hoeffding,
1948). That part vanishes under independence, where the variance is 2 / (n (n - 3)). So the variance
at a true value ρ is taken as (1 - ρ)² (null variance + slope ρ), as it is for a squared Pearson
correlation. The interval holds every ρ that is near enough on its own variance, as Wilson's does
for a proportion.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.conditioning import coordinates
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import beside, to_numpy
from gpudep.runtime.groups import Codes, centred_within, or_one_group, renumbered
from gpudep.statistics.dcor import definition

Vector = NDArray[np.float64]

KEPT_NUMBERS = 1 << 18  # of each variable, which is 2 MB
WHOLE_MATRICES = 512  # samples. More are embedded
FEWEST_DEGREES = 4  # of freedom, in the variance
SMALL_STRATUM = 10  # in a smaller one the samples' influences go together


class ConfidenceInterval(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True)
class Kept:
    """A copy on the host of enough samples to tell the variance."""

    x: Dissimilarity
    y: Dissimilarity
    strata: Codes | None
    n: int  # of the test
    null_variance: float  # of the test's statistic

    @classmethod
    def of(cls, x: Dissimilarity, y: Dissimilarity, strata: Codes | None) -> "Kept":
        n = x.n
        null_variance = _null_variance(n, strata)
        width = max(x.points.shape[1], y.points.shape[1])
        count = max(WHOLE_MATRICES, KEPT_NUMBERS // width)
        if "precomputed" in (x.metric, y.metric):
            count = WHOLE_MATRICES
        if count < n:
            rows = np.flatnonzero(fixed_order(n)[_clusters(n, strata)] < count)
            x, y = (d.take(beside(rows, d.points)) for d in (x, y))
            strata = None if strata is None else renumbered(strata[rows])
        x, y = (replace(d, points=to_numpy(d.points).copy()) for d in (x, y))
        return cls(x, y, strata, n, null_variance)


def _null_variance(n: int, strata: Codes | None) -> float:
    return 2 / max(definition.divisor(n, strata), 1)


def _clusters(n: int, strata: Codes | None) -> Codes:
    """(n,) each sample's own number or, in a small stratum, that of the stratum's first."""
    if strata is None:
        return np.arange(n)
    _, first, sizes = np.unique(strata, return_index=True, return_counts=True)
    return np.where(sizes[strata] < SMALL_STRATUM, first[strata], np.arange(n))


def _row_products(kept: Kept) -> list[Vector]:
    """The row sums of A * B, A * A and B * B, with A and B the centred matrices."""
    if kept.x.n <= WHOLE_MATRICES:
        a, b = (definition.centred(d.block(), kept.strata) for d in (kept.x, kept.y))
        return [np.vecdot(a, b), np.vecdot(a, a), np.vecdot(b, b)]
    strata = or_one_group(kept.strata, kept.x.n)
    # With A = -u uᵀ and B = -v vᵀ, less their diagonals
    a, b = (centred_within(coordinates(d).T, strata).T for d in (kept.x, kept.y))
    return [
        np.vecdot(u @ (u.T @ v), v) - np.vecdot(u, u) * np.vecdot(v, v)
        for u, v in ((a, b), (a, a), (b, b))
    ]


def influences(kept: Kept) -> Vector:
    """Independent terms, whose squares add up to the jackknife's variance of the kept samples."""
    xy, xx, yy = _row_products(kept)
    if min(xx.sum(), yy.sum()) <= 0:
        return np.zeros(1)
    xy = xy / math.sqrt(xx.sum() * yy.sum())
    # The derivative of xy / √(xx yy) along each sample, which is in a row and in a column.
    terms = 2 * xy - xy.sum() * (xx / xx.sum() + yy / yy.sum())
    if kept.strata is None:
        return np.asarray(terms)
    # A large stratum's size is fixed, so its mean does not vary. A small one counts as one sample.
    sizes = np.bincount(kept.strata)
    means = np.bincount(kept.strata, terms) / sizes * (sizes >= SMALL_STRATUM)
    clusters = renumbered(_clusters(len(terms), kept.strata))
    return np.asarray(np.bincount(clusters, terms - means[kept.strata]), float)


def interval(observed: float, kept: Kept, level: float) -> ConfidenceInterval:
    from scipy.optimize import brentq  # on first use, since it takes a while to load
    from scipy.special import stdtrit

    estimate = max(observed, 0.0)
    if estimate >= 1 - 1e-12:
        # The variance is 0, but a share s of the population may disagree unseen (Clopper and
        # Pearson, 1934). For two labels, Dcor would then be (1 - 2s)², or about (1 - s)⁴.
        return ConfidenceInterval(((1 - level) / 2) ** (4 / kept.n), 1.0)
    squares = influences(kept) ** 2
    # The jackknife counts the null variance twice (Efron and Stein, 1981).
    jackknife = squares.sum() / (1 - estimate) ** 2
    beyond_null = jackknife - 2 * _null_variance(kept.x.n, kept.strata)
    beyond_null = max(beyond_null, 0) * kept.x.n / kept.n
    # Near 0 the data cannot tell the slope, and it tends to that of a squared correlation.
    noise = math.sqrt(kept.null_variance) / 4
    slope = (beyond_null + noise * 4 / kept.n) / (estimate + noise)
    # Student's quantile, with few degrees of freedom if a few samples decide the variance.
    relative_variance = np.var(squares) * len(squares) / (squares.sum() ** 2 or 1)
    degrees = 2 / max(relative_variance, 1e-9)  # as Satterthwaite's
    quantile = stdtrit(max(degrees, FEWEST_DEGREES), (1 + level) / 2)

    def beyond(value: float) -> float:
        error = (1 - value) * math.sqrt(kept.null_variance + slope * value)
        return float(abs(value - estimate) - quantile * error)

    low = brentq(beyond, 0, estimate, xtol=1e-15) if beyond(0) > 0 else 0.0
    return ConfidenceInterval(low, brentq(beyond, estimate, 1, xtol=1e-15))

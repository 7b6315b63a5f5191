"""Which samples to keep, so that the size of a unit says nothing about its y.

A unit of m samples is measured with a variance that falls as 1/m. If small units go with some
values of y, units are not exchangeable, and a permutation test rejects too often. So units are
thinned until every class of y has the same distribution of sizes. Only the design is consulted:
never x, and no seed.
"""

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import Codes, members_of
from gpudep.runtime.runs import places_in_runs

FEW_VALUES = 4  # a numeric y with no more, such as a genotype, has one class for each
FEWEST_UNITS = 5  # that every test accepts
MOST_LEFT_OUT = 0.1  # of the units. Where donors differ, that costs about 0.04 of power
# How far the variance of a slope may exceed its variance over permutations. At 1.13, a test at
# 0.05 rejects 0.065.
MOST_EXCESS = 1.05


def kept_rows(units: Codes, y: Sample, strata: Codes | None) -> Codes:
    """The rows to keep, in ascending order.

    `units` and `strata` are (n,) codes. y and the stratum must be constant within each unit.
    """
    first, units = distinct_rows(units[:, None])  # in order of appearance, whatever their codes
    sizes = np.bincount(units)
    if (sizes == sizes[0]).all():
        return np.arange(len(units))
    unit_y = to_numpy(y.values)[first]
    unit_strata = np.zeros_like(first) if strata is None else strata[first]
    targets = thinned_sizes(sizes, unit_y, y.labels, unit_strata)
    return np.flatnonzero(scattered_ranks(units) < targets[units])


def scattered_ranks(groups: Codes) -> Codes:
    """Each row's place within its group, in a fixed order that is unrelated to the rows'."""
    scattered = fixed_order(len(groups))
    order = scattered[np.argsort(groups[scattered], kind="stable")]
    ranks = np.empty_like(order)
    ranks[order] = places_in_runs(np.bincount(groups))
    return ranks


def thinned_sizes(sizes: Codes, y: NDArray[np.float64], labels: bool, strata: Codes) -> Codes:
    """How many samples each unit keeps. All arguments have one row for each unit."""
    _, values = distinct_rows(y)
    numeric = not labels and values.max() >= FEW_VALUES
    stray = _stray(sizes, _ranges(y) if numeric else values)
    # One odd unit is harmless where every class has as many units: renaming the classes can put
    # it in any of them, and changes no statistic.
    nominal = labels or values.max() == 1
    harmless = stray.sum() == 1 and nominal and _balanced(values, strata)
    targets = np.where(stray & harmless, sizes, 0)
    usable = np.flatnonzero(~stray)
    for members in members_of(strata[usable]):
        inside = usable[members]
        if numeric:
            matched = _matched(sizes[inside], _ranges(y[inside]))
            targets[inside] = _quiet_at_extremes(matched, y[inside])
        else:
            targets[inside] = _matched(sizes[inside], values[inside])
    return targets


def _balanced(classes: Codes, strata: Codes) -> bool:
    """Whether there is one stratum, and every class has as many units."""
    return bool(np.ptp(strata) == 0 and np.ptp(np.bincount(classes)) == 0)


def _ranges(y: NDArray[np.float64]) -> Codes:
    """Classes of a numeric y, from halving it along its widest column. Ties stay together.

    There are about as many as the cube root of the number of units, and four at least.
    """
    classes = np.zeros(len(y), dtype=np.intp)
    for _ in range(max(2, round(np.log2(len(y)) / 3))):
        for members in members_of(classes):
            column = y[members, np.ptp(y[members], axis=0).argmax()]
            median = np.median(column)
            above = column > median
            not_below = column >= median
            upper = min(above, not_below, key=lambda side: abs(side.mean() - 0.5))
            classes[members] = 2 * classes[members] + upper
    return classes


def _stray(sizes: Codes, classes: Codes) -> NDArray[np.bool_]:
    """The few units so small that leaving them out costs less than thinning others to match."""
    by_class = [np.sort(sizes[members]) for members in members_of(classes)]
    medians = [ordered[len(ordered) // 2] for ordered in by_class if len(ordered) > 1]
    typical = min(medians, default=np.median(sizes))
    allowed = max(int(MOST_LEFT_OUT * len(sizes)), int(len(sizes) > FEWEST_UNITS))
    smallest_kept = np.sort(sizes)[allowed]
    return np.asarray(sizes < min(np.sqrt(typical), smallest_kept))


def _matched(sizes: Codes, classes: Codes) -> Codes:
    """Each unit's size, cut to the least that any class has at the same quantile."""
    by_class = members_of(classes)
    # Above this, sizes are cut anyway. Their order would only carry a trend in y into the result.
    ceiling = min(sizes[members].max() for members in by_class)
    sizes = np.minimum(sizes, ceiling)
    tie_breaks = fixed_order(len(sizes))
    quantiles = np.empty(len(sizes))
    for members in by_class:
        ascending = members[np.lexsort((tie_breaks[members], sizes[members]))]
        quantiles[ascending] = (np.arange(len(members)) + 0.5) / len(members)
    matched: Codes = sizes
    for members in by_class:
        at_quantile = np.sort(sizes[members])[(quantiles * len(members)).astype(np.intp)]
        matched = np.minimum(matched, at_quantile)
    return matched


def _quiet_at_extremes(sizes: Codes, y: NDArray[np.float64]) -> Codes:
    """Thin the units near the centre of y, until those far from it are no noisier than the rest.

    A unit weighs on a slope by its leverage, which differs within a class too.
    """
    centred = y - y.mean(axis=0)
    if not centred.any():
        return sizes
    leverage = np.square(centred / np.abs(centred).max()).sum(axis=1)
    leverage /= leverage.mean()
    cap = sizes.max()
    least = sizes.min()
    while np.mean(leverage / sizes) > MOST_EXCESS * np.mean(1 / sizes):
        cap = max(int(0.9 * cap), least)
        sizes = np.where(leverage < 1, np.minimum(sizes, cap), sizes)
    return sizes

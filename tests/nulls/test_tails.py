"""Tail estimates against hypergeometric probabilities, which are exact for 0/1 data."""

import math

import numpy as np
import pytest
from scipy import stats

import gpudep
from gpudep.nulls.arrangements import log_table_probability
from gpudep.nulls.tables import enumeration
from gpudep.nulls.tables.tails import TableTails
from gpudep.screening.plan import Plan


def overlapping(n, ones, group, shared):
    index = np.arange(n)
    return ((index < shared) | (index >= n - ones + shared)).astype(float), index < group


def exact(n, ones, group, shared):
    """Dcor of two 0/1 vectors depends on their overlap alone."""
    overlaps = np.arange(min(ones, group) + 1)
    vectors = np.stack([overlapping(n, ones, group, k)[0] for k in overlaps], axis=1)
    values = gpudep.screen(vectors, np.arange(n) < group, null=None)["statistic"].to_numpy()
    return stats.hypergeom.pmf(overlaps, n, ones, group)[values >= values[shared] - 1e-12].sum()


CASES = [(100, 2, 2, 2), (900, 12, 20, 5), (900, 90, 20, 10), (1500, 500, 700, 278)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("route", ["table", "splitting a table", "splitting any statistic"])
@pytest.mark.parametrize("test", ["dcor", "hsic"])  # they agree on 0/1 data
def test_estimates_are_within_a_factor_of_three(case, route, test, monkeypatch):
    if route == "splitting a table":
        monkeypatch.setattr(enumeration, "MOST_MOVERS", 0)
    if route == "splitting any statistic":
        monkeypatch.setattr(Plan, "chained", False)
    found = gpudep.screen(*overlapping(*case), test=test, rng=0)["pvalue"][0]
    assert abs(math.log(found / exact(*case))) < math.log(3)


@pytest.mark.parametrize("chained", [True, False])
def test_enumeration_is_exact_for_several_classes_and_strata(chained, monkeypatch):
    monkeypatch.setattr(Plan, "chained", chained)
    y = np.repeat(list("abc"), [60, 30, 10])
    x = np.r_[np.zeros(96), 1, 1, 2, 3.0]  # only all four in the smallest class does as well
    assert gpudep.screen(x, y, rng=0)["pvalue"][0] == pytest.approx(
        math.comb(10, 4) / math.comb(100, 4)
    )
    halves = gpudep.screen(x, y, strata=np.arange(100) % 2, rng=0)["pvalue"][0]
    assert halves == pytest.approx((math.comb(5, 2) / math.comb(50, 2)) ** 2)


def test_splitting_crosses_from_one_class_to_another(monkeypatch):
    monkeypatch.setattr(enumeration, "MOST_MOVERS", 0)
    y, x = np.repeat(list("abc"), [450, 400, 150]), np.arange(1000) >= 994
    found = gpudep.screen(x.astype(float), y, rng=0)["pvalue"][0]
    assert 1 / 3 < found / (math.comb(150, 6) / math.comb(1000, 6)) < 3


def test_a_tables_probability_is_hypergeometric():
    x, y = (values.astype(np.intp) for values in overlapping(50, 9, 20, 6))
    assert log_table_probability(x, y, None) == pytest.approx(stats.hypergeom.logpmf(6, 50, 9, 20))


def test_classes_that_a_feature_separates_rank_above_those_that_overlap():
    y = np.repeat([0, 1, 2], 50)
    x = y[:, None] + np.random.default_rng(0).normal(size=(150, 1)) * [1.0, 0.6, 0.1]
    heights = gpudep.screen(x, y.astype(str), rng=0)["neg_log10_p"]
    assert heights.is_monotonic_increasing
    assert 35 < heights[2] < 80  # a perfect split has 6 of about 1e69 arrangements


@pytest.mark.parametrize("shift", [0.1, 0.13])
def test_strata_that_go_with_both_variables_need_no_splitting(shift, monkeypatch):
    """Within strata, the overlap of 0/1 vectors is a sum of hypergeometric counts."""
    g, strata = np.random.default_rng(0), np.arange(1500) % 3
    y = g.random(1500) < 0.2 + 0.25 * strata
    x = g.random(1500) < 0.1 + 0.15 * strata + shift * y
    chances = [1.0]
    for own in strata == np.arange(3)[:, None]:
        overlaps = stats.hypergeom.pmf(np.arange(501), 500, x[own].sum(), y[own].sum())
        chances = np.convolve(chances, overlaps)
    monkeypatch.delattr(TableTails, "_climb")
    found = gpudep.screen(x.astype(float), y, strata=strata, fdr=0.2, rng=0)["pvalue"][0]
    assert found < 1e-3
    assert 1 / 1.5 < found / chances[np.sum(x & y) :].sum() < 1.5

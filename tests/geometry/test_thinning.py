from functools import partial

import numpy as np
import pytest
from scipy.stats import ttest_ind

import gpudep
from gpudep.geometry.thinning import kept_rows
from gpudep.inputs.conversion import as_sample


def energy(x, y, **options):
    return gpudep.ksample(x, groups=y, **options)


TESTS = [gpudep.dcor, gpudep.hsic, gpudep.mgc, energy]


def design(cases, controls):
    """Each sample's donor, and whether that is a case."""
    units = np.repeat(np.arange(len(cases) + len(controls)), np.r_[cases, controls])
    return units, units < len(cases)


def kept_sizes(units, y, strata=None):
    rows = kept_rows(units, as_sample(y, "y"), strata)
    return np.bincount(units[rows], minlength=units.max() + 1)


@pytest.mark.parametrize("seed", range(5))
def test_groups_end_with_the_same_sizes_and_lose_no_more_than_that_takes(seed):
    g = np.random.default_rng(seed)
    cases, controls = g.integers(20, 200, 9), g.integers(15, 60, 9)
    kept = kept_sizes(*design(cases, controls))
    expected = np.minimum(np.sort(cases), np.sort(controls))
    assert sorted(kept[:9]) == sorted(kept[9:]) == list(expected)


def test_sizes_are_matched_within_each_stratum():
    units, y = design([30, 30, 8, 8], [20, 20, 9, 9])
    assert list(kept_sizes(units, y, units // 2 % 2)) == [20, 20, 8, 8] * 2


def test_thinning_does_not_favour_a_units_first_rows():
    units, y = design([1000] * 4, [100] * 4)
    rows = kept_rows(units, as_sample(y, "y"), None)
    assert np.mean(rows[rows < 4000] % 1000) == pytest.approx(500, abs=50)


@pytest.mark.parametrize(("cases", "kept"), [(10, 1), (5, 0)])
@pytest.mark.parametrize("test", TESTS)
def test_a_donor_of_one_cell_costs_the_others_nothing(test, cases, kept):
    units, y = design([1] + [50] * (cases - 1), [50] * (20 - cases))
    result = test(np.random.default_rng(0).normal(size=951) + y, y, units=units, rng=0)
    assert (result.n, result.n_units, result.n_thinned) == (950 + kept, 19 + kept, 1 - kept)
    assert result.pvalue < 0.01


@pytest.mark.parametrize("test", TESTS)
def test_the_result_says_what_was_used(test):
    units, y = design([30] * 6, [30] * 6)
    x = np.random.default_rng(0).normal(size=360)
    x[y & (np.arange(360) % 3 > 0)] = np.nan
    result = test(x, y, units=units, nan_policy="omit", null=None)
    assert (result.n, result.n_units, result.n_thinned) == (120, 12, 120)
    assert "n = 120 in 12 units" in repr(result) and "120 more samples" in repr(result)


@pytest.mark.parametrize("test", TESTS)
def test_the_level_holds_when_a_few_cases_have_fewer_cells(test):
    g = np.random.default_rng(0)
    units, y = design([3] * 5, [30] * 20)
    run = partial(test, y=y, units=units, n_resamples=19, rng=g)
    pvalues = np.array([run(g.normal(size=len(y))).pvalue for _ in range(200)])
    assert np.mean(pvalues <= 0.1) < 0.16  # without thinning it is over 0.3


def test_a_change_of_spread_is_found_where_welch_sees_nothing():
    units, y = design([40] * 8, [15] * 8)
    x = np.random.default_rng(0).normal(size=len(y)) * (1 + y)
    means = np.bincount(units, x) / np.bincount(units)
    assert ttest_ind(means[:8], means[8:], equal_var=False).pvalue > 0.1
    assert all(test(x, y, units=units, rng=0).pvalue < 0.01 for test in TESTS)

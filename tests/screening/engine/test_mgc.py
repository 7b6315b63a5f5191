import math

import numpy as np
import pytest
from scipy import stats

import gpudep
from gpudep.screening.engine.mgc import log_extrapolated


def genotypes(n=900, count=60):
    """The first SNP follows a wave in y, and the second a line."""
    g = np.random.default_rng(0)
    y = g.uniform(-1, 1, n)
    x = g.binomial(2, g.uniform(0.05, 0.5, count), (n, count)).astype(float)
    x[:, 0] = g.binomial(2, 0.4 + 0.3 * np.cos(14 * np.pi * y))
    x[:, 1] = g.binomial(2, 0.4 + 0.2 * y)
    return x, y


def test_a_local_pattern_is_found_by_permutation_and_a_global_one_without():
    x, y = genotypes()
    table = gpudep.screen(x, y, test="mgc", fdr=0.01, rng=0)
    assert np.flatnonzero(table["significant"]).tolist() == [0, 1]
    assert not gpudep.screen(x, y, fdr=0.01, rng=0)["significant"][0]
    assert table["null"][0] == "permutation" and table["n_resamples"][1] == 0
    dcor_pvalue = gpudep.screen(x[:, 1:2], y, rng=0)["pvalue"][0]
    assert table["pvalue_bound"][1] == pytest.approx(10 * dcor_pvalue, rel=0.9)


@pytest.mark.parametrize("strata", [None, np.arange(600) % 2])
def test_the_statistic_is_not_rounded(strata):
    x, y = genotypes(600, 4)
    x[:9, 3] = np.nan
    table = gpudep.screen(x, y, test="mgc", strata=strata, null=None)
    for column, row in zip(x.T, table.itertuples(), strict=True):
        expected = gpudep.mgc(column, y, strata=strata, nan_policy="omit", null=None)
        assert row.statistic == pytest.approx(expected.statistic, abs=1e-10)
        assert (row.scale_x, row.scale_y) == expected.optimal_scale


def test_null_features_hold_the_level():
    g = np.random.default_rng(0)
    x = g.poisson(g.uniform(0.1, 2, 1500), (300, 1500))
    pvalues = gpudep.screen(x, g.choice(list("abc"), 300), test="mgc", rng=0)["pvalue"]
    for level in (0.5, 0.05):
        assert abs(np.mean(pvalues <= level) - level) < 0.1 * level + 3 * math.sqrt(level / 1500)


def test_the_workers_do_not_change_the_table():
    x, y = genotypes(500, 40)
    one, two = (gpudep.screen(x, y, test="mgc", rng=0, workers=count) for count in (1, 2))
    assert one.equals(two)


@pytest.mark.parametrize("law", [stats.norm(), stats.chi2(1), stats.chi2(6)])
def test_the_fitted_tail_errs_on_the_safe_side(law):
    draws = law.rvs(16_384, random_state=0)
    assert math.log(1e-8) < log_extrapolated(draws, law.isf(1e-8)) < math.log(1e-5)


def test_a_coarse_null_gets_no_fitted_tail():
    assert log_extrapolated(np.random.default_rng(0).poisson(1, 16_384) * 1.0, 50.0) == 0

"""Designs that combine strata, units and missing values."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import gpudep
from gpudep.runtime.groups import sums_by_group


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_units_with_missing_values_have_the_statistic_of_one_test(test):
    g = np.random.default_rng(0)
    units = g.permutation(np.repeat(np.arange(40), 3))
    y = g.normal(size=40)[units]
    x = np.where(g.random((120, 4)) < 0.4, np.nan, g.normal(size=(120, 4)))
    one = getattr(gpudep, test)
    expected = [one(c, y, units=units, nan_policy="omit", null=None).statistic for c in x.T]
    table = gpudep.screen(x, y, test=test, units=units, null=None)
    np.testing.assert_allclose(table["statistic"], expected, atol=1e-8)


@pytest.mark.parametrize("count", [5, 300])
def test_sums_by_group(count):
    g = np.random.default_rng(0)
    groups = g.permutation(np.repeat(np.arange(count), g.integers(1, 5, count)))
    values = g.normal(size=(2, 3, len(groups)))
    expected = values @ np.eye(count)[groups]
    np.testing.assert_allclose(sums_by_group(values, groups, count), expected, atol=1e-12)


@pytest.mark.parametrize("options", [{"groups": [0, 0]}, {"null": "permutation"}])
def test_matched_pairs_need_no_table_of_samples_by_strata(options):
    g = np.random.default_rng(0)

    def run(n):
        x = np.where(g.random((n, 2)) < 0.02, np.nan, g.binomial(2, 0.3, (n, 2)))
        y, z = g.normal(size=(2, n))
        gpudep.screen(x, y, strata=np.arange(n) // 2, covariates=z, rng=0, workers=1, **options)

    run(300)  # compiles
    tracemalloc.start()
    try:
        run(8000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 8000 * 4000


def test_sparse_features_in_many_strata_match_dense_ones():
    g = np.random.default_rng(0)
    x = g.normal(size=(200, 6)) * (g.random((200, 6)) < 0.04)
    y = g.normal(size=200)
    tables = [
        gpudep.screen(features, y, strata=np.arange(200) // 2, null=None)
        for features in (x, sparse.csc_array(x))
    ]
    np.testing.assert_allclose(tables[0]["statistic"], tables[1]["statistic"], atol=1e-10)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:This design has too few")
def test_a_feature_that_is_missing_wherever_y_varies_has_a_pvalue_of_1():
    g = np.random.default_rng(0)
    strata = np.arange(60) % 3
    y = np.where(strata == 0, g.normal(size=60), 0.1 * strata)
    x = np.where(strata[:, None] == 0, np.nan, g.normal(size=(60, 30)))
    assert (gpudep.screen(x, y, strata=strata, rng=0)["pvalue"] == 1).all()


def test_errors_name_the_covariate_without_values():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    with pytest.raises(ValueError, match="'bmi' has 0 values"):
        gpudep.screen(x, y, covariates={"age": x, "bmi": np.full(50, np.nan)})
    with pytest.raises(ValueError, match="covariates is empty"):
        gpudep.screen(x, y, covariates=[])

import pickle

import numpy as np
import pandas as pd
import pytest

import gpudep
from gpudep.geometry.covariates.basis import Basis
from gpudep.runtime.groups import centred_within

TESTS = pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic])


def confounded(n=300, seed=0):
    """z, and x and y that share a wave and a product in it, with their noises."""
    g = np.random.default_rng(seed)
    z = g.normal(size=(n, 3))
    u, v = g.normal(size=(2, n))
    shared = 2 * np.sin(2 * z[:, 0]) + z[:, 1] * z[:, 2]
    return shared + u, shared + v, z, u


@TESTS
def test_a_shared_curve_is_allowed_for_and_a_parabola_is_found(test):
    x, y, z, u = confounded()
    assert test(x, y, rng=0).pvalue == 0.001
    assert test(x, y, covariates=z, rng=0).pvalue > 0.05
    assert test(x, y + u**2, covariates=z, rng=0).pvalue < 0.005


@TESTS
@pytest.mark.parametrize("labels", [0, 2, 3])
def test_an_idle_covariate_leaves_about_the_plain_statistic(test, labels):
    x, noise, z = np.random.default_rng(0).normal(size=(3, 1000))
    y = pd.qcut(x + noise, labels) if labels else x + noise
    plain, adjusted = test(x, y, null=None), test(x, y, covariates=z, null=None)
    assert adjusted.statistic == pytest.approx(plain.statistic, rel=0.05)
    assert adjusted.covariance == pytest.approx(plain.covariance, rel=0.08)


def test_the_fit_and_leverages_are_those_of_least_squares():
    x, _, z, _ = confounded()
    strata = np.arange(300) % 4
    basis = Basis(z.T, strata)
    values = centred_within(x[None], strata)
    basis.choose(values, [1], 4.0)
    terms = [np.prod(basis.candidates[term], axis=0) for term in basis.chosen]
    design = np.column_stack([*terms, np.eye(4)[strata]])
    hat = design @ np.linalg.pinv(design)
    np.testing.assert_allclose(basis.regression.residuals(x), x - hat @ x, atol=1e-9)
    np.testing.assert_allclose(basis.regression.leverages(), np.diag(hat), atol=1e-9)
    assert np.std(x - hat @ x) < 1.1  # the noise is 1, and a linear fit leaves 2


@pytest.mark.parametrize("n", [300, 2000])
def test_every_backend_gives_one_result(backend, n):
    x, y, z, _ = confounded(n)
    options = {"strata": np.arange(n) % 2, "n_resamples": 99, "rng": 0}
    expected = gpudep.hsic(x, y > 0, covariates=z, **options)
    found = gpudep.hsic(backend(x), backend(y > 0), covariates=backend(z), **options)
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert (found.pvalue, found.null) == (expected.pvalue, expected.null)


def test_the_limit_law_agrees_with_permutation_and_rare_labels_do_not_get_it():
    x, y, z, u = confounded(2000)
    limit = gpudep.dcor(x, y + 0.05 * u, covariates=z)
    permuted = gpudep.dcor(x, y + 0.05 * u, covariates=z, null="permutation", rng=0)
    assert limit.null == "chi2-matched" and limit.statistic == permuted.statistic
    assert limit.pvalue == pytest.approx(permuted.pvalue, abs=0.04)
    assert gpudep.dcor(u > 2.3, y > 4.5, covariates=z, rng=0).null == "permutation"


def test_the_level_holds_where_the_spread_follows_the_covariate():
    g = np.random.default_rng(0)
    pvalues = []
    for z, u, v in g.normal(size=(60, 3, 200)):
        x, y = np.exp(z) * u, np.exp(z) * v
        pvalues.append(gpudep.dcor(x, y, covariates=z, n_resamples=19, rng=g).pvalue)
    assert np.mean(np.array(pvalues) <= 0.1) < 0.2


def test_a_misfit_warns_and_true_dependence_does_not(recwarn):
    z, u, v = np.random.default_rng(0).random((3, 1000))
    result = gpudep.dcor(z + u, z + u + v / 10, covariates=z, rng=0)
    assert not recwarn and "passed" in result.explain() and "assumes" in result.explain()
    with pytest.warns(UserWarning, match="basis missed"):
        result = gpudep.dcor(np.sin(300 * z) + u, np.sin(300 * z) + v, covariates=z, rng=0)
    assert "failed" in pickle.loads(pickle.dumps(result)).explain()


def test_a_table_is_aligned_and_its_labels_and_gaps_are_read():
    x, y, z, _ = confounded()
    table = pd.DataFrame({"x": z[:, 0], "site": np.where(z[:, 1] > 0, "a", "b")})
    expected = gpudep.dcor(x[1:], y[1:], covariates=table[1:], rng=0)
    table.loc[0, "site"] = None
    with pytest.raises(ValueError, match=r"site.* missing"):
        gpudep.dcor(x, y, covariates=table)
    found = gpudep.dcor(pd.Series(x), y, covariates=table[::-1], nan_policy="omit", rng=0)
    assert tuple(found) == pytest.approx(tuple(expected)) and found.n == 299


def test_scales_offsets_and_repeated_covariates_change_nothing():
    x, y, z, _ = confounded()
    expected = gpudep.dcor(x, y, covariates=z, rng=0)
    found = gpudep.dcor(x * 1e-150, y + 1e6, covariates=z * 1e150, rng=0)
    assert tuple(found) == pytest.approx(tuple(expected), abs=1e-6)
    assert gpudep.dcor(x, y, covariates=np.c_[z, z, np.ones(300)], rng=0).pvalue > 0.05


@pytest.mark.parametrize("n", [300, 2000])
def test_constants_give_no_evidence_and_a_constant_covariate_hides_none(n):
    x, y, z, _ = confounded(n)
    assert tuple(gpudep.dcor(np.ones(n), y, covariates=z)) == (0, 1)
    assert tuple(gpudep.hsic(x, ["a"] * n, covariates=z)) == (0, 1)
    assert gpudep.dcor(x, y, covariates=np.ones(n), rng=0).pvalue <= 0.001


def test_units_are_tested_given_their_mean_covariates():
    x, y, z, u = confounded(200)
    donors = np.arange(600) // 3
    cells = x[donors] + np.random.default_rng(1).normal(size=600) / 3
    options = {"covariates": z[donors], "units": donors, "rng": 0}
    assert gpudep.dcor(cells, y[donors], **options).pvalue > 0.02
    assert gpudep.dcor(cells, (y + 2 * u)[donors], **options).pvalue < 0.005
    for alike in np.random.default_rng(2).normal(size=(3, 600)):  # many distances are negative
        assert gpudep.dcor(alike, y[donors], **options).pvalue > 0.01


@pytest.mark.parametrize("test", ["energy", "mmd"])
def test_groups_that_differ_only_by_a_covariate_are_alike(test):
    z, u, v = np.random.default_rng(0).normal(size=(3, 300))
    options = {"groups": np.digitize(z + v, [-1, 1]), "test": test, "rng": 0}
    assert gpudep.ksample(z + u, **options).pvalue == 0.001
    assert gpudep.ksample(z + u, covariates=z, **options).pvalue > 0.05
    assert gpudep.ksample(z + u + v, covariates=z, **options).pvalue == 0.001


def test_what_cannot_be_tested_is_refused():
    x, y, z, _ = confounded(30)
    for covariates, message in [
        (np.c_[z, y], "determine y"),
        (np.tile(z, 8), "too many covariates"),
        (z[:20], "same number of samples"),
        ({}, "no columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            gpudep.dcor(x, y, covariates=covariates)
    with pytest.raises(ValueError, match="with covariates"):
        gpudep.dcor(x, y, covariates=z, null="chi2")
    with pytest.raises(ValueError, match="cannot allow for covariates"):
        gpudep.ksample(x, groups=y > 0, covariates=z, test="mgc")


def test_a_covariate_may_have_its_own_slope_in_each_stratum():
    g = np.random.default_rng(0)
    batch = np.arange(600) % 12
    z = g.normal(size=600)
    x = (g.normal(size=12)[batch] * z)[:, None] + g.normal(size=(600, 6))
    design = {"covariates": z, "strata": batch, "rng": 0}
    assert gpudep.dcor(x[:, 0], x[:, 1], **design).pvalue > 0.01
    assert not gpudep.screen(x[:, 1:], x[:, 0], **design)["significant"].any()
    assert not gpudep.pairwise(x, fdr=0.05, **design)["significant"].any()


def test_resamples_are_centred_with_many_coordinates():
    g = np.random.default_rng(0)
    x, y = g.integers(60, size=(2, 400)).astype(str)
    drawn = gpudep.dcor(
        x, y, covariates=g.normal(size=400), n_resamples=99, rng=0
    ).null_distribution
    assert abs(drawn.mean()) < 0.4 * drawn.std()


def test_the_small_difference_between_two_covariates_is_allowed_for():
    start, duration, *noise = np.random.default_rng(0).normal(size=(4, 300))
    x, y = duration + noise
    times = np.c_[start, start + 3e-6 * duration]
    assert gpudep.dcor(x, y, covariates=times, rng=0, n_resamples=199).pvalue > 0.1


@pytest.mark.parametrize("labels", [3000, 10**9])
def test_the_order_in_which_rare_labels_appear_is_no_dependence(labels):
    g = np.random.default_rng(0)
    x, y = (pd.Categorical(g.integers(labels, size=450)) for _ in range(2))
    assert gpudep.dcor(x, y, covariates=g.normal(size=450), n_resamples=99, rng=0).pvalue > 0.05

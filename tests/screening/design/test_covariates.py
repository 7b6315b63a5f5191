import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import gpudep

N = 400


@pytest.fixture(scope="module")
def confounded():
    """Counts that follow depth and site. Only the first three follow `signal` too."""
    g = np.random.default_rng(0)
    z = pd.DataFrame({"log_depth": g.normal(size=N), "site": g.choice(list("abc"), N)})
    signal = g.normal(size=N)
    rates = np.exp(0.7 * z["log_depth"].to_numpy() + 0.5 * (z["site"] == "a").to_numpy())
    x = g.poisson(np.outer(rates, g.uniform(0.3, 3, 300))).astype(float)
    x[:, :3] += g.poisson(4 * np.exp(signal / 2)[:, None], (N, 3))
    return x, z, signal


def least_squares(y, x, z):
    """The coefficient of x and its p-value, from the normal equations."""
    design = np.c_[x, np.ones(len(y)), z]
    coefficients, squares = np.linalg.lstsq(design, y)[:2]
    degrees = len(y) - design.shape[1]
    error = np.sqrt(squares[0] / degrees * np.linalg.inv(design.T @ design)[0, 0])
    return coefficients[0], 2 * stats.t.sf(abs(coefficients[0] / error), degrees)


@pytest.mark.parametrize("test", ["dcor", "hsic"])
@pytest.mark.parametrize("kind", ["spread", "label", "columns"])
def test_covariates_remove_what_they_explain_and_keep_the_rest(confounded, kind, test):
    x, z, signal = confounded
    depth, g = z["log_depth"].to_numpy(), np.random.default_rng(1)
    y = {
        "spread": depth + np.exp(depth / 2) * signal,
        "label": g.random(N) < special.expit(1.5 * depth + 4 * signal - 1),
        "columns": np.c_[depth + signal, depth**2 + g.normal(size=N)],
    }[kind]
    assert gpudep.screen(x[:, 3:23], y, test=test, rng=0)["significant"].mean() > 0.8
    table = gpudep.screen(x, y, test=test, covariates=z, fdr=0.01, rng=0)
    assert np.flatnonzero(table["significant"]).tolist() == [0, 1, 2]
    assert 0.02 < (table["pvalue"][3:] < 0.05).mean() < 0.09


@pytest.mark.parametrize("kind", ["interaction", "lognormal"])
def test_a_y_that_is_not_additive_in_the_covariates_keeps_the_level(confounded, kind):
    x, z, _ = confounded
    depth, in_a = z["log_depth"].to_numpy(), (z["site"] == "a").to_numpy()
    pvalues = []
    for noise in np.random.default_rng(1).normal(size=(6, N)):
        y = depth * in_a + noise if kind == "interaction" else np.exp(depth + in_a + noise / 2)
        pvalues.append(gpudep.screen(x[:, 3:], y, covariates=z, rng=0)["pvalue"])
    assert 0.03 < np.mean(np.array(pvalues) < 0.05) < 0.07


def test_permutation_agrees_with_the_formula(confounded):
    x, z, signal = confounded
    x, y = x[:, :30].copy(), z["log_depth"] + signal
    x[::9, 1::2] = np.nan
    formula = gpudep.screen(x, y, covariates=z, rng=0)
    permuted = gpudep.screen(x, y, covariates=z, null="permutation", rng=0)
    assert permuted["significant"].tolist() == [True] * 3 + [False] * 27
    assert np.abs(np.log(permuted["pvalue"] / formula["pvalue"])[3:]).mean() < 0.2


@pytest.mark.parametrize("adjusted", [False, True])
def test_effects_are_those_of_least_squares(adjusted):
    g = np.random.default_rng(0)
    z = g.integers(2, size=(45, int(adjusted)))  # two values have no curves
    x = 1e3 * (g.normal(size=(45, 4)) + z.sum(axis=1, keepdims=True))
    y = 7 + z.sum(axis=1) - x[:, 0] / 1e3 + g.normal(size=45)
    covariates = z if adjusted else None
    numeric = gpudep.screen(x, y, covariates=covariates, rng=0)
    expected = [least_squares(y, column, z) for column in x.T]
    np.testing.assert_allclose(numeric[["effect", "linear_pvalue"]], expected)

    labels = np.where(y > np.median(y), "case", "control")
    two = gpudep.screen(x, labels, covariates=covariates, rng=0)
    expected = [least_squares(column, labels == "case", z) for column in x.T]
    np.testing.assert_allclose(two[["effect", "linear_pvalue"]], expected)
    assert two["direction"][0] == "control"


def test_several_labels_get_the_analysis_of_variance_and_the_highest_mean():
    g = np.random.default_rng(0)
    y = g.choice(list("abcd"), 90)
    x = g.normal(size=(90, 3)) + 2 * (y[:, None] == ["a", "c", "d"])
    table = gpudep.screen(x, y, rng=0)
    assert table["direction"].tolist() == ["a", "c", "d"]
    np.testing.assert_allclose(
        table["linear_pvalue"], stats.f_oneway(*(x[y == k] for k in "abcd"))[1]
    )
    assert table["effect"][1] == pytest.approx(x[y == "c", 1].mean() - x[y != "c", 1].mean())


def test_one_outlier_does_not_flip_the_direction_and_one_gap_costs_no_power():
    g = np.random.default_rng(0)
    x = g.normal(size=500)
    y = x + g.normal(size=500)
    both = gpudep.screen(np.c_[x, np.where(np.arange(500) == 3, np.nan, x)], y, test="hsic", rng=0)
    assert both["neg_log10_p"][1] == pytest.approx(both["neg_log10_p"][0], rel=0.1)
    x[3], y[3] = 1e4, -1
    assert gpudep.screen(x, y, rng=0)["direction"][0] == 1


def test_an_effect_against_the_trend_between_strata_is_found_with_its_sign():
    g = np.random.default_rng(0)
    s = np.arange(400) % 2
    y = g.random(400) < np.where(s, 0.8, 0.2)
    row = gpudep.screen(3 * s - 0.7 * y + g.normal(size=400), y, strata=s, rng=0).iloc[0]
    assert row["pvalue"] < 1e-3
    assert not row["direction"]
    assert row["effect"] == pytest.approx(-0.7, abs=0.25)


def test_covariates_work_with_strata_units_and_groups():
    g = np.random.default_rng(0)
    donor = np.repeat(np.arange(80), 6)
    age, signal = g.normal(size=(2, 80))[:, donor]
    x = age[:, None] + g.normal(size=(480, 8))
    x[:, 0] += signal
    options = {"units": donor, "strata": donor % 2, "covariates": age, "fdr": 0.01, "rng": 0}
    table = gpudep.screen(x, 2 * age + signal, **options)
    assert table["significant"].tolist() == [True] + [False] * 7
    sets = gpudep.screen(x, 2 * age + signal, groups=np.arange(8) // 2, **options)
    assert sets["significant"].tolist() == [True, False, False, False]


def test_the_form_of_the_input_changes_nothing(confounded):
    anndata = pytest.importorskip("anndata")
    x, z, signal = confounded
    x = x[:, :20]
    expected = gpudep.screen(x, signal, covariates=z, rng=0)["neg_log10_p"].to_numpy()
    obs = z.rename(columns={"log_depth": "PC1"}).assign(y=signal).rename(index=str)
    cells = anndata.AnnData(sparse.csr_matrix(x), obs)
    for table in (
        gpudep.screen(cells, "y", covariates=["PC*", "site"], rng=0),
        gpudep.screen(cells, "y", covariates=obs[["PC1", "site"]][::-1], rng=0),
        gpudep.screen(
            x, signal, covariates={"a": 1e6 + 50 * z["log_depth"], "b": z["site"]}, rng=0
        ),
    ):
        np.testing.assert_allclose(table["neg_log10_p"], expected, rtol=0.05)
    by_name = gpudep.screen(cells, "y", covariates="depth", null=None)
    by_value = gpudep.screen(cells, "y", covariates=np.log1p(x.sum(axis=1)), null=None)
    pd.testing.assert_frame_equal(by_name, by_value)


def test_a_features_name_conditions_on_it():
    g = np.random.default_rng(0)
    lead = g.binomial(2, 0.4, N)
    linked = np.where(g.random(N) < 0.8, lead, g.binomial(2, 0.4, N))
    x, y = pd.DataFrame({"lead": lead, "linked": linked}), lead + g.normal(size=N)
    assert gpudep.screen(x, y, rng=0)["significant"].all()
    assert not gpudep.screen(x, y, covariates="lead", rng=0)["significant"].any()
    with pytest.raises(ValueError, match="Did you mean 'lead'"):
        gpudep.screen(x, y, covariates="Lead")


def test_collinear_covariates_are_left_out_with_a_note(confounded):
    x, z, signal = confounded
    table = gpudep.screen(x[:, :5], signal, covariates=z.assign(twice=2 * z["log_depth"], one=1))
    assert "'twice', 'one'" in table.attrs["notes"][0]
    expected = gpudep.screen(x[:, :5], signal, covariates=z, null=None)
    np.testing.assert_allclose(table["statistic"], expected["statistic"])


def test_samples_that_lack_a_covariate_are_dropped(confounded):
    x, z, signal = confounded
    table = gpudep.screen(
        x[:, :5], signal, covariates=z.mask(z.index.to_series() < 9, axis=0), rng=0
    )
    pd.testing.assert_frame_equal(
        table, gpudep.screen(x[9:, :5], signal[9:], covariates=z[9:], rng=0)
    )


def test_covariates_that_cannot_be_used_are_refused(confounded):
    x, z, signal = confounded
    label = z["site"] == "a"
    for y, options, message in (
        (signal, {"covariates": z.assign(copy=3 * signal)}, "determine y"),
        (label, {"covariates": z}, "determine y"),
        (signal, {"covariates": np.random.default_rng(0).normal(size=(N, 395))}, "too many"),
        (signal, {"covariates": [f"id{i}" for i in range(N)]}, "an ID"),
        (signal, {"covariates": z[:9].to_numpy()}, "same number of samples"),
        (signal, {"covariates": z, "test": "mgc"}, "cannot allow for covariates"),
    ):
        with pytest.raises(ValueError, match=message):
            gpudep.screen(x, y, **options)


def test_designs_that_mislead_are_warned_of():
    x = np.random.default_rng(0).normal(size=(40, 50))
    with pytest.warns(UserWarning, match="no p-value can be below 0.1, so nothing can be"):
        table = gpudep.screen(x[:6] + 99 * (np.arange(6) < 3)[:, None], np.arange(6) < 3, rng=0)
    assert table["pvalue"].min() == pytest.approx(0.1)
    with pytest.warns(UserWarning, match="whole numbers 0 to 3"):
        gpudep.screen(x, np.arange(40) % 4, rng=0)
    with warnings.catch_warnings(action="error"):
        gpudep.screen(x, np.arange(40) % 2, rng=0)


@pytest.mark.parametrize("y", [[True, False], ["a", "b", "c"], [0.5, 2.0, 3.0], [(1, 2), (3, 4)]])
def test_the_table_can_be_written_to_h5ad(y, tmp_path):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(np.random.default_rng(0).poisson(np.arange(4), (60, 4)).astype(float))
    table = gpudep.screen(cells, y * (60 // len(y)), rng=0)
    cells.uns["screen"] = table
    cells.var = cells.var.join(table)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    np.testing.assert_array_equal(
        anndata.read_h5ad(tmp_path / "cells.h5ad").var["pvalue"], table["pvalue"]
    )


def test_the_plain_array_code_gives_the_same_table(confounded):
    x, z, signal = confounded
    x = x[:, 3:9].copy()
    x[::9, 1::2] = np.nan
    expected = gpudep.screen(x, signal, covariates=z, rng=0)
    with gpudep.array_api_only():
        pd.testing.assert_frame_equal(gpudep.screen(x, signal, covariates=z, rng=0), expected)


def test_float32_changes_no_count_of_permutations(monkeypatch):
    g = np.random.default_rng(0)
    x, z = g.poisson(0.1, (90, 40)), g.integers(2, size=90)  # many permutations tie
    options = {"covariates": z + g.integers(2, size=90), "null": "permutation", "rng": 0}
    table = gpudep.screen(x, z + x[:, 0] > 0, **options)
    monkeypatch.setattr("gpudep.screening.engine.regressed.FLOAT32_ERROR", np.inf)
    assert table.equals(gpudep.screen(x, z + x[:, 0] > 0, **options))


def test_with_gaps_two_labels_get_the_t_test_of_the_complete_pairs():
    y = np.arange(30) % 3 == 0
    x = np.random.default_rng(0).normal(y)
    x[:11] = np.nan
    found = gpudep.screen(x[:, None], y, rng=0).iloc[0]
    expected = stats.linregress(x[11:], y[11:])
    assert found["linear_pvalue"] == pytest.approx(expected.pvalue)


def test_many_covariates_leave_the_null_statistic_centred():
    g = np.random.default_rng(0)
    z = g.integers(2, size=(60, 15))
    y = z.sum(axis=1) + g.normal(size=60)
    statistics = gpudep.screen(g.poisson(1, (60, 1000)), y, covariates=z, null=None)["statistic"]
    assert abs(statistics.mean()) < 3 * statistics.sem()

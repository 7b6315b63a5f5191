import math

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import gpudep


@pytest.fixture
def sample():
    g = np.random.default_rng(2)
    labels = g.choice(["control", "same", "shifted", "wide"], 400, p=[0.4, 0.2, 0.2, 0.2])
    x = g.normal(size=(400, 6))
    x[labels == "shifted"] += 0.5
    x[labels == "wide"] *= 1.8
    return x, labels


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_distances_follow_the_definition(sample, metric, device):
    x, labels = 1e3 * sample[0], sample[1]
    matrix = gpudep.energy_distances(x, labels, metric=metric, device=device)
    table = gpudep.energy_distances(x, labels, metric=metric, reference="control", device=device)
    for name in ("same", "shifted", "wide"):
        a, b = x[labels == name], x[labels == "control"]
        within = pdist(a, metric).mean() + pdist(b, metric).mean()
        expected = pytest.approx(2 * cdist(a, b, metric).mean() - within)
        assert matrix.loc[name, "control"] == matrix.loc["control", name] == expected
        assert table.loc[name, "distance"] == expected
    assert not np.diag(matrix).any()


def test_shifts_and_spreads_are_found_with_about_the_permutation_pvalue(sample):
    x, labels = sample
    table = gpudep.energy_distances(x, labels, reference="control", rng=0)
    assert list(table.index[table["significant"]]) == ["shifted", "wide"]
    pair = x[labels == "same"], x[labels == "control"]
    exact = gpudep.ksample(*pair, null="permutation", rng=0).pvalue
    assert table.loc["same", "pvalue"] == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize("design", ["covariates", "strata", "units"])
def test_the_design_removes_a_false_difference(design):
    g = np.random.default_rng(3)
    blocks = np.repeat(np.arange(30), 20)
    level = g.normal(size=30)[blocks]
    labels = blocks % 3 if design == "units" else (level + g.normal(size=600) > 0).astype(int)
    x = g.normal(size=(600, 3)) + 2 * level[:, None]
    given = {design: level if design == "covariates" else blocks}
    assert gpudep.energy_distances(x, labels, reference=0, rng=0)["significant"].any()
    assert not gpudep.energy_distances(x, labels, reference=0, rng=0, **given)["significant"].any()


def test_an_anndata_gives_its_principal_components_in_the_categories_order(sample):
    x, labels = sample
    order = ["wide", "control", "shifted", "same"]
    obs = pd.DataFrame({"guide": pd.Categorical(labels, order)}).rename(index=str)
    cells = anndata.AnnData(obs=obs, obsm={"X_pca": x})
    expected = gpudep.energy_distances(x, labels).loc[order, order]
    pd.testing.assert_frame_equal(gpudep.energy_distances(cells, "guide"), expected)


def test_a_group_of_one_has_no_distance(sample):
    x, labels = sample
    labels[0] = "lone"
    assert gpudep.energy_distances(x, labels).isna().sum()["control"] == 1
    with pytest.warns(UserWarning, match="'lone' cannot be tested"):
        row = gpudep.energy_distances(x, labels, reference="control").loc["lone"]
    assert np.isnan(row["distance"]) and not row["significant"]


def test_bad_input_names_its_cause(sample):
    x, labels = sample
    with pytest.raises(ValueError, match="need a reference"):
        gpudep.energy_distances(x, labels, strata=np.arange(400) % 2)
    x[17, 2] = np.nan
    with pytest.raises(ValueError, match="row 17"):
        gpudep.energy_distances(x, labels)


def test_a_shift_in_wide_data_is_found_and_strong_hits_pass_the_resamples_reach():
    g = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [200, 30, 30])
    x = g.normal(size=(260, 400))
    x[labels == 1] += 0.08
    x[labels == 2] += 0.5
    pvalues = gpudep.energy_distances(x, labels, reference=0, rng=0)["pvalue"]
    exact = gpudep.dcor(x[:230], labels[:230] == 1, null="permutation", rng=0).pvalue
    assert pvalues[1] == pytest.approx(exact, rel=0.5) and pvalues[2] < 1e-8


def test_distances_from_a_reference_are_its_row_of_the_matrix(monkeypatch):
    monkeypatch.setattr("gpudep.screening.groups.energy.SMALLEST_BATCH", 1)
    g = np.random.default_rng(1)
    x, labels = g.normal(size=(200, 3)), g.integers(12, size=200)
    found = gpudep.energy_distances(x, labels, reference=5, rng=0)["distance"]
    np.testing.assert_allclose(found, gpudep.energy_distances(x, labels)[5].drop(5))


def test_a_warning_points_at_the_caller(sample):
    x, labels = sample
    labels[0] = "lone"
    for function in (gpudep.energy_distances, gpudep.markers):
        with pytest.warns(UserWarning, match="cannot be tested") as caught:
            function(x, labels, reference="control")
        assert caught[0].filename == __file__


def test_equal_groups_can_trade_places_so_no_pvalue_is_below_two_over_the_arrangements():
    g = np.random.default_rng(0)
    labels = np.arange(20) < 10
    for _ in range(5):
        x = g.normal(size=(20, 2)) + 100 * labels[:, None]
        table = gpudep.energy_distances(x, labels, reference=False, covariates=g.random(20), rng=0)
        assert table["pvalue"].item() * math.comb(20, 10) > 2 - 1e-9

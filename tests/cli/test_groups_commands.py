import anndata
import numpy as np
import pandas as pd
import pytest

import gpudep

FILES = "genes.tsv --metadata samples.csv --y cluster"


@pytest.fixture
def cells(tmp_path):
    g = np.random.default_rng(0)
    obs = pd.DataFrame({"guide": np.resize(["none", "a", "b"], 120), "age": g.normal(size=120)})
    counts = g.poisson(np.where(obs["guide"] == "a", 3, 1)[:, None], (120, 100))
    data = anndata.AnnData(counts, obs=obs.rename(index=str), obsm={"X_pca": counts[:, :5] / 2})
    data.write_h5ad(tmp_path / "cells.h5ad")
    return data


def test_markers_writes_the_functions_table(run, study):
    genes, samples = study
    done = run(f"markers {FILES} --reference 0 --covariates age --strata batch --out m.csv")
    assert "3 groups against 0" in done.out and "marker" in done.out
    design = {"covariates": samples["age"], "strata": samples["batch"], "rng": 0}
    expected = gpudep.markers(genes, samples["cluster"], reference=0, **design)
    written = pd.read_csv("m.csv")
    assert written["feature"].tolist() == expected["feature"].tolist()
    np.testing.assert_allclose(written["pvalue"], expected["pvalue"], rtol=1e-6)


@pytest.mark.parametrize(("option", "adjusted"), [("", True), ("--covariates none", False)])
def test_markers_adjusts_counts_for_depth_unless_told_not_to(run, cells, option, adjusted):
    done = run(f"markers cells.h5ad --y guide --out m.csv {option}")
    assert ("Adjusted for depth" in done.out) == adjusted
    assert (pd.read_csv("m.csv")["significant"].sum() < 5) == adjusted


@pytest.mark.parametrize("key", [None, "X"])
def test_distances_writes_the_matrix_of_the_chosen_embedding(run, cells, key):
    run("distances cells.h5ad --y guide --out d.csv", *(["--use-rep", key] if key else []))
    expected = gpudep.energy_distances(cells, "guide", use_rep=key)
    written = pd.read_csv("d.csv", index_col=0)
    np.testing.assert_allclose(written.loc[expected.index, expected.columns], expected)


def test_distances_tests_against_a_reference(run, cells):
    run("distances cells.h5ad --y guide --reference none --covariates age --out d.csv")
    expected = gpudep.energy_distances(cells, "guide", reference="none", covariates="age", rng=0)
    np.testing.assert_allclose(pd.read_csv("d.csv")["pvalue"], expected["pvalue"], rtol=1e-6)


def test_distances_keeps_covariates_of_one_name_from_two_files(run, cells):
    columns = {"a": cells.obs["age"], "b": cells.obs["age"].to_numpy()[::-1] ** 2}
    for name, values in columns.items():
        pd.DataFrame({"id": cells.obs_names, "PC1": values}).to_csv(f"{name}.csv", index=False)
    run("distances cells.h5ad --y guide --reference none --covariates a.csv b.csv --out d.csv")
    design = {"reference": "none", "covariates": pd.DataFrame(columns), "rng": 0}
    expected = gpudep.energy_distances(cells, "guide", **design)
    np.testing.assert_allclose(pd.read_csv("d.csv")["pvalue"], expected["pvalue"], rtol=1e-6)


@pytest.mark.parametrize("command", ["markers", "distances"])
def test_mistakes_are_named(run, study, command):
    assert "no group '9'" in run(f"{command} {FILES} --reference 9 --out o.csv").err
    assert "is an input" in run(f"{command} {FILES} --out samples.csv").err

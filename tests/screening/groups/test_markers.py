import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import gpudep
from gpudep.screening.groups import markers as module

SHARED = ["statistic", "pvalue", "n", "nonzero", "effect", "linear_pvalue"]


@pytest.fixture(scope="module")
def cells():
    """Group b is sequenced twice as deeply. g0 is higher in a, and g1 is lower in c."""
    g = np.random.default_rng(0)
    labels = np.resize(["c", "a", "b"], 300)
    rates = g.lognormal(0, 0.3, (300, 1)) * np.where(labels == "b", 2, 1)[:, None] * np.ones(120)
    rates[labels == "a", 0] *= 4
    rates[labels == "c", 1] /= 8
    rates[:, 2] = 0
    obs = pd.DataFrame(
        {"kind": labels, "age": g.normal(size=300), "batch": g.integers(2, size=300)}
    )
    counts = sparse.csr_matrix(g.poisson(rates).astype(np.float32))
    var = pd.DataFrame(index=[f"g{i}" for i in range(120)])
    return anndata.AnnData(counts, obs=obs.rename(index=str), var=var)


def rows_of(table, group):
    return table[table["group"] == group].set_index("feature")


def hits(table):
    found = table[table["significant"]]
    return list(zip(found["group"], found["feature"], found["direction"], strict=True))


@pytest.mark.parametrize("reference", [None, "c"])
@pytest.mark.parametrize(
    "design", [{}, {"covariates": "age"}, {"strata": "batch"}, {"test": "hsic"}], ids=str
)
def test_a_groups_rows_are_the_screen_of_that_group(cells, reference, design, device):
    cells = cells[:, :12].copy()
    table = gpudep.markers(cells, "kind", reference=reference, rng=0, device=device, **design)
    some = cells if reference is None else cells[cells.obs["kind"] != "b"].copy()
    expected = gpudep.screen(some, some.obs["kind"] == "a", rng=0, **design)
    found = rows_of(table, "a").loc[expected.index]
    pd.testing.assert_frame_equal(found[SHARED], expected[SHARED], rtol=1e-6)
    assert list(table["group"].unique()) == ["a", "b", "c"][: 2 if reference else 3]


def test_samples_without_a_label_are_as_if_absent(cells):
    labels = cells.obs["kind"].where(np.arange(300) % 7 > 0)
    kept = labels.notna().to_numpy()
    x = cells.X[:, :6].toarray()
    for function in (gpudep.markers, gpudep.energy_distances):
        expected = function(x[kept], labels[kept], reference="c", rng=0)
        pd.testing.assert_frame_equal(function(x, labels, reference="c", rng=0), expected)


def test_counts_are_adjusted_for_depth_unless_told_otherwise(cells):
    table = gpudep.markers(cells, "kind", reference="b", covariates="age", rng=0)
    assert hits(table) == [("a", "g0", 1), ("c", "g1", -1)]
    assert "depth" in table.attrs["notes"][0]
    assert len(hits(gpudep.markers(cells, "kind", reference="b", depth=False, rng=0))) > 200
    (note,) = gpudep.markers(cells.X.log1p(), cells.obs["kind"], rng=0).attrs["notes"]
    assert "log(1 + x)" in note


def test_the_false_discovery_rate_is_over_the_whole_table(cells):
    tested = gpudep.markers(cells, "kind", rng=0).dropna(subset="pvalue")
    np.testing.assert_allclose(tested["qvalue"], stats.false_discovery_control(tested["pvalue"]))


def test_fold_changes_and_shares_follow_their_definitions(cells):
    counts, inside = cells.X.toarray().astype(float), (cells.obs["kind"] == "a").to_numpy()
    only = gpudep.Filters(features=["g0", "g2", "g7"])  # depth is still that of all features
    table = rows_of(gpudep.markers(cells, "kind", filters=only), "a").loc[["g0", "g2", "g7"]]
    shares = [
        side.sum(0) / side.sum() + 1 / counts.sum() for side in (counts[inside], counts[~inside])
    ]
    np.testing.assert_allclose(table["log2_fold_change"], np.log2(shares[0] / shares[1])[[0, 2, 7]])

    logs = np.log1p(counts[:, :2])
    logs[:7, 0] = np.nan
    row = rows_of(gpudep.markers(logs, inside), True).loc[0]
    own, other = logs[7:, 0][inside[7:]], logs[7:, 0][~inside[7:]]
    assert row["log2_fold_change"] == pytest.approx(
        np.log2(np.expm1(own.mean()) / np.expm1(other.mean()))
    )
    assert row["share_nonzero"] == pytest.approx((own > 0).mean())
    assert row["share_nonzero_other"] == pytest.approx((other > 0).mean())

    for unknown in (logs + 5, logs - 0.1):  # as from a microarray, and scaled
        table = gpudep.markers(unknown, inside)
        assert table["log2_fold_change"].isna().all()
        assert "no fold changes" in table.attrs["notes"][0]


def test_units_are_the_sample():
    g = np.random.default_rng(1)
    donors = np.repeat(np.arange(36), 10)
    labels = donors % 3
    x = g.normal(size=(360, 5)) + g.normal(size=(36, 5))[donors]
    x[labels == 2, 0] += 4
    table = gpudep.markers(x, labels, reference=0, units=donors, rng=0)
    assert hits(table) == [(2, 0, 1)]
    kept = labels != 1
    expected = gpudep.screen(x[kept], labels[kept] == 2, units=donors[kept], rng=0)
    np.testing.assert_allclose(rows_of(table, 2).sort_index()["pvalue"], expected["pvalue"])


def test_passes_threads_and_a_cluster_give_one_table(cells, monkeypatch, local_cluster):
    expected = gpudep.markers(cells, "kind", rng=0, workers=1)
    monkeypatch.setattr(module, "MOST_SAMPLES", 600)
    pd.testing.assert_frame_equal(gpudep.markers(cells, "kind", rng=0, workers=2), expected)
    found = gpudep.markers(cells, "kind", rng=0, client=local_cluster(1))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("names", [["a", "b", "c"], ["CD4+/CD25+", "b", "c"], [0, 1, 10]], ids=str)
def test_the_stored_result_has_scanpys_layout_and_survives_h5ad(cells, names, tmp_path):
    cells = cells.copy()
    cells.obs["kind"] = cells.obs["kind"].map(dict(zip("abc", names, strict=True)))
    table = gpudep.markers(cells, "kind", key_added="markers", rng=0)
    cells.uns["table"] = table
    cells.write_h5ad(tmp_path / "cells.h5ad")
    back = anndata.read_h5ad(tmp_path / "cells.h5ad")
    stored, first, last = back.uns["markers"], str(names[0]), str(names[2])
    assert set(stored["names"].dtype.names) == set(back.obs["kind"].cat.categories)
    assert stored["names"][first][0] == "g0" and stored["names"][last][-1] == "g1"
    assert stored["pvals_adj"][first][0] == rows_of(table, names[0]).loc["g0", "qvalue"]
    assert stored["params"]["groupby"] == "kind"


def test_scanpy_reads_and_draws_the_stored_result(cells):
    scanpy = pytest.importorskip("scanpy")
    cells = cells.copy()
    table = gpudep.markers(cells, "kind", key_added="rank_genes_groups", rng=0)
    read = scanpy.get.rank_genes_groups_df(cells, "a").set_index("names")
    own = rows_of(table, "a").loc[read.index]
    np.testing.assert_allclose(read["logfoldchanges"], own["log2_fold_change"])
    np.testing.assert_allclose(read["pct_nz_group"], own["share_nonzero"])
    dots = scanpy.pl.rank_genes_groups_dotplot(cells, n_genes=1, dendrogram=False, return_fig=True)
    assert dots.var_names[0] == "g0"


def test_a_group_that_cannot_be_tested_is_named_and_the_others_go_on(cells):
    labels = np.where(np.arange(300) == 0, "lone", cells.obs["kind"])
    with pytest.warns(UserWarning, match="'lone' cannot be tested: there are too few"):
        table = gpudep.markers(cells[:, :5].X, labels)
    assert list(table["group"].unique()) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("age", {}, "300 different values"),
        (["kind", "batch"], {}, "one column"),
        ("kind", {"reference": "A"}, "no group 'A'"),
        ("kind", {"covariates": "kind"}, "covariates determine the group"),
        ("kind", {"strata": "kind"}, "constant within every stratum"),
        (np.arange(300) % 2, {"key_added": "m"}, "name of its obs column"),
    ],
)
def test_bad_input_names_its_cause(cells, labels, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpudep.markers(cells, labels, **options)


def test_crispr_targets_lower_their_own_genes(shared_data):
    cells = anndata.read_h5ad(shared_data / "papalexi_crispr" / "cells.h5ad")
    measured = sorted(set(cells.obs["target"]) & set(cells.var_names))
    table = gpudep.markers(
        cells[cells.obs["target"].isin([*measured, "non-targeting"])].copy(),
        "target",
        reference="non-targeting",
        strata="replicate",
        filters=gpudep.Filters(features=measured),
        rng=0,
    )
    own = table[table["group"].astype(str) == table["feature"]]
    assert len(own) == 9 and own["significant"].all() and (own["direction"] == -1).all()

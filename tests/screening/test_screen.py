import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import gpudep
from gpudep.screening import rounds, shards
from gpudep.screening.engine.exact import Exact
from tests.conftest import forcing

N = 120


def take_singly(monkeypatch):
    """Make every statistic come from the two-variable code."""

    def unknown(self, x, index):
        return np.full((len(x.bandwidths), len(index)), np.nan)

    monkeypatch.setattr(Exact, "correlations", unknown)


@pytest.fixture(scope="module")
def data():
    """Counts, skewed and signed values, with and without gaps. The first four follow the labels."""
    g = np.random.default_rng(0)
    codes = g.integers(3, size=N)
    x = np.c_[g.poisson(0.3, (N, 4)), g.lognormal(size=(N, 3)), g.normal(size=(N, 3))]
    x[:, [0, 1, 4, 7]] += g.poisson(1.5, (N, 4)) * (codes == 1)[:, None]
    x = x[:, [0, 1, 4, 7, 2, 3, 5, 6, 8, 9]]
    x[:, 9] *= g.random(N) < 0.2
    x[:, 1::2][g.random((N, 5)) < 0.15] = np.nan
    numbers = (codes == 1) + g.normal(size=N) / 2
    ys = {"labels": np.array(list("abc"))[codes], "numbers": numbers}
    return x, ys | {"columns": np.c_[numbers, g.normal(size=N)]}


@pytest.mark.parametrize("kind", ["labels", "numbers", "columns"])
@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
@pytest.mark.parametrize("strata", [None, np.sqrt(np.arange(N) / 4).astype(int), np.arange(N) // 2])
def test_statistics_are_those_of_the_complete_pairs(data, test, kind, strata, device):
    x, y, options = data[0], data[1][kind], {"null": None, "strata": strata}
    table = gpudep.screen(x, y, test=test, device=device, **options)
    each = [getattr(gpudep, test)(column, y, nan_policy="omit", **options) for column in x.T]
    np.testing.assert_allclose(table["statistic"], [r.statistic for r in each], atol=1e-12)
    assert table["n"].tolist() == [r.n for r in each]
    assert table["nonzero"].tolist() == (np.nan_to_num(x) != 0).sum(axis=0).tolist()
    assert "pvalue" not in table
    if test == "mgc":
        scales = list(zip(table["scale_x"], table["scale_y"], strict=True))
        assert scales == [r.optimal_scale for r in each]


@pytest.mark.parametrize("far", [[1e9], [1e9, -1e9]])
def test_far_samples_in_a_y_of_several_columns_hide_no_hit(data, far, device):
    x, y = data[0], data[1]["columns"].copy()
    y[: len(far), 1] = far
    table = gpudep.screen(x, y, rng=0, device=device)
    each = [gpudep.dcor(column, y, null=None, nan_policy="omit").statistic for column in x.T]
    np.testing.assert_allclose(table["statistic"], each, atol=1e-5)
    assert table["significant"][:3].all()


@pytest.mark.parametrize("kind", ["labels", "numbers", "columns"])
@pytest.mark.parametrize("test", ["dcor", "hsic"])
@pytest.mark.parametrize("by_unit", [False, True])
def test_blocks_count_the_same_exceedances_as_features_taken_singly(
    data, kind, test, by_unit, monkeypatch
):
    x, y, options = data[0][:, ::2], data[1][kind], {"strata": np.arange(N) % 3}
    if by_unit:
        units = np.sqrt(9 * np.arange(N)).astype(int)  # of 1 to 7 samples
        x, y = x[units] + data[0][:, 1::2] * [0, 0, 1, 1, 1], y[units]
        x[:, :4], options = np.nan_to_num(x[:, :4]), {"units": units, "strata": units % 2}
    blocked = gpudep.screen(x, y, test=test, null="permutation", rng=1, **options)
    take_singly(monkeypatch)
    singly = gpudep.screen(x, y, test=test, null="permutation", rng=1, **options)
    pd.testing.assert_frame_equal(blocked, singly)


@pytest.mark.parametrize("kind", ["labels", "numbers"])
@pytest.mark.parametrize("test", ["dcor", "hsic"])
@pytest.mark.parametrize("units", [None, np.arange(N) // 3 * 3])
def test_the_table_does_not_depend_on_how_work_is_split(
    data, kind, test, units, device, monkeypatch
):
    x, y = (data[0], data[1][kind]) if units is None else (data[0][units], data[1][kind][units])
    options = {"test": test, "units": units, "rng": 3}
    expected = gpudep.screen(x, y, workers=1, **options)
    monkeypatch.setattr(shards, "BLOCK_BYTES", 3 * 8 * N)
    for features in (x, sparse.csr_array(x)):
        table = gpudep.screen(features, y, workers=3, device=device, **options)
        pd.testing.assert_frame_equal(table, expected, rtol=1e-4)
        alone = gpudep.screen(features, y, workers=1, device=device, **options)
        pd.testing.assert_frame_equal(table, alone, check_exact=True)


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
@pytest.mark.parametrize(("test", "kind"), [("hsic", "labels"), ("dcor", "numbers")])
def test_every_body_counts_the_same_exceedances(data, test, kind, backend):
    x, y = data[0][:40, [5, 8]], data[1][kind][:40]
    options = {"test": test, "null": "permutation", "fdr": 1e-3, "rng": 0}
    table = gpudep.screen(x, y, **options)
    with forcing(None):
        pd.testing.assert_frame_equal(table, gpudep.screen(x, y, **options))


@pytest.mark.cuda
def test_cupy_arrays_and_cupyx_matrices_give_the_host_table(data):
    import cupy
    import cupyx.scipy.sparse

    x, y = data[0], data[1]["numbers"]
    for features in (cupy.asarray(x), cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(x))):
        table = gpudep.screen(features, cupy.asarray(y), rng=3)
        pd.testing.assert_frame_equal(table, gpudep.screen(x, y, rng=3), check_exact=True)


def test_significance_is_benjamini_hochberg_on_the_bounds(data):
    table = gpudep.screen(data[0], data[1]["labels"], null="permutation", fdr=0.01, rng=0)
    assert table["significant"].tolist() == [True] * 4 + [False] * 6
    bounded = stats.false_discovery_control(table["pvalue_bound"]) <= 0.01
    assert table["significant"].tolist() == bounded.tolist() == (table["qvalue"] <= 0.01).tolist()
    np.testing.assert_allclose(table["qvalue"], stats.false_discovery_control(table["pvalue"]))
    np.testing.assert_allclose(table["neg_log10_p"], -np.log10(table["pvalue"]), atol=1e-12)
    assert (table["pvalue"][4:] == table["pvalue_bound"][4:]).all()
    assert (table["pvalue"][:4] < table["pvalue_bound"][:4] / 10).all()
    assert table["direction"][:4].tolist() == ["b"] * 4


@pytest.mark.parametrize("two_valued", [False, True])
def test_direction_is_the_sign_of_the_covariance(data, two_valued):
    x, y = data[0], np.sign(data[1]["numbers"]) if two_valued else data[1]["numbers"]
    statistic = gpudep.screen(x, y, null=None)["statistic"][0]
    assert statistic == pytest.approx(gpudep.dcor(x[:, 0], y, null=None).statistic)
    signs = np.sign(pd.DataFrame(x).corrwith(pd.Series(y))).tolist()
    for test in ("dcor", "hsic"):
        assert gpudep.screen(x, y, test=test, null=None)["direction"].tolist() == signs


def test_the_logarithm_does_not_underflow():
    y = np.arange(6000) % 2 == 0
    row = gpudep.screen(y + np.random.default_rng(0).normal(size=6000) / 9, y, rng=0).iloc[0]
    assert row["pvalue"] == 0
    assert 1000 < row["neg_log10_p"] < 6000 * np.log10(2) + 30


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_untestable_features_say_why_and_do_not_count(xy, test):
    x, y = xy
    few, lone = np.where(np.arange(50) < 3, x, np.nan), np.arange(50) == 7
    features = np.c_[x, np.ones(50), few, np.full(50, np.inf), lone]
    table = gpudep.screen(features, y, test=test, rng=0)
    reasons = ["tested", "constant", "too few values", "too few values", "tested"]
    assert table["status"].tolist() == reasons
    assert table.iloc[1:4][["statistic", "pvalue", "qvalue"]].isna().all(axis=None)
    assert table["significant"].tolist() == [True] + [False] * 4
    assert table.loc[4, ["statistic", "pvalue"]].tolist() == [0, 1]
    assert table["qvalue"][0] == pytest.approx(2 * table["pvalue"][0])


def test_offsets_scales_outliers_and_narrow_types_change_nothing(xy):
    x, y = xy
    far = np.where(x == x.max(), 1e12, x)
    for other in (y, y * 1e150, y + 1e9, np.where(y == y.min(), -1e12, y)):
        table = gpudep.screen(np.c_[x, x + 1e9, x * 1e-150, far], other, null=None)
        np.testing.assert_allclose(table["statistic"], 0.3362303, atol=1e-6)
    narrow = (50 * x).astype(np.int8)
    found = gpudep.screen(narrow, y, null=None)["statistic"][0]
    assert found == pytest.approx(gpudep.dcor(narrow.astype(float), y, null=None).statistic)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_genotypes_in_memory_give_what_other_numbers_do(dtype):
    g = np.random.default_rng(0)
    x, y = g.binomial(2, [0.05, 0.5, 0.9], (N + 1, 3)).astype(dtype), g.normal(size=N + 1)
    if dtype == np.float32:
        x[::7, 1] = np.nan
    packed, halved = (gpudep.screen(values, y, null=None) for values in (x, x / 2))
    pd.testing.assert_frame_equal(packed, halved.assign(effect=halved["effect"] / 2))


def test_a_constant_phenotype_gives_pvalues_of_one(xy):
    for y in (np.ones(50), ["a"] * 50):
        table = gpudep.screen(xy[0], y, rng=0)
        assert table.loc[0, ["statistic", "pvalue"]].tolist() == [0, 1]


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_gaps_that_follow_y_leave_the_null_valid(test):
    g = np.random.default_rng(0)
    y, x = np.arange(60) < 20, g.poisson(0.5, (60, 1500 if test == "dcor" else 150)).astype(float)
    x[g.random(x.shape) < np.where(y, 0.8, 0.05)[:, None]] = np.nan
    p = gpudep.screen(x, y, test=test, rng=0)["pvalue_bound"].dropna()
    for level in (0.05, 0.3):
        assert (p <= level).sum() <= stats.binom.ppf(0.999, len(p), level)
    assert (p <= 0.3).mean() > 0.15


def test_strata_and_units_remove_what_groups_explain():
    g = np.random.default_rng(0)
    group = np.repeat(np.arange(12), 15)
    x = g.normal(size=(12, 20))[group] + g.normal(size=(180, 20))
    for y, design in ((group + g.normal(size=180), "strata"), (group < 6, "units")):
        assert gpudep.screen(x, y, rng=0)["significant"].sum() > 5
        x[:, 0] = 9 * (y - group if design == "strata" else y) + g.normal(size=180)
        table = gpudep.screen(x, y, fdr=0.07, rng=0, **{design: group})
        assert np.flatnonzero(table["significant"]).tolist() == [0]
    assert table["pvalue"][0] >= 2 / 924 / 3  # two of the 924 ways to choose six units


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_a_tail_method_decides_what_permutation_cannot_reach(data, test, monkeypatch):
    monkeypatch.setattr(rounds, "MOST_RESAMPLES", 512)
    x, y = data[0][:, [0, 4, 6]], data[1]["labels"]
    table = gpudep.screen(x, y, test=test, null="permutation", fdr=1e-4, rng=0)
    assert table["status"].tolist() == ["decided by tail method", "tested", "tested"]
    assert table["significant"].tolist() == [True, False, False]


def test_groups_are_tested_jointly(data):
    x, y = pd.DataFrame(data[0], columns=list("abcdefghij")), data[1]["labels"]
    groups = {"up": ["a", "b", "unknown"], "flat": ["e", "g"], "none": ["unknown"]}
    table = gpudep.screen(x, y, groups=groups, rng=0)
    joint = gpudep.dcor(x[["a", "b"]], y, null=None, nan_policy="omit")
    assert table["statistic"]["up"] == pytest.approx(joint.statistic)
    assert table["significant"].tolist() == [True, False, False]
    assert table["n_features"].tolist() == [2, 2, 0]
    assert table["status"]["none"] == "no features"
    by_label = gpudep.screen(x, y, groups=["up", "up"] + [None] * 8, null=None)
    assert by_label["statistic"].to_dict() == {"up": pytest.approx(joint.statistic)}


def test_a_group_whose_metric_is_undefined_is_named(xy):
    x = np.c_[xy[0], xy[1], 2 * xy[0]]
    with pytest.raises(ValueError, match="group 'twins' are linearly dependent"):
        gpudep.screen(x, xy[1], groups={"fine": [0, 1], "twins": [0, 2]}, metric="mahalanobis")


def test_pandas_rows_are_matched_by_index_and_gaps_in_y_are_dropped(data):
    x = pd.DataFrame(data[0], index=[f"cell{i}" for i in range(N)])
    y = pd.Series(data[1]["labels"], x.index).mask(np.arange(N) < 9)
    table = gpudep.screen(x, y.iloc[::-1].astype("category"), rng=0)
    expected = gpudep.screen(data[0][9:], data[1]["labels"][9:], rng=0)
    pd.testing.assert_frame_equal(table, expected)


def test_anndata_columns_embeddings_and_layers_are_named(data):
    anndata = pytest.importorskip("anndata")
    x, ys = data
    obs = pd.DataFrame({"type": ys["labels"], "u": ys["columns"][:, 0], "v": ys["columns"][:, 1]})
    cells = anndata.AnnData(
        0 * x, obs.rename(index=str), obsm={"pcs": ys["columns"]}, layers={"counts": x}
    )
    standardised = stats.zscore(ys["columns"])
    for name, y in (("type", ys["labels"]), ("pcs", ys["columns"]), (["u", "v"], standardised)):
        found = gpudep.screen(cells, name, layer="counts", null=None)["statistic"]
        np.testing.assert_allclose(found, gpudep.screen(x, y, null=None)["statistic"])
    with pytest.raises(ValueError, match="Did you mean 'type'"):
        gpudep.screen(cells, "Type")


def test_the_shuffled_control_finds_nothing_and_keeps_strata(data):
    x, y = data[0], data[1]["labels"]
    assert not gpudep.shuffled_control(x, y, rng=0)["significant"].any()
    # One stratum holds only "b", so a feature that is constant outside it has nothing to find.
    within_b = np.where(y == "b", data[1]["numbers"], 0)
    kept = gpudep.shuffled_control(within_b, y, strata=y == "b", rng=0)
    assert kept.loc[0, ["statistic", "pvalue"]].tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.ones(9)}, r"\(120, 10\) and \(9,\)"),
        ({"y": np.full(N, np.nan)}, "at least 4 samples"),
        ({"fdr": 5}, "between 0 and 1"),
        ({"test": "t"}, "test must be one of"),
        ({"null": "chi2"}, "null must be one of"),
        ({"metric": "precomputed"}, "takes values"),
        ({"groups": {"set": ["unknown"]}}, "none of the features"),
        ({"strata": np.arange(N)}, "continuous"),
        ({"y": [1, "a"] * 60}, r'metric=\("euclidean", "discrete"\)'),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        gpudep.screen(data[0], **{"y": data[1]["labels"], **options})


@pytest.mark.filterwarnings("ignore:::anndata")  # the file is in an old format
def test_blood_cell_genes_match_energy(shared_data):
    anndata = pytest.importorskip("anndata")
    folder = shared_data / "pbmc68k_reduced"
    cells = anndata.read_h5ad(folder / "10x_pbmc68k_reduced.h5ad")
    expected = pd.read_csv(folder / "expected_bcdcor.csv", index_col=0)
    for column, name in zip(expected, ("bulk_labels", "S_score", "X_pca"), strict=True):
        found = gpudep.screen(cells, name, use_raw=True, null=None)["statistic"]
        np.testing.assert_allclose(found, expected[column], atol=1e-8)


def test_reference_values_of_the_10x_and_plink_sets(shared_data):
    from gpudep.io import read_features

    genes = read_features(shared_data / "pbmc4k_10x")
    cells = pd.read_csv(shared_data / "pbmc4k_10x" / "cell_metadata.csv", index_col=0)
    table = gpudep.screen(genes, cells["Annotation"], null=None)
    assert table["statistic"]["NKG7"] == pytest.approx(0.18523098, abs=1e-8)
    assert (table["status"] == "constant").sum() == 15_326

    snps = read_features(shared_data / "plink_t1d" / "t1d.bed")
    people = pd.read_csv(shared_data / "plink_t1d" / "phenotypes.csv", dtype=str, index_col=0)
    table = gpudep.screen(snps, people["cc"].rename(index=str), rng=0)
    assert (table["n"] == 0).sum() == 45
    assert (table["status"] == "constant").sum() == 1245
    assert not table["significant"].any()


@pytest.mark.parametrize("n", [301, 4500])
def test_hsic_bandwidths_are_the_medians_over_pairs(n):
    g = np.random.default_rng(0)
    x, y = g.poisson([0.02, 0.4, 3, 20], (n, 4)) ** 1.5, g.random(n) < 0.5
    x = np.c_[x, g.standard_cauchy(n), np.zeros(n), x[:, 1]]
    x[:, 5][np.random.RandomState(0).permutation(n)[-3:]] = 1, 2, 5  # in none of the sampled pairs
    x[::31, 6] = np.nan
    each = [gpudep.hsic(column, y, null=None, nan_policy="omit").statistic for column in x.T]
    found = gpudep.screen(x, y, test="hsic", null=None)["statistic"]
    np.testing.assert_allclose(found, each, atol=1e-12)


def test_a_feature_that_lacks_one_of_two_far_phenotypes_keeps_its_statistic():
    g = np.random.default_rng(0)
    y = g.normal(size=50)
    x = y[:, None] + g.normal(size=(50, 2))
    y[:2], x[0, 0] = 1e9, np.nan
    expected = [gpudep.dcor(column, y, null=None, nan_policy="omit").statistic for column in x.T]
    assert expected[0] > 0.1
    np.testing.assert_allclose(gpudep.screen(x, y, null=None)["statistic"], expected, atol=1e-6)


@pytest.mark.parametrize("test", ["dcor", "hsic"])
@pytest.mark.parametrize("seed", range(30))
def test_outliers_among_few_samples_cost_no_digits(test, seed):
    g = np.random.default_rng(seed)
    n = g.choice([4, 4, 5, 8])
    values = g.poisson(1.5, (n, 8)) + g.normal(size=(n, 8)) * (g.random(8) < 0.5)
    far = g.choice([-1, 1], (n, 8)) * 10 ** g.uniform(3, 15, (n, 8))
    values = np.where(g.random((n, 8)) < 0.25, far, values) + 1e9 * (g.random(8) < 0.2)
    x, y = values[:, 2:], [values[:, 0], values[:, :2], np.arange(n) < 2][seed % 3]
    x[0, 0] = np.nan if n > 4 else 0
    units = np.arange(n).clip(max=4) if seed % 2 else None
    y = y if units is None else y[units]
    table = gpudep.screen(x, y, test=test, units=units, null=None).dropna(subset="statistic")
    options = {"units": units, "null": None, "nan_policy": "omit"}
    each = [getattr(gpudep, test)(x[:, i], y, **options) for i in table.index]
    np.testing.assert_allclose(table["statistic"], [r.statistic for r in each], atol=1e-7)


@pytest.mark.filterwarnings("ignore:This design")
def test_an_outlying_unit_of_one_sample_loses_no_ties(monkeypatch):
    g = np.random.default_rng(0)
    units = np.array([0, 1, 2, 3, 3, 4, 4, 5, 5])
    x, y = g.poisson(1, (9, 30)), np.array([3e4, 0.1, 0.1, 0.7, 0.1, 0.7])[units]
    table = gpudep.screen(x, y, units=units, null="permutation", rng=0)
    take_singly(monkeypatch)
    pd.testing.assert_frame_equal(
        table, gpudep.screen(x, y, units=units, null="permutation", rng=0)
    )


def test_xarray_strata_are_matched_to_y_by_their_coordinate(data):
    xr = pytest.importorskip("xarray")
    x, strata = data[0], np.arange(N) // 50
    y, named = (xr.DataArray(v, {"cell": np.arange(N)}) for v in (data[1]["numbers"], strata))
    expected = gpudep.screen(x, y.to_numpy(), strata=strata, rng=0)
    pd.testing.assert_frame_equal(gpudep.screen(x, y, strata=named[::-1], rng=0), expected)


@pytest.mark.parametrize("seed", range(4))
def test_permutations_lose_no_ties_to_an_outlier_in_a_feature(seed, monkeypatch):
    g = np.random.default_rng(seed)
    x, y = 0.3 * g.poisson(0.3, (12, 20)), g.normal(size=12) * (np.arange(12) % 2)
    x[0] = -(10 ** g.uniform(4, 15, 20))
    table = gpudep.screen(x, y, null="permutation", rng=0)
    take_singly(monkeypatch)
    pd.testing.assert_frame_equal(table, gpudep.screen(x, y, null="permutation", rng=0))


def test_the_formula_ranks_shuffles_of_one_feature_as_the_unbiased_statistic_does():
    g = np.random.default_rng(0)
    x = g.permuted(np.tile(g.binomial(2, 0.3, (N, 1)), 100), axis=0)
    table = gpudep.screen(x, g.choice(list("abc"), N, p=[0.6, 0.3, 0.1]), rng=0)
    by_formula = table[table["null"] == "chi2"].sort_values("statistic")
    assert len(by_formula) > 80 and (np.diff(by_formula["pvalue"]) < 1e-9).all()


def test_sequential_p_values_of_null_features_are_uniform():
    g = np.random.default_rng(0)
    table = gpudep.screen(g.normal(size=(60, 400)), g.normal(size=60), null="permutation", rng=0)
    for level in (0.2, 0.5, 0.8):
        assert np.mean(table["pvalue"] <= level) == pytest.approx(level, abs=0.07)

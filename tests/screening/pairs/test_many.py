import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpudep
from gpudep.features.matrix import InMemory
from gpudep.geometry.covariates.regression import Regression
from gpudep.screening.pairs import search as all_pairs
from gpudep.screening.pairs.exact_tails import chosen_for_tails
from gpudep.screening.pairs.products import PAIR


def pairs_in(table, second="phenotype"):
    return set(table.loc[table["significant"], ["feature", second]].itertuples(False, None))


def rate(x, y, level=0.05, **options):
    """Of the formula's p-values, over the level."""
    pvalues = gpudep.pairwise(x, y, fdr=0.05, rng=0, **options)["pvalue"]
    return np.mean(pvalues <= level) / level


@pytest.fixture
def no_tails(monkeypatch):
    monkeypatch.setattr("gpudep.planning.pairs.ERROR", np.inf)


@pytest.fixture(scope="module")
def planted():
    g = np.random.default_rng(0)
    x = g.binomial(2, 0.4, (300, 40)).astype(float)
    y = g.normal(size=(300, 12))
    y[:, 0] += 0.8 * x[:, 5]
    y[:, 1] += 1.2 * (x[:, 6] == 1)
    y[:, 2] *= 4 ** x[:, 7]
    return x, y


@pytest.mark.parametrize("test", ["dcor", "hsic"])
def test_hits_of_any_shape_and_each_phenotypes_best_are_listed(planted, test, device):
    table = gpudep.screen_many(*planted, test=test, fdr=0.01, rng=0, device=device)
    assert pairs_in(table) == {(5, 0), (6, 1), (7, 2)}
    assert sorted(table.loc[table["best"], "phenotype"]) == list(range(12))
    assert len(table) == 12 and table.attrs["n_tests"] == 480


def test_the_numbers_are_near_those_of_single_tests(planted):
    x, y = planted
    for row in gpudep.screen_many(x, y, rng=0).itertuples():
        a, b = x[:, row.feature], y[:, row.phenotype]
        line = stats.linregress(a, b)
        assert row.effect == pytest.approx(line.slope, rel=1e-3)
        assert np.log(row.linear_pvalue) == pytest.approx(np.log(line.pvalue), rel=1e-3)
        assert row.statistic == pytest.approx(gpudep.dcor(a, b, null=None).statistic, abs=0.01)
        if not row.significant:
            permuted = gpudep.dcor(a, b, null="permutation", n_resamples=4999, rng=0).pvalue
            assert 0.5 < row.pvalue / permuted < 2


def test_blocks_threads_and_the_share_kept_do_not_change_the_hits(monkeypatch, no_tails):
    g = np.random.default_rng(1)
    x = g.normal(size=(100, 40)) + g.normal(size=(100, 1)) * np.linspace(0, 1, 40)
    everything = gpudep.pairwise(x, fdr=0.05, workers=1)
    assert len(everything) == 780
    np.testing.assert_allclose(
        everything["qvalue"], stats.false_discovery_control(everything["pvalue"])
    )
    monkeypatch.setattr("gpudep.screening.pairs.columns.WIDEST_BLOCK", 16)
    monkeypatch.setattr(all_pairs, "KEPT_NULL_PAIRS", 0.5)
    monkeypatch.setattr("gpudep.screening.pairs.pairwise.MOST_LISTED", 0)
    hits = gpudep.pairwise(x, fdr=0.05, workers=2)
    assert hits["significant"].all() and pairs_in(hits, "other") == pairs_in(everything, "other")


def test_a_cluster_gives_the_same_table(planted, local_cluster):
    remote = gpudep.screen_many(*planted, rng=0, client=local_cluster(1))
    pd.testing.assert_frame_equal(remote, gpudep.screen_many(*planted, rng=0))


@pytest.mark.parametrize(("n", "ones"), [(8, 4), (100, 2), (400, 3)])
def test_two_equal_indicators_get_about_the_exact_pvalue(n, ones):
    x = np.c_[np.arange(n) < ones, np.arange(n) < ones].astype(float)
    exact = stats.hypergeom.pmf(ones, n, ones, ones) * (1 + (2 * ones == n))
    assert 0.99 < gpudep.pairwise(x, fdr=0.05, rng=0)["pvalue"].item() / exact < 3


def test_sparse_and_skewed_nulls_keep_the_level(no_tails):
    g = np.random.default_rng(2)
    kinds = g.poisson(0.05, (300, 100)), g.lognormal(0, 1.5, (300, 100)), g.normal(size=(300, 100))
    for x, y in itertools.combinations_with_replacement(kinds, 2):
        assert 0.2 < rate(x, g.permuted(y, axis=0)) < 1.15


@pytest.mark.parametrize("design", ["covariates", "strata", "missing", "units"])
def test_a_shared_cause_is_allowed_for(design, no_tails):
    g = np.random.default_rng(3)
    groups = np.repeat(np.arange(40), [4, 26] * 20)
    z = g.normal(size=40)[groups] if design == "strata" else g.normal(size=600)
    mean = 0 if design == "units" else np.exp(0.7 * z[:, None])
    x = g.poisson(1 + mean, (600, 100)).astype(float)
    y = mean + (1 + mean) * g.normal(size=(600, 100))
    if design == "missing":
        x[z > 1], y[z > 1] = np.nan, np.nan
        x[g.random(x.shape) < 0.05] = np.nan
    options = {design: groups} if design in ("strata", "units") else {"covariates": z}
    assert 0.6 < rate(x, y, **options) < 1.2
    assert design == "units" or rate(x, y) > 3


def test_a_curve_that_only_two_variables_follow_is_adjusted_for():
    g = np.random.default_rng(8)
    z, x = g.normal(size=(400, 4)), g.normal(size=(400, 200))
    x[:, 1:3] += z[:, :1] ** 2
    assert gpudep.pairwise(x, fdr=0.01, covariates=z).empty


def test_a_frame_may_mix_labels_and_numbers():
    g = np.random.default_rng(4)
    codes = g.integers(4, size=200)
    frame = pd.DataFrame({"kind": np.array(list("abcd"))[codes], "noise": g.normal(size=200)})
    frame["size"] = np.array([0, 2, 0, 1])[codes] + g.normal(size=200)
    frame["odd"] = pd.Categorical(codes % 2)
    frame.loc[3, "kind"] = None
    edges = gpudep.pairwise(frame, fdr=0.01, rng=0)
    assert pairs_in(edges, "other") == {("kind", "size"), ("kind", "odd"), ("size", "odd")}
    assert edges["effect"].notna().sum() == 1
    matrix = gpudep.pairwise(frame)
    for a, b in itertools.combinations(frame, 2):
        expected = gpudep.dcor(frame[a], frame[b], null=None, nan_policy="omit").statistic
        assert matrix.loc[a, b] == pytest.approx(expected)


def test_untestable_columns_are_left_out_and_named(planted):
    x, y = (side[:, :3].copy() for side in planted)
    z = np.random.default_rng(5).normal(size=300)
    x[:, 0], x[3:, 1], y[:, 0], y[:, 1] = np.nan, np.nan, 7, 2 * z
    table = gpudep.screen_many(x, y, covariates=z)
    assert table[["feature", "phenotype"]].to_numpy().tolist() == [[2, 2]]
    assert "leaves 2 untested" in table.attrs["notes"][0]


def test_offsets_scales_and_the_order_of_rows_change_nothing(planted):
    x, y = map(pd.DataFrame, planted)
    moved = gpudep.screen_many(x * 1e-150, (y + 1e6)[::-1] * 1e150, rng=0)
    plain = gpudep.screen_many(x, y, rng=0)
    np.testing.assert_allclose(moved["neg_log10_p"], plain["neg_log10_p"], rtol=1e-3)


def test_snps_on_x_are_compared_within_sex():
    g = np.random.default_rng(6)
    male = np.arange(400) % 2 == 0
    values = np.where(
        male[:, None], 2 * g.binomial(1, 0.4, (400, 30)), g.binomial(2, 0.4, (400, 30))
    )
    snps = InMemory(values)
    snps.genotypes, snps.annotations = True, {"chromosome": np.full(30, "X", dtype=object)}
    traits = g.normal(size=(400, 3)) + 3 * male[:, None]
    assert gpudep.screen_many(snps, traits)["pvalue"].min() > 1e-4
    assert gpudep.screen_many(values, traits)["pvalue"].min() < 1e-8


def test_a_windows_pvalue_counts_copies_of_a_snp_once(no_tails):
    g = np.random.default_rng(7)
    snps = pd.DataFrame(np.repeat(g.binomial(2, 0.3, (200, 20)), 10, axis=1)).add_prefix("snp")
    genes = pd.DataFrame(g.normal(size=(200, 300))).add_prefix("gene")
    places = {
        "chromosome": ["1"] * 200 + ["chr1"] * 299 + ["2"],
        "position": [*range(200), *[49] * 300],
    }
    positions = pd.DataFrame(places, index=[*snps, *genes])
    table = gpudep.screen_many(snps, genes, window=50, positions=positions, rng=0)
    best = table[table["best"]]
    assert len(best) == 299 and (best["n_features"] == 100).all()
    assert (best["distance"] == best["position"] - 49).all()
    sidak = 1 - (1 - best["pvalue"]) ** 10
    np.testing.assert_allclose(best["phenotype_pvalue"], sidak, rtol=0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 1e6}, "places of the features"),
        ({"test": "mgc"}, "no p-values for many pairs"),
        ({"fdr": 5}, "fdr"),
        ({"units": np.arange(300) % 3}, "at least 4 units"),
        ({"covariates": np.zeros(7)}, "same number of samples"),
    ],
)
def test_bad_input_is_refused(planted, options, message):
    with pytest.raises(ValueError, match=message):
        gpudep.screen_many(*planted, **options)


def test_a_design_without_fdr_is_refused(planted):
    with pytest.raises(ValueError, match="pass fdr too"):
        gpudep.pairwise(planted[0], strata=np.arange(300) % 2)


def test_variables_without_a_test_are_named_and_no_option_is_ignored():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=list("abcde"))
    x = x.assign(a=1.0, d=np.nan)
    for table in (gpudep.pairwise(x, fdr=0.05), gpudep.screen_many(x, x)):
        assert "against: 'a', 'd'." in table.attrs["notes"][0]
    with pytest.raises(ValueError, match="positions is for a window"):
        gpudep.screen_many(x, x, positions=x)


def test_many_strata_are_the_same_as_few(monkeypatch):
    x = np.random.default_rng(0).normal(size=(800, 5))
    x[::7, 1] = np.nan
    design = {"units": np.arange(800) // 2, "strata": np.arange(800) // 200, "covariates": x[:, 0]}
    few = gpudep.pairwise(x[:, 1:], fdr=0.05, rng=0, **design)
    monkeypatch.setattr("gpudep.runtime.groups.MOST_INDICATORS", 0)
    many = gpudep.pairwise(x[:, 1:], fdr=0.05, rng=0, **design)
    pd.testing.assert_frame_equal(many, few, rtol=1e-3)


def test_many_labels_neither_follow_the_order_of_the_rows_nor_hide_a_rare_one():
    g = np.random.default_rng(0)
    labels = pd.DataFrame(g.integers(200, size=(1500, 3))).astype("category")
    labels["y"] = np.arange(1500) < 400
    assert not gpudep.pairwise(labels, fdr=0.05, rng=0)["significant"].any()
    assert not gpudep.screen(labels[[0, 1, 2]], labels["y"], rng=0)["significant"].any()

    guides = pd.Series(np.minimum(np.arange(1500) // 38, 39), dtype="category")
    y = g.normal(size=1500) + 4 * (guides == 39)
    found = gpudep.screen_many(guides, y, rng=0)["statistic"].item()
    assert found == pytest.approx(gpudep.dcor(guides, y, null=None).statistic, rel=0.3)


def test_a_gap_in_one_column_leaves_the_other_pairs_as_they_were(no_tails):
    g = np.random.default_rng(0)
    depth = g.lognormal(0, 0.9, (500, 1))
    x = g.poisson(depth * g.lognormal(-1, 1, 30), (500, 30)).astype(float)
    options = {"fdr": 0.05, "covariates": np.log(depth), "rng": 0}
    complete = gpudep.pairwise(x, **options).set_index(["feature", "other"])
    x[0, 29] = np.nan
    gapped = gpudep.pairwise(x, **options).set_index(["feature", "other"]).query("other < 29")
    np.testing.assert_allclose(gapped["pvalue"], complete.loc[gapped.index, "pvalue"], rtol=1e-3)


def test_sex_is_allowed_for_in_units_that_hold_both_sexes():
    g = np.random.default_rng(9)
    families = np.repeat(np.arange(200), 4)
    male = g.random((800, 1)) < g.random((200, 1))[families]
    snps = InMemory(
        np.where(male, 2 * g.binomial(1, 0.4, (800, 30)), g.binomial(2, 0.4, (800, 30)))
    )
    snps.genotypes, snps.annotations = True, {"chromosome": np.full(30, "X", dtype=object)}
    snps.sex = 2.0 - male[:, 0]
    traits = g.normal(size=(800, 30)) + 5 * male
    assert rate(snps, traits, units=families) < 1.4


def test_too_many_exact_tails_are_left_out_with_a_note(monkeypatch):
    x = np.random.default_rng(0).poisson(0.04, (300, 30)).astype(float)
    assert (gpudep.pairwise(x, fdr=0.05, rng=0)["null"] == "exact tail").any()
    monkeypatch.setattr("gpudep.planning.pairs.TAIL_STEPS", 0)
    monkeypatch.setattr("gpudep.planning.pairs.FEWEST_TAILS", 0)
    edges = gpudep.pairwise(x, fdr=0.05, rng=0)
    assert (edges["null"] == "chi2").all() and "too many for exact tails" in edges.attrs["notes"][0]


def test_the_level_holds_where_the_features_lack_the_samples_in_which_y_varies_least(no_tails):
    x, y = np.random.default_rng(10).normal(size=(2, 300, 100))
    x[:60] = np.nan
    y[:60] *= 0.2
    assert 0.7 < rate(x, y) < 1.2


def test_the_linear_pvalue_is_that_of_least_squares_with_the_strata():
    x, y = np.random.default_rng(11).normal(size=(2, 40))
    strata = np.arange(40) % 10
    design = np.c_[x, np.eye(10)[strata]]
    slopes, squares, *_ = np.linalg.lstsq(design, x + y)
    t = slopes[0] / np.sqrt(squares[0] / 29 * np.linalg.inv(design.T @ design)[0, 0])
    found = gpudep.screen_many(x, x + y, strata=strata, rng=0)["linear_pvalue"].item()
    assert found == pytest.approx(2 * stats.t.sf(t, 29), rel=1e-3)


def test_exact_tails_allow_for_what_many_covariates_take(monkeypatch):
    monkeypatch.setattr("gpudep.planning.pairs.ERROR", 0)
    g = np.random.default_rng(12)
    x, y = g.binomial(1, 0.5, (2, 100, 50)).astype(float)
    assert 0.5 < rate(x, y, covariates=g.normal(size=(100, 40))) < 1.4


@pytest.mark.parametrize(("affordable", "expected"), [(2, [1, 2]), (1, [2]), (0, [])])
def test_the_worst_pairs_get_the_exact_tails_that_are_affordable(affordable, expected, monkeypatch):
    monkeypatch.setattr("gpudep.planning.pairs.TAIL_STEPS", 0)
    monkeypatch.setattr("gpudep.planning.pairs.FEWEST_TAILS", affordable)
    pairs = np.zeros(4, PAIR)
    pairs["log_p"] = np.log([0.01, 0.01, 0.01, 0.5])
    pairs["error"] = [0.1, 0.7, 2, 2]
    chosen, _ = chosen_for_tails(pairs, 1.0, Regression.on(np.zeros(100, dtype=int)))
    assert chosen.tolist() == expected

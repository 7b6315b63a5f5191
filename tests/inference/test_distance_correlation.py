import csv
import os
import signal
import threading
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist, squareform

import gpudep
from gpudep.planning import dcor as rules
from gpudep.statistics.dcor import eigenfunctions
from tests.statistics.dcor.test_distance_covariance import naive


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_the_reference_values(xy, backend):
    x, y = map(backend, xy)
    assert gpudep.dcor(x, y, null=None).statistic == pytest.approx(0.3362303, abs=1e-7)
    biased = gpudep.dcor(x, y, bias=True, null=None).statistic
    assert biased**0.5 == pytest.approx(0.6102075, abs=1e-7)


def test_linear_kernels_keep_their_diagonal(xy):
    kernels = [np.outer(v + 5, v + 5) for v in xy]
    found = [gpudep.hsic(*kernels, kernel="precomputed", bias=b).statistic for b in (False, True)]
    assert found == pytest.approx([0.384, 0.391], abs=5e-4)


def test_r_energy_gives_the_same_values(shared_data):
    folder = shared_data / "szekely"
    with (folder / "expected_energy.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["statistic"][:3] in ("dco", "bcd")]
    assert len(rows) == 40
    for row in rows:
        table = pd.read_csv(folder / row["file"]).dropna()
        table = table.query(row["rows"]) if "=" in row["rows"] else table
        x, y = (
            np.log(table[names[4:-1]]) if names.startswith("log") else table[names.split(";")]
            for names in (row["x"], row["y"])
        )
        biased = row["statistic"] in ("dcov", "dcor")
        result = gpudep.dcor(x, y, bias=biased, null=None)
        value = result.covariance if "dcov" in row["statistic"] else result.statistic
        assert value ** (0.5 if biased else 1) == pytest.approx(float(row["value"]), rel=1e-11), row


@pytest.mark.parametrize("n", [40, 400])
@pytest.mark.parametrize(
    "metric",
    ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "hamming", "canberra"],
)
def test_each_metric_is_scipys(metric, n, device):
    x, y = normal(2, n, 4).round(1) + 0.05
    result = gpudep.dcor(x, x + y, metric=metric, null=None, device=device)
    expected = naive(cdist(x, x, metric), cdist(x + y, x + y, metric), False)
    assert (result.statistic, result.covariance) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("n", [40, 400])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_hsic_follows_its_definition_with_a_bandwidth_for_each(kernel, n, bias, device):
    x = normal(n, 3)
    y = 50 * (x[:, :1] ** 2 + normal(n, 1, seed=1))
    ratios = [squareform(pdist(v)) / np.median(pdist(v)) for v in (x, y)]
    kernels = [np.exp(-(r**2) / 2 if kernel == "gaussian" else -r) for r in ratios]
    result = gpudep.hsic(x, y, kernel=kernel, bias=bias, null=None, device=device)
    assert (result.statistic, result.covariance) == pytest.approx(naive(*kernels, bias), rel=1e-10)


def test_many_samples_with_a_large_offset_neither_overflow_nor_cancel(device):
    x, y = normal(2, 70_000).round(3)
    plain, moved = (gpudep.dcor(v, y, device=device) for v in (x, x + 1e9))
    assert abs(plain.statistic) < 1e-4
    assert moved.statistic == pytest.approx(plain.statistic, abs=1e-10)
    assert gpudep.dcor(x + 1e9, 3 * x, device=device).statistic == pytest.approx(1)


def test_memory_is_linear_in_n():
    x, y = normal(2, 6000, 3)
    gpudep.dcor(x[:3000], y[:3000])
    tracemalloc.start()
    gpudep.dcor(x, y, null="permutation", n_resamples=3)
    gpudep.dcor(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2


@pytest.mark.parametrize("method", ["auto", "embedding"])
def test_labels_that_all_differ_give_p_1(method):
    labels = pd.Categorical(np.arange(12_000))
    assert tuple(gpudep.dcor(labels, normal(12_000, 2), method=method)) == (0, 1)


def test_constant_data_draw_no_warning_from_the_subsample():
    with warnings.catch_warnings(action="error"):
        assert tuple(gpudep.mgc(np.ones(40), normal(40), null="subsample")) == (0, 1)


def test_chi2_is_the_published_bound():
    x, y = normal(2, 200, 3)
    with warnings.catch_warnings(action="error"):
        result = gpudep.dcor(x, y + x / 4, null="chi2")
    assert result.pvalue == pytest.approx(stats.chi2(1).sf(200 * result.statistic + 1))
    assert (result.null, result.n_resamples, result.null_distribution) == ("chi2", 0, None)


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic])
def test_chi2_warns_on_rare_values(test):
    x = np.arange(100) < 2
    with pytest.warns(UserWarning, match="far too small") as caught:
        test(x, x, null="chi2")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "option",
    [{"bias": True}, {"strata": [0, 1] * 25}, {"units": range(50)}],
)
def test_chi2_is_refused_where_it_does_not_hold(xy, option):
    with pytest.raises(ValueError, match=f"does not hold with {next(iter(option))}"):
        gpudep.dcor(*xy, null="chi2", **option)


@pytest.mark.parametrize(
    "options",
    [{"null": "chi2"}, {"null": "permutation"}, {}, {"method": "embedding"}],
)
@pytest.mark.parametrize("n", [40, 12_000])
def test_no_variance_gives_p_1_under_every_null(n, options):
    x = np.zeros((n, 2))
    x[3] = 0.7
    assert tuple(gpudep.dcor(x, normal(n, 2), n_resamples=50, **options)) == (0, 1)


@pytest.mark.parametrize("bias", [False, True])
def test_auto_matches_a_chi_square_once_permutation_is_dear(bias, device):
    x, y = normal(2, 2800, 2)
    assert gpudep.dcor(x[:1000], y[:1000], n_resamples=9, device=device).null == "permutation"
    result = gpudep.dcor(x, y, bias=bias, device=device)
    assert (result.null, result.method) == ("chi2-matched", "exact")
    assert result.pvalue == pytest.approx(gpudep.dcor(x, y, bias=bias, workers=1).pvalue, rel=1e-9)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", ["normal", "poisson", "exponential"])
def test_the_matched_null_is_the_permutation_null(kind, bias):
    for seed in range(3):
        x, y = getattr(np.random.default_rng(seed), kind)(size=(2, 5000))
        y = y + (x > 1) * (np.arange(5000) % 25 == 0)
        matched = gpudep.dcor(x, y, bias=bias)
        drawn = gpudep.dcor(x, y, bias=bias, null="permutation", n_resamples=2000, rng=0).pvalue
        assert matched.null == "chi2-matched"
        assert matched.pvalue == pytest.approx(drawn, abs=4 * np.sqrt(drawn / 2000))


def test_mgcs_names_for_large_samples_mean_the_nearest_choice():
    x, y = normal(2, 8193)
    assert gpudep.dcor(x, y, method="blocks").method == "embedding"
    assert gpudep.dcor(x[1:], y[1:], method="blocks").method == "exact"
    assert tuple(gpudep.dcor(x, y, null="subsample", subsample_size=99)) == tuple(gpudep.dcor(x, y))


def designed(design, n, g):
    """x and y that are independent given the design, and its keywords."""
    x, y = g.standard_cauchy((2, n, 2)) if design == "heavy tails" else g.normal(size=(2, n, 2))
    if design.startswith("strata"):
        strata = np.arange(n) // (3 if design == "strata of three" else 400)
        shared = g.normal(size=(n, 2))[strata]
        return x + shared, y + shared, {"strata": strata}
    return x, y, {}


DESIGNS = ["heavy tails", "strata", "strata of three"]


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic])
@pytest.mark.parametrize("design", DESIGNS[1:])
def test_otherwise_auto_permutes_within_orbits(design, test, device):
    x, y, options = designed(design, 3200, np.random.default_rng(0))
    result = test(x, y, rng=0, device=device, **options)
    assert (result.null, result.method, result.n_resamples) == ("orbit-permutation", "exact", 999)
    plain = test(x, y, null="permutation", n_resamples=60, rng=0, **options)
    assert result.statistic == pytest.approx(plain.statistic, abs=1e-12)
    assert stats.ks_2samp(result.null_distribution, plain.null_distribution).pvalue > 1e-3
    again = test(x, y, rng=0, workers=3, n_resamples=50, **options).null_distribution
    assert again == pytest.approx(result.null_distribution[:50], abs=1e-14)


def test_where_orbits_do_not_pay_auto_permutes_until_the_outcome_is_plain():
    result = gpudep.dcor(*normal(2, 40_000), rng=0, strata=np.arange(40_000) % 3)
    assert result.null == "permutation"
    assert result.pvalue == 20 / result.n_resamples > 0.02


@pytest.mark.parametrize("design", ["y", "x", "labels", "units"])
def test_evidence_that_orbits_could_hardly_move_is_permuted_plainly(design, monkeypatch):
    """The variable in `design` varies in one stratum of 32 alone."""
    monkeypatch.setattr(rules, "CHEAP_PERMUTATION", 0)
    monkeypatch.setattr(rules, "WORTH_ORBITS", 1e6)
    items, free = np.arange(640), normal(640, 2)
    strata = items // 32
    tied = free[np.where(strata == 0, items, 32 * strata)]
    x, y, options = free, tied, {"strata": strata}
    if design == "x":
        x, y = tied, free
    elif design == "labels":
        y = (tied[:, 0] > 0).astype(str)
    elif design == "units":
        x, y, options = np.r_[x, x], np.r_[y, y], {"strata": [*strata] * 2, "units": [*items] * 2}
    result = gpudep.dcor(x, y, rng=0, **options)
    assert result.null == "permutation" and result.pvalue < 0.008


def test_orbits_draw_more_resamples_than_one_pass_serves():
    x, y, options = designed("strata", 3200, np.random.default_rng(0))
    result = gpudep.dcor(x, x + y, n_resamples=39_999, rng=0, **options)
    assert (result.null, result.pvalue) == ("orbit-permutation", 1 / 40_000)


@pytest.mark.parametrize("design", ["plain", *DESIGNS])
def test_auto_turns_to_the_embedding_when_all_pairs_are_too_slow(design, monkeypatch):
    x, y, options = designed(design, 4000, np.random.default_rng(0))
    null = "chi2-matched" if design == "plain" else "orbit-permutation"
    monkeypatch.setattr(eigenfunctions, "DRAWS", 512)
    monkeypatch.setattr(eigenfunctions, "MOST_COORDINATES", 32)
    monkeypatch.setattr(rules, "DEAREST_STATISTIC", 9e6)
    monkeypatch.setattr(rules, "CHEAP_PERMUTATION", 0)
    monkeypatch.setattr(rules, "WORTH_ORBITS", 1e6)
    for method, expected in (("auto", "embedding"), ("exact", "exact")):
        result = gpudep.dcor(x, y, method=method, rng=0, **options)
        assert (result.method, result.null) == (expected, null)
        assert result.pvalue > 0.001
    assert gpudep.dcor(x[:, 0], y[:, 0], null=None).method == "exact"  # it would save nothing


@pytest.mark.filterwarnings("ignore:null=.chi2")
@pytest.mark.parametrize("method", ["auto", "exact", "embedding"])
@pytest.mark.parametrize("design", ["plain", *DESIGNS])
@pytest.mark.parametrize("limit", ["DEAREST_STATISTIC", "DEAREST_PERMUTATION"])
def test_naming_a_null_never_changes_the_statistic(limit, design, method, monkeypatch):
    x, y, options = designed(design, 600, np.random.default_rng(0))
    monkeypatch.setattr(rules, limit, 1e5)
    run = partial(gpudep.dcor, x, x + y, method=method, n_resamples=3, **options)
    default = run()
    for null in (None, "permutation", *["chi2"] * (not options)):
        named = run(null=null)
        assert (named.null, named.method) == (null, default.method)
        assert named.statistic == pytest.approx(default.statistic, abs=1e-12)


@pytest.mark.parametrize("design", DESIGNS)
def test_orbits_give_uniform_p_values(design, monkeypatch):
    monkeypatch.setattr(rules, "CHEAP_PERMUTATION", 0)
    monkeypatch.setattr(rules, "WORTH_ORBITS", 1e6)
    g, results = np.random.default_rng(2), []
    for _ in range(80):
        x, y, options = designed(design, 900, g)
        results.append(gpudep.dcor(x, y, n_resamples=99, rng=g, **options))
    assert {r.null for r in results} == {"orbit-permutation"}
    assert stats.kstest([r.pvalue for r in results], "uniform").pvalue > 0.001


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("y", ["cloud", "labels", "units"])
def test_ctrl_c_stops_a_pass_over_many_pairs(y, workers):
    x, groups = normal(400_000, 2), np.arange(400_000) % 4
    options = {"units": groups} if y == "units" else {}
    y = x[::-1] if y == "cloud" else groups > 1
    gpudep.dcor(x[:3000], x[:3000])
    before = threading.active_count()
    threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        gpudep.dcor(x, y, method="exact", workers=workers, **options)
    time.sleep(0.3)
    assert threading.active_count() == before


@pytest.mark.parametrize("method", ["exact", "embedding"])
def test_a_warning_points_at_the_callers_line(method):
    with pytest.warns(UserWarning, match="a few of them dominate") as caught:
        gpudep.dcor(*(normal(2, 300) > 1.9), null="chi2", method=method)
    assert caught[0].filename == __file__

"""Dcor and HSIC with method="embedding"."""

import tracemalloc
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import gpudep
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.nulls.embedded import embedded_orbit_null, embedded_permutation_null
from gpudep.planning import dcor as rules
from gpudep.statistics.dcor import definition, eigenfunctions, embedded
from gpudep.statistics.dcor.eigenfunctions import Eigenfunctions
from gpudep.statistics.dcor.embedded import EmbeddedCovariance, orbits_of
from gpudep.statistics.dcor.variable import Variable

estimate = partial(gpudep.dcor, method="embedding", rng=0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def functions_of(points):
    return Eigenfunctions.of(Variable.of(Dissimilarity(points, "euclidean"), bias=False))


def squared_distances(functions, samples):
    points = functions.at(samples)
    return cdist(points, points, "sqeuclidean")


@pytest.fixture
def small_embeddings(monkeypatch):
    monkeypatch.setattr(eigenfunctions, "DRAWS", 128)
    monkeypatch.setattr(eigenfunctions, "MOST_COORDINATES", 8)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("sizes", [[300], [1, 2, 2, 3, 3, 4, 5, 130, 150]])
def test_it_is_the_definition_on_the_coordinates_with_orbits_as_strata(sizes, bias):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    x, y = normal(2, 300, 2)
    both = functions_of(x), functions_of(x**2 + y)
    orbits = orbits_of(300, strata)
    assert len(set(zip(orbits, strata, strict=True))) == orbits.max() + 1
    dx, dy = (squared_distances(side, np.arange(300)) for side in both)
    expected = definition.dcor(dx, dy, orbits, bias)
    assert EmbeddedCovariance(*both, bias, strata).observed == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("null", ["shifts", "permutations"])
def test_each_resample_is_the_statistic_of_an_arrangement(null, bias):
    """One stratum of 5 samples, whose 120 arrangements are listed."""
    x, y = map(functions_of, normal(2, 5, 2))
    statistic = EmbeddedCovariance(x, y, bias, None)
    dx = squared_distances(x, np.arange(5))
    orders = map(np.array, permutations(range(5)))
    possible = [definition.dcor(dx, squared_distances(y, order), bias=bias) for order in orders]
    if null == "shifts":
        drawn = embedded_orbit_null(statistic, (1, 2), 200).distribution
    else:
        drawn = embedded_permutation_null(statistic, (1, 2), 200, False).distribution
    assert np.abs(drawn[:, None] - possible).min(axis=1).max() < 1e-12
    distinct = len(np.unique(drawn.round(9)))
    assert distinct == 5 if null == "shifts" else distinct > 80


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic])
@pytest.mark.parametrize("shape", ["linear", "quadratic", "labels"])
def test_it_keeps_the_exact_statistic_and_so_the_power(shape, test, monkeypatch):
    """Both have the same variance under the null."""
    monkeypatch.setattr(eigenfunctions, "DRAWS", 1500)
    x, noise = normal(2, 5000, 4)
    y = {"linear": x + noise, "quadratic": x**2 + noise, "labels": x[:, 0] * x[:, 1] > noise[:, 0]}
    exact, found = (test(x, y[shape], method=m, null=None) for m in ("exact", "embedding"))
    assert found.statistic == pytest.approx(exact.statistic, rel=0.08)
    assert found.covariance == pytest.approx(exact.covariance, rel=0.08)
    assert "estimate" in repr(found) and "estimate" in found.explain()


@pytest.mark.usefixtures("small_embeddings")
@pytest.mark.parametrize("design", ["plain", "heavy tails", "strata", "pairs", "biased"])
def test_p_values_are_uniform(design, monkeypatch):
    monkeypatch.setattr(embedded, "FEWEST_BANDS", 8)
    g = np.random.default_rng(1)
    n = 1500
    strata = {"strata": np.arange(n) % 3, "pairs": np.arange(n) // 2}.get(design)
    results = []
    for _ in range(60):
        x, y = g.standard_cauchy((2, n, 2)) if design == "heavy tails" else g.random((2, n, 2))
        if strata is not None:
            x, y = ((v + 1) * (1 + strata[:, None] % 3) for v in (x, y))
        options = {"strata": strata, "bias": design == "biased", "n_resamples": 99, "rng": g}
        results.append(estimate(x, y, workers=1, **options))
    null = "chi2-matched" if design == "plain" else "orbit-permutation"
    assert {result.null for result in results} == {null}
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.001


@pytest.mark.usefixtures("small_embeddings")
def test_the_three_nulls_agree():
    x, y = np.random.default_rng(3).random((2, 4000, 2))
    y = y + 0.025 * x
    matched = estimate(x, y)
    permuted = estimate(x, y, null="permutation")
    shifted = embedded_orbit_null(
        EmbeddedCovariance(*map(functions_of, (x, y)), False, None), (1, 2), 999
    )
    assert matched.null == "chi2-matched" and 0.01 < matched.pvalue < 0.5
    assert [permuted.pvalue, shifted.pvalue] == pytest.approx([matched.pvalue] * 2, abs=0.05)


@pytest.mark.usefixtures("small_embeddings")
@pytest.mark.parametrize("null", ["auto", "permutation"])
def test_one_seed_gives_one_null(null, device, monkeypatch):
    x, y = normal(2, 1100, 2)
    run = partial(estimate, x, y, null=null, n_resamples=30, strata=np.arange(1100) % 2)
    first = run(workers=1).null_distribution
    monkeypatch.setattr("gpudep.nulls.embedded.PASS_BYTES", 8 * 64 * 7)
    assert run(workers=3, device=device).null_distribution == pytest.approx(first, abs=1e-9)


@pytest.mark.usefixtures("small_embeddings")
def test_it_needs_only_the_array_api(backend):
    x, y = normal(2, 600, 2)
    for null in ("auto", "permutation"):
        run = partial(estimate, null=null, n_resamples=9)
        assert tuple(run(backend(x), backend(x + y))) == pytest.approx(tuple(run(x, x + y)))


@pytest.mark.parametrize("scale", [1e4, 1e9])
def test_one_outlier_does_not_take_the_coordinates(scale, monkeypatch):
    monkeypatch.setattr(eigenfunctions, "DRAWS", 1000)
    x, y = normal(2, 3000, 2)
    y += x**2
    x[5] *= scale
    exact = gpudep.dcor(x, y, null=None).statistic
    assert estimate(x, y, null=None).statistic == pytest.approx(exact, rel=0.08)


def test_the_furthest_samples_of_heavy_tails_are_landmarks():
    """They carry most of the evidence."""
    x = np.random.default_rng(0).standard_cauchy((5000, 3))
    furthest = np.argsort(-np.linalg.norm(x, axis=1))[:8]
    assert np.isin(furthest, functions_of(x).landmarks).all()


def test_what_is_constant_within_strata_gives_p_1():
    strata = np.arange(900) % 3
    assert tuple(estimate(strata.astype(str), normal(900), strata=strata)) == (0, 1)


def test_auto_keeps_all_pairs_where_the_coordinates_hold_too_little(monkeypatch):
    monkeypatch.setattr(rules, "DEAREST_STATISTIC", 1e5)
    x, y = normal(2, 1500, 3)
    assert gpudep.hsic(x, y, null=None).method == "embedding"
    narrow = gpudep.hsic(x, y, bandwidth=0.05, null=None)
    assert narrow.method == "exact" and "would lose power" in narrow.explain()


def test_the_coordinates_are_not_stored(monkeypatch):
    monkeypatch.setattr(eigenfunctions, "DRAWS", 300)
    n = 100_000
    x, y = normal(2, n, 2)
    estimate(x[:400], y[:400])
    tracemalloc.start()
    estimate(x, y, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 64 * n


@pytest.mark.parametrize(
    "keywords",
    [
        {"method": "embedding", "bandwidth": 0.03, "bias": True},
        {"covariates": normal(600), "bandwidth": 0.001},
    ],
)
def test_landmarks_are_no_dependence_under_a_narrow_kernel(keywords):
    """The coordinates are then spikes at the landmarks, which x and y must choose apart."""
    test = partial(gpudep.hsic, n_resamples=39, rng=0, **keywords)
    pvalues = [test(*normal(2, 600, 3, seed=seed)).pvalue for seed in range(1, 9)]
    assert np.median(pvalues) > 0.15


def test_two_variables_share_no_more_landmarks_than_chance_gives(monkeypatch):
    """Under so narrow a kernel, nothing else tells their samples apart."""
    monkeypatch.setattr(eigenfunctions, "DRAWS", 256)
    narrow = partial(Dissimilarity, metric="euclidean", kernel="gaussian", bandwidth=0.01)
    x, y = (Eigenfunctions.of(Variable.of(narrow(v), bias=False)) for v in normal(2, 5000, 2))
    assert len(x.landmarks) == len(y.landmarks) == 192
    assert len(np.intersect1d(x.landmarks, y.landmarks)) < 20  # 192² / 5000 = 7 on average


def test_the_checksum_tells_variables_apart_whatever_their_units():
    x, y = normal(2, 100, 3)
    first, rescaled, other = (Dissimilarity(v, "euclidean").distinct for v in (x, 3 * x + 1, y))
    assert first.checksum() == rescaled.checksum() != other.checksum()

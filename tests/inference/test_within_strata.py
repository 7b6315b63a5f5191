"""`dcor`, `hsic`, `ksample` and `partial_dcor` with strata, against the definition."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gpudep
from gpudep.planning import dcor as rules
from gpudep.planning import dcor_work
from tests.statistics.dcor.test_stratum_effects import block_by_block, naive_within

STRATA = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [1, 2, 3, 4, 20, 30]))


def batched(seed, columns=2):
    """Samples whose strata lie apart, and the same less each stratum's median."""
    points = np.random.default_rng(seed).normal(size=(60, columns)) + 5 * STRATA[:, None]
    return points, points - np.array([np.median(points[s == STRATA], axis=0) for s in STRATA])


def distances(points):
    return cdist(points, points)


def gaussian(points):
    return -np.exp(-((distances(points) / np.median(pdist(points))) ** 2) / 2)


def test_the_reference_value(xy, backend):
    matrices = [backend(distances(v[:, None])) for v in xy]
    result = gpudep.dcor(*matrices, metric="precomputed", strata=np.arange(50) % 3, null=None)
    assert result.statistic == pytest.approx(0.3422457, abs=1e-7)


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic])
def test_one_stratum_is_no_strata(test, xy):
    assert tuple(test(*xy, strata=["all"] * 50, rng=0)) == tuple(test(*xy, rng=0))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("test", "matrix"), [(gpudep.dcor, distances), (gpudep.hsic, gaussian)])
def test_columns_are_shifted_and_blocks_centred(test, matrix, bias, device):
    x, x_shifted = batched(1)
    y, y_shifted = batched(2, 1)
    result = test(x, y, strata=STRATA, bias=bias, null=None, device=device)
    expected = naive_within(matrix(x_shifted), matrix(y_shifted), STRATA, bias)
    assert result.statistic == pytest.approx(expected, abs=1e-12)


def test_genotypes_and_metrics_with_an_origin_are_not_shifted():
    x = np.abs(batched(3)[0])
    genotypes = np.random.default_rng(3).binomial(2, (STRATA[:, None] + 1) / 7)
    result = gpudep.dcor(x, genotypes, metric=("braycurtis", "euclidean"), strata=STRATA)
    expected = naive_within(cdist(x, x, "braycurtis"), distances(genotypes), STRATA)
    assert result.statistic == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("test", "matrix"), [("energy", distances), ("mmd", gaussian)])
def test_energy_is_that_of_the_centred_matrix(test, matrix, device):
    x, shifted = batched(4)
    groups = np.random.default_rng(4).integers(3, size=60)
    centred = block_by_block(matrix(shifted), STRATA, True)
    expected = 0.0
    for g, h in ((0, 1), (0, 2), (1, 2)):
        a, b = groups == g, groups == h
        contrast = a / a.sum() - b / b.sum()
        expected -= a.sum() * b.sum() / (a | b).sum() * contrast @ centred @ contrast
    result = gpudep.ksample(x, groups=groups, test=test, strata=STRATA, device=device)
    assert result.statistic == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("null", [None, "auto", "permutation"])
def test_partial_dcor_projects_the_centred_matrices(null):
    given, shifted = zip(*map(batched, (5, 6, 7)), strict=True)
    a, b, c = (block_by_block(distances(v), STRATA, False).ravel() for v in shifted)
    a, b = (v - (v @ c) / (c @ c) * c for v in (a, b))
    result = gpudep.partial_dcor(*given, strata=STRATA, null=null, n_resamples=9)
    assert result.statistic == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), abs=1e-12)


@pytest.mark.parametrize("route", ["dcor", "hsic", "energy", "distances", "orbits", "embedding"])
def test_an_effect_against_the_trend_between_strata_is_found(route, monkeypatch):
    g = np.random.default_rng(0)
    strata = np.arange(900) % 2
    y = g.random(900) < np.where(strata, 0.8, 0.2)
    x = (3 * strata - 0.7 * y + g.normal(size=900))[:, None]
    options = {"strata": strata, "n_resamples": 99, "rng": 0}
    if route == "orbits":
        monkeypatch.setattr(rules, "CHEAP_PERMUTATION", 0)
        monkeypatch.setattr(rules, "WORTH_ORBITS", 1e6)
    elif route == "embedding":
        options["method"] = "embedding"
    elif route == "distances":
        x = distances(x)
        options["metric"] = "precomputed", "discrete"
    if route == "energy":
        result = gpudep.ksample(x, groups=y, **options)
    else:
        result = (gpudep.hsic if route == "hsic" else gpudep.dcor)(x, y, **options)
    assert result.pvalue == 0.01
    assert (result.null == "orbit-permutation") == (route in ("orbits", "embedding"))


@pytest.mark.parametrize("design", ["two", "pairs"])
def test_memory_is_linear_in_n(design, monkeypatch):
    monkeypatch.setattr(dcor_work, "FREELY_KEPT_PRODUCTS", 0)
    n = 8000
    pairs = np.arange(n) // 2
    strata = pairs if design == "pairs" else np.arange(n) % 2
    x, y = np.random.default_rng(0).normal(size=(2, n, 2))
    gpudep.dcor(x[:3000], y[:3000], strata=pairs[:3000])  # compiles
    tracemalloc.start()
    gpudep.dcor(x, y, strata=strata, n_resamples=9, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * n**2  # a table of all samples by all pairs would take 4 n²

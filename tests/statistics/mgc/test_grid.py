import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

import gpudep
from gpudep.planning.mgc import copies_of_disjoint_blocks
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc import tile_sums

N = 150
G = np.random.default_rng(0)
T = G.normal(size=N)
SAMPLES = {
    "spiral": (T * np.cos(4 * T), T * np.sin(4 * T)),
    "several columns": (G.normal(size=(N, 3)) + T[:, None], G.lognormal(size=(N, 2))),
    "decimal ties": (T.round(1) + 0.3, (T**2 + G.normal(size=N)).round(1)),
    "labels": (T, np.array(list("abc"))[(T > 0) + (G.random(N) < 0.3).astype(int)]),
    "lattice": (G.integers(2, size=(N, 12)), G.poisson(1, size=N)),
    "cauchy": (G.standard_cauchy(N) + 1e6, 1e-150 * G.standard_cauchy(N)),
    "constant": (np.ones(N), T),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tile_sums, "HOST_TILE", 64)
    monkeypatch.setattr(tile_sums, "CUDA_TILE", 64)


def assert_part_of(grid, exact):
    rows, columns = (to_numpy(ranks) - 1 for ranks in grid.scales)
    assert (rows[-1] + 1, columns[-1] + 1) == exact.mgc_map.shape
    expected = exact.mgc_map[np.ix_(rows, columns)]
    np.testing.assert_allclose(to_numpy(grid.mgc_map), expected, atol=1e-10)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_grid_equals_the_full_map_at_its_scales(name, device):
    grid = gpudep.mgc(*SAMPLES[name], method="grid", null=None, device=device)
    assert grid.method == "grid" and max(grid.mgc_map.shape) <= 64
    assert_part_of(grid, gpudep.mgc(*SAMPLES[name], null=None))


@pytest.mark.parametrize("keywords", [{"kernel": "gaussian"}, {"metric": "canberra"}])
def test_the_grid_takes_kernels_and_other_metrics(keywords, device):
    x, y = SAMPLES["several columns"]
    grid = gpudep.mgc(x, y, scales=[1, 3, 20, 99, 999], null=None, device=device, **keywords)
    assert grid.scales[0].tolist()[:-1] == [1, 3, 20, 99]
    assert_part_of(grid, gpudep.mgc(x, y, null=None, **keywords))


@pytest.mark.parametrize("name", ["spiral", "labels"])
@pytest.mark.parametrize("cache", [0, 1 << 20])
@pytest.mark.parametrize("strata", [None, np.arange(N) % 3])
def test_a_grid_of_every_scale_has_the_exact_null(name, cache, strata, monkeypatch, device):
    monkeypatch.setattr("gpudep.statistics.mgc.grid.CACHE_BYTES", cache)
    monkeypatch.setattr("gpudep.statistics.mgc.grid.SPARE_BYTES", 0)
    monkeypatch.setattr("gpudep.statistics.mgc.grid.batch_bytes", lambda _: 0)
    settings = {"n_resamples": 20, "rng": 0, "strata": strata}
    exact = gpudep.mgc(*SAMPLES[name], **settings)
    grid = gpudep.mgc(*SAMPLES[name], scales=N, device=device, **settings)
    assert grid.statistic == pytest.approx(exact.statistic, abs=1e-10)
    assert (grid.optimal_scale, grid.pvalue) == (exact.optimal_scale, exact.pvalue)
    np.testing.assert_allclose(grid.null_distribution, exact.null_distribution, atol=1e-10)


@pytest.mark.filterwarnings("ignore:a subsample")
def test_a_precomputed_matrix_gives_its_points_result(device):
    x, y = SAMPLES["several columns"]
    for keywords in (
        {"method": "blocks"},
        {"null": "subsample", "subsample_size": 100, "scales": 64},
    ):
        settings = {"n_resamples": 30, "rng": 0, "device": device, **keywords}
        points = gpudep.mgc(x, y, **settings)
        matrices = gpudep.mgc(cdist(x, x), cdist(y, y), metric="precomputed", **settings)
        np.testing.assert_allclose(matrices.null_distribution, points.null_distribution, atol=1e-9)


def kept(values, ranks):
    """(scales, s, s) centred distances within each scale, less their mean, off the diagonal."""
    s, distance = len(values), np.abs(values[:, None] - values)
    entries, pairs = distance - distance.sum(axis=0) / (s - 1), ~np.eye(s, dtype=bool)
    local = pairs * entries * (rankdata(distance, "dense", axis=0) <= ranks[:, None, None])
    return pairs * (local - local.sum(axis=(1, 2), keepdims=True) / (s * (s - 1)))


def test_blocks_average_each_blocks_local_covariances(device):
    x, y = SAMPLES["spiral"]
    result = gpudep.mgc(x, y, method="blocks", scales=10, null=None, device=device)
    blocks, covariance, x_variance, y_variance = Blocks.of(N, 38), 0, 0, 0
    for members in map(blocks.members, range(blocks.count)):
        a, b = kept(x[members], result.scales[0]), kept(y[members], result.scales[1])
        covariance += np.einsum("kij,lji->kl", a, b)
        x_variance += np.einsum("kij,kji->k", a, a)
        y_variance += np.einsum("kij,kji->k", b, b)
    expected = covariance[1:, 1:] / np.sqrt(np.outer(x_variance, y_variance)[1:, 1:])
    assert result.method == "blocks" and blocks.count == 4
    np.testing.assert_allclose(result.mgc_map[1:, 1:], expected, atol=1e-10)


@pytest.mark.parametrize("blocks", [1, 2, 4, 50, 5000])
def test_blocks_have_far_more_combinations_than_resamples(blocks):
    assert copies_of_disjoint_blocks(blocks, 999) ** blocks > 3 * 999


@pytest.mark.parametrize(
    "keywords",
    [
        {"method": "grid"},
        {"method": "blocks"},
        {"null": "subsample", "subsample_size": 64},
        {"method": "grid", "strata": np.arange(90) % 4},
        {"method": "blocks", "strata": np.arange(90) % 2},
    ],
    ids=lambda keywords: "-".join(map(str, keywords))[:24],
)
@pytest.mark.filterwarnings("ignore:a subsample")
def test_every_backend_draws_the_same_null(keywords, backend):
    x, y = T[:90], np.repeat(T[-9:], 10)
    settings = {"n_resamples": 3, "rng": 0, "scales": 6, **keywords}
    with gpudep.array_api_only():
        expected = gpudep.mgc(x, y, **settings)
    found = gpudep.mgc(backend(x), backend(y), workers=1, **settings)
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-10)
    drawn = to_numpy(found.null_distribution)
    np.testing.assert_allclose(drawn, expected.null_distribution, atol=1e-10)

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep import clustering
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime.arrays import to_numpy


def blobs(n):
    truth = np.arange(n) % 3
    means = np.array([[0, 0], [10, 0], [5, 9]])
    return np.random.default_rng(0).normal(means[truth]), truth


@pytest.mark.parametrize("n", [30, 330])
def test_three_gaussians_are_recovered(n, backend):
    x, truth = blobs(n)
    labels = gpudep.spectral_clustering(backend(x), 3, rng=0)
    np.testing.assert_array_equal(to_numpy(labels), truth)


@pytest.mark.parametrize(("n", "kept_bytes"), [(60, 1 << 30), (400, 1 << 30), (400, 0)])
def test_the_embedding_is_that_of_ng_jordan_and_weiss(n, kept_bytes, monkeypatch):
    monkeypatch.setattr(clustering, "KEPT_BYTES", kept_bytes)
    x, _ = blobs(n)
    kernel = gpudep.induced_kernel(cdist(x, x)) * (1 - np.eye(n))
    expected = np.linalg.eigh(kernel / np.sqrt(np.outer(kernel.sum(0), kernel.sum(0))))[1][:, -3:]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = clustering._embedding(Dissimilarity(x, "euclidean"), 3, np.random.default_rng(0))
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-8)


def test_any_metric_or_kernel_serves():
    x, truth = blobs(90)
    d = cdist(x, x)
    for data, options in (
        (x * 1e-150, {"metric": "cityblock"}),
        (d, {"metric": "precomputed"}),
        (gpudep.induced_kernel(d), {"kernel": "precomputed"}),
        (np.array(["c", "a", "b"])[truth], {}),
    ):
        np.testing.assert_array_equal(gpudep.spectral_clustering(data, 3, rng=0, **options), truth)


def test_a_narrow_kernel_separates_rings():
    angle, truth = np.linspace(0, 2 * np.pi, 400), np.arange(400) % 2
    x = (1 + 2 * truth[:, None]) * np.column_stack([np.cos(angle), np.sin(angle)])
    labels = gpudep.spectral_clustering(x, 2, kernel="gaussian", bandwidth=0.2, rng=0)
    np.testing.assert_array_equal(labels, truth)


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_a_kernel_disconnects_are_all_found(seed):
    truth = np.arange(500) % 5
    x = np.random.default_rng(seed).uniform(100 * truth, 100 * truth + 10)
    labels = gpudep.spectral_clustering(x, 5, kernel="gaussian", bandwidth=0.5, rng=seed)
    np.testing.assert_array_equal(labels, truth)


def test_a_kernel_that_connects_nothing_is_refused():
    with pytest.raises(ValueError, match="larger bandwidth"):
        gpudep.spectral_clustering(blobs(60)[0], 3, kernel="gaussian", bandwidth=1e-6)


def test_an_omitted_sample_keeps_its_row():
    labels = gpudep.spectral_clustering([0, 1, np.nan, 20, 21, 2], 2, nan_policy="omit", rng=0)
    assert labels.tolist() == [0, 0, -1, 1, 1, 0]


@pytest.mark.parametrize(
    ("x", "count", "message"),
    [([1, 2], 3, "complete samples"), ([1, 1, 2], 3, "distinct"), ([1, 2], 0, "n_clusters must")],
)
def test_impossible_counts_are_refused(x, count, message):
    with pytest.raises(ValueError, match=message):
        gpudep.spectral_clustering(x, count)

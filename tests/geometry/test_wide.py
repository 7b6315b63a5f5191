from contextvars import copy_context

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep.geometry import wide
from gpudep.geometry.measure import Measure
from gpudep.runtime import memory, threads
from gpudep.runtime.arrays import to_numpy
from tests.statistics.test_distance_covariance import measured, naive


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine"])
def test_near_and_equal_samples_keep_their_digits(metric, backend, monkeypatch):
    monkeypatch.setattr(wide, "FEWEST_COLUMNS", 80)
    g = np.random.default_rng(0)
    x = g.normal(size=(300, 80))
    x[290], x[7], x[5] = x[3] + 1e-4 * x[290], x[6] + 1e-4 * x[7], x[299]
    stored = measured(x, Measure(metric), backend)
    assert stored.metric == "precomputed"
    if metric == "cosine":
        x, metric = x / np.linalg.norm(x, axis=1, keepdims=True) / np.sqrt(2), "sqeuclidean"
    np.testing.assert_allclose(to_numpy(stored.block()) * stored.unit, cdist(x, x, metric), 1e-11)


def test_wide_tests_follow_their_definitions(device):
    g = np.random.default_rng(1)
    x, y = g.lognormal(size=(60, 1200)) + 1e6 * g.integers(2, size=(60, 1)), g.normal(size=(60, 2))
    dx, dy = cdist(x, x), cdist(y, y)
    result = gpudep.dcor(x, y, device=device)
    assert (result.statistic, result.covariance) == pytest.approx(naive(dx, dy, False), rel=1e-10)
    kernels = [np.exp(-((d / np.median(d[d > 0])) ** 2) / 2) for d in (dx, dy)]
    assert gpudep.hsic(x, y, device=device).statistic == pytest.approx(naive(*kernels, False)[0])


def test_repeated_rows_and_ranks_keep_their_points():
    x = np.random.default_rng(2).normal(size=(20, 1000))
    assert measured(x[np.arange(60) % 20], Measure()).metric == "euclidean"
    assert measured(x, Measure(for_ranks=True)).metric == "euclidean"


def test_tasks_side_by_side_share_the_memory_for_stored_distances(monkeypatch):
    d = measured(np.random.default_rng(0).normal(size=(30, 400)), Measure(for_ranks=True))
    monkeypatch.setattr(memory, "NEVER_REFUSED_BYTES", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 2 * 8 * (8 * 30**2))

    def metrics(workers):
        threads.workers.set(workers)
        return {stored.metric for stored in threads.spread(wide.stored_for_ranks, [d] * 4)}

    assert copy_context().run(metrics, 2) == {"precomputed"}
    assert copy_context().run(metrics, 4) == {"euclidean"}

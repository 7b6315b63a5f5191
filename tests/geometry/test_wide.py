import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep.geometry import wide
from gpudep.geometry.measure import Measure
from gpudep.runtime.arrays import to_numpy
from tests.statistics.dcor.test_distance_covariance import measured, naive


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

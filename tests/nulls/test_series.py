import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.nulls import series
from gpudep.nulls.resampling import Shuffles
from gpudep.runtime.arrays import to_numpy


def rearrangements(used, like, count=200):
    plain = Shuffles.of(len(used), (1, 2), like)
    whole = series.BlockShuffles(plain, 6)
    return to_numpy(series.LagShuffles(whole, used).batch(slice(0, count)))


def test_a_rearrangement_keeps_all_but_the_cuts(backend):
    orders = rearrangements(np.ones(50, dtype=bool), backend([0.0]))
    assert (np.sort(orders) == np.arange(50)).all()
    assert (np.diff(orders) % 50 != 1).sum(axis=1).max() == 5


def test_each_sample_is_as_likely_to_land_anywhere():
    orders = rearrangements(np.ones(12, dtype=bool), np.zeros(1), 24_000)
    counts = (orders[:, :, None] == np.arange(12)).sum(axis=0)
    assert np.abs(counts - 2000).max() < 4 * np.sqrt(2000)


@pytest.mark.parametrize("unused", [[0], [0, 1, 2], [7, 20, 49], range(25, 50)])
def test_a_lag_sees_the_same_rearrangement_wherever_it_can(unused, backend):
    used = ~np.isin(np.arange(50), unused)
    whole, part = (rearrangements(u, backend([0.0])) for u in (np.ones(50, dtype=bool), used))
    assert (np.sort(part) == np.arange(used.sum())).all()
    assert (np.flatnonzero(used)[part] == whole[:, used])[used[whole[:, used]]].all()


@pytest.mark.parametrize(("most_rows", "slack"), [(1024, 1e-12), (1, 0.1)])
def test_autocorrelation_is_the_mean_of_each_diagonal(most_rows, slack, backend, monkeypatch):
    monkeypatch.setattr(series, "ALL_ROWS_UP_TO", most_rows)
    times = np.arange(256)
    x = np.random.default_rng(0).normal(np.sin(times * np.pi / 2), 0.3)[:, None]
    centring = np.eye(256) - 1 / 256
    a = centring @ cdist(x, x) @ centring
    others = a[times[:, None] != times]
    expected = [(a[times, (times + h) % 256].mean() - others.mean()) / others.std() for h in times]
    found = series.distance_autocorrelation(Dissimilarity(backend(x), "euclidean"))
    np.testing.assert_allclose(found, expected, atol=slack)

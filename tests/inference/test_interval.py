import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep


def normal_dcor(r):
    """Of a bivariate normal: Székely, Rizzo and Bakirov (2007), theorem 7."""
    above = r * np.arcsin(r) + np.sqrt(1 - r**2) - r * np.arcsin(r / 2) - np.sqrt(4 - r**2) + 1
    return above / (1 + np.pi / 3 - np.sqrt(3))


def normal_pair(r, n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, r * x + np.sqrt(1 - r**2) * noise


@pytest.mark.parametrize("r", [0, 0.2, 0.7])
def test_it_covers_the_normal_distributions_value(r):
    covered = 0
    for seed in range(250):
        low, high = gpudep.dcor(*normal_pair(r, 100, seed), null=None).confidence_interval()
        covered += low <= normal_dcor(r) <= high
    assert 0.91 < covered / 250 < 0.99


@pytest.mark.parametrize("n", [200, 1000])
@pytest.mark.parametrize("size", [None, 100])
def test_its_width_is_that_of_the_statistics_spread(n, size):
    strata = size and np.arange(n) // size
    results = [gpudep.dcor(*normal_pair(0.7, n, k), strata=strata, null=None) for k in range(40)]
    low, high = results[0].confidence_interval(0.683)
    assert (high - low) / 2 == pytest.approx(np.std([r.statistic for r in results]), rel=0.3)


def test_copies_of_a_sample_within_units_do_not_narrow_it():
    x, y = normal_pair(0.7, 100)
    units = np.arange(500) // 5
    found = gpudep.dcor(x[units], y[units], units=units, null=None).confidence_interval()
    assert found == pytest.approx(gpudep.dcor(x, y, null=None).confidence_interval())


def test_a_result_keeps_a_small_copy_of_its_own():
    x, y = normal_pair(0.7, 1500)
    distances = cdist(x[:, None], x[:, None])
    result = gpudep.dcor(distances, y, metric=("precomputed", "euclidean"), null=None)
    distances[:] = 0
    stored = pickle.dumps(result)
    assert len(stored) < 2.2e6
    expected = gpudep.dcor(x, y, null=None).confidence_interval()
    assert pickle.loads(stored).confidence_interval() == pytest.approx(expected, abs=0.005)


def test_every_backend_gives_one_interval(backend, xy):
    found = gpudep.hsic(*map(backend, xy), null=None).confidence_interval()
    assert found == pytest.approx(gpudep.hsic(*xy, null=None).confidence_interval())


def test_extremes_and_refusals(xy):
    x, y = xy
    # Labels that differ in 1% of a population, where Dcor is 0.96, often agree in 100 samples.
    low, high = gpudep.dcor(*[np.arange(100) % 2] * 2).confidence_interval()
    assert 0.8 < low < 0.96 < high == 1
    assert gpudep.dcor(np.ones(50), y).confidence_interval().low == 0
    assert gpudep.dcor(x[:4], y[:4]).confidence_interval().low == 0
    with pytest.raises(ValueError, match="between 0 and 1"):
        gpudep.dcor(x, y).confidence_interval(95)
    with pytest.raises(ValueError, match="bias=False"):
        gpudep.dcor(x, y, bias=True).confidence_interval()

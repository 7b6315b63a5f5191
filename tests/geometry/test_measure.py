import numpy as np
import pytest
from scipy.spatial.distance import cdist, cityblock, pdist, squareform

from gpudep.geometry.measure import Measure, measures
from gpudep.geometry.metrics import METRICS
from gpudep.inputs.conversion import as_sample
from gpudep.runtime.arrays import to_numpy

NOT_IN_SCIPY = {"discrete", "precomputed", "manhattan", "l1", "l2"}
BOOLEAN = {"dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}


def matrix(values, **options):
    measure = Measure(**options).of(as_sample(values, "x"))
    return to_numpy(measure.block()) * measure.unit


@pytest.mark.parametrize("metric", sorted(set(METRICS) - NOT_IN_SCIPY))
def test_named_metrics_are_scipys(metric, backend):
    x = np.random.default_rng(0).poisson(2, size=(20, 9)) * 30.0
    x = 1.0 * (x > 30) if metric in BOOLEAN else x
    expected = squareform(pdist(x, metric))
    np.testing.assert_allclose(matrix(backend(x), metric=metric), expected, atol=1e-9)


def test_a_callable_takes_a_sample_or_two_rows(backend):
    x = np.random.default_rng(0).normal(size=(9, 3))
    expected = cdist(x, x, "cityblock")
    for metric in (cityblock, lambda z: cdist(to_numpy(z), to_numpy(z), "cityblock")):
        np.testing.assert_allclose(matrix(backend(x), metric=metric), expected)
    with pytest.raises(ValueError, match=r"metric function gave for x must have shape \(9, 9\)"):
        matrix(x, metric=lambda z: z)


@pytest.mark.parametrize("zeros", [0, 17])
@pytest.mark.parametrize("n", [20, 22])
def test_the_bandwidth_is_the_median_of_the_pairs_or_of_those_apart(n, zeros, backend):
    x = np.random.default_rng(0).normal(size=(n, 2)) * 100
    x[:zeros] = 0
    pairs = pdist(x)
    width = np.median(pairs) or np.median(pairs[pairs > 0])
    expected = 1 - np.exp(-(squareform(pairs) ** 2) / (2 * width**2))
    np.testing.assert_allclose(matrix(backend(x), kernel="gaussian"), expected, atol=1e-12)
    expected = 1 - np.exp(-squareform(pairs) / 70)
    np.testing.assert_allclose(matrix(backend(x), kernel="laplacian", bandwidth=70), expected)


def test_a_large_samples_bandwidth_is_near_the_true_median():
    x = np.sort(np.random.default_rng(0).normal(size=50_000))
    measure = Measure(kernel="gaussian").of(as_sample(x, "x"))
    width = measure.bandwidth * Measure().of(as_sample(x, "x")).unit
    assert width == pytest.approx(0.6745 * np.sqrt(2), rel=0.04)


def test_a_large_sample_with_one_other_value_has_a_bandwidth():
    x = np.append(np.zeros(100_000), 1.0)
    assert Measure(kernel="gaussian").of(as_sample(x, "x")).bandwidth == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "euclid"}, "metric must be one of"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"metric": ("euclidean",) * 3}, "metric must be one value or 2"),
        ({"kernel": "gaussian", "bandwidth": 0}, "bandwidth must be a positive number"),
        ({"bandwidth": 1.0}, "bandwidth applies only"),
        ({"kernel": "precomputed", "metric": "cosine"}, "metric cannot be given"),
    ],
)
def test_a_bad_choice_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        measures(**options)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "mahalanobis"])
def test_an_undefined_distance_is_refused(metric):
    with pytest.raises(ValueError, match=metric):
        matrix(np.outer(np.arange(6), [1, 2]), metric=metric)

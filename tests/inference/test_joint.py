import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gpudep


def gaussian(x):
    return np.exp(-cdist(x, x, "sqeuclidean") / (2 * np.median(pdist(x)) ** 2))


def test_the_statistic_is_the_squared_distance_between_the_two_distributions(backend):
    variables = np.random.default_rng(0).normal(size=(3, 7, 2))
    kernels = [gaussian(x) for x in variables]
    # On the grid of all triples, the joint distribution less the product of the marginals.
    weights = np.full((7, 7, 7), -1 / 7**3)
    weights[range(7), range(7), range(7)] += 1 / 7
    expected = np.einsum("abc,def,ad,be,cf", weights, weights, *kernels)
    found = gpudep.joint(*map(backend, variables), n_resamples=99, rng=0)
    assert found.statistic == pytest.approx(expected)
    given = gpudep.joint(*kernels, kernel="precomputed", n_resamples=99, rng=0)
    assert tuple(given) == pytest.approx(tuple(found))
    assert gpudep.joint(*variables, kernel=gaussian).statistic == pytest.approx(expected)


def test_two_variables_give_the_biased_hsic(xy):
    assert gpudep.joint(*xy).statistic == pytest.approx(gpudep.hsic(*xy, bias=True).covariance)


def test_it_finds_what_no_pair_shows():
    a, b, size = np.random.default_rng(0).normal(size=(3, 300))
    variables = a, b, np.sign(a * b) * np.abs(size)
    for pair in itertools.combinations(variables, 2):
        assert gpudep.hsic(*pair, rng=0).pvalue > 0.05
    assert gpudep.joint(*variables, rng=0).pvalue == 0.001


@pytest.mark.parametrize("pair", list(itertools.combinations(range(3), 2)))
def test_any_dependent_pair_is_found(pair):
    variables = np.random.default_rng(0).normal(size=(3, 60))
    variables[pair[0]] += 2 * variables[pair[1]]
    assert gpudep.joint(*variables, rng=0).pvalue == 0.001


def test_the_level_holds_on_skewed_sparse_and_labelled_variables():
    g = np.random.default_rng(0)
    draws = ((g.lognormal(size=30), g.poisson(0.2, 30), g.random(30) < 0.2) for _ in range(400))
    pvalues = np.array([gpudep.joint(*draw, n_resamples=19, rng=g).pvalue for draw in draws])
    assert 0.06 < np.mean(pvalues <= 0.1) < 0.14


def test_constants_gaps_and_bad_calls(xy):
    x, y = xy
    assert tuple(gpudep.joint(x, np.ones(50), ["a"] * 50)) == pytest.approx((0, 1))
    gapped = np.where(x > 1, np.nan, x)
    assert gpudep.joint(x, y, gapped, nan_policy="omit").n == np.sum(x <= 1)
    with pytest.raises(ValueError, match=r"variables\[2\] has a missing"):
        gpudep.joint(x, y, gapped)
    with pytest.raises(TypeError, match="two or more"):
        gpudep.joint(np.c_[x, y])
    with pytest.raises(MemoryError, match="kernel matrices"):
        gpudep.joint(*np.zeros((3, 1_000_000)))

"""The statistic within strata, against matrices that are centred one block at a time."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from gpudep.geometry.measure import Measure
from gpudep.nulls.permutation import permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.planning import dcor_work
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.dcor import definition, statistic, stratum_effects
from gpudep.statistics.dcor.statistic import DistanceCovariance
from tests.statistics.dcor.test_distance_covariance import (
    CASES,
    N,
    centred_matrix,
    force,
    measured,
    variable,
)

SIZES = [1, 2, 2, 3, 3, 4, 5, 20, 30]


def block_by_block(d, strata, bias):
    centred = np.zeros_like(d)
    for s, t in itertools.product(np.unique(strata), repeat=2):
        where = np.ix_(strata == s, strata == t)
        if bias or s != t:
            centred[where] = centred_matrix(d[where], True)
        elif np.sum(strata == s) > 3:
            centred[where] = centred_matrix(d[where], False)
    return centred


def naive_within(dx, dy, strata, bias=False):
    a, b = (block_by_block(d, strata, bias) for d in (dx, dy))
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def check(x, y, strata, bias, put=np.asarray, tolerance=1e-13):
    both = measured(*x[:2], put), measured(*y[:2], put)
    dcov = DistanceCovariance(*both, bias=bias, strata=strata)
    assert dcov.observed == pytest.approx(naive_within(x[2], y[2], strata, bias), abs=tolerance)
    assert dcov.observed == pytest.approx(definition.dcor(x[2], y[2], strata, bias), abs=tolerance)
    index = Shuffles.of(len(strata), (1, 2), strata, strata).batch(slice(0, 2))
    expected = [naive_within(x[2], y[2][np.ix_(k, k)], strata, bias) for k in index]
    assert to_numpy(dcov.permuted(put(index))) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("algorithm", "kinds"), CASES)
def test_every_algorithm_gives_the_definition(algorithm, kinds, bias, monkeypatch):
    g = np.random.default_rng(1)
    force(monkeypatch, algorithm)
    strata = g.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    check(*(variable(kind, g) for kind in kinds.split("-")), strata, bias)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kinds", ["line-labels", "tied-gaussian"])
@pytest.mark.parametrize("kept", ["products", "rows"])
def test_every_way_to_keep_the_effects_agrees(kept, kinds, bias, backend, monkeypatch):
    g = np.random.default_rng(2)
    monkeypatch.setattr(stratum_effects, "MOST_COLUMNS", 4)
    if kept == "rows":
        monkeypatch.setattr(stratum_effects, "sorts_by_stratum", lambda *_: True)
        monkeypatch.setattr(dcor_work, "FREELY_KEPT_PRODUCTS", 0)
    strata = 2 * g.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    check(*(variable(kind, g) for kind in kinds.split("-")), strata, bias, backend)


def test_strata_span_several_tiles_and_bands():
    g = np.random.default_rng(3)
    strata = g.permutation(np.r_[np.arange(60) // 2, [30] * 1100, [31] * 70])
    check(variable("cloud", g, 1230), variable("line", g, 1230), strata, False)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("far", [1e2, 1e5, 1e9])
def test_strata_that_lie_far_apart_cost_only_the_digits_of_their_distances(far, bias, backend):
    g = np.random.default_rng(4)
    strata = np.arange(N) % 3
    points = g.normal(size=(2, N, 2)) + far * strata[:, None]
    x, y = ((d, Measure("precomputed"), d) for d in (cdist(v, v) for v in points))
    check(x, y, strata, bias, backend, tolerance=1e-10 + 1e-14 * far)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("kind", ["labels", "line", "cloud", "gaussian"])
def test_a_variable_that_is_constant_within_strata_has_no_variance(kind, n):
    g = np.random.default_rng(5)
    strata = g.integers(7, size=n)
    points, measure, _ = variable(kind, g, 7)
    x = measured(points[strata], measure)
    dcov = DistanceCovariance(x, measured(g.normal(size=n), Measure()), strata=strata)
    assert (dcov.constant, dcov.observed, dcov.covariance) == (True, 0, 0)


def test_ties_survive_the_pooled_sums(monkeypatch):
    """x varies in two strata and y in two others, so no permutation changes anything."""
    monkeypatch.setattr(statistic, "CANCELLED", 0)
    g = np.random.default_rng(6)
    strata = np.arange(200) % 4
    noise = g.normal(size=(2, 200, 2)) * np.array([strata < 2, strata >= 2])[:, :, None]
    x, y = (measured(v + 1e3 * strata[:, None], Measure()) for v in noise)
    dcov = DistanceCovariance(x, y, strata=strata)
    index = Shuffles.of(200, (1, 2), strata, strata).batch(slice(0, 50))
    assert not dcov.constant and (dcov.permuted(index) == dcov.observed).all()


def test_the_covariance_is_unbiased_when_the_strata_are_alike():
    """A fair coin's distance variance is 1/4. The mean is over every way that nine can fall."""
    strata = np.repeat([0, 1, 2], [2, 3, 4])
    total = 0.0
    for heads in itertools.product(range(3), range(4), range(5)):
        coins = np.concatenate([np.arange(m) < k for m, k in zip((2, 3, 4), heads, strict=True)])
        x = measured(coins, Measure())
        chance = np.prod(stats.binom.pmf(heads, (2, 3, 4), 0.5))
        total += chance * DistanceCovariance(x, x, strata=strata).covariance
    assert total == pytest.approx(1 / 4)


def narrow(g, n, largest):
    """A cloud whose closest two samples have a Gaussian kernel of `largest`."""
    points = g.normal(size=(n, 3))
    bandwidth = pdist(points).min() / np.sqrt(-2 * np.log(largest))
    return measured(points, Measure(kernel="gaussian", bandwidth=bandwidth))


@pytest.mark.parametrize("algorithm", ["stored", "streamed"])
@pytest.mark.parametrize("strata", [None, np.arange(300) % 3, np.arange(300) // 2])
def test_rounding_does_not_order_the_null_of_a_narrow_kernel(algorithm, strata, monkeypatch):
    """The closest pairs of x and y never meet, so most correlations differ by rounding alone."""
    force(monkeypatch, algorithm)
    g = np.random.default_rng(7)
    shuffles = Shuffles.of(300, (1, 2), np.empty(0), strata)
    for _ in range(4):
        dcov = DistanceCovariance(narrow(g, 300, 1e-10), narrow(g, 300, 1e-10), strata=strata)
        assert permutation_null(dcov, shuffles, 19).pvalue > 0.8


def test_a_narrow_kernel_still_finds_a_pair_that_x_and_y_share():
    x = narrow(np.random.default_rng(8), 300, 1e-10)
    shuffles = Shuffles.of(300, (1, 2), np.empty(0))
    assert permutation_null(DistanceCovariance(x, x), shuffles, 99).pvalue == 0.01

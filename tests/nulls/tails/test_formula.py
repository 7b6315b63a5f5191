import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import gpudep
from gpudep.nulls.tails.cumulants import Cumulants, y_power_sums
from gpudep.nulls.tails.formula import log_mixture_tails


@pytest.mark.parametrize("degrees", [1, 2, 40])
def test_equal_weights_give_the_chi_square_tail(degrees):
    p = np.array([0.99, 0.5, stats.chi2.sf(degrees, degrees), 0.05, 1e-8, 1e-60])
    excess = 3 * (stats.chi2.isf(p, degrees) - degrees)
    log_p = log_mixture_tails(excess, np.full((len(p), degrees), 3.0))
    np.testing.assert_allclose(log_p, np.log(p), atol=1e-6)


@pytest.mark.parametrize("value", [0.6, 4.0, 30.0])
def test_unequal_weights_are_within_three_percent(value):
    def density(z):
        return 2 * stats.norm.pdf(z) * stats.chi2.sf(value - 0.2 * z * z, 1)

    log_p = log_mixture_tails(np.array([value - 1.2]), np.array([[0.2, 1.0]]))
    assert log_p[0] == pytest.approx(np.log(integrate.quad(density, 0, 12)[0]), abs=0.03)


def test_cumulants_are_those_of_every_permutation_within_strata():
    strata = np.repeat([0, 1, 2, 3], [5, 3, 2, 1])
    sizes = np.bincount(strata)
    u, v = (
        values - (np.bincount(strata, values) / sizes)[strata]
        for values in np.random.default_rng(0).lognormal(size=(2, 11))
    )
    within = [itertools.permutations(np.flatnonzero(strata == s)) for s in range(4)]
    sums = v[[sum(parts, ()) for parts in itertools.product(*within)]] @ u
    x_sums = np.array([np.bincount(strata, u**power) for power in (2, 3, 4)])[:, None, None]
    found = Cumulants.of(x_sums, y_power_sums(v[:, None], strata), sizes)
    expected = [np.var(sums), abs(stats.skew(sums)), stats.kurtosis(sums)]
    np.testing.assert_allclose(np.abs(found).ravel(), np.abs(expected))


@pytest.mark.parametrize("cases", [10, 100, 1000])
def test_a_screen_of_carriers_is_near_the_hypergeometric_tail_by_either_route(cases):
    tables = [
        (carriers, int(stats.hypergeom.isf(p, 4000, cases, carriers)) + 1)
        for carriers in (20, 100, 1500)
        for p in (1e-4, 1e-7)
    ]
    sample = np.arange(4000)[:, None]
    carriers, both = np.array([table for table in tables if table[1] <= cases]).T
    x = (sample >= cases - both) & (sample < cases - both + carriers)
    table = gpudep.screen(1.0 * x, sample[:, 0] < cases, rng=0)
    for m, k, p in zip(carriers, both, table["pvalue"], strict=True):
        counts = np.arange(m + 1)
        as_far = np.abs(counts - m * cases / 4000) >= k - m * cases / 4000 - 1e-9
        assert 1 / 3 < p / stats.hypergeom.pmf(counts, 4000, cases, m)[as_far].sum() < 3


def test_covariates_do_not_set_apart_variants_that_no_case_carries():
    g = np.random.default_rng(0)
    z = g.normal(size=(2000, 3))
    cases = np.isin(np.arange(2000), np.argsort(-z[:, 0] - g.gumbel(size=2000))[:20])
    x = (g.random((2000, 1000)) < 0.002) & ~cases[:, None]
    assert gpudep.screen(1.0 * x, cases, covariates=z, rng=0)["pvalue"].min() > 0.01


@pytest.mark.parametrize("n", [40, 100])
def test_carriers_at_the_very_top_of_y_stay_above_one_over_their_arrangements(n):
    y = np.sort(np.random.default_rng(0).normal(size=n)) + 8 * (np.arange(n) >= n - 8)
    carriers = np.array([2, 5, 8, 12, n // 2])
    table = gpudep.screen(1.0 * (np.arange(n)[:, None] >= n - carriers), y, rng=0)
    assert np.all(table["pvalue"] * special.comb(n, carriers) > 1 - 1e-9)


@pytest.mark.parametrize("counts", [[40, 40, 40], [12] * 10, [10, 20, 35, 55]])
def test_rounding_does_not_choose_the_directions_of_labels(counts):
    y = np.repeat(np.eye(len(counts)), counts, axis=0)
    y -= y.mean(axis=0)
    strata = np.zeros(len(y), dtype=int)
    expected = y_power_sums(y, strata)
    for errors in np.random.default_rng(0).normal(0, 1e-15, size=(5, len(counts))):
        np.testing.assert_allclose(y_power_sums(y * (1 + errors), strata), expected, atol=1e-9)

import itertools
import math

import numpy as np
import pytest
from scipy.stats import hypergeom

import gpudep
from gpudep.nulls.tails import SparseRows, log_tails
from gpudep.nulls.tails.floor import log_table_probability
from gpudep.nulls.tails.rows import TiedRows


def centred(values, strata):
    means = np.array([values[strata == s].mean(axis=0) for s in range(strata.max() + 1)])
    return values - means[strata]


def sparse_rows(phi, absent=None, copies=1):
    """Copies of one (n, r) embedding."""
    absent = np.zeros(len(phi), dtype=bool) if absent is None else absent
    rows = np.flatnonzero(phi.any(axis=1) | absent)
    mean = phi.mean(axis=0)
    diagonal = np.sum((phi - mean) ** 2, axis=1) - mean @ mean
    x = SparseRows(np.array([0, len(rows)]), rows, phi[rows], diagonal[rows], absent[rows])
    return x.take(np.zeros(copies, dtype=int))


def sides(psi, strata=None):
    strata = np.zeros(len(psi), dtype=int) if strata is None else strata
    y = centred(psi.astype(float), strata)
    return y, centred(np.sum(y**2, axis=1), strata), strata


def tails(x, y, guess=-10.0, factor=1.0, seeds=None):
    count = len(x.sizes)
    seeds = np.arange(count) if seeds is None else seeds
    options = {"factor": np.full(count, factor), "guess": np.full(count, guess), "seeds": seeds}
    return log_tails(x, *y, **options)


def statistics(x, y, index):
    """T of the first feature under each permutation in `index`."""
    one = x.take(np.array([0]))
    held = index[:, one.rows]
    sums = np.einsum("er,beq->brq", one.coordinates, y[0][held])
    return np.sum(sums**2, axis=(1, 2)) - y[1][held] @ one.diagonal


@pytest.fixture(params=["enumeration", "splitting"])
def method(request, monkeypatch):
    most = 2**18 if request.param == "enumeration" else 1
    monkeypatch.setattr("gpudep.planning.tails.MOST_OUTCOMES", most)
    return request.param


@pytest.mark.parametrize(
    ("cases", "carriers", "both"), [(20, 5, 2), (20, 5, 3), (100, 50, 12), (2, 2, 2), (2, 100, 2)]
)
def test_carriers_among_cases_follow_the_hypergeometric_tail(cases, carriers, both, method):
    sample = np.arange(2000)[:, None]
    phi = 1.0 * ((sample >= cases - both) & (sample < cases - both + carriers))
    error = tails(sparse_rows(phi, copies=8), sides(sample < cases))
    error -= hypergeom.logsf(both - 1, 2000, cases, carriers)
    assert np.abs(error).max() < math.log(3)
    assert abs(error.mean()) < 0.3


@pytest.mark.parametrize("missing", [[], [2, 7]])
def test_strata_and_absent_samples_agree_with_every_permutation(missing, method):
    g = np.random.default_rng(1)
    strata = np.array([0, 1] * 5 + [0])
    phi = g.lognormal(size=(11, 2))
    absent = np.isin(np.arange(11), missing)
    x = sparse_rows(phi, absent, copies=20 if method == "splitting" else 2)
    y = sides(g.normal(size=(3, 3))[np.digitize(phi[:, 0], [0.8, 1.3])], strata)
    free = [np.flatnonzero((strata == s) & ~absent) for s in (0, 1)]
    orders = np.array([a + b for a, b in itertools.product(*map(itertools.permutations, free))])
    index = np.tile(np.arange(11), (len(orders), 1))
    index[:, np.concatenate(free)] = orders
    values = statistics(x, y, index)
    exact = math.log(np.mean(values >= values[0] - 1e-9))
    assert abs(tails(x, y).mean() - exact) < (0.2 if method == "splitting" else 1e-9)


def test_matched_pairs_that_all_agree_are_two_sign_patterns():
    phi = np.random.default_rng(2).uniform(1, 2, size=(30, 1)) * (np.arange(30)[:, None] % 2)
    log_p = tails(sparse_rows(phi, copies=8), sides(phi > 0, np.arange(30) // 2))
    assert abs(log_p.mean() - math.log(2 / 2**15)) < 0.4


def test_no_p_value_is_below_the_chance_of_the_observed_table():
    g = np.random.default_rng(0)
    psi = g.normal(size=(2000, 2))
    psi[:6] = 5 + 0.3 * psi[:6]
    x = sparse_rows(1.0 * (np.arange(2000)[:, None] < 6), copies=3)
    floor = -math.log(math.comb(2000, 6))
    np.testing.assert_allclose(log_table_probability(x, TiedRows.of(*sides(psi))), floor)
    log_p = tails(x, sides(psi), guess=-3000.0)
    assert np.all((floor - 1e-9 <= log_p) & (log_p < math.log(1e-10)))


def test_the_chance_of_a_table_counts_ties_strata_and_absent_samples():
    phi = np.array([0, 1, 1, 2, 0, 0.4, 0, 1, 1])[:, None]
    psi = np.array([0, 1, 1, 0, 1, 1, 0, 1, 0.0])[:, None]
    x = sparse_rows(phi, np.arange(9) == 5)
    # 5 samples with margins (2, 2, 1) and (2, 3), and 3 with margins (1, 2) and (2, 1).
    exact = (2 * 2 * 2 * 6 / 120 / 2) * (2 * 2 / 6)
    assert log_table_probability(x, TiedRows.of(*sides(psi, np.arange(9) // 6))) == pytest.approx(
        math.log(exact)
    )


def test_a_statistic_that_no_permutation_changes_has_p_value_one(method):
    phi = 1.0 * (np.arange(12)[:, None] < 6)
    y = sides(np.random.default_rng(0).normal(size=(12, 1)), np.arange(12) // 6)
    assert tails(sparse_rows(phi), y) == 0
    assert tails(sparse_rows(0 * phi), y) == 0


def test_a_smaller_factor_gives_a_larger_p_value_and_far_tails_still_rank():
    g = np.random.default_rng(3)
    phi = g.normal(size=(80, 1))
    y = sides(phi + 0.3 * g.normal(size=(80, 1)))
    log_p = [tails(sparse_rows(phi), y, factor=factor)[0] for factor in (0.1, 0.3, 0.7, 1)]
    assert np.all(np.diff(log_p) < -3)


def test_an_answer_depends_only_on_the_feature_and_its_seed():
    g = np.random.default_rng(4)
    phi = g.poisson(0.4, size=(40, 2)).astype(float)
    y = sides(phi[:, :1] + g.normal(size=(40, 2)), np.arange(40) % 3)
    together = tails(sparse_rows(phi, copies=3), y, seeds=np.array([5, -6, 2**40]))
    assert len(set(together)) == 3
    assert tails(sparse_rows(phi), y, seeds=np.array([-6])) == together[1]
    with gpudep.array_api_only():
        assert tails(sparse_rows(phi), y, seeds=np.array([-6])) == pytest.approx(together[1])


def test_walkers_that_miss_the_highest_peak_do_not_creep_to_a_tiny_p_value():
    g = np.random.default_rng(5)
    copies = g.binomial(2, 0.25, size=(1000, 1))
    copies[:5] = 2
    phi = (copies > [0, 1]) + 0.0
    psi = (np.arange(1000)[:, None] < 5) + 0.003 * g.normal(size=(1000, 1))
    plateau = hypergeom.logpmf(5, 1000, np.sum(copies == 2), 5)
    assert tails(sparse_rows(phi, copies=40), sides(psi), guess=-1.0).min() > plateau - 4

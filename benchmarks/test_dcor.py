"""Dcor and HSIC beside R's energy and Rfast, dcor and hyppo."""

import warnings
from functools import cache, partial

import numpy as np
import pytest

import gpudep
from benchmarks.conftest import best_seconds, in_new_process, r_seconds
from gpudep.runtime.threads import usable_cores

TESTS = pytest.mark.parametrize("test", ["dcor", "hsic"])
NAMES = {"dcor": "Dcor", "hsic": "HSIC"}


def sample(n, p):
    return np.random.default_rng(n + p).normal(size=(2, n, p))


def scaled_to_999(run, few):
    """The time of `run(permutations, workers)` with its best worker count, from two short runs."""
    estimates = []
    for workers in {1, usable_cores()}:
        run(workers, workers)
        short, long = (best_seconds(partial(run, k, workers), 0) for k in (workers, workers + few))
        estimates.append(short + (long - short) / few * (999 - workers))
    return min(estimates)


@cache
def peers_at_1000(test):
    import dcor
    from hyppo import independence

    x, y = sample(1000, 10)

    def with_dcor(count, workers):
        dcor.independence.distance_covariance_test(x, y, num_resamples=count, n_jobs=workers)

    def with_hyppo(count, workers):
        with warnings.catch_warnings(action="ignore"):
            peer = independence.Dcorr() if test == "dcor" else independence.Hsic()
            peer.test(x, y, count, workers, auto=False)

    peers = {"hyppo": scaled_to_999(with_hyppo, 40)}
    if test == "hsic":  # the others have no HSIC, so their Dcor stands in
        return peers_at_1000("dcor") | peers
    energy = r_seconds("energy::dcov.test(x, y, R = 999)", x=x, y=y)
    return {"R energy": energy, "dcor": scaled_to_999(with_dcor, 400), **peers}


@TESTS
def test_permutations(row, test):
    call = partial(getattr(gpudep, test), *sample(1000, 10), rng=0)
    assert call().n_resamples == 999
    work = f"{NAMES[test]}, 999 permutations, n = 1,000, 10-D"
    row(work, call, peers=peers_at_1000(test), target="6x R energy, 15x dcor, 200x hyppo", rounds=7)


@TESTS
def test_small_sample(row, test):
    call = partial(getattr(gpudep, test), *sample(30, 3), rng=0)
    row(f"{NAMES[test]}, 999 permutations, n = 30", call, target="3 ms", rounds=50)


def test_statistic(row):
    x, y = sample(10_000, 10)
    peers = {"Rfast": r_seconds("Rfast::dcor(x, y)", x=x, y=y)}
    call = partial(gpudep.dcor, x, y, null=None)
    row("Dcor statistic, n = 10,000, 10-D", call, peers=peers, target="10x", rounds=7)


def test_a_million_on_a_line(row):
    import dcor

    x, y = sample(1_000_000, 1)[..., 0]
    algorithms = [partial(dcor.u_distance_correlation_sqr, method=m) for m in ("avl", "mergesort")]
    for algorithm in algorithms:
        algorithm(x[:100], y[:100])
    peers = {"dcor, statistic alone": min(best_seconds(partial(a, x, y)) for a in algorithms)}
    work = "Dcor test, n = 1,000,000, 1-D, exact statistic"
    row(work, partial(gpudep.dcor, x, y), peers=peers, target="10x", rounds=5)


@pytest.mark.parametrize(
    ("test", "n", "method", "target"),
    [
        ("dcor", 100_000, "exact", "20 s, 500 MB"),
        ("hsic", 100_000, "exact", "40 s, 500 MB"),
        ("dcor", 1_000_000, "embedding", "5 s, 1 GB"),
        ("hsic", 1_000_000, "embedding", "5 s, 1 GB"),
    ],
)
def test_large(row, test, n, method, target):
    setup = f"""
        import numpy as np, gpudep
        x, y = np.random.default_rng(0).normal(size=(2, {n}, 10))
        gpudep.{test}(x[:5000], y[:5000])
    """
    seconds, megabytes = in_new_process(setup, f"assert gpudep.{test}(x, y).method == {method!r}")
    work = f"{NAMES[test]} test, n = {n:,}, 10-D, {method}"
    row(work, seconds, target=target, megabytes=round(megabytes))


def mostly_zero(g, n, p):
    return g.lognormal(size=(2, n, p)) * (g.random((2, n, 1)) < 0.01)


def with_donors(g, n):
    donor = g.integers(50, size=n)
    return g.normal(size=n), donor % 2, {"units": donor}


def in_fours(x, y):
    unit = np.arange(len(x)) // 4
    return x, y[unit], {"units": unit}


# Each gives x, y and any further keywords.
KINDS = {
    "n = 1,000, 5,000-D": lambda g: (*sample(1000, 5000), {}),
    "n = 1,000, cityblock": lambda g: (*sample(1000, 10), {"metric": "cityblock"}),
    "n = 1,000, canberra": lambda g: (*sample(1000, 10), {"metric": "canberra"}),
    "n = 1,000, 20 strata": lambda g: (*sample(1000, 10), {"strata": g.integers(20, size=1000)}),
    "n = 20,000, 20 strata": lambda g: (
        *sample(20_000, 10),
        {"strata": g.integers(20, size=20_000)},
    ),
    "n = 20,000, strata of three": lambda g: (
        *sample(20_000, 10),
        {"strata": np.arange(20_000) // 3},
    ),
    "n = 20,000, units of four": lambda g: in_fours(*sample(20_000, 10)),
    "n = 100,000, 5-D, 99% zeros": lambda g: (*mostly_zero(g, 100_000, 5), {}),
    "n = 100,000, 1-D, 50 units": lambda g: with_donors(g, 100_000),
    "n = 100,000, 10-D Cauchy": lambda g: (*g.standard_cauchy((2, 100_000, 10)), {}),
    "n = 1,000,000, counts": lambda g: (*g.poisson(1, (2, 1_000_000)), {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_data(row, kind):
    x, y, options = KINDS[kind](np.random.default_rng(0))
    call, results = partial(gpudep.dcor, x, y, rng=0, **options), []
    seconds = best_seconds(lambda: results.append(call()))
    row(f"Dcor test, {kind}", seconds, null=results[0].null, method=results[0].method)


@pytest.mark.parametrize(("test", "p"), [("dcor", 1), ("dcor", 10), ("hsic", 10)])
@pytest.mark.parametrize("n", [size * 10**k for k in range(1, 6) for size in (1, 3)] + [10**6])
def test_sweep(row, n, test, p):
    call, results = partial(getattr(gpudep, test), *sample(n, p), rng=0), []
    seconds = best_seconds(lambda: results.append(call()), 0.3)
    work = f"{NAMES[test]} with default settings, n = {n:,}, {p}-D"
    row(work, seconds, null=results[0].null, method=results[0].method)

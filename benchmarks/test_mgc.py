"""Exact MGC beside SciPy, and the costs of starting up."""

import warnings
from functools import cache, partial

import numpy as np
import pytest
from scipy.stats import multiscale_graphcorr

import gpudep
from benchmarks.conftest import best_seconds, in_new_process
from gpudep.runtime.threads import usable_cores


def sample(n, p, kind="normal"):
    return getattr(np.random.default_rng(n + p), kind)(size=(2, n, p))


def scipy_mgc(x, y, reps, workers=1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return multiscale_graphcorr(x, y, reps=reps, workers=workers)


@cache
def scipy_seconds(n, p, kind):
    """999 permutations with the better worker count, scaled from the slope between two runs."""
    x, y = sample(n, p, kind)
    estimates = []
    for workers in {1, usable_cores()}:
        # SciPy's pool copies both matrices four times per worker, however few the permutations.
        few = 4 * workers if workers > 1 else 0
        many = few + workers * max(4, min(400, 30_000_000 // n**2))
        short, long = (
            min(best_seconds(partial(scipy_mgc, x, y, reps, workers), 0) for _ in range(2))
            for reps in (few, many)
        )
        estimates.append(long + (long - short) / (many - few) * (999 - many))
    return min(estimates)


@pytest.mark.parametrize(
    ("n", "p", "kind"),
    [
        *((n, p, "normal") for n, p in ((100, 1), (300, 50), (1000, 1), (1000, 10), (3000, 5))),
        (1000, 1, "lognormal"),
    ],
)
def test_permutations(row, n, p, kind):
    x, y = sample(n, p, kind)
    work = f"MGC, 999 permutations, n = {n:,}, {p}-D {kind}"
    peers = {"SciPy": scipy_seconds(n, p, kind)}
    row(
        work, partial(gpudep.mgc, x, y, method="exact", rng=0), peers=peers, target="150x", rounds=2
    )


@pytest.mark.parametrize(("n", "p"), [(100, 1), (1000, 10)])
def test_permutations_on_the_array_api_path(row, n, p):
    x, y = sample(n, p)
    work = f"the same on the array-API path, n = {n:,}, {p}-D"
    peers = {"SciPy": scipy_seconds(n, p, "normal")}
    with gpudep.array_api_only():
        row(work, lambda: gpudep.mgc(x, y, rng=0), peers=peers, target="7x", rounds=2)


def test_statistic(row):
    x, y = sample(4000, 3)
    setup = "import numpy, gpudep; x, y = numpy.random.default_rng(0).normal(size=(2, 4000, 3))"
    row(
        "MGC statistic, n = 4,000, 3-D",
        lambda: gpudep.mgc(x, y, null=None),
        peers={"SciPy": best_seconds(lambda: scipy_mgc(x, y, 0), 4)},
        target="15x, 1 GB",
        megabytes=in_new_process(setup, "gpudep.mgc(x, y, null=None)")[1],
    )


def test_grid_permutations(row):
    x, y = sample(7000, 5)
    work = "MGC, 999 permutations of the grid, n = 7,000, 5-D"
    gpudep.mgc(x[:100], y[:100], method="grid")
    row(work, best_seconds(lambda: gpudep.mgc(x, y, null="permutation", rng=0)))


def test_small_sample(row):
    x, y = sample(30, 1)
    peers = {"SciPy": lambda: scipy_mgc(x, y, 999)}
    work = "MGC, 999 permutations, n = 30"
    row(work, lambda: gpudep.mgc(x, y), peers=peers, target="3 ms", rounds=50)


def test_import(row):
    seconds = min(in_new_process("", "import gpudep; gpudep.mgc")[0] for _ in range(3))
    row("`import gpudep`, and loading `mgc`", seconds, target="0.3 s")


@pytest.mark.parametrize("test", ["mgc", "dcor"])
@pytest.mark.parametrize("compiled", [True, False])
def test_first_result(row, test, compiled, tmp_path):
    call = f"import numpy, gpudep; gpudep.{test}(*numpy.random.default_rng(0).random((2, 500, 2)))"
    for _ in range(1 + compiled):
        seconds, _ = in_new_process("", call, NUMBA_CACHE_DIR=str(tmp_path))
    when = "in a new process" if compiled else "after installing"
    row(f"first `{test}` {when}, n = 500", seconds, target="2 s" if compiled else "15 s")

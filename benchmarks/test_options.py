"""Each ordinary option and kind of input, beside the same test on plain 5-D normal data."""

from functools import cache, partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import gpudep
from benchmarks.conftest import best_seconds


def variants(n):
    """Name: a function that gives (x, y, keywords)."""
    g = np.random.default_rng(n)
    x, y = g.normal(size=(2, n, 5))
    groups, holed = g.integers(20, size=n), np.where(g.random((n, 5)) < 0.01, np.nan, x)
    return {
        "plain": lambda: (x, y, {}),
        "float32, Fortran order": lambda: (np.asfortranarray(x, dtype="f4"), y, {}),
        "missing values": lambda: (holed, y, {"nan_policy": "omit"}),
        "one dimension": lambda: (x[:, 0], y[:, 0], {}),
        "5,000 dimensions": lambda: (g.normal(size=(n, 5000)), y, {}),
        "tied": lambda: (x[:, 0].round(1), y[:, 0].round(1), {}),
        "sparse": lambda: (sparse.random_array((n, 200), density=0.02, rng=g), y, {}),
        "skewed": lambda: (np.exp(x), np.exp(y), {}),
        "labels": lambda: (x, groups.astype(str), {}),
        "strata": lambda: (x, y, {"strata": groups}),
        "strata of two": lambda: (x, y, {"strata": np.arange(n) // 2}),
        "units": lambda: (x, y[groups], {"units": groups}),
        "subsample": lambda: (x, y, {"null": "subsample"}),
        "laplacian": lambda: (x, y, {"kernel": "laplacian"}),
        "precomputed": lambda: (cdist(x, x), y, {"metric": ("precomputed", "euclidean")}),
        **{
            metric: lambda metric=metric: (x, y, {"metric": metric})
            for metric in ("cityblock", "cosine", "mahalanobis", "canberra")
        },
    }


def call_of(test, n, name):
    x, y, keywords = variants(n)[name]()
    only_mgc = name == "subsample" and test != "mgc"
    if only_mgc or {"dcor": "kernel", "hsic": "metric"}.get(test) in keywords:
        pytest.skip(f"{test} has no such option")
    return partial(getattr(gpudep, test), x, y, rng=0, **keywords)


@cache
def plain_seconds(test, n):
    return min(best_seconds(call_of(test, n, "plain"), 0.2) for _ in range(2))


@pytest.mark.parametrize("name", list(variants(10))[1:])
@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
@pytest.mark.parametrize("n", [700, 7000])
def test_option(row, n, test, name):
    call = call_of(test, n, name)
    result = call()  # which may compile
    seconds = best_seconds(call, 0.3)
    peers = {"plain": plain_seconds(test, n)}
    row(f"{test}, n = {n:,}, {name}", seconds, peers=peers, null=result.null)

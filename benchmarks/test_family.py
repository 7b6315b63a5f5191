"""The k-sample and time-series tests beside their peers, and the paper's power study."""

import ctypes
import os
import warnings
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from benchmarks.conftest import best_seconds, r_seconds
from gpudep.runtime.threads import usable_cores

POWER_STUDY = ("linear", "spiral", "sin_four_pi", "multimodal_independence")


@pytest.mark.parametrize(("size", "p"), [(100, 10), (1000, 10), (3000, 3)])
def test_two_sample_energy(row, size, p):
    pted = pytest.importorskip("pted").pted
    x, y = np.random.default_rng(0).normal(size=(2, size, p))
    row(
        f"energy test, 999 permutations, 2 x {size:,} samples, {p}-D",
        lambda: gpudep.ksample(x, y, null="permutation", rng=0),
        peers={"pted": lambda: pted(x, y, permutations=999)},
        target="2x pted" if size == 1000 else "",
        rounds=10,
    )


def permanova(distances, groups):
    """A call of scikit-bio-binaries, or None unless LIBSKBB is the path of its libskbb.so."""
    if "LIBSKBB" not in os.environ:
        return None
    function = ctypes.CDLL(os.environ["LIBSKBB"]).skbb_permanova_fp64
    arrays = distances.ctypes, groups.astype(np.uint32).ctypes
    outputs = ctypes.byref(ctypes.c_double()), ctypes.byref(ctypes.c_double())
    return partial(function, len(groups), *arrays, 999, 0, *outputs)


@pytest.mark.parametrize("null", ["auto", "permutation"])
@pytest.mark.parametrize("count", [4, 20, 200])
def test_many_groups(row, count, null):
    g = np.random.default_rng(0)
    x = g.normal(size=(2000, 10))
    distances = cdist(x, x)
    groups = g.integers(count, size=2000)
    row(
        f"energy test from distances, n = 2,000, {count} groups, null={null}",
        partial(gpudep.ksample, distances, groups=groups, metric="precomputed", null=null, rng=0),
        peers={"scikit-bio-binaries PERMANOVA": permanova(distances, groups)},
        target="2x" if null == "auto" else "",
        rounds=10,
    )


def test_partial_dcor(row):
    x, y, z = np.random.default_rng(0).normal(size=(3, 2000, 5))
    peers = {"R energy": r_seconds("energy::pdcor(x, y, z)", x=x, y=y, z=z)}
    row("partial Dcor, n = 2,000, 5-D", lambda: gpudep.partial_dcor(x, y, z), peers=peers)


def hyppo_seconds(name, x, y, max_lag):
    """999 resamples, scaled from a few, as if they spread perfectly over the cores."""
    test = getattr(pytest.importorskip("hyppo.time_series"), name)(max_lag=max_lag)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        test.statistic(x, y)
        return best_seconds(partial(test.statistic, x, y)) * 999 / usable_cores()


@pytest.mark.parametrize(("n", "max_lag"), [(100, 1), (200, 5), (1000, 5)])
@pytest.mark.parametrize(("test", "peer", "target"), [("dcor", "DcorrX", 30), ("mgc", "MGCX", 100)])
def test_lagged(row, test, peer, target, n, max_lag):
    """hyppo tries lags 0 to max_lag. We try the negative ones too, which is twice the work."""
    x, y = np.random.default_rng(n).normal(size=(2, n, 1))
    row(
        f"lagged {test}, 999 resamples, n = {n:,}, max_lag = {max_lag}",
        lambda: gpudep.lagged(x, y, max_lag=max_lag, test=test, rng=0),
        peers={f"hyppo {peer}": hyppo_seconds(peer, x, y, max_lag)},
        target=f"{target}x hyppo",
        rounds=1 if n == 1000 and test == "mgc" else 3,
    )


def test_power_study(row):
    def study():
        for name in POWER_STUDY:
            for test in ("hsic", "mgc"):
                gpudep.power(name, 100, test=test, kernel="gaussian", n_resamples=1000, rng=0)

    work = "power of HSIC and kernel MGC: 4 relationships, 1,000 x 1,000 permutations, n = 100"
    row(work, study, target="under 180 s", rounds=1)

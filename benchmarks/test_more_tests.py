"""The conditional and joint tests beside their peers, and the cost of a confidence interval."""

import warnings

import numpy as np
import pytest

import gpudep
from benchmarks.conftest import best_seconds


@pytest.mark.parametrize(
    ("n", "d", "peer", "target"),
    [
        (2000, 3, "kci", "50x KCI"),
        (100_000, 3, "rcit", "1x RCIT"),
        (100_000, 10, "rcit", "1x RCIT"),
    ],
)
def test_covariates(row, n, d, peer, target):
    cit = pytest.importorskip("causallearn.utils.cit")
    data = np.random.default_rng(0).normal(size=(n, 2 + d))
    data[:, :2] += np.sin(data[:, 2:3]) + data[:, 3:4]
    row(
        f"Dcor given {d} covariates, n = {n:,}",
        lambda: gpudep.dcor(data[:, 0], data[:, 1], covariates=data[:, 2:], rng=0),
        peers={peer.upper(): lambda: cit.CIT(data, peer)(0, 1, range(2, 2 + d))},
        target=target,
    )


@pytest.mark.parametrize("columns", [1, 10])
def test_joint(row, columns):
    """hyppo's 999 permutations are scaled from 9, on one core like ours."""
    peer = pytest.importorskip("hyppo.d_variate").dHsic()
    variables = np.random.default_rng(0).normal(size=(3, 1000, columns))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds = 100 * best_seconds(lambda: peer.test(*variables, reps=9))
    row(
        f"dHSIC of 3 variables, 999 permutations, n = 1,000, {columns}-D, one core",
        lambda: gpudep.joint(*variables, null="permutation", rng=0, workers=1),
        peers={"hyppo": seconds},
        target="50x hyppo",
    )


@pytest.mark.parametrize("columns", [1, 10])
@pytest.mark.parametrize("n", [100, 2000, 50_000])
def test_confidence_interval(row, n, columns):
    x, noise = np.random.default_rng(0).normal(size=(2, n, columns))
    row(
        f"confidence interval, n = {n:,}, {columns}-D",
        gpudep.dcor(x, x + noise, null=None).confidence_interval,
        peers={"the statistic": lambda: gpudep.dcor(x, x + noise, null=None)},
        target="about 1x",
    )

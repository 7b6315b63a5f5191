"""The true nulls behind docs/validation.md."""

import numpy as np
import pytest

import gpudep
from benchmarks.rotations import rotator


@pytest.mark.parametrize("test", ["mgc", "dcor", "hsic"])
@pytest.mark.parametrize("n", [131, 132])
def test_each_shift_gives_the_statistic_of_that_pairing(test, n):
    g = np.random.default_rng(0)
    x, y = g.lognormal(size=(2, n, 2))
    p, q = g.permutation(n), g.permutation(n)
    method = "grid" if test == "mgc" else "exact"
    expected = [
        getattr(gpudep, test)(x[p], np.roll(y[q], -s, axis=0), null=None, method=method).statistic
        for s in range(0, n, 10)
    ]
    np.testing.assert_allclose(rotator(test, x, y)(p, q)[::10], expected, atol=1e-6)


def test_rates_vary_over_shifts_as_over_independent_pairings():
    g, n, repeats = np.random.default_rng(0), 100, 400
    rotated = rotator("dcor", *g.normal(size=(2, n)))
    drawn = np.array([rotated(g.permutation(n), g.permutation(n)) for _ in range(repeats)])
    for level in (0.5, 0.05):
        rates = (drawn > np.quantile(drawn, 1 - level)).mean(axis=1)
        assert rates.var() == pytest.approx(level * (1 - level) / n, rel=0.25)

"""A small, seeded version of benchmarks/calibration.py."""

import numpy as np
import pytest

import gpudep

LEVELS = np.array([0.5, 0.2, 0.05])
DATA = {
    "normal": lambda g, n: g.normal(size=(2, n)),
    "lognormal": lambda g, n: g.lognormal(size=(2, n)),
    "counts": lambda g, n: g.negative_binomial(1, 0.1, size=(2, n)),
    "labels, 20-D": lambda g, n: (g.normal(size=(n, 20)), g.random(n) < 0.3),
}


def assert_holds_its_level(pvalues):
    """Within three standard errors of a null that is no more than 10% off."""
    rates = (np.asarray(pvalues)[:, None] <= LEVELS).mean(axis=0)
    slack = 0.1 * LEVELS + 3 * np.sqrt(LEVELS * (1 - LEVELS) / len(pvalues))
    assert (np.abs(rates - LEVELS) < slack).all(), rates / LEVELS


@pytest.mark.filterwarnings("ignore:a subsample")
@pytest.mark.parametrize("data", DATA)
@pytest.mark.slow
def test_the_subsample_null_matches_the_permutation_null(data):
    x, y = DATA[data](np.random.default_rng(0), 700)
    run = gpudep.mgc
    truth = run(x, y, null="permutation", n_resamples=2000, rng=0, scales=16).null_distribution
    result = run(x, y, null="subsample", subsample_size=160, n_resamples=4000, rng=1, scales=16)
    assert result.null == "subsample"
    assert_holds_its_level((result.null_distribution >= truth[:, None]).mean(axis=1))


@pytest.mark.parametrize("data", ["lognormal", "counts"])
@pytest.mark.slow
def test_mgc_on_blocks_holds_its_level(data):
    g = np.random.default_rng(0)
    settings = {"method": "blocks", "scales": 8, "n_resamples": 99, "rng": g, "workers": 1}
    assert_holds_its_level([gpudep.mgc(*DATA[data](g, 120), **settings).pvalue for _ in range(500)])

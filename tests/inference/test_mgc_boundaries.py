"""Method, null, statistic and seeded p-value on both sides of each boundary of MGC's "auto"."""

import numpy as np
import pytest

import gpudep


def sample(kind, n):
    g = np.random.default_rng(n)
    x, y = g.normal(size=(2, n))
    if kind == "outliers":
        x[:3] = y[3:6] = 1e4
    if kind.isdigit():  # that many values in each variable
        x, y = np.arange(n) % int(kind), g.permutation(n) % int(kind)
    return x, y


CASES = [
    ("normal", 2000, {}, ("exact", "permutation", 29), 0.0006717316, 0.1333),
    ("normal", 2001, {}, ("exact", "subsample", 29), -0.0003031836, 0.6333),
    ("outliers", 2001, {}, ("exact", "permutation", 29), -0.0001741998, 0.6),
    ("normal", 2001, {"method": "exact"}, ("exact", "permutation", 29), -0.0003031836, 0.6333),
    ("normal", 2000, {"scales": 16}, ("grid", "permutation", 29), 0.0006717316, 0.2333),
    ("normal", 2001, {"scales": 16}, ("grid", "subsample", 29), -0.0003031836, 0.6333),
    ("normal", 4000, {}, ("exact", "subsample", 29), 0.0003773614, 0.3),
    ("normal", 4001, {}, ("grid", "subsample", 29), 7.71969e-05, 0.4333),
    ("outliers", 4001, {}, ("grid", "permutation", 29), 0.0033288881, 0.2333),
    ("76", 4001, {}, ("exact", "permutation", 29), 0.0001279853, 0.4),
    ("77", 4001, {}, ("exact", "permutation", 29), 0.000152322, 0.2667),
    ("110", 4001, {}, ("exact", "permutation", 26), -0.0002635382, 0.7692),
    ("111", 4001, {}, ("grid", "subsample", 29), -0.0002948682, 0.8),
    (
        "normal",
        2001,
        {"strata": 3, "scales": 16, "n_resamples": 256},
        ("grid", "permutation", 32),
        -0.000284851,
        0.625,
    ),
    (
        "normal",
        2001,
        {"strata": 3, "scales": 16, "n_resamples": 257},
        ("grid", "block-permutation", 99),
        -0.000284851,
        0.61,
    ),
    (
        "normal",
        300,
        {"method": "blocks"},
        ("blocks", "block-permutation", 29),
        -0.0086697912,
        0.7667,
    ),
]


@pytest.mark.parametrize(("kind", "n", "keywords", "plan", "statistic", "pvalue"), CASES)
def test_auto_gives_its_pinned_result(kind, n, keywords, plan, statistic, pvalue):
    keywords = {"n_resamples": 29, "rng": 0, **keywords}
    if "strata" in keywords:
        keywords["strata"] = np.arange(n) % keywords["strata"]
    result = gpudep.mgc(*sample(kind, n), **keywords)
    assert (result.method, result.null, result.n_resamples) == plan
    assert result.statistic == pytest.approx(statistic, abs=1e-10)
    assert result.pvalue == pytest.approx(pvalue, abs=1e-4)

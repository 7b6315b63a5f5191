from dataclasses import replace

import numpy as np
import pytest

import gpudep
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.mgc import many_features
from gpudep.statistics.mgc.many_features import AgainstY, Feature
from tests.inference.test_mgc import dissimilarities, variables

G = np.random.default_rng(0)
Y = G.normal(size=300)
FEATURES = {
    "genotype": G.binomial(2, 0.1 + 0.3 * (np.sin(4 * Y) > 0.5)),
    "counts": G.poisson(0.3 * Y**2),
    "sparse numbers": G.normal(size=300) * (np.abs(Y) < 0.3),
}


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("decimals", [2, 9])
@pytest.mark.parametrize("strata", [None, (np.arange(300) % 5 == 0).astype(int)])
def test_the_samples_off_the_baseline_give_the_whole_map(
    name, decimals, strata, backend, monkeypatch
):
    x, y = FEATURES[name], Y.round(decimals)
    expected = many_features.exact_mgc(*variables(x, y, strata=strata)).local_map
    monkeypatch.delattr(many_features, "exact_mgc")
    monkeypatch.setattr(many_features, "table_pairs", lambda *_: np.inf)
    x, y = (replace(d, points=backend(d.points)) for d in dissimilarities(x, y))
    found = Feature(x, AgainstY(y, strata)).local_map()
    np.testing.assert_allclose(to_numpy(found.correlations), expected.correlations, atol=1e-9)
    assert found.statistic == pytest.approx(expected.statistic, abs=1e-10)
    assert found.optimal_scale == expected.optimal_scale


def test_rounding_keeps_a_local_pattern_that_dcor_misses():
    y = np.random.default_rng(1).uniform(-1, 1, 1500)
    x = np.random.default_rng(2).binomial(2, 0.35 + 0.25 * np.sin(12 * np.pi * y))
    dx, dy = dissimilarities(x, y)
    rounded = Feature(dx, AgainstY(dy, None)).rounded()
    exact = gpudep.mgc(x, y, null=None)
    assert rounded.shape == (3, 128)
    assert rounded.observed == pytest.approx(exact.statistic, rel=0.15)
    assert rounded.observed > 10 * abs(exact.mgc_map[-1, -1])


def test_cheap_permutations_are_of_the_exact_statistic():
    x, y = FEATURES["genotype"], Y
    dx, dy = dissimilarities(x, y)
    found = Feature(dx, AgainstY(dy, None)).rounded().observed
    assert found == pytest.approx(gpudep.mgc(x, y, null=None).statistic, abs=1e-12)

"""MGC with strata: every fast form against the definition, and what the test then finds."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep.nulls.resampling import Shuffles
from gpudep.planning import mgc as mgc_rules
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.mgc import definition, strata_threshold
from gpudep.statistics.mgc.exact import FromTable, exact_mgc
from gpudep.statistics.mgc.variable import strata_alone
from tests.inference.test_mgc import KINDS, assert_agrees, relationship, scipy_mgc, variables

STRATA = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [1, 2, 3, 4, 20, 30]))


def batched(kind):
    """Distance matrices of a relationship whose strata lie apart."""
    x, y = (v + STRATA[:, None] % 3 for v in relationship(kind, 60))
    return cdist(x, x), cdist(y, y)


def defined(dx, dy, strata, order=slice(None)):
    raised = strata_alone(*variables(dx, dy, strata=strata, metric="precomputed"))
    return definition.mgc(dx, dy[order][:, order], strata, raised)


@pytest.mark.parametrize("kind", KINDS)
def test_the_definition_is_scipys(kind):
    x, y = relationship(kind, 50)
    found = definition.mgc(cdist(x, x), cdist(y, y))
    result = gpudep.mgc(x, y, strata=["all"] * 50, null=None)
    assert_agrees(result, scipy_mgc(x, y))
    assert found.optimal_scale == result.optimal_scale
    assert found.statistic == pytest.approx(result.statistic, abs=1e-9)
    np.testing.assert_allclose(found.local_correlations, result.mgc_map, atol=1e-9)


@pytest.mark.parametrize("kind", ["wave", "cauchy", "few values", "binary y"])
@pytest.mark.parametrize("keywords", [{}, {"scales": 60}], ids=["exact", "grid"])
def test_the_fast_forms_give_the_definition(kind, keywords, backend):
    dx, dy = batched(kind)
    expected = defined(dx, dy, STRATA)
    options = {"metric": "precomputed", "strata": STRATA, "null": None, **keywords}
    result = gpudep.mgc(backend(dx), backend(dy), **options)
    np.testing.assert_allclose(to_numpy(result.mgc_map), expected.local_correlations, atol=1e-9)
    assert result.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert result.optimal_scale == expected.optimal_scale


def test_numbers_are_shifted_to_their_stratums_median():
    x, y = (v + 5 * STRATA[:, None] for v in relationship("multivariate", 60))
    shifted = [v - [np.median(v[s == STRATA], axis=0) for s in STRATA] for v in (x, y)]
    expected = defined(*(cdist(v, v).round(12) for v in shifted), STRATA)
    result = gpudep.mgc(x, y, strata=STRATA, null=None)
    np.testing.assert_allclose(result.mgc_map, expected.local_correlations, atol=1e-9)


@pytest.mark.parametrize("table", [False, True])
def test_each_resample_is_the_definition_on_the_permuted_data(table):
    g = np.random.default_rng(0)
    strata = np.arange(160) % 2 if table else np.arange(160) // 2
    x, y = (g.poisson(1 + strata % 2, (2, 160)) if table else g.normal(size=(2, 160)))[..., None]
    x, y = x.round(1) * 10, np.minimum(y, 2).round(1) * 10
    statistic = exact_mgc(*variables(x, y, strata=strata))
    assert isinstance(statistic, FromTable) == table
    index = Shuffles.of(160, (1, 2), x, strata).batch(slice(0, 40))  # enough to sample rows
    dx, dy = cdist(x, x).round(), cdist(y, y).round()
    expected = [defined(dx, dy, strata, order).statistic for order in index[:4]]
    np.testing.assert_allclose(statistic.permuted(index)[:4], expected, atol=1e-9)


def test_sampled_rows_keep_to_the_whole_map():
    strata = np.arange(200) % 4
    x, y = np.random.default_rng(0).normal(size=(2, 200, 2)) + strata[:, None]
    statistic = exact_mgc(*variables(x, y, strata=strata))
    index = Shuffles.of(200, (1, 2), x, strata).batch(slice(0, 60))
    whole = statistic.maxima(statistic.y_codes[index], False).statistic
    np.testing.assert_allclose(statistic.permuted(index), whole, atol=1e-12)


def test_the_threshold_rises_by_the_peak_of_the_mean_map(monkeypatch):
    monkeypatch.setattr(strata_threshold, "SCALES", 100)  # every scale
    strata = np.repeat([0, 1], [3, 4])
    x, y = np.random.default_rng(1).normal(size=(2, 7, 2)) + 4 * strata[:, None]
    a, b = (
        definition.nearest_neighbours(d, definition.centred(d, strata))
        for d in (cdist(x, x), cdist(y, y))
    )
    orders = itertools.product(
        itertools.permutations(range(3)), itertools.permutations(range(3, 7))
    )
    mean = np.mean([b[:, [*u, *v]][:, :, [*u, *v]] for u, v in orders], axis=0)
    deviations = np.outer(definition.local_deviations(a), definition.local_deviations(b))
    expected = (definition.local_covariances(a, mean) / deviations).max()
    found = strata_alone(*variables(x, y, strata=strata))
    assert 0 < expected < 1 and found == pytest.approx(expected, abs=1e-10)


def test_the_threshold_does_not_depend_on_the_pairing(monkeypatch):
    monkeypatch.setattr(strata_threshold, "MOST_SAMPLES", 100)
    strata = np.arange(500) % 3
    x, y = np.random.default_rng(0).normal(size=(2, 500, 2)) + strata[:, None]
    found = [
        strata_alone(*variables(x, y[order], strata=strata))
        for order in Shuffles.of(500, (1, 2), x, strata).batch(slice(0, 2))
    ]
    assert found[0] > 0 and found[0] == pytest.approx(found[1], abs=1e-12)


@pytest.mark.parametrize("route", ["exact", "distances", "grid", "blocks", "block-permutation"])
def test_an_effect_against_the_trend_between_strata_is_found(route, monkeypatch, device):
    g = np.random.default_rng(0)
    strata = np.arange(600) % 2
    y = g.random(600) < np.where(strata, 0.8, 0.2)
    x = (3 * strata - g.normal(y, size=600))[:, None]
    options = {"strata": strata, "n_resamples": 99, "rng": 0, "device": device}
    if route == "distances":
        x = cdist(x, x)
        options["metric"] = "precomputed", "discrete"
    elif route == "block-permutation":
        monkeypatch.setattr(mgc_rules, "PERMUTES_FULLY", 0)
        monkeypatch.setattr(mgc_rules, "COPIED_SAMPLES", 0)
        options["method"] = "grid"
    else:
        options["method"] = route
    result = gpudep.mgc(x, y, **options)
    assert result.pvalue == 0.01
    assert (result.null == "block-permutation") == route.startswith("block")


def test_pooled_strata_still_find_an_effect_within_pairs(monkeypatch):
    monkeypatch.setattr(mgc_rules, "MOST_EFFECTS", 0)
    g = np.random.default_rng(0)
    pairs, y = np.arange(300) // 2, np.arange(300) % 2 == 0
    x = 5 * g.normal(size=150)[pairs] + g.normal(y)
    assert gpudep.mgc(x, y, strata=pairs, n_resamples=99, rng=0).pvalue == 0.01


def test_the_global_correlation_is_dcor_whatever_constant_the_distances_share():
    dx, dy = batched("multivariate")
    options = {"metric": "precomputed", "strata": STRATA, "null": None}
    far_apart = [d + 100 * (1 - np.eye(60)) for d in (dx, dy)]
    expected = gpudep.dcor(dx, dy, **options).statistic
    assert gpudep.mgc(*far_apart, **options).mgc_map[-1, -1] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("method", ["exact", "grid"])
def test_one_odd_sample_leaves_nothing_to_correlate(method):
    x = 0.1 * STRATA * (np.arange(60) == STRATA.argmax())
    y = np.random.default_rng(0).normal(size=60)
    assert tuple(gpudep.mgc(x, y, strata=STRATA, method=method, n_resamples=19)) == (0, 1)


def test_a_variable_that_only_names_the_stratum_gives_zero():
    y = np.random.default_rng(0).normal(size=60)
    assert tuple(gpudep.mgc(STRATA % 2, y, strata=STRATA, n_resamples=19)) == (0, 1)


def test_distances_between_whole_strata_give_zero_where_rows_are_sampled():
    pairs = np.arange(320) // 2
    x, y = np.random.default_rng(0).normal(size=(2, 320, 2))
    options = {"metric": "precomputed", "strata": pairs, "n_resamples": 40}
    assert tuple(gpudep.mgc(cdist(x[pairs], x[pairs]), cdist(y, y), **options)) == (0, 1)


def test_the_raised_threshold_hides_the_region_that_strata_alone_make():
    strata = np.arange(60) % 2
    x, y = np.random.default_rng(1).normal(size=(2, 60, 2)) + 6 * strata[:, None]
    dx, dy = cdist(x, x), cdist(y, y)
    assert definition.mgc(dx, dy, strata).optimal_scale != (60, 60)
    for keywords in ({}, {"scales": 60}):
        result = gpudep.mgc(dx, dy, metric="precomputed", strata=strata, null=None, **keywords)
        assert result.optimal_scale == (60, 60)

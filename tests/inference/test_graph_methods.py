import _thread
import threading
import time
import tracemalloc

import numpy as np
import pytest

import gpudep
from gpudep.planning import mgc as mgc_rules
from gpudep.runtime import memory


@pytest.fixture
def small_limits(monkeypatch):
    """The automatic rule at a tenth of its sizes."""
    for name in ("PERMUTES_FULLY", "IS_EXACT", "PERMUTES_ALL_PAIRS"):
        monkeypatch.setattr(mgc_rules, name, getattr(mgc_rules, name) // 10)
    monkeypatch.setattr(mgc_rules, "COPIED_SAMPLES", 3200)
    monkeypatch.setattr(mgc_rules, "SUBSAMPLE_SIZES", (256,))


def parabola(n, noise=1.0):
    g = np.random.default_rng(n)
    x = g.normal(size=n)
    return x, x**2 + noise * g.normal(size=n)


@pytest.mark.parametrize(
    ("n", "grouped", "method", "null"),
    [
        (200, {}, "exact", "permutation"),
        (400, {}, "exact", "subsample"),
        (401, {}, "grid", "subsample"),
        (401, {"strata": np.arange(401) % 2}, "grid", "block-permutation"),
        (401, {"method": "blocks"}, "blocks", "block-permutation"),
    ],
)
def test_auto_goes_by_size_and_design_and_finds_a_parabola(small_limits, n, grouped, method, null):
    result = gpudep.mgc(*parabola(n), n_resamples=99, rng=0, **grouped)
    assert (result.method, result.null, result.pvalue) == (method, null, 0.01)


@pytest.mark.parametrize(("n", "null"), [(1000, "permutation"), (1001, "block-permutation")])
def test_auto_permutes_when_a_few_samples_dominate(small_limits, n, null):
    g = np.random.default_rng(0)
    x, y = g.normal(size=(2, n)) + 1e4 * (g.random((2, n)) < 0.005)
    result = gpudep.mgc(x, y, rng=0)
    assert (result.method, result.null) == ("grid", null)
    assert null == "block-permutation" or result.n_resamples < 999
    with pytest.warns(UserWarning, match="does not represent") as caught:
        gpudep.mgc(x, y, null="subsample", n_resamples=9)
    assert caught[0].filename == __file__


def test_auto_permutes_when_one_small_stratum_holds_the_evidence(small_limits):
    x, strata = np.random.default_rng(0).normal(size=408), np.arange(408) // 8
    y = np.where(strata == 0, x, x[8 * strata])
    result = gpudep.mgc(x, y, strata=strata, n_resamples=299, rng=0)
    assert (result.method, result.null) == ("grid", "permutation")


def test_auto_never_leaves_out_pairs(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 10**8)
    with pytest.raises(MemoryError, match="MGC on 64 scales of 300,000 samples"):
        gpudep.mgc(*parabola(300_000))


def test_explain_gives_the_rule(small_limits):
    text = gpudep.mgc(*parabola(401), n_resamples=9).explain()
    assert "method: grid, because" in text and "null: subsample, because" in text


@pytest.mark.parametrize("n", [150, 300, 1100])
@pytest.mark.filterwarnings("ignore:a subsample")
def test_naming_a_null_never_changes_the_statistic(small_limits, n):
    nulls = "auto", "permutation", "subsample", None
    results = [gpudep.mgc(*parabola(n), null=null, n_resamples=9) for null in nulls]
    assert len({(result.method, result.statistic) for result in results}) == 1
    assert [result.null for result in results[1:]] == list(nulls[1:])


def test_few_distinct_values_are_exact_at_any_size():
    x, y = np.random.default_rng(0).poisson(2, size=(2, 200_000))
    result = gpudep.mgc(x, y, n_resamples=9, rng=0)
    assert (result.method, result.null, result.n_resamples) == ("exact", "permutation", 9)


def test_blocks_keep_to_strata():
    g = np.random.default_rng(0)
    batch = np.arange(600) % 3
    x, y = 3 * batch + g.normal(size=(2, 600))
    assert gpudep.mgc(x, y, method="blocks", rng=0).pvalue == 0.001
    assert gpudep.mgc(x, y, method="blocks", rng=0, strata=batch).pvalue > 0.05


@pytest.mark.parametrize(
    "keywords", [{"null": "subsample"}, {"method": "blocks"}, {"strata": np.arange(1300) % 3}]
)
def test_a_seed_gives_one_null_for_any_workers_batches_and_device(
    keywords, small_limits, monkeypatch, device
):
    x, y = parabola(1300, noise=30)
    first = gpudep.mgc(x, y, rng=1, n_resamples=60, workers=1, **keywords)
    monkeypatch.setattr(memory, "HOST_BATCH_BYTES", 1)
    second = gpudep.mgc(x, y, rng=1, n_resamples=60, workers=3, device=device, **keywords)
    assert second.pvalue == first.pvalue
    assert second.statistic == pytest.approx(first.statistic, abs=1e-12)
    np.testing.assert_allclose(second.null_distribution, first.null_distribution, atol=1e-10)


@pytest.mark.parametrize("keywords", [{"null": "subsample"}, {"method": "blocks"}, {"scales": 3}])
@pytest.mark.parametrize("n", [5, 33, 200])
@pytest.mark.filterwarnings("ignore:a subsample")
def test_a_constant_gives_zero_and_a_pvalue_of_one(keywords, n):
    assert tuple(gpudep.mgc(np.ones(n), np.arange(n), n_resamples=19, **keywords)) == (0, 1)


def test_the_grid_holds_no_matrix():
    x, y = parabola(4000)
    gpudep.mgc(x[:99], y[:99], method="grid", null=None)
    tracemalloc.start()
    gpudep.mgc(x, y, method="grid", null=None, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 3


def test_a_grid_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 10**6)
    with pytest.raises(MemoryError, match=r'needs about .* method="blocks"'):
        gpudep.mgc(*parabola(50_000))


@pytest.mark.parametrize("method", ["grid", "blocks"])
def test_an_interrupt_ends_the_call_and_its_threads(method):
    x, y = parabola(100_000)
    before, timer = threading.active_count(), threading.Timer(0.5, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        gpudep.mgc(x, y, method=method, workers=2)
    timer.join()
    deadline = time.monotonic() + 20
    while threading.active_count() > before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"null": "chi2"}, 'Use null="subsample"'),
        ({"method": "exact", "scales": 10}, "scales cannot be given"),
        ({"method": "blocks", "null": "subsample"}, "for a grid of scales"),
        ({"null": "subsample", "strata": np.arange(50) % 2}, "strata or units"),
        ({"subsample_size": 100}, 'only to null="subsample"'),
        ({"null": "subsample", "subsample_size": 3}, "at least 32"),
        *(
            ({"scales": bad}, "scales must be")
            for bad in (1, 257, 2.5, True, "all", [], [0, 3], [1.5], [[1, 2]], [[1], [2, 3]])
        ),
    ],
)
def test_options_that_cannot_work_are_refused(xy, keywords, message):
    with pytest.raises(ValueError, match=message):
        gpudep.mgc(*xy, **keywords)

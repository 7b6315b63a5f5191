"""What MGC, Dcor and HSIC all promise."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import gpudep
from gpudep.runtime import memory
from gpudep.runtime.arrays import to_numpy


@pytest.fixture(params=["mgc", "dcor", "hsic"])
def test(request):
    return getattr(gpudep, request.param)


def statistic(test, x, y, **options):
    return test(x, y, null=None, **options).statistic


def precomputed(test):
    return {"kernel" if test is gpudep.hsic else "metric": "precomputed"}


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: (x + 1e9, y),
        lambda x, y: (x * 1e-150, y * 1e150),
        lambda x, y: (x * 1e-300, y * 4e307),
        lambda x, y: (np.column_stack([x, np.full(50, 1e200)]), -y),
        lambda x, y: (list(x), pd.Series(y, dtype="Float64")),
        lambda x, y: (sparse.csr_array(x[:, None]), pd.DataFrame({"y": y})),
        lambda x, y: (np.asfortranarray(np.column_stack([x, x])), np.repeat(y, 2)[::2]),
        lambda x, y: (x * (3 + 4j), y.astype(">f8")),
    ],
)
def test_offsets_scales_and_containers_change_nothing(test, xy, change):
    assert statistic(test, *change(*xy)) == pytest.approx(statistic(test, *xy), abs=1e-6)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u8", "f2", "f4"])
def test_narrow_types_give_the_value_of_the_same_numbers(test, xy, dtype):
    x = (np.clip(xy[0] * 55, -127, 127) + 128 * dtype.startswith("u")).astype(dtype)
    assert statistic(test, x, xy[1]) == statistic(test, x.astype(float), xy[1])


def test_timestamps_keep_their_nanoseconds(test, xy):
    ticks = (xy[0] * 100).astype(np.int64)
    expected = pytest.approx(statistic(test, ticks, xy[1]), abs=1e-12)
    assert statistic(test, ticks + 1_700_000_000 * 10**9, xy[1]) == expected
    assert (
        statistic(test, pd.to_datetime(ticks + 1_700_000_000 * 10**9, utc=True), xy[1]) == expected
    )


def test_a_constant_gives_0_and_p_1(test, xy, backend):
    ones, y = backend(np.ones(50)), backend(xy[1])
    for pair in ((ones, y), (y, ones), (ones, ones)):
        assert tuple(test(*pair, n_resamples=9)) == (0, 1)


def test_the_p_value_counts_the_observed_value_among_the_draws(test, xy):
    x, y = xy
    assert test(x, y, n_resamples=19, rng=0).pvalue == 1 / 20
    result = test(x, y[::-1], n_resamples=99, rng=0)
    reached = np.sum(result.null_distribution >= result.statistic)
    assert 0 < reached < 99 and result.pvalue == (1 + reached) / 100


def test_permutations_that_all_tie_give_p_1(test, xy, backend):
    result = test(backend(xy[0]), [f"sample {i}" for i in range(50)], n_resamples=19, rng=0)
    assert result.pvalue == 1


def test_a_rare_match_is_not_reported_below_its_exact_p_value(test):
    x = np.arange(100) < 2
    assert 0.7 / 4950 < test(x, x, n_resamples=199_999, rng=0).pvalue < 1.4 / 4950


def test_mostly_zero_data_have_a_usable_bandwidth(xy):
    x = np.where(np.arange(50) < 40, 0, xy[0])
    for result in (gpudep.hsic(x, x**2, rng=0), gpudep.mgc(x, x**2, kernel="gaussian", rng=0)):
        assert 0.5 < result.statistic <= 1 and result.pvalue == 0.001


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_a_missing_value_is_named_or_dropped(test, xy, bad):
    x, y = xy
    holed = [*x[:7], bad, *x[8:]]
    with pytest.raises(ValueError, match=r"x has a missing or infinite value in row 7\b"):
        test(holed, y)
    result = test(holed, y, nan_policy="omit", rng=0)
    assert result.n == 49 and tuple(result) == tuple(test(np.delete(x, 7), np.delete(y, 7), rng=0))


def test_renaming_and_reordering_labels_changes_nothing(test, xy):
    codes = np.digitize(xy[0], [-0.5, 0.5])
    forms = [np.array(list("abc"))[codes], pd.Categorical.from_codes(codes, [30, 1, 2])]
    forms.append(pd.Series(np.array(["z", "NA", "a"])[codes], dtype="string"))
    results = [tuple(test(xy[1], labels, rng=0)) for labels in forms]
    assert results[0] == results[1] == results[2]
    one_hot = statistic(test, xy[1], np.eye(3, dtype=bool)[codes])
    assert results[0][0] == pytest.approx(one_hot, abs=1e-12)


def test_a_square_array_is_features_unless_declared(test, xy):
    d = cdist(xy[0][:, None], xy[0][:, None])
    padded = np.hstack([d, np.zeros((50, 1))])
    assert statistic(test, d, xy[1]) == pytest.approx(statistic(test, padded, xy[1]), abs=1e-12)


def test_pandas_objects_are_paired_by_index(test, xy):
    x, y = (pd.Series(values, index=[f"s{i}" for i in range(50)]) for values in xy)
    strata = pd.Series(np.arange(50) % 2, index=x.index)
    shuffled = test(x, y.sample(frac=1, random_state=0), strata=strata[::-1], rng=0)
    expected = test(*xy, strata=strata.to_numpy(), rng=0)
    np.testing.assert_array_equal(shuffled.null_distribution, expected.null_distribution)
    with pytest.raises(ValueError, match="indexes differ"):
        test(x, y.reset_index(drop=True))


def test_the_callers_arrays_are_untouched(test, xy):
    matrices = [cdist(values[:, None], values[:, None]) for values in xy]
    for arrays, options in ((xy, {}), (matrices, precomputed(test))):
        copies = [array.copy() for array in arrays]
        expected = tuple(test(*arrays, rng=0, **options))
        np.testing.assert_array_equal(arrays, copies)
        for array in arrays:
            array.flags.writeable = False
        assert tuple(test(*arrays, rng=0, **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"null": "bootstrap"}, "null must be one of"),
        ({"method": "fast"}, "method must be one of"),
        ({"nan_policy": "drop"}, "nan_policy must be one of"),
        ({"n_resamples": 0}, "n_resamples must be"),
        ({"n_resamples": 9.5}, "n_resamples must be"),
        ({"device": "gpu"}, "device must be"),
        ({"workers": 0}, "workers must be"),
        ({"rng": "seed"}, "rng must be"),
        ({"strata": [1, 2]}, r"x and strata .* \(50,\) and \(2,\)"),
        ({"strata": np.arange(50).astype(str)}, "constant within every stratum.*units"),
        ({"units": np.arange(50) // 5}, "constant within each unit.*strata"),
    ],
)
def test_a_bad_option_is_named(test, xy, options, message):
    with pytest.raises(ValueError, match=message):
        test(*xy, **options)


def test_bad_shapes_are_named(test, xy):
    x, y = xy
    with pytest.raises(ValueError, match=r"\(50,\) and \(49,\)"):
        test(x, y[1:])
    for n in (0, 3):
        with pytest.raises(ValueError, match="x and y need at least"):
            test(x[:n], y[:n])
    with pytest.raises(ValueError, match="y must have shape"):
        test(x, y.reshape(50, 1, 1))
    with pytest.raises(ValueError, match="x must be a square matrix"):
        test(x, np.eye(50), **precomputed(test))
    with pytest.raises(ValueError, match="y must be symmetric"):
        test(np.eye(50), np.tri(50), **precomputed(test))


@pytest.mark.parametrize("design", ["free", "strata", "units", "both"])
def test_one_seed_gives_one_null_on_every_backend(test, backend, design):
    g = np.random.default_rng(0)
    units = g.integers(12, size=45)
    x, y = g.lognormal(size=(45, 2)), g.normal(size=12)[units]
    options = {"n_resamples": 19, "rng": 7}
    options |= {"strata": units % 2} if design in ("strata", "both") else {}
    options |= {"units": units} if design in ("units", "both") else {}
    result = test(backend(x), backend(y), **options)
    with gpudep.array_api_only():
        expected = test(x, y, **options)
    assert type(result.null_distribution) is type(backend(x)) and result.pvalue == expected.pvalue
    np.testing.assert_allclose(
        to_numpy(result.null_distribution), expected.null_distribution, atol=1e-11
    )


def test_workers_and_batch_size_change_nothing(test, monkeypatch):
    x, y = np.random.default_rng(0).random((2, 380, 2))
    expected = test(x, y, n_resamples=99, rng=1, workers=1)
    monkeypatch.setattr(memory, "HOST_BATCH_BYTES", 1 << 14)
    result = test(x, y, n_resamples=99, rng=np.random.default_rng(1), workers=3)
    assert result.pvalue == expected.pvalue
    np.testing.assert_allclose(result.null_distribution, expected.null_distribution, atol=1e-14)


@pytest.mark.parametrize("design", ["strata", "units"])
def test_strata_and_units_remove_the_false_positives_of_grouping(test, design):
    g, groups = np.random.default_rng(0), np.repeat(np.arange(10), [2, 3, 3, 4, 4, 4, 5, 5, 8, 10])
    naive, grouped = [], []
    for _ in range(150):
        effects = g.lognormal(size=(2, 10))
        x = 3 * effects[0, groups] + g.normal(size=48)
        y = effects[1, groups] if design == "units" else effects[0, groups] + g.poisson(1, 48)
        naive.append(test(x, y, n_resamples=19, rng=g).pvalue <= 0.05)
        grouped.append(test(x, y, n_resamples=19, rng=g, **{design: groups}).pvalue <= 0.05)
    assert np.mean(naive) > 0.3 and np.mean(grouped) < 0.11


def _p_value(name):
    return getattr(gpudep, name)(*np.random.default_rng(0).random((2, 150, 2)), rng=0).pvalue


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_from_threads_and_after_a_fork_agree(test):
    expected = _p_value(test.__name__)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(_p_value, [test.__name__] * 8)) == {expected}
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_p_value, [test.__name__]).get(60) == expected


def test_ctrl_c_stops_a_call_and_its_threads(test):
    x, y = np.random.default_rng(0).random((2, 600, 2))
    test(x, y, n_resamples=20)
    before = threading.active_count()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            test(x, y, null="permutation", n_resamples=10**6, workers=2)
    finally:
        signal.signal(signal.SIGINT, previous)
    for _ in range(100):
        time.sleep(0.1 * (threading.active_count() > before))
    assert threading.active_count() <= before


def test_a_result_says_what_was_done(test, xy, capsys):
    result = test(*xy, rng=0, progress=True)
    assert "permutation, 999 resamples" in repr(result) and "p-value" in repr(result)
    assert "permutations" in capsys.readouterr().err
    alone = test(*xy, null=None)
    assert np.isnan(alone.pvalue) and alone.null_distribution is None and alone.n_resamples == 0
    assert capsys.readouterr().err == ""

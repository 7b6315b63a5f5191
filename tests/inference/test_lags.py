import numpy as np
import pytest
from scipy.signal import lfilter

import gpudep
from gpudep.runtime.arrays import to_numpy


def ar1(g, n, coefficient):
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], g.normal(size=n + 100))[100:]


@pytest.fixture
def leading():
    """y follows x by two steps."""
    g = np.random.default_rng(0)
    x = ar1(g, 82, 0.5)
    return x[2:], x[:-2] + 0.5 * g.normal(size=80)


def at_lag(x, y, lag):
    return (x[: len(x) - lag], y[lag:]) if lag >= 0 else (x[-lag:], y[:lag])


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_each_lag_is_the_plain_statistic_of_the_shifted_series(test, leading, backend):
    options = {"bandwidth": 1.0} if test == "hsic" else {}
    keywords = {"max_lag": 2, "test": test, "n_resamples": 5, "rng": 0, **options}
    result = gpudep.lagged(*map(backend, leading), **keywords)
    with gpudep.array_api_only():
        plain, function = gpudep.lagged(*leading, workers=1, **keywords), getattr(gpudep, test)
        each = [function(*at_lag(*leading, lag), null=None, **options) for lag in range(-2, 3)]
    np.testing.assert_allclose(to_numpy(result.dependence), [r.statistic for r in each], atol=1e-10)
    np.testing.assert_allclose(to_numpy(result.null_distribution), plain.null_distribution)
    assert result.statistic == to_numpy(result.dependence).max()


def test_a_grid_of_scales_serves_mgc(leading):
    result = gpudep.lagged(*leading, max_lag=2, test="mgc", method="grid", n_resamples=19, rng=0)
    expected = gpudep.mgc(*at_lag(*leading, 2), method="grid", null=None).statistic
    assert (result.method, result.pvalue) == ("grid", 0.05)
    assert result.statistic == pytest.approx(expected)


def test_a_positive_lag_means_x_leads(leading):
    x, y = leading
    result = gpudep.lagged(x, y, max_lag=4, rng=0)
    assert result.best_lag == 2 and result.pvalue <= 0.005
    assert "2 (x leads)" in repr(result)
    assert gpudep.lagged(y, x, max_lag=4, null=None).best_lag == -2


@pytest.mark.parametrize(
    ("test", "n", "coefficient", "transform"),
    [
        ("dcor", 60, 0.9, np.exp),
        ("hsic", 100, 0.9, abs),
        ("mgc", 40, 0.9, None),
        ("dcor", 40, 0, None),
    ],
)
@pytest.mark.slow
def test_independent_series_are_rejected_at_the_nominal_rate(test, n, coefficient, transform):
    g, pvalues = np.random.default_rng(0), []
    for _ in range(400):
        x, y = ((transform or np.asarray)(ar1(g, n, coefficient)) for _ in "xy")
        pvalues.append(gpudep.lagged(x, y, max_lag=1, test=test, n_resamples=19, rng=g).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) < 0.07
    assert 0.4 < np.mean(np.array(pvalues) <= 0.5) < 0.57


def test_stronger_autocorrelation_gets_longer_blocks():
    g = np.random.default_rng(0)
    weak, strong = (
        gpudep.lagged(ar1(g, 400, c), ar1(g, 400, c), max_lag=0, n_resamples=1).block_length
        for c in (0, 0.9)
    )
    assert strong > 2 * weak


@pytest.mark.parametrize("test", ["dcor", "mgc"])
@pytest.mark.parametrize("gaps", [([0, 30, 31], [50]), ([50], [0, 30, 31]), (range(20, 50), [])])
def test_a_gap_costs_neither_the_other_series_its_value_nor_later_times_their_place(
    test, gaps, leading
):
    x, y = leading
    x[list(gaps[0])] = np.nan
    y[list(gaps[1])] = np.nan
    with pytest.raises(ValueError, match="x has a missing"):
        gpudep.lagged(x, y, max_lag=3)
    result = gpudep.lagged(x, y, max_lag=3, test=test, nan_policy="omit", n_resamples=99, rng=0)
    plain = getattr(gpudep, test)
    each = [plain(*at_lag(x, y, lag), nan_policy="omit", null=None) for lag in result.lags]
    np.testing.assert_allclose(result.dependence, [r.statistic for r in each], atol=1e-12)
    assert result.best_lag == 2 and result.pvalue <= 0.02


def test_a_series_seen_every_other_time_is_tested_at_every_lag(leading):
    x, y = leading
    x[::2] = np.nan
    assert gpudep.lagged(x[1:], y[:-1], max_lag=4, nan_policy="omit").best_lag == 3


@pytest.mark.parametrize("test", ["dcor", "hsic", "mgc"])
def test_a_constant_series_shows_nothing(test, leading):
    result = gpudep.lagged(np.ones(80), leading[1], max_lag=2, test=test, n_resamples=19)
    assert (result.statistic, result.pvalue, result.best_lag) == (0, 1, 0)


def test_the_plot_has_a_bar_for_each_lag(leading):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = gpudep.lagged(*leading, max_lag=3).plot()
    assert len(figure.axes[0].patches) == 7
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_lag": -1}, "max_lag must be an integer"),
        ({"max_lag": 10**12}, "at most half"),
        ({"max_lag": 1, "null": "permutation"}, "null must be"),
        ({"max_lag": 1, "kernel": "gaussian"}, 'test="hsic"'),
    ],
)
def test_bad_options_are_refused_by_name(options, message, leading):
    with pytest.raises(ValueError, match=message):
        gpudep.lagged(*leading, **options)


def test_gaps_that_leave_a_lag_without_pairs_are_refused(leading):
    x, y = leading
    x[::2] = y[::2] = np.nan
    with pytest.raises(ValueError, match="only 0 of 40 complete times with a partner at lag 1"):
        gpudep.lagged(x, y, max_lag=2, nan_policy="omit")


@pytest.mark.parametrize(("method", "message"), [("auto", "hours"), ("exact", "65,535")])
def test_a_very_long_series_is_refused_for_mgc(method, message):
    x, y = np.random.default_rng(0).normal(size=(2, 100_000))
    with pytest.raises(ValueError, match=message):
        gpudep.lagged(x, y, max_lag=5, test="mgc", method=method)


@pytest.mark.parametrize(("n", "max_lag", "labels"), [(14_000, 50, False), (50_000, 5, True)])
def test_a_series_whose_matrix_is_kept_is_not_refused(n, max_lag, labels, monkeypatch):
    """Each takes under five hours, and would take over ten if y's pairs were streamed."""

    def started(*_):
        raise InterruptedError

    monkeypatch.setattr("gpudep.inference.lags.BlockFit.of", started)
    x, y = np.random.default_rng(0).normal(size=(2, n))
    with pytest.raises(InterruptedError):
        gpudep.lagged(x, y > 0 if labels else y, max_lag=max_lag, test="mgc")

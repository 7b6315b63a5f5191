import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import beta, multiscale_graphcorr

import gpudep
from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.primitives.cpu.banded_regions import Bands
from gpudep.primitives.cuda import permuted_regions as on_gpu
from gpudep.primitives.regions import Scales, Smoothing, smoothed_maxima
from gpudep.primitives.sampled_rows import first_pass, sampled_rows
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.mgc import exact
from gpudep.statistics.mgc.definition import null_threshold
from gpudep.statistics.mgc.exact import FromPairs, FromTable, exact_mgc
from gpudep.statistics.mgc.variable import MgcVariable


def scipy_mgc(x, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return multiscale_graphcorr(np.asarray(x, float), np.asarray(y, float), reps=0, **options)


def assert_agrees(result, expected):
    assert result.statistic == pytest.approx(expected.statistic, abs=1e-9)
    assert result.optimal_scale == tuple(expected.mgc_dict["opt_scale"])
    np.testing.assert_allclose(to_numpy(result.mgc_map), expected.mgc_dict["mgc_map"], atol=1e-9)


def relationship(kind, n, seed=0):
    g = np.random.default_rng(seed)
    x = g.normal(size=(n, 1))
    wave = np.sin(3 * x) + 0.2 * g.normal(size=(n, 1))
    return {
        "linear": (x, x + g.normal(size=(n, 1))),
        "wave": (x, wave),
        "independent": (g.lognormal(size=(n, 1)), g.lognormal(size=(n, 1))),
        "cauchy": (g.standard_cauchy(size=(n, 2)), wave),
        "multivariate": (np.hstack([x, 0.1 * g.normal(size=(n, 9))]), np.hstack([wave, x**2])),
        "tied": (np.round(12 * x), np.round(20 * wave)),
        "few values": (np.round(2 * x), np.round(wave)),
        "few values in x": (np.round(wave), np.round(3 * x)),
        "binary y": (x, 1.0 * (wave > 0)),
        "binary x": (1.0 * (wave > 0), x),
    }[kind]


KINDS = ["linear", "wave", "independent", "cauchy", "multivariate", "tied", "few values"]
KINDS += ["few values in x", "binary y", "binary x"]


def dissimilarities(*samples, **measure):
    return [Measure(**measure).of(as_sample(values, "x")) for values in samples]


def variables(*samples, strata=None, **measure):
    return [MgcVariable(d, strata) for d in dissimilarities(*samples, **measure)]


def from_pairs(x, y):
    return FromPairs(*variables(x, y))


@pytest.mark.parametrize("kind", KINDS)
def test_statistic_map_and_scale_are_scipys(kind, backend):
    x, y = relationship(kind, 83)
    assert_agrees(gpudep.mgc(backend(x), backend(y), null=None), scipy_mgc(x, y))


@pytest.mark.parametrize("kind", KINDS)
def test_maps_larger_than_the_cache_are_scipys(kind, device):
    x, y = relationship(kind, 411)
    assert_agrees(gpudep.mgc(x, y, null=None, device=device), scipy_mgc(x, y))


def test_a_few_ties_may_put_eight_neighbours_in_two_bands():
    x, y = relationship("independent", 300)
    x[:3] = x[3:6]
    assert_agrees(gpudep.mgc(x, y, null=None), scipy_mgc(x, y))


@pytest.mark.parametrize(("least_area", "statistic"), [(6, 0.5), (7, 0.0)])
def test_a_region_of_just_the_least_area_counts(least_area, statistic, backend):
    local = np.zeros((1, 6, 6))
    local[0, 1:3, 1:4] = 0.5
    histogram = np.diff(np.diff(local, axis=1, prepend=0), axis=2, prepend=0)
    scales = Scales(backend(np.zeros(6)), backend(np.ones(6)), backend(np.arange(7)))
    maxima = smoothed_maxima(backend(histogram), Smoothing(scales, scales, 0.1, least_area), False)
    assert float(maxima.statistic[0]) == statistic


@pytest.mark.parametrize("seed", range(40))
def test_tiny_samples_are_scipys(seed):
    g = np.random.default_rng(seed)
    x, y = g.normal(size=(2, g.integers(5, 20), g.integers(1, 4)))
    y += g.integers(3) * x**2
    assert_agrees(gpudep.mgc(x, y, null=None), scipy_mgc(x, y))


@pytest.mark.parametrize("kind", ["independent", "tied", "few values", "binary y"])
def test_each_resample_is_scipys_statistic_of_the_permuted_data(kind):
    x, y = relationship(kind, 90)
    index = np.random.default_rng(1).permuted(np.tile(np.arange(90, dtype="i4"), (25, 1)), axis=1)
    drawn = exact_mgc(*variables(x, y)).permuted(np.ascontiguousarray(index))
    np.testing.assert_allclose(drawn, [scipy_mgc(x, y[i]).statistic for i in index], atol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, y: (x, y),
        lambda x, y: (x.round(2) + (x > 0.5) * x, y.round(2)),
        lambda x, y: (x, np.append(y[1:], 1e9)),
        lambda x, y: (np.append(x[1:], -1e4), y**4),
    ],
    ids=["uniform", "tied", "outlier", "skewed"],
)
@pytest.mark.parametrize("n", [153, 370])
def test_sampled_rows_never_miss_a_region(n, change, monkeypatch):
    monkeypatch.setattr(exact, "TRIALS", 0)
    x, y = change(*np.random.default_rng(3).random((2, n)))
    statistic = from_pairs(x, y)
    index = np.argsort(np.random.default_rng(0).random((300, n))).astype("i4")
    for b in range(30):  # dependence from none to strong, so that some maps are on the edge
        pairs = np.argsort(x + 3 * np.random.default_rng(b).random(n) * (b % 10))
        index[b, pairs] = np.argsort(y if b < 15 else abs(y - 0.5))
    codes = statistic.y_codes[index]
    whole = statistic.maxima(codes, False)
    values = statistic.permuted(index)
    assert (whole.cell != statistic.local_map.correlations.size - 1).sum() > 3
    np.testing.assert_allclose(values, whole.statistic, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", ["independent", "tied"])
def test_every_backend_settles_permutations_from_sampled_rows(kind, backend, monkeypatch):
    x, y = relationship(kind, 67)
    index = np.argsort(np.random.default_rng(0).random((12, 67))).astype("i4")
    index[0] = np.arange(67)
    expected = [scipy_mgc(x, y[order]).statistic for order in index]
    for name in ("FEWEST_ROWS", "FEWEST_PERMUTATIONS"):
        monkeypatch.setattr(exact, name, 0)
    monkeypatch.setattr(exact, "FEWEST_CELLS", dict.fromkeys(exact.FEWEST_CELLS, 0))
    statistic = from_pairs(backend(x), backend(y))
    np.testing.assert_allclose(to_numpy(statistic.permuted(backend(index))), expected, atol=1e-9)
    assert statistic._first_pass is not None


def test_x_is_cut_into_bands_once_for_all_batches():
    index = np.argsort(np.random.default_rng(0).random((3, 300))).astype("i4")
    with mock.patch.object(Bands, "of", wraps=Bands.of) as cut:
        statistic = from_pairs(*relationship("independent", 300))
        drawn = [statistic.permuted(row[None, :])[0] for row in index]
        np.testing.assert_array_equal(statistic.permuted(index), drawn)
    assert cut.call_count == 1


def test_a_gpu_sorts_x_once_for_the_map_and_once_for_its_sampled_rows(stand_in, monkeypatch):
    for name in ("FEWEST_ROWS", "FEWEST_PERMUTATIONS", "TRIALS"):
        monkeypatch.setattr(exact, name, 1)
    monkeypatch.setitem(exact.FEWEST_CELLS, "cuda", 0)
    x, y = map(stand_in.asarray, relationship("independent", 40))
    with mock.patch.object(on_gpu, "_by_rank", wraps=on_gpu._by_rank) as sort:
        gpudep.mgc(x, y, n_resamples=20, rng=0)
    assert sort.call_count == 2


def test_sampled_rows_bound_the_map_from_above():
    """With the threshold just under a sampled cell's correlation, the screen must not pass it."""
    g = np.random.default_rng(1)
    for x, y in (g.normal(size=(2, 203)), g.lognormal(size=(2, 203)).round(2)):
        statistic = from_pairs(x, y)
        codes = statistic.y_codes[np.argsort(g.random((20, 203)))]
        spacing, _ = sampled_rows(statistic.smoothing)
        maps = statistic.maxima(codes, True).maps
        peaks = np.maximum(
            maps[:, spacing - 1 :: spacing].max(axis=(1, 2)), maps[:, -1].max(axis=1)
        )
        for index, peak in zip(codes, peaks, strict=True):
            for floor, crosses in ((peak - 1e-10, True), (peak + 0.01, False)):
                smoothing = statistic.smoothing._replace(floor=floor)
                _, reach = first_pass(statistic.x, statistic.y, smoothing)(index[None, :])
                assert bool(reach[0]) == crosses


def test_a_reach_goes_on_to_the_first_sampled_row_that_stays_under_the_threshold():
    statistic = from_pairs(*np.random.default_rng(0).normal(size=(2, 203)))
    codes = statistic.y_codes[np.argsort(np.random.default_rng(1).random((100, 203)))]
    spacing, _ = sampled_rows(statistic.smoothing)
    maps = statistic.maxima(codes, True).maps
    thresholds = np.maximum(maps[:, -1, -1], statistic.smoothing.floor) + 1e-9
    crossing, rows = np.nonzero(maps[:, spacing - 1 :: spacing].max(axis=2) > thresholds[:, None])
    _, reach = first_pass(statistic.x, statistic.y, statistic.smoothing)(codes)
    assert len(rows) > 10
    assert np.all(reach[crossing] >= (rows + 2) * spacing - 1)


@pytest.mark.parametrize("n", [49, 151, 370])
def test_no_region_fits_between_two_sampled_rows(n):
    statistic = from_pairs(*np.random.default_rng(0).random((2, n)))
    spacing, sampled = sampled_rows(statistic.smoothing)
    assert (spacing - 1) * n < statistic.smoothing.least_area
    assert len(sampled.x.total) == -(-n // spacing)


def test_few_distinct_values_need_no_matrix_of_pairs():
    x, y = relationship("few values", 200_000)
    assert isinstance(exact_mgc(*variables(x, y)), FromTable)
    assert gpudep.mgc(x, y, null="permutation", method="exact", n_resamples=9).pvalue == 0.1


@pytest.mark.parametrize(
    ("name", "statistic", "scale"),
    [
        ("linear", 0.97199617, (100, 100)),
        ("spiral", 0.17697569, (7, 6)),
        ("spiral_1000", 0.14386065, (39, 47)),
    ],
)
def test_the_tutorials_values(shared_data, name, statistic, scale):
    table = pd.read_csv(shared_data / "mgc_tutorial" / f"{name}.csv")
    result = gpudep.mgc(table.x, table.y, rng=0)
    assert result.statistic == pytest.approx(statistic, abs=1e-7)
    assert result.optimal_scale == scale and result.pvalue <= 0.003


def test_decimal_ties_give_the_answer_of_the_data_in_integers(shared_data, backend):
    iris = pd.read_csv(shared_data / "szekely" / "iris.csv")
    result = gpudep.mgc(backend(iris["Sepal.Length"]), backend(iris["Sepal.Width"]), null=None)
    assert result.statistic == pytest.approx(0.22686882, abs=1e-8)
    assert result.optimal_scale == (16, 10)


@pytest.mark.parametrize("columns", [1, 3])
def test_distances_equal_up_to_rounding_are_ties(columns, backend):
    g = np.random.default_rng(0)
    x = g.integers(-20, 20, size=(70, columns))
    y = np.cos(x[:, :1] / 4) + 0.2 * g.normal(size=(70, 1))
    assert_agrees(gpudep.mgc(backend(0.1 * x + 0.3), backend(y), null=None), scipy_mgc(x, y))


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_kernel_mgc_is_mgc_on_the_induced_metric(kernel, backend):
    x, y = relationship("wave", 60)
    kernels = []
    for d in (cdist(x, x), cdist(y, y)):
        u = d / np.median(d[np.triu_indices(60, 1)])
        kernels.append(np.exp(-(u**2) / 2 if kernel == "gaussian" else -u))
    expected = scipy_mgc(1 - kernels[0], 1 - kernels[1], compute_distance=None)
    assert_agrees(gpudep.mgc(backend(x), backend(y), kernel=kernel, null=None), expected)
    assert_agrees(gpudep.mgc(*map(backend, kernels), kernel="precomputed", null=None), expected)


def test_a_saturated_kernel_keeps_every_rank(xy):
    assert gpudep.mgc(*xy, kernel="gaussian", bandwidth=0.01, null=None).mgc_map.shape == (50, 50)


def test_a_kernel_whose_diagonal_varies_uses_its_fixed_point_metric():
    x, y = relationship("wave", 60)
    result = gpudep.mgc(x + 5, y + 5, kernel=lambda z: z @ z.T, null=None)
    assert_agrees(result, scipy_mgc(x, y, compute_distance=lambda z: cdist(z, z, "sqeuclidean")))


def test_a_variable_against_itself_is_1_at_the_global_scale(xy, backend):
    result = gpudep.mgc(backend(xy[0]), backend(xy[0]), null=None)
    assert result.statistic == pytest.approx(1) and result.optimal_scale == (50, 50)


def test_the_chi_square_null_is_refused_with_the_alternative(xy):
    with pytest.raises(ValueError, match="subsample"):
        gpudep.mgc(*xy, null="chi2")


def test_a_screen_of_too_many_samples_is_given_advice_that_it_can_take():
    x = np.random.default_rng(0).normal(size=(66_000, 2))
    with pytest.raises(ValueError, match=r'65,535 samples.*in a screen test="dcor"'):
        gpudep.screen(x[:, :1], x[:, 1], test="mgc")


@pytest.mark.parametrize("n", [5, 50, 5000])
def test_the_threshold_is_scipys_beta_quantile(n):
    shape = (n - 1) * (n - 4) / 4 - 1 / 2
    tail = beta(shape, shape, loc=-1, scale=2).sf(null_threshold(n))
    assert tail == pytest.approx(0.02 / (n - 1), rel=1e-6)

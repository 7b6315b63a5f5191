"""The claims of Shen and Vogelstein (2021), as properties."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

import gpudep
from gpudep import induced_kernel, induced_metric
from gpudep.runtime.arrays import to_numpy


@pytest.fixture(params=["euclidean", "cityblock", "chebyshev", "cosine"])
def matrices(request):
    x, noise = np.random.default_rng(len(request.param)).normal(size=(2, 30, 3))
    return [cdist(z, z, request.param).round(9) for z in (x, x**2 + 2 * noise)]


def test_the_two_induced_kernels_differ_by_a_sum_of_row_and_column_terms(matrices):
    gap = induced_kernel(matrices[0]) - induced_kernel(matrices[0], fixed_point=4)
    f = np.diag(gap) / 2
    np.testing.assert_allclose(gap, f[:, None] + f, atol=1e-12)


def test_the_bijection_keeps_ranks_and_the_fixed_point_form_does_not(matrices):
    d = matrices[0]
    for scaled in (False, True):
        np.testing.assert_array_equal(rankdata(-induced_kernel(d, scaled=scaled)), rankdata(d))
    assert (rankdata(-induced_kernel(d, fixed_point=0)) != rankdata(d)).any()


def test_a_metric_comes_back_from_its_kernel(matrices, backend):
    d = matrices[0]
    back = induced_metric(induced_kernel(backend(d)))
    np.testing.assert_allclose(to_numpy(back), d, atol=1e-12)
    back = induced_metric(induced_kernel(backend(d), scaled=True), scaled=True)
    np.testing.assert_allclose(to_numpy(back), d / d.max(), atol=1e-12)
    back = induced_metric(induced_kernel(backend(d), fixed_point=3), fixed_point=True)
    np.testing.assert_allclose(to_numpy(back), d, atol=1e-12)


def test_a_kernel_comes_back_less_its_minimum(matrices):
    k = np.exp(-matrices[0])
    np.testing.assert_allclose(induced_kernel(induced_metric(k)), k - k.min(), atol=1e-12)


@pytest.mark.parametrize("bias", [False, True])
def test_distance_and_kernel_tests_are_one_test(matrices, bias):
    options = {"bias": bias, "n_resamples": 199, "rng": 0}
    by_distance = gpudep.dcor(*matrices, metric="precomputed", **options)
    by_kernel = gpudep.hsic(*map(induced_kernel, matrices), kernel="precomputed", **options)
    assert by_kernel.pvalue == by_distance.pvalue
    assert by_kernel.statistic == pytest.approx(by_distance.statistic, abs=1e-12)
    assert by_kernel.covariance == pytest.approx(by_distance.covariance, abs=1e-12)


def test_kernel_mgc_on_the_induced_kernel_is_mgc(matrices):
    by_distance = gpudep.mgc(*matrices, metric="precomputed", rng=0)
    by_kernel = gpudep.mgc(*map(induced_kernel, matrices), kernel="precomputed", rng=0)
    assert by_kernel.pvalue == by_distance.pvalue
    np.testing.assert_allclose(by_kernel.mgc_map, by_distance.mgc_map, atol=1e-10)


@pytest.mark.parametrize(
    ("d", "options", "message"),
    [
        (np.ones((2, 3)), {}, "d must be a square matrix"),
        ([[0, 1], [2, 0]], {}, r"symmetric, but \[0, 1\] is 1"),
        ([[0, np.nan], [np.nan, 0]], {}, "missing or infinite entry in row 0"),
        (np.zeros((2, 2)), {"scaled": True}, "positive"),
        (np.eye(2), {"fixed_point": 2}, "fixed_point must be a row"),
        (np.eye(2), {"fixed_point": 0, "scaled": True}, "only one"),
    ],
)
def test_bad_input_is_named(d, options, message):
    with pytest.raises(ValueError, match=message):
        induced_kernel(d, **options)

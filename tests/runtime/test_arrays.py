import numpy as np
import pytest

from gpudep.runtime import arrays


@pytest.mark.parametrize("shape", [(7,), (3, 7), (2, 90)])
def test_a_submatrix_is_its_rows_and_then_its_columns(backend, shape):
    g = np.random.default_rng(0)
    matrix, (rows, columns) = g.random((9, 9)), g.integers(9, size=(2, *shape))
    found = arrays.to_numpy(arrays.submatrix(*map(backend, (matrix, rows, columns))))
    for b in np.ndindex(shape[:-1]):
        np.testing.assert_array_equal(found[b], matrix[np.ix_(rows[b], columns[b])])


@pytest.mark.parametrize("shape", [(8,), (1, 8), (2, 3, 8)])
def test_the_inverse_of_a_permutation_sorts_it(backend, shape):
    order = np.random.default_rng(0).random(shape).argsort()
    np.testing.assert_array_equal(arrays.to_numpy(arrays.inverse(backend(order))), order.argsort())


def test_sums_by_bin_are_bincounts_with_empty_bins_kept(backend):
    g = np.random.default_rng(0)
    bins, weights = g.choice([1, 2, 5], size=(4, 50)), g.standard_cauchy((4, 50))
    found = arrays.to_numpy(arrays.sum_by_bin(backend(bins), backend(weights), 8))
    np.testing.assert_allclose(found, np.bincount(bins.ravel(), weights.ravel(), 8), atol=1e-12)


def test_sums_in_fixed_point_do_not_depend_on_the_order_of_the_terms():
    g = np.random.default_rng(0)
    bins, weights, order = g.integers(3, size=999), g.normal(size=999), g.permutation(999)
    sums = [arrays._sum_in_fixed_point(bins[i], weights[i], 3) for i in (order, np.sort(order))]
    np.testing.assert_array_equal(*sums)
    np.testing.assert_allclose(sums[0], np.bincount(bins, weights), atol=1e-12)

import numpy as np
import pytest

from gpudep.geometry.centring import u_centre
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import centre_by_blocks, degrees_of_freedom, shift_to_medians, shifted
from gpudep.inputs.conversion import as_sample


def test_the_shift_gives_all_strata_one_median_and_leaves_codes_alone():
    g = np.random.default_rng(0)
    strata = g.permutation(np.repeat(np.arange(6), [1, 2, 2, 5, 20, 30]))
    numbers = g.normal(size=(60, 2)) + 10 * strata[:, None]
    codes = np.column_stack([g.binomial(2, (strata + 1) / 7), strata > 4])
    moved = shift_to_medians(np.hstack([numbers, codes]), strata)
    expected = numbers - np.array([np.median(numbers[strata == s], axis=0) for s in strata])
    np.testing.assert_allclose(moved[:, :2] - moved[0, :2], expected - expected[0], atol=1e-12)
    np.testing.assert_array_equal(moved[:, 2:], codes)


@pytest.mark.parametrize("metric", ["cosine", "braycurtis", "hamming", "precomputed", np.dot])
def test_only_metrics_of_differences_are_shifted(metric):
    sample = as_sample(np.random.default_rng(0).random((8, 8)), "x")
    assert shifted(sample, Measure(metric), np.arange(8) % 2) is sample


def test_centring_by_blocks_gives_the_reference_value():
    g = np.random.default_rng(0)
    x = g.normal(size=50)
    matrices = [np.abs(v[:, None] - v) for v in (x, x + g.normal(size=50))]
    a, b = (centre_by_blocks(d, np.arange(50) % 3) for d in matrices)
    assert np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) == pytest.approx(0.3422457)
    np.testing.assert_allclose(centre_by_blocks(a, np.zeros(50, int)), u_centre(a))


@pytest.mark.parametrize("sizes", [[7], [4, 5], [1, 2, 3, 6]])
def test_the_degrees_of_freedom_are_twice_the_dimension_of_the_centred_matrices(sizes):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    matrices = np.random.default_rng(0).normal(size=(100, len(strata), len(strata)))
    centred = [centre_by_blocks(d + d.T, strata).ravel() for d in matrices]
    assert degrees_of_freedom(strata) == 2 * np.linalg.matrix_rank(centred)

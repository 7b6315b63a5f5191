import numpy as np
import pytest

from gpudep.geometry.concentration import concentration
from gpudep.runtime.arrays import to_numpy


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_concentration_is_one_over_the_samples_that_weigh_alike(scale, backend):
    weights = scale * (np.arange(10) < np.array([[1], [4], [10], [0]]))
    np.testing.assert_allclose(to_numpy(concentration(backend(1.0 * weights))), [1, 1 / 4, 0.1, 0])


def test_counts_stand_for_repeated_weights():
    weights = np.array([1.0, 2, 7])
    counts = np.array([5, 1, 2])
    assert concentration(weights, counts) == pytest.approx((5 + 4 + 98) / (5 + 2 + 14) ** 2)

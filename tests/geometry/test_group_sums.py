import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.group_sums import FilledCells, sums_to_groups
from gpudep.runtime.arrays import to_numpy


@pytest.mark.parametrize("m", [5, 2100])
def test_sums_to_groups_are_those_over_their_samples(m, backend):
    """The larger table spans several tiles each way."""
    g = np.random.default_rng(0)
    points = g.normal(size=(m, 2))
    codes = g.integers(m, size=400)
    groups = g.permutation(np.arange(400) % 30)
    rows = g.permutation(m)[1:]
    cells = FilledCells.of(codes, groups).of_groups(slice(4, 27))
    found = sums_to_groups(Dissimilarity(backend(points), "euclidean"), rows, cells)
    expected = cdist(points[rows], points[codes]) @ (groups[:, None] == np.arange(4, 27))
    np.testing.assert_allclose(to_numpy(found), expected, rtol=1e-12)

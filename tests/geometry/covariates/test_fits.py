import numpy as np
from scipy.spatial.distance import pdist

from gpudep.geometry.covariates.adjustment import embedded
from gpudep.geometry.covariates.basis import MEAN_PENALTY, Basis
from gpudep.geometry.covariates.conditioning import _less_means
from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample

ONE_STRATUM = np.zeros(200, dtype=np.intp)


def test_extremes_are_moved_in_only_where_dcor_is_blind_to_them():
    y = as_sample([0.0, 1, 2, 4, 7], "y")
    for metric, values, power in (("l2", [1, 1, 2, 4, 4], 1), ("sqeuclidean", y.values, 2)):
        found = pdist(embedded(y, Measure(metric)), "sqeuclidean")
        expected = pdist(np.reshape(values, (-1, 1))) ** power
        np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=1e-9)


def test_an_outlier_hardly_moves_a_robust_fit():
    z, noise = np.random.default_rng(0).normal(size=(2, 1, 200))
    y = z + noise + 1000 * (np.arange(200) == 0)
    (fitted,) = Basis(z, ONE_STRATUM).fit([y - y.mean()], MEAN_PENALTY, robust=True)
    assert np.std(fitted - z) < 0.3


def test_a_single_tests_residuals_are_studentised():
    z = 1.0 * np.array([np.arange(200) % 2, np.arange(200) < 3])
    x = 9 * z[0] + np.random.default_rng(1).uniform(size=200)
    variable = Measure().of(as_sample(x, "x"))
    centred = z - z.mean(axis=1, keepdims=True)
    (found,) = _less_means([variable], (Measure(),), Basis(z, ONE_STRATUM), centred)
    design = np.c_[np.ones(200), z.T]
    hat = design @ np.linalg.pinv(design)
    expected = (x - hat @ x) / np.sqrt(1 - np.diag(hat))
    np.testing.assert_allclose(found.points[:, 0] * found.unit, expected, atol=1e-9)

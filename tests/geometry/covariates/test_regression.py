import numpy as np
import pytest

from gpudep.geometry.covariates.fitted_strata import fitted_strata, split_gains
from gpudep.geometry.covariates.regression import Regression
from gpudep.runtime.arrays import to_numpy

N = 400


@pytest.mark.parametrize("count", [1, 3, 150])
@pytest.mark.parametrize("slopes", [0, 2])
def test_a_regression_is_the_projection_on_indicators_and_columns(count, slopes, backend):
    g = np.random.default_rng(0)
    strata = np.arange(N) % count
    z = g.lognormal(size=(N, slopes))
    values = g.normal(size=(2, 3, N))
    design = np.hstack([np.eye(count)[strata], z])
    hat = design @ np.linalg.pinv(design)
    regression, _ = Regression.on(strata).placed(backend).with_columns(backend(z))
    residuals = to_numpy(regression.residuals(backend(values)))
    np.testing.assert_allclose(residuals, values - values @ hat, atol=1e-10)
    np.testing.assert_allclose(to_numpy(regression.leverages()), np.diag(hat), atol=1e-10)
    assert regression.degrees == N - np.linalg.matrix_rank(design)


def test_collinear_columns_are_named_and_nearly_collinear_ones_stay_orthonormal():
    a, b, c = np.random.default_rng(1).normal(size=(3, N))
    strata = np.arange(N) % 2
    columns = np.column_stack([a, np.full(N, 0.1), b, 3 * a - b, strata, a + 1e-6 * c])
    regression, collinear = Regression.on(strata).with_columns(columns)
    assert collinear == [1, 3, 4]
    np.testing.assert_allclose(regression.basis.T @ regression.basis, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(regression.residuals(c), 0, atol=1e-7)


def test_a_splits_gain_is_the_sum_of_squares_between_its_sides():
    values = np.random.default_rng(2).normal(size=12)
    values -= values.mean()
    between = [k * values[:k].mean() ** 2 + (12 - k) * values[k:].mean() ** 2 for k in range(3, 10)]
    np.testing.assert_allclose(split_gains(values, 3), [0, 0, *between, 0, 0])


def test_fitted_strata_follow_steps_in_the_fit_within_the_given_strata():
    given = np.arange(N) % 2
    steps = np.digitize(np.arange(N), [100, 160])
    strata = fitted_strata(steps[:, None] ** 2.0, Regression.on(given))
    assert len(set(strata)) == len(set(zip(strata, given, steps, strict=True))) == 6


def test_a_basis_stays_orthonormal_as_nearly_collinear_columns_join_it():
    regression = Regression.on(np.zeros(N, dtype=int))
    values = np.random.default_rng(3).uniform(1, 1.5, N)
    for powers in np.arange(1, 7).reshape(-1, 2):
        regression, _ = regression.with_columns(values[:, None] ** powers)
    np.testing.assert_allclose(regression.basis.T @ regression.basis, np.eye(6), atol=1e-12)

"""The embedded statistic when y's residuals are permuted, and then regressed again.

Regressing Φ once does the same as regressing every permuted Ψ.
"""

import numpy as np

from gpudep.nulls.permutation import TIE
from gpudep.primitives.level_correlations import among_present
from gpudep.runtime.arrays import Array, beside, namespace, ratio, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.engine.embedded import Embedded
from gpudep.screening.engine.permuting import Statistics

SECONDS_PER_PRODUCT = 1e-10  # of two numbers, within a matrix product
FLOAT32_ERROR = 1e-5  # of a statistic: about a hundred units in the last place of 1


def regressed_statistics(x: Embedded) -> Statistics:
    y = x.y
    xp = namespace(y.columns)
    every = np.arange(x.value_units.shape[0])
    n, y_rank = y.points.shape
    entries = x.entries(every)
    feature = entries.spread(every)
    present = np.ones((len(every), n), dtype=bool)
    present[feature, entries.rows] = ~entries.absent
    coordinates = np.zeros((len(every), 1 + entries.coordinates.shape[1], n))  # the diagonal, and Φ
    coordinates[feature, :, entries.rows] = np.column_stack([entries.diagonal, entries.coordinates])
    residuals = _scaled_residuals(beside(coordinates, y.columns), y)

    observed = _statistics(residuals, y, xp.arange(n)[None, :])[:, 0]

    def under(tests: Codes, index: Array) -> Array:
        """In float32, which most GPUs do far faster, and in float64 where a count could change."""
        chosen = residuals[beside(tests, index)]
        found = _statistics(xp.astype(chosen, xp.float32), y, index)
        may_reach = found > observed[tests, None] - FLOAT32_ERROR
        rows = np.flatnonzero(may_reach.any(axis=1))
        columns = np.flatnonzero(may_reach.any(axis=0))
        if len(rows):
            again = _statistics(chosen[beside(rows, index)], y, index[beside(columns, index)])
            found[np.ix_(rows, columns)] = again
        return found

    def permuted(tests: Codes, index: Array) -> Array:
        found = np.empty((len(tests), index.shape[0]))
        complete = present[tests].all(axis=1)
        found[complete] = under(tests[complete], index)
        for row in np.flatnonzero(~complete):  # a missing value keeps its own y
            has = beside(present[tests[row]], index)
            own_index = xp.where(has, among_present(index, has), xp.arange(n))
            found[row] = under(tests[row : row + 1], own_index)
        return found

    products = residuals.shape[1] * y_rank
    resample_bytes = 8 * (n * y_rank + len(every) * products)
    return Statistics(observed, permuted, SECONDS_PER_PRODUCT * n * products, resample_bytes)


def _scaled_residuals(coordinates: Array, y: Phenotype) -> Array:
    """Of (F, 1 + r, n) coordinates. Φ gets the norm 1, or 0 if only rounding is left of it."""
    xp = namespace(coordinates)
    residuals = y.regression.residuals(coordinates)
    squares = xp.sum(residuals[:, 1:] ** 2, axis=(1, 2))
    squares *= squares > TIE * xp.sum(coordinates[:, 1:] ** 2, axis=(1, 2))
    residuals[:, 0] = ratio(residuals[:, 0], squares[:, None])
    residuals[:, 1:] = ratio(residuals[:, 1:], xp.sqrt(squares)[:, None, None])
    return residuals


def _statistics(residuals: Array, y: Phenotype, index: Array) -> Array:
    """(F, B) on the host: T over the sum of squares that the second regression leaves of Ψ.

    It is worked out in the precision of `residuals`.
    """
    xp = namespace(index)
    resamples, n = index.shape
    points = xp.astype(y.points, residuals.dtype, copy=False)
    diagonal = xp.astype(y.columns[:, y.diagonal], residuals.dtype, copy=False)
    basis = xp.astype(y.regression.basis, residuals.dtype, copy=False)
    permuted = xp.reshape(points[index.T], (n, -1))  # (n, B q)

    def squares(rows: Array) -> Array:
        """(..., B): ‖rows Ψ‖² for (..., r, n) rows."""
        product = xp.reshape(rows, (-1, n)) @ permuted
        product = xp.reshape(product, (*rows.shape[:-1], resamples, points.shape[1]))
        return xp.sum(product**2, axis=(-3, -1))

    value = squares(residuals[:, 1:]) - residuals[:, 0] @ diagonal[index.T]
    left = xp.sum(points**2) - squares(basis.T)
    return to_numpy(ratio(value, left)).astype(np.float64)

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

    def permuted(tests: Codes, index: Array) -> Array:
        found = np.empty((len(tests), index.shape[0]))
        complete = present[tests].all(axis=1)
        found[complete] = _statistics(residuals[beside(tests[complete], index)], y, index)
        for row in np.flatnonzero(~complete):  # a missing value keeps its own y
            has = beside(present[tests[row]], index)
            own_index = xp.where(has, among_present(index, has), xp.arange(n))
            found[row] = _statistics(residuals[None, int(tests[row])], y, own_index)
        return found

    observed = _statistics(residuals, y, xp.arange(n)[None, :])[:, 0]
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
    """(F, B) on the host: T over the sum of squares that the second regression leaves of Ψ."""
    xp = namespace(index)
    resamples, n = index.shape
    permuted = xp.reshape(y.points[index.T], (n, -1))  # (n, B q)

    def squares(rows: Array) -> Array:
        """(..., B): ‖rows Ψ‖² for (..., r, n) rows."""
        product = xp.reshape(rows, (-1, n)) @ permuted
        product = xp.reshape(product, (*rows.shape[:-1], resamples, y.points.shape[1]))
        return xp.sum(product**2, axis=(-3, -1))

    value = squares(residuals[:, 1:]) - residuals[:, 0] @ y.columns[:, y.diagonal][index.T]
    left = xp.sum(y.points**2) - squares(y.regression.basis.T)
    return to_numpy(ratio(value, left))

"""The least that a permutation p-value can be: the chance of the observed table itself."""

import numpy as np
from scipy.special import gammaln

from gpudep.nulls.tails.rows import SparseRows
from gpudep.runtime.arrays import Array


def _codes(*columns: Array) -> Array:
    """Codes from 0 for the distinct combinations of these integers."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes = np.unique(codes * (column.max() + 1) + column, return_inverse=True)[1]
    return codes


def _rounded(points: Array, scale: Array) -> Array:
    """Integers that are equal for rows that agree to about 8 digits of `scale`."""
    direction = np.cos(1.0 + np.arange(points.shape[1]))  # no two columns cancel
    return np.rint(np.sum(points * direction, axis=1) / scale * 2**26).astype(np.int64)


def log_table_probability(x: SparseRows, y: Array, strata: Array) -> Array:
    """(F,) log chance that a permutation pairs every value of x with the y that it has now.

    In each stratum it is Π n_x! Π n_y! / (n! Π n_xy!), over the samples that are not absent.
    """
    feature = x.spread(np.arange(len(x.sizes)))
    scale = np.maximum.reduceat(np.abs(x.coordinates).max(axis=1), x.starts[:-1])
    x_value = _rounded(x.coordinates, x.spread(np.where(scale > 0, scale, 1)))
    y_value = _rounded(y, np.abs(y).max() or 1.0)
    y_code = _codes(strata, y_value - y_value.min())
    moving = (x_value != 0) & ~x.absent
    x_code = _codes(feature, x_value - x_value.min())

    def sum_by_feature(codes: Array, terms: Array) -> Array:
        """Each distinct code's term, once."""
        return x.totals((terms / np.bincount(codes))[codes])

    def factorials(labels: Array) -> Array:
        """Σ log(count!) over the cells of x and `labels`, the baseline's included."""
        cell = _codes(x_code, labels[x.rows])
        listed = sum_by_feature(cell, gammaln(np.bincount(cell, moving) + 1))
        # The baseline's cells, less the totals of the labels, which differ only where x is listed.
        label = _codes(feature, labels[x.rows])
        present = np.zeros(label.max() + 1)
        present[label] = np.bincount(labels)[labels[x.rows]]
        present -= np.bincount(label, x.absent)
        baseline = present - np.bincount(label, moving)
        return listed + sum_by_feature(label, gammaln(baseline + 1) - gammaln(present + 1))

    return factorials(strata) - factorials(y_code)

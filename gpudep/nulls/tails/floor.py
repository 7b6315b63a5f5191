"""The least that a permutation p-value can be: the chance of the observed table itself."""

import numpy as np
from scipy.special import gammaln

from gpudep.nulls.tails.rows import SparseRows, TiedRows, fingerprints, keys_within
from gpudep.runtime.arrays import Array


def log_table_probability(x: SparseRows, y: TiedRows) -> Array:
    """(F,) log chance that a permutation pairs every value of x with the y that it has now.

    In each stratum it is Π n_x! Π n_y! / (n! Π n_xy!), over the samples that are not absent.
    """
    n = len(y.points)
    count = len(x.sizes)
    x_values = fingerprints(x.coordinates)
    largest = np.maximum.reduceat(np.abs(x_values), x.starts[:-1])
    x_values /= x.spread(np.where(largest > 0, largest, 1))
    movable = (keys_within(0, x_values) != 0) & ~x.absent
    features = x.spread(np.arange(count))

    def log_ways(labels: Array) -> Array:
        """Of giving each value of x as many samples of each label as it has."""
        # A cell holds one feature's entries that have one label.
        keys, cells = np.unique(features * n + labels[x.rows], return_inverse=True)
        cell_feature, cell_label = np.divmod(keys, n)
        available = np.bincount(labels)[cell_label] - np.bincount(cells, x.absent)
        drawn = np.bincount(cells, movable)
        in_order = gammaln(available + 1) - gammaln(available - drawn + 1)
        # The order among equal entries does not count.
        ties = keys_within(cells, x_values)[movable]
        _, first, equal = np.unique(ties, return_index=True, return_counts=True)
        orders = np.bincount(features[movable][first], gammaln(equal + 1), count)
        return np.bincount(cell_feature, in_order, count) - orders

    return log_ways(y.codes) - log_ways(y.strata)

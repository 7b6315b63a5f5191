"""The least that a permutation p-value can be: the chance of the observed table itself."""

import numpy as np

from gpudep.nulls.tails.rows import BITS, SparseRows, TiedRows, fingerprints
from gpudep.runtime.arrays import Array


def _earlier(keys: Array) -> tuple[Array, Array]:
    """The keys in order, and how many equal ones come before each."""
    keys = np.sort(keys)
    places = np.arange(len(keys))
    return keys, places - np.maximum.accumulate(places * (keys != np.roll(keys, 1)))


def log_table_probability(x: SparseRows, y: TiedRows) -> Array:
    """(F,) log chance that a permutation pairs every value of x with the y that it has now.

    In each stratum it is Π n_x! Π n_y! / (n! Π n_xy!), over the samples that are not absent.
    F times n must be below 2³⁵.
    """
    n = len(y.points)
    count = len(x.sizes)
    x_value = fingerprints(x.coordinates)
    scale = np.maximum.reduceat(np.abs(x_value), x.starts[:-1])
    x_value = np.rint(x_value / x.spread(np.where(scale > 0, scale, 1)) * 2**BITS).astype(np.int64)
    moving = (x_value != 0) & ~x.absent
    feature = x.spread(np.arange(count))

    def log_ways(labels: Array) -> Array:
        """The log of the ways to give each value of x as many samples of each label as it has."""
        groups = feature * n + labels[x.rows]
        # Entries draw from their label without replacement, after the absent ones have gone.
        keys, drawn = _earlier(groups[moving | x.absent])
        left = np.log(np.bincount(labels)[keys % n] - drawn)
        ways = np.bincount(keys // n, left, count)
        keys, drawn = _earlier(groups[x.absent])
        ways -= np.bincount(keys // n, np.log(np.bincount(labels)[keys % n] - drawn), count)
        # The order among equal entries does not count.
        keys, equal = _earlier(((groups << BITS + 2) + x_value + 2**BITS)[moving])
        return ways - np.bincount((keys >> BITS + 2) // n, np.log1p(equal), count)

    return log_ways(y.codes) - log_ways(y.strata)

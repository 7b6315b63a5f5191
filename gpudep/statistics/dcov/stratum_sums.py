"""The table that centring by blocks needs: each value's sum of entries over each stratum."""

import numpy as np

from gpudep.geometry.strata import Indices
from gpudep.primitives.tiles import group_sums
from gpudep.runtime.arrays import Array, beside, namespace, sum_by_bin, to_numpy
from gpudep.statistics.dcov.centred import Centred
from gpudep.statistics.dcov.matrix_sums import times
from gpudep.statistics.dcov.values import Values

CLOSED_FORM_SECONDS = 2.5e-8  # on one core, for each entry of the table


def stratum_sums(x: Centred, members: Indices, sizes: Indices, scales: Array) -> Array:
    """(values, strata) sums of the centred entries between a value and a stratum's samples.

    `members` lists the samples, stratum after stratum. Each column is multiplied by its scale.
    """
    values, like = x.values, x.effects
    count = len(sizes)
    strata = np.repeat(np.arange(count), sizes)
    codes = members if values.codes is None else to_numpy(values.codes_of(beside(members, like)))
    if x.rows is not None and _closed_form_pays(values, len(members), count):
        cells = beside(codes * np.int64(count) + strata, like)
        weights = sum_by_bin(cells, beside(scales[strata], like), values.m * count)
        return times(x, namespace(like).reshape(weights, (values.m, count)))
    # Samples that share both their value and their stratum are summed as one.
    cells, repeats = np.unique(strata * values.m + codes, return_counts=True)
    strata, codes = np.divmod(cells, values.m)
    weights = beside(repeats * scales[strata], like)
    bounds = np.searchsorted(strata, np.arange(count + 1)).tolist()
    return group_sums(weights, x.entries, beside(codes.astype(np.int32), like), bounds)


def _by_pairs_seconds(values: Values, samples: int, strata: int) -> float:
    cells = min(samples, values.m * strata)
    return values.m * (cells * values.pair_seconds + strata * 1e-9)


def _closed_form_pays(values: Values, samples: int, strata: int) -> bool:
    return CLOSED_FORM_SECONDS * values.m * strata < _by_pairs_seconds(values, samples, strata)


def stratum_sums_seconds(values: Values, strata: int) -> float:
    if values.kind != "general" and _closed_form_pays(values, values.n, strata):
        return CLOSED_FORM_SECONDS * values.m * strata
    return _by_pairs_seconds(values, values.n, strata)

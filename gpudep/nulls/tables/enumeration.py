"""A table's exact tail probability, when its samples off the median have few arrangements."""

import math

import numpy as np
from scipy.special import gammaln

from gpudep.nulls.tables.binning import Table
from gpudep.nulls.tables.climbing import Seating
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime.arrays import Array

MOST_TABLES = 2e6
MOST_MOVERS = 64


@loop
def _search(
    table: Table, bins: Array, strata: Array, left: Array, ahead: Array, gain: Array
) -> float:
    """Give each mover every class in turn, and leave a branch once it cannot reach the target.

    Movers of one bin and stratum are alike, so their classes ascend and count for all orders.
    `left` is (strata, k), `ahead[j]` is how many of j's stratum are still to be seated, and
    `gain[j]` bounds what the movers from j on can add.
    """
    m, k = len(bins), left.shape[1]
    classes, runs = np.empty(m, np.int64), np.empty((m, 2))
    sums, chances, total, j = np.empty(m + 1), np.empty(m + 1), 0.0, 0
    classes[0], sums[0], chances[0] = -1, 0.0, 1.0
    while j >= 0:
        c = classes[j] = classes[j] + 1
        if c == k:
            j -= 1
            if j >= 0:
                left[strata[j], classes[j]] += 1
            continue
        value = sums[j]
        for i in range(j):
            value += table.kernel[bins[i], bins[j]] * table.affinity[classes[i], c]
        if left[strata[j], c] == 0 or value + gain[j + 1] < table.observed:
            continue
        alike = j > 0 and bins[j] == bins[j - 1] and strata[j] == strata[j - 1]
        runs[j, 0] = runs[j - 1, 0] + 1 if alike else 1
        runs[j, 1] = runs[j - 1, 1] + 1 if alike and c == classes[j - 1] else 1
        chance = chances[j] * left[strata[j], c] / ahead[j] * runs[j, 0] / runs[j, 1]
        if j == m - 1:
            total += chance
            continue
        left[strata[j], c] -= 1
        j += 1
        sums[j], chances[j] = value, chance
        classes[j] = c - 1 if bins[j] == bins[j - 1] and strata[j] == strata[j - 1] else -1
    return total


def exact_log_tail(table: Table, seats: Seating) -> float | None:
    """The log p-value, or None if there are too many tables to go through."""
    k, levels = len(table.affinity), len(table.kernel)
    if not 0 < len(seats.movers) <= MOST_MOVERS:
        return None
    groups = np.sort(seats.movers[:, 4].astype(np.int64) * levels + seats.bins[seats.movers[:, 0]])
    alike = np.bincount(groups - groups[0])
    if np.sum(gammaln(alike + k) - gammaln(alike + 1) - math.lgamma(k)) > math.log(MOST_TABLES):
        return None
    strata, bins = np.divmod(groups, levels)
    ahead = (seats.movers[:, 1] + seats.movers[:, 3] - seats.movers[:, 0]).astype(np.float64)
    pairs = np.tril(table.kernel[bins[:, None], bins], -1)
    low, high = table.affinity.min(), table.affinity.max()
    most = np.maximum(pairs * low, pairs * high).sum(axis=1)
    gain = np.append(np.cumsum(most[::-1])[::-1], 0.0)
    gain += 1e-9 * np.abs(pairs).sum() * max(-low, high)
    chance = _search(table, bins, strata, seats.sizes.copy(), ahead, gain)
    return math.log(chance) if chance > 0 else None

"""Samples in groups, such as strata, units or labels, and sums over those groups."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.arrays import Array, beside, device_of, namespace, sum_by_bin

# Integers on the host: each sample's group, counted from 0, or the positions of some samples.
Codes: TypeAlias = NDArray[np.intp]

MOST_INDICATORS = 128  # groups whose sums come faster from a matrix product


def or_one_group(groups: Codes | None, n: int) -> Codes:
    """`groups` or, if there are none, a single one that holds all n samples."""
    return np.zeros(n, dtype=np.intp) if groups is None else groups


def renumbered(groups: Codes) -> Codes:
    """The same groups in the same order, counted from 0 without gaps."""
    return np.unique(groups, return_inverse=True)[1]


def cross(first: Codes, second: Codes) -> Codes:
    """A group for each combination of the two that occurs."""
    return renumbered(first * (second.max() + 1) + second)


def first_members(groups: Codes) -> Codes:
    """The first sample of each group that has one."""
    return np.unique(groups, return_index=True)[1]


def evenly_spaced(positions: Codes, count: int) -> Codes:
    """At most `count` of them."""
    count = min(count, len(positions))
    return positions[np.arange(count) * len(positions) // max(count, 1)]


def members_of(groups: Codes) -> list[Codes]:
    """The samples of each group that has any."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def members_by_size(groups: Codes) -> list[Codes]:
    """For each size that occurs, the samples of the groups that have it, as (groups, size).

    n samples have fewer than √(2n) sizes, so a loop over this list is short even for matched pairs.
    """
    sizes = np.bincount(groups)[groups]
    order = np.lexsort((groups, sizes))
    distinct, starts = np.unique(sizes[order], return_index=True)
    runs = np.split(order, starts[1:])
    return [run.reshape(-1, size) for run, size in zip(runs, distinct, strict=True)]


def indicators(groups: Array, count: int) -> Array:
    """(n, count) float64: 1 where the sample is in the group."""
    xp = namespace(groups)
    numbers = xp.arange(count, dtype=groups.dtype, device=device_of(groups))
    return xp.astype(groups[:, None] == numbers, xp.float64)


def sums_by_group(values: Array, groups: Array, count: int) -> Array:
    """(..., count) sums of (..., n) values."""
    xp = namespace(values)
    rows = math.prod(values.shape[:-1])
    if count <= min(rows, MOST_INDICATORS):  # the indicators are then no larger than the values
        return values @ indicators(groups, count)
    row_starts = count * xp.arange(rows, dtype=xp.int64, device=device_of(values))
    sums = sum_by_bin(row_starts[:, None] + groups, values, rows * count)
    return xp.reshape(sums, (*values.shape[:-1], count))


def means_by_group(values: Array, groups: Codes) -> Array:
    """(..., groups) means of (..., n) values. The groups have no gaps."""
    sizes = np.bincount(groups)
    sums = sums_by_group(values, beside(groups, values), len(sizes))
    return sums / beside(sizes, sums, sums.dtype)


def centred_within(values: Array, groups: Codes) -> Array:
    """(..., n) values less their group's mean. The groups have no gaps."""
    xp = namespace(values)
    if not groups.any():
        return values - xp.mean(values, axis=-1, keepdims=True)
    return values - xp.take(means_by_group(values, groups), beside(groups, values), axis=-1)

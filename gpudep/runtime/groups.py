"""Samples in groups, such as strata, units or labels, and sums over those groups."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, to_numpy

# Integers on the host: each sample's group, counted from 0, or the positions of some samples.
Codes: TypeAlias = NDArray[np.intp]

# Sums come from a product with the groups' indicators, while those are this few and this small.
MOST_INDICATORS = 128
MOST_INDICATOR_CELLS = 1 << 22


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
    """(..., count) sums of (..., n) values. Each of the `count` groups has a sample."""
    if count <= MOST_INDICATORS and count * groups.shape[0] <= MOST_INDICATOR_CELLS:
        return values @ indicators(groups, count)
    xp = namespace(values)
    codes = to_numpy(groups)
    sums = []
    summed = []  # the group of each sum
    for members in members_by_size(codes):
        taken = xp.take(values, beside(members.reshape(-1), values), axis=-1)
        sums.append(xp.sum(xp.reshape(taken, (*values.shape[:-1], *members.shape)), axis=-1))
        summed.append(codes[members[:, 0]])
    in_order = np.argsort(np.concatenate(summed))
    return xp.take(joined(sums, axis=-1), beside(in_order, values), axis=-1)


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

"""The multilevel splitting of `nulls.splitting` on a table, where one swap costs nanoseconds."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpudep.nulls.tables.binning import Classes, Table, pair_sum
from gpudep.primitives.cpu.chain_sums import at
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.runtime.arrays import Array

CLIMBING_SHARE = 0.3
MOST_SWAPS = 4e6  # on each rung
SWAPS_PER_MOVER = 0.5  # between two looks at a member
MOST_RELABELLED = 48  # movers; more cannot fill one class at any depth that is climbed


class Seating(NamedTuple):
    """The samples that a feature has, by stratum, with those off the median first in each."""

    bins: Array  # of each seat
    classes: Array  # of each seat, as observed
    movers: Array  # (m, 4): a seat off the median; its stratum's start, movers, size and number
    sizes: Array  # (strata, k): how many of each class a stratum has


@loop
def seat(bin_of: Array, y: Classes, order: Array, bounds: Array) -> Seating:
    n = len(order)
    bins, classes, movers = (
        np.empty(n, np.uint8),
        np.empty(n, np.uint16),
        np.empty((n, 5), np.int32),
    )
    seated, moving, sizes = 0, 0, np.zeros((len(bounds) - 1, len(y.counts)))
    for stratum in range(len(bounds) - 1):
        start, first = seated, moving
        for side in range(2):
            for sample in order[bounds[stratum] : bounds[stratum + 1]]:
                if bin_of[sample] == 0 if side else bin_of[sample] > 0:
                    bins[seated], classes[seated] = bin_of[sample], y.codes[sample]
                    sizes[stratum, classes[seated]] += 1
                    seated, moving = seated + 1, moving + 1 - side
        for mover in range(first, moving):
            movers[mover, 0], movers[mover, 1] = start + mover - first, start
            movers[mover, 2], movers[mover, 3] = moving - first, seated - start
            movers[mover, 4] = stratum
    return Seating(bins[:seated], classes[:seated], movers[:moving], sizes)


@inline
def _draw(state: Any, first: int, second: int) -> tuple[Any, Any, Any]:
    """SplitMix64: its next state, an integer below `first`, and 32 more bits times `second`."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> at(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> at(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> at(31)
    return state, (bits >> at(32)) * at(first) >> at(32), (bits & at(0xFFFFFFFF)) * at(second)


@tight_loop
def _copy(source: Any, member: int, target: Any, slot: int) -> None:
    for i in range(source[0].shape[1]):
        target[0][slot, i] = source[0][member, i]
    for c in range(source[1].shape[1]):
        for l in range(source[1].shape[2]):
            target[1][slot, c, l] = source[1][member, c, l]
    target[2][slot] = source[2][member]


@tight_loop
def _wander(table: Table, seats: Seating, members: Any, who: int, level: float, state: Any) -> Any:
    """Swap at random, as long as the pair sum stays at `level` or above."""
    classes, fields, values = members
    kernel, affinity, value, movers = table.kernel, table.affinity, values[who], seats.movers
    for swap in range(4 + int(SWAPS_PER_MOVER * len(movers))):
        state, mover, bits = _draw(state, len(movers), 1)
        among = movers[mover, 2 if swap % 4 == 0 else 3]
        i, j = at(movers[mover, 0]), at(movers[mover, 1]) + (bits * at(among) >> at(32))
        a, b, l, other = classes[who, i], classes[who, j], seats.bins[i], seats.bins[j]
        if a == b:
            continue
        from_a, from_b = affinity[a, a] - affinity[a, b], affinity[b, b] - affinity[a, b]
        change = (kernel[l, l] - kernel[l, other]) * from_a
        change += (kernel[other, other] - kernel[l, other]) * from_b
        for c in range(len(affinity)):
            change += (fields[who, c, l] - fields[who, c, other]) * (
                affinity[b, c] - affinity[a, c]
            )
        if value + change >= level:
            classes[who, i], classes[who, j], value = b, a, value + change
            for each in range(len(kernel)):
                shift = kernel[other, each] - kernel[l, each]
                fields[who, a, each] += shift
                fields[who, b, each] -= shift
    values[who] = value
    return state


@loop
def _relabel(table: Table, seats: Seating, members: Any, who: int, level: float, state: Any) -> Any:
    """Offer all movers of two classes each other's class, by the Metropolis rule.

    When a few movers must all share a class, single swaps cannot lead from one class to another.
    """
    classes, movers, (bins, k) = members[0][who], seats.movers, table.counts.shape
    state, mover, bits = _draw(state, len(movers), k)
    a, b, odds = np.int64(classes[movers[mover, 0]]), np.int64(bits >> at(32)), 1.0
    from_a = from_b = 0
    for mover in range(len(movers)):
        i, stratum = movers[mover, 0], movers[mover, 4]
        if i == movers[mover, 1]:
            from_a = from_b = 0
        if classes[i] == a:
            odds *= (seats.sizes[stratum, b] - from_a) / (seats.sizes[stratum, a] - from_a)
            from_a += 1
        elif classes[i] == b:
            odds *= (seats.sizes[stratum, a] - from_b) / (seats.sizes[stratum, b] - from_b)
            from_b += 1
    state, chance, _ = _draw(state, 1 << 31, 0)
    if a == b or chance >= odds * (1 << 31):
        return state
    counts, field = np.zeros((bins, k)), np.empty((k, bins))
    for mover in range(len(movers)):
        counts[seats.bins[movers[mover, 0]], classes[movers[mover, 0]]] += 1
    for l in range(bins):
        counts[l, a], counts[l, b] = counts[l, b], counts[l, a]
    value = pair_sum(counts, table.kernel, table.affinity, field, False)
    if value < level:
        return state
    members[2][who], surplus = value, 0
    for c in range(k):
        for l in range(bins):
            members[1][who, c, l] = field[c, l]
    for mover in range(len(movers)):
        i, start, moving, size = (
            movers[mover, 0],
            movers[mover, 1],
            movers[mover, 2],
            movers[mover, 3],
        )
        if classes[i] == a or classes[i] == b:
            surplus, classes[i] = surplus + (1 if classes[i] == a else -1), a + b - classes[i]
        for rest in range(start + moving, start + size if i == start + moving - 1 else 0):
            if surplus == 0:
                break
            if classes[rest] == (b if surplus > 0 else a):
                surplus, classes[rest] = surplus - (1 if surplus > 0 else -1), a + b - classes[rest]
    return state


@loop
def climb(table: Table, seats: Seating, size: int, depth: float, seed: int) -> tuple[float, bool]:
    """The log chance of the highest level reached, and whether that is the observed pair sum.

    `size` members climb until they reach it, or until the chance is below `depth`.
    """
    (bins, k), n, state = table.counts.shape, len(seats.bins), np.uint64(seed)
    members = np.empty((size, n), np.uint16), np.empty((size, k, bins)), np.empty(size)
    climbers = np.empty((size, n), np.uint16), np.empty((size, k, bins)), np.empty(size)
    counts, classes, scale = np.empty((bins, k)), seats.classes.copy(), abs(table.observed)
    for who in range(size):
        counts[:] = 0
        for mover in range(len(seats.movers)):
            i = seats.movers[mover, 0]
            state, step, _ = _draw(state, seats.movers[mover, 1] + seats.movers[mover, 3] - i, 0)
            j = at(i) + step
            classes[i], classes[j] = classes[j], classes[i]
            counts[seats.bins[i], classes[i]] += 1
        for i in range(n):
            members[0][who, i] = classes[i]
        members[2][who] = pair_sum(counts, table.kernel, table.affinity, members[1][who], False)
        scale = max(scale, abs(members[2][who]))

    tie, level, log_p = 1e-9 * scale, -np.inf, 0.0
    target, most_looks = table.observed - tie, 32 * size + MOST_SWAPS / (8 + len(seats.movers))
    while level < target and log_p > depth:
        higher = np.inf
        for _ in range(int(CLIMBING_SHARE * size)):  # down to that quantile, or the tie it is in
            values, below = members[2], -np.inf
            above = 0
            for value in values:
                above += 1 if value >= higher else 0
                below = max(below, value) if value < higher else below
            higher = below if above < CLIMBING_SHARE * size else higher
        higher, looks, climbed = min(higher + tie, target), 0, 0
        while climbed < size and looks < most_looks:
            who = looks % size
            state, looks = _wander(table, seats, members, who, level, state), looks + 1
            if len(seats.movers) <= MOST_RELABELLED and (looks + looks // size) % 2:
                state = _relabel(table, seats, members, who, level, state)
            if members[2][who] >= higher:
                _copy(members, who, climbers, climbed)
                climbed += 1
        if not climbed:
            return log_p, False
        log_p += math.log(climbed / looks)
        for slot in range(climbed, size):
            _copy(climbers, slot % climbed, climbers, slot)
        members, climbers, level = climbers, members, higher
    return log_p, level >= target

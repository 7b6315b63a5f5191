"""The multilevel splitting of `nulls.splitting` on a table, where one swap costs nanoseconds."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpudep.nulls.splitting import GOLDEN, HALF, below, scrambled
from gpudep.nulls.tables.binning import Classes, Table, pair_sum
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.chain_lanes import at
from gpudep.primitives.cpu.compiler import loop, tight_loop
from gpudep.runtime.arrays import Array

CLIMBING_SHARE = 0.3
MOST_SWAPS = 4e6  # on each rung
SWAPS_PER_MOVER = 0.5  # between two looks at a member
MOST_FIELDS = 128  # classes. With more, a swap is weighed against each mover instead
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


@tight_loop
def _copy(source: Any, member: int, target: Any, slot: int) -> None:
    classes, copied, size = source[0][member], target[0][slot], source[1][0].size
    for i in range(len(classes)):
        copied[i] = classes[i]
    for i in range(0, size, simd.LANES):
        simd.store(target[1], slot * size + i, simd.load(source[1], member * size + i))
    target[2][slot] = source[2][member]


@tight_loop
def _wander(
    table: Table, seats: Seating, members: Any, who: int, rung: tuple[float, float], state: Any
) -> tuple[Any, float]:
    """Swap at random without falling below a level, and give the share of time above the next."""
    (level, higher), swaps, above = rung, 4 + int(SWAPS_PER_MOVER * len(seats.movers)), 0
    classes, fields, value = members[0][who], members[1][who], members[2][who]
    kernel, affinity, movers, stride = table.kernel, table.affinity, seats.movers, fields.shape[1]
    for swap in range(swaps):
        state += GOLDEN
        bits = scrambled(state)
        mover = below(bits, at(len(movers)))
        among = at(movers[mover, 2 if swap % 4 == 0 else 3])
        i, j = at(movers[mover, 0]), at(movers[mover, 1]) + below(bits << HALF, among)
        a, b, l, other = classes[i], classes[j], seats.bins[i], seats.bins[j]
        from_a, from_b = affinity[a, a] - affinity[a, b], affinity[b, b] - affinity[a, b]
        change = (kernel[l, l] - kernel[l, other]) * from_a
        change += (kernel[other, other] - kernel[l, other]) * from_b
        for c in range(at(len(fields))):
            change += (fields[c, l] - fields[c, other]) * (affinity[b, c] - affinity[a, c])
        for each in range(0 if len(fields) else len(movers)):
            c, own = classes[at(movers[each, 0])], seats.bins[at(movers[each, 0])]
            change += (kernel[l, own] - kernel[other, own]) * (affinity[b, c] - affinity[a, c])
        if (a != b) & (value + change >= level):
            classes[i], classes[j], value = b, a, value + change
            for each in range(0, stride if len(fields) else 0, simd.LANES):
                shift = simd.load(kernel, other * stride + each) - simd.load(
                    kernel, l * stride + each
                )
                simd.store(fields, a * stride + each, simd.load(fields, a * stride + each) + shift)
                simd.store(fields, b * stride + each, simd.load(fields, b * stride + each) - shift)
        above += value >= higher
    members[2][who] = value
    return state, above / swaps


@loop
def _relabel(table: Table, seats: Seating, members: Any, who: int, level: float, state: Any) -> Any:
    """Offer all movers of two classes each other's class, by the Metropolis rule.

    When a few movers must all share a class, single swaps cannot lead from one class to another.
    """
    classes, movers, (bins, k) = members[0][who], seats.movers, table.counts.shape
    state += GOLDEN
    bits, odds = scrambled(state), 1.0
    a = np.int64(classes[movers[below(bits, at(len(movers))), 0]])
    b = np.int64(below(bits << HALF, at(k)))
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
    state += GOLDEN
    if a == b or scrambled(state) >> HALF >= odds * (1 << 32):
        return state
    counts, field = np.zeros((bins, k)), np.empty((k, bins))
    for mover in range(len(movers)):
        counts[seats.bins[movers[mover, 0]], classes[movers[mover, 0]]] += 1
    for l in range(bins):
        counts[l, a], counts[l, b] = counts[l, b], counts[l, a]
    value = pair_sum(counts, table.kernel, table.affinity, field)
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
    shape = size, k if k <= MOST_FIELDS else 0, table.kernel.shape[1]
    members = np.empty((size, n), np.uint16), np.empty(shape), np.empty(size)
    climbers = np.empty((size, n), np.uint16), np.empty(shape), np.empty(size)
    counts, classes, scale = np.empty((bins, shape[1])), seats.classes.copy(), abs(table.observed)
    for who in range(size):
        counts[:] = 0
        for mover in range(len(seats.movers)):
            i = seats.movers[mover, 0]
            state += GOLDEN
            ahead = seats.movers[mover, 1] + seats.movers[mover, 3] - i
            j = at(i) + below(scrambled(state), at(ahead))
            classes[i], classes[j] = classes[j], classes[i]
            if shape[1]:
                counts[seats.bins[i], classes[i]] += 1
        for i in range(n):
            members[0][who, i] = classes[i]
        members[2][who] = pair_sum(counts, table.kernel, table.affinity, members[1][who])
        for mover in range(0 if shape[1] else len(seats.movers)):
            i = seats.movers[mover, 0]
            for j in seats.movers[:mover, 0]:
                pair = table.kernel[seats.bins[i], seats.bins[j]]
                members[2][who] += pair * table.affinity[classes[i], classes[j]]
        scale = max(scale, abs(members[2][who]))

    tie, level, log_p = 1e-9 * scale, -np.inf, 0.0
    target, most_looks = table.observed - tie, 32 * size + MOST_SWAPS / (8 + len(seats.movers))
    while level < target and log_p > depth:
        higher = np.inf
        for _ in range(int(CLIMBING_SHARE * size)):  # down to that quantile, or the tie it is in
            values, next_down = members[2], -np.inf
            above = 0
            for value in values:
                above += 1 if value >= higher else 0
                next_down = max(next_down, value) if value < higher else next_down
            higher = next_down if above < CLIMBING_SHARE * size else higher
        higher, looks, climbed, shares = min(higher + tie, target), 0, 0, 0.0
        while climbed < size and looks < most_looks:
            who = looks % size
            state, share = _wander(table, seats, members, who, (level, higher), state)
            looks, shares = looks + 1, shares + share
            if shape[1] and len(seats.movers) <= MOST_RELABELLED and (looks + looks // size) % 2:
                state = _relabel(table, seats, members, who, level, state)
            if members[2][who] >= higher:
                _copy(members, who, climbers, climbed)
                climbed += 1
        if not climbed:
            return log_p, False
        log_p += math.log(max(shares, climbed / 2) / looks)
        for slot in range(climbed, size):
            _copy(climbers, slot % climbed, climbers, slot)
        members, climbers, level = climbers, members, higher
    return log_p, level >= target

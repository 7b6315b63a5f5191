"""All of a feature's walkers take each step in turn, without branches, so that they overlap."""

from typing import Any

import numpy as np

from gpudep.primitives import shuffle, walks
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.shuffle import GOLDEN, WORD
from gpudep.primitives.walks import ROOT_TWO, Sides, Stage, Walkers
from gpudep.runtime.arrays import Array

mix = inline(shuffle.mix)
finished = inline(walks.finished)
leader = inline(walks.leader)
index = np.uint64  # an unsigned index is not checked for being negative


@inline
def _add_product(
    narrow: Any, count: int, wide: Any, width: int, sums: Array, old: int, new: int
) -> Any:
    """Write the sums at `old` plus an outer product at `new`, and return their squared norm.

    `narrow` and `wide` are each a table and two rows, whose difference is a factor.
    """
    table, plus, minus = wide
    squares = simd.splat(0.0)
    for column in range(0, width, simd.LANES):
        lanes = simd.load(table, plus * table.shape[1] + column)
        lanes = lanes - simd.load(table, minus * table.shape[1] + column)
        for k in range(count):
            scale = narrow[0][narrow[1], index(k)] - narrow[0][narrow[2], index(k)]
            total = simd.load(sums, old) + simd.splat(scale) * lanes
            simd.store(sums, new, total)
            squares = squares + total * total
            old += simd.LANES
            new += simd.LANES
    return simd.lane_sum(squares)


@inline
def _score_change(x: Any, y: Any, column: int) -> Any:
    return (x[0][x[1], column] - x[0][x[2], column]) * (y[0][y[1], column] - y[0][y[2], column])


@inline
def _place(k: int, c: int, rank: int, q: int) -> int:
    """Where the sum of x's column k and y's column c lies. The wider side runs along vectors."""
    if rank > q:
        return (k // simd.LANES * q + c) * simd.LANES + k % simd.LANES
    return (c // simd.LANES * rank + k) * simd.LANES + c % simd.LANES


@tight_loop
def _walk(sides: Sides, walkers: Walkers, stage: Stage, scratch: Any, counts: Array) -> None:
    held, holder, sums, current, values, diagonals, bonuses, lengths, words = scratch
    q = walkers.sums.shape[3]
    size = sums.shape[1]
    for a in range(len(stage.features)):
        feature = stage.features[a]
        key = stage.keys[a]
        level = stage.level[a]
        per_stride = 1 / stage.stride[a]
        aim = stage.aim[a]
        first = sides.starts[feature]
        stop = sides.starts[feature + 1]
        rank = sides.ranks[feature]
        cap = sides.bonus_cap[feature]
        walking = stage.walking[a]
        for w in range(walking):
            for entry in range(first, stop):
                held[w, index(entry)] = walkers.held[w, index(entry)]
                holder[w, held[w, index(entry)]] = entry
            # Walker w's sums are in row 2w or 2w + 1, and the other row takes its proposal.
            current[w] = 2 * w
            for c in range(size):
                sums[2 * w, c] = 0.0
            values[w] = walkers.values[feature, w]
            diagonals[w] = walkers.scores[feature, w, 0]
            bonuses[w] = walkers.scores[feature, w, 1]
            for k in range(rank):
                for c in range(q):
                    sums[2 * w, _place(k, c, rank, q)] = walkers.sums[feature, w, k, c]
        step = above = place = 0
        fresh = 0.0
        offers = 1
        while not finished(stage, a, step - stage.warm_up[a], fresh, above):
            step += 1
            turn = (key + step * GOLDEN) & WORD
            from_y = (key + step * ROOT_TWO) & WORD < sides.y_share[feature]
            if from_y:
                lead = leader(sides.y_turns, 0, len(sides.y) - 1, turn)
            else:
                lead = leader(sides.x_turns, first, stop - 1, turn)
            word = mix(key ^ mix(step))
            for w in range(walking):
                words[w] = mix(word + w)
            for w in range(walking):
                row = np.uint32(lead) if from_y else held[w, index(lead)]
                other = np.uint32(sides.strata[row, 0] + (words[w] * sides.strata[row, 1] >> 32))
                giver = holder[w, row]
                taker = holder[w, other]
                old = current[w] * size
                new = (current[w] ^ 1) * size
                x = (sides.x, giver, taker)
                y = (sides.y, other, row)
                x_scores = (sides.x_scores, giver, taker)
                y_scores = (sides.y_scores, other, row)
                if rank > q:
                    norm = _add_product(y, q, x, rank, sums, old, new)
                else:
                    norm = _add_product(x, rank, y, q, sums, old, new)
                diagonal = diagonals[w] + _score_change(x_scores, y_scores, 0)
                bonus = bonuses[w] + _score_change(x_scores, y_scores, 1)
                value = max(norm - diagonal, min(bonus, cap))
                moved = (value > level) & ~(sides.absent[giver] | sides.absent[taker])
                current[w] ^= moved
                lengths[w] = moved * (value - values[w]) * per_stride
                values[w] = value if moved else values[w]
                diagonals[w] = diagonal if moved else diagonals[w]
                bonuses[w] = bonus if moved else bonuses[w]
                rows = (row ^ other) * moved
                entries = (giver ^ taker) * moved
                held[w, giver] = row ^ rows
                held[w, taker] = other ^ rows
                holder[w, row] = giver ^ entries
                holder[w, other] = taker ^ entries
            if step <= stage.warm_up[a]:
                continue
            for w in range(walking):
                high = values[w] > aim
                fresh += high * min(lengths[w] ** 2, 1.0)
                if high & (mix(words[w]) * offers <= WORD):
                    for entry in range(first, stop):
                        walkers.held[place, index(entry)] = held[w, index(entry)]
                    for k in range(rank):
                        for c in range(q):
                            walkers.sums[feature, place, k, c] = sums[
                                current[w], _place(k, c, rank, q)
                            ]
                    walkers.scores[feature, place, 0] = diagonals[w]
                    walkers.scores[feature, place, 1] = bonuses[w]
                    walkers.values[feature, place] = values[w]
                above += high
                place += high
                if place == stage.kept[a]:
                    place = 0
                    offers += 1
        counts[0, a] = above
        counts[1, a] = walking * (step - stage.warm_up[a])
        for w in range(walking):
            for entry in range(first, stop):
                holder[w, held[w, index(entry)]] = 0


def walk_above(sides: Sides, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    count, r, q = walkers.sums.shape[1:]
    scratch = (
        np.empty_like(walkers.held),
        np.zeros((count, len(sides.y)), dtype=np.uint32),
        simd.aligned_zeros(2 * count, max(r * sides.y.shape[1], q * sides.x.shape[1])),
        np.empty(count, dtype=np.int64),
        *np.empty((4, count)),
        np.empty(count, dtype=np.int64),
    )
    counts = np.empty((2, len(stage.features)), dtype=np.int64)
    _walk(sides, walkers, stage, scratch, counts)
    return counts[0], counts[1], walkers

"""A feature's walkers take each step together, in short loops with no branches to mispredict.

Scratch arrays are flat, since the arithmetic of two indices would be a third of the work.
"""

from typing import Any

import numpy as np

from gpudep.primitives import shuffle, walks
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.shuffle import GOLDEN, WORD
from gpudep.primitives.walks import ROOT_TWO, Sides, Stage, Walkers
from gpudep.primitives.walks import WALKERS as W
from gpudep.runtime.arrays import Array

mix = inline(shuffle.mix)
finished = inline(walks.finished)
leader = inline(walks.leader)
at = np.uint64  # an unsigned index is not checked for being negative

# The parts of `swaps` and of `scores`, W numbers each. The three scores come again as proposed.
ROW, OTHER, GIVER, TAKER, OWN, CHOSEN = range(0, 6 * W, W)
DIAGONAL, BONUS, VALUE, PROPOSED = range(0, 4 * W, W)


@inline
def _choose(swaps: Array, scores: Array, part: int, bound: float) -> int:
    """List the walkers whose score in this part is above the bound, and return their number."""
    count = 0
    for w in range(W):
        swaps[at(CHOSEN + count)] = w
        count += scores[part + w] > bound
    return count


@tight_loop
def _propose(holder: Array, x_scores: Array, y_scores: Array, swaps: Array, scores: Array) -> None:
    for w in range(W):
        row = swaps[ROW + w]
        other = swaps[OTHER + w]
        giver = holder[at(row * W + w)]
        taker = holder[at(other * W + w)]
        swaps[GIVER + w] = giver
        swaps[TAKER + w] = taker
        for k in range(2):
            x_change = x_scores[at(2 * giver + k)] - x_scores[at(2 * taker + k)]
            y_change = y_scores[at(2 * other + k)] - y_scores[at(2 * row + k)]
            scores[PROPOSED + k * W + w] = scores[k * W + w] + x_change * y_change


@tight_loop
def _square(narrow_side: Any, wide_side: Any, sums: Array, swaps: Array, scores: Array) -> None:
    """Add an outer product to each walker's sums, into the other half of `sums`, and square them.

    A side is a table, its columns in use, and the two parts of `swaps` that name its rows.
    """
    narrow, count, i = narrow_side
    wide, width, j = wide_side
    half = len(sums) >> 1
    for w in range(W):
        place = np.int64(swaps[OWN + w])
        one = narrow[swaps[at(i + w)]]
        two = narrow[swaps[at(i + W + w)]]
        plus = swaps[at(j + W + w)] * wide.shape[1]
        minus = swaps[at(j + w)] * wide.shape[1]
        squares = simd.splat(0.0)
        for column in range(0, width, simd.LANES):
            lanes = simd.load(wide, plus + column) - simd.load(wide, minus + column)
            for k in range(count):
                total = simd.load(sums, place) + simd.splat(one[k] - two[k]) * lanes
                simd.store(sums, place ^ half, total)
                squares = squares + total * total
                place += simd.LANES
        scores[PROPOSED + VALUE + w] = simd.lane_sum(squares)


@tight_loop
def _accept(
    held: Array, holder: Array, swaps: Array, scores: Array, half: int, bounds: Any
) -> float:
    """Make the swaps that stay above the level, and return the fresh visits among them."""
    cap, level, aim, per_stride = bounds
    for w in range(PROPOSED, PROPOSED + W, simd.LANES):
        statistic = simd.load(scores, VALUE + w) - simd.load(scores, DIAGONAL + w)
        bonus = simd.minimum(simd.splat(cap), simd.load(scores, BONUS + w))
        simd.store(scores, VALUE + w, simd.maximum(bonus, statistic))
    fresh = 0.0
    for i in range(_choose(swaps, scores, PROPOSED + VALUE, level)):
        w = swaps[CHOSEN + i]
        row = swaps[at(ROW + w)]
        other = swaps[at(OTHER + w)]
        giver = swaps[at(GIVER + w)]
        taker = swaps[at(TAKER + w)]
        held[at(giver * W + w)] = other
        held[at(taker * W + w)] = row
        holder[at(other * W + w)] = giver
        holder[at(row * W + w)] = taker
        swaps[at(OWN + w)] ^= half
        value = scores[at(PROPOSED + VALUE + w)]
        length = (value - scores[at(VALUE + w)]) * per_stride
        fresh += min(length * length, np.float64(value > aim))
        for part in range(0, PROPOSED, W):
            scores[at(part + w)] = scores[at(PROPOSED + part + w)]
    return fresh


@tight_loop
def _walk(
    sides: Sides, walkers: Walkers, stage: Stage, q: int, scratch: Any, counts: Array
) -> None:
    held, holder, sums, places, swaps, scores = scratch
    stored = walkers.held  # flat, like `held`
    for a in range(len(stage.features)):
        feature = stage.features[a]
        key = stage.keys[a]
        first = sides.starts[feature]
        stop = sides.starts[feature + 1]
        rank = sides.ranks[feature]
        bounds = (stage.cap[a], stage.level[a], stage.aim[a], 1 / stage.stride[a])
        # The wider side runs along the vectors. A walker's sum (k, c) is at OWN + places[k, c].
        narrow = (sides.y, q, ROW) if rank > q else (sides.x, rank, GIVER)
        wide = (sides.x, rank, GIVER) if rank > q else (sides.y, q, ROW)
        size = narrow[1] * ((wide[1] + 7) & ~7)
        for k in range(rank):
            for c in range(q):
                along = k if rank > q else c
                places[k * q + c] = (along & ~7) * narrow[1] + (k + c - along) * 8 + (along & 7)
        for place in range(size * W):
            sums[place] = 0.0
        for w in range(W):
            swaps[OWN + w] = w * size
            for c in range(rank * q):
                sums[at(w * size + places[c])] = walkers.sums[feature, w, c]
            for k in range(3):
                scores[k * W + w] = walkers.scores[feature, k, w]
        for place in range(first * W, stop * W):
            held[at(place)] = stored[at(place)]
            holder[at(stored[at(place)] * W + (place & W - 1))] = at(place) // W

        step = above = 0
        fresh = 0.0
        while not finished(stage, a, step, fresh, above):
            step += 1
            turn = (key + step * GOLDEN) & WORD
            if (key + step * ROOT_TWO) & WORD < sides.y_share[feature]:
                lead = leader(sides.y_turns, 0, len(sides.y), turn)
                for w in range(W):
                    swaps[ROW + w] = lead
            else:
                lead = leader(sides.x_turns, first, stop - first, turn)
                for w in range(W):
                    swaps[ROW + w] = held[at(lead * W + w)]
            start = sides.strata[swaps[ROW], 0]
            rows = np.uint32(sides.strata[swaps[ROW], 1])
            word = mix(key ^ mix(step))
            for w in range(W):
                swaps[OTHER + w] = start + (mix(word + w) * rows >> 32)
            _propose(holder, sides.x_scores, sides.y_scores, swaps, scores)
            _square(narrow, wide, sums, swaps, scores)
            gained = _accept(held, holder, swaps, scores, len(sums) >> 1, bounds)
            if step <= stage.warm_up[a]:
                continue
            fresh += gained
            for i in range(_choose(swaps, scores, VALUE, stage.aim[a])):
                chosen = np.int64(swaps[CHOSEN + i])
                kept = above & W - 1
                above += 1
                if mix(mix(word + chosen)) * ((above + W - 1) // W) > WORD:
                    continue
                for entry in range(first, stop):
                    stored[at(entry * W + kept)] = held[at(entry * W + chosen)]
                for c in range(rank * q):
                    walkers.sums[feature, kept, c] = sums[swaps[at(OWN + chosen)] + places[c]]
                for k in range(3):
                    walkers.scores[feature, k, kept] = scores[k * W + chosen]
        counts[0, a] = above
        counts[1, a] = W * (step - stage.warm_up[a])
        for place in range(first * W, stop * W):
            holder[at(held[at(place)] * W + (place & W - 1))] = 0


def walk_above(sides: Sides, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    features, _, r, q = walkers.sums.shape
    size = W * max(r * sides.y.shape[1], q * sides.x.shape[1])
    scratch = (
        np.empty(walkers.held.size, dtype=np.uint32),  # (E + 1, W) the row that each entry holds
        np.zeros(len(sides.y) * W, dtype=np.uint32),  # (n, W) the entry that holds each row
        simd.aligned_zeros(2 << size.bit_length()),  # the sums; one bit of a place picks a half
        np.empty(r * q, dtype=np.uint32),
        np.empty(6 * W, dtype=np.uint32),
        simd.aligned_zeros(6 * W),
    )
    flat_sides = sides._replace(x_scores=sides.x_scores.ravel(), y_scores=sides.y_scores.ravel())
    flat = Walkers(walkers.held.ravel(), walkers.sums.reshape(features, W, -1), walkers.scores)
    counts = np.empty((2, len(stage.features)), dtype=np.int64)
    _walk(flat_sides, flat, stage, q, scratch, counts)
    return counts[0], counts[1], walkers

"""A feature's W walkers take each step together, in short loops with no branches to mispredict.

Arrays are flat, since the arithmetic of two indices would be a third of the work.
"""

from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives import shuffle, walks
from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.shuffle import GOLDEN, WORD
from gpudep.primitives.walks import ROOT_TWO, Stage, Walkers, WalkTables
from gpudep.primitives.walks import WALKERS as W
from gpudep.runtime.arrays import Array

mix = inline(shuffle.mix)
finished = inline(walks.finished)
weighted_draw = inline(walks.weighted_draw)
at = np.uint64  # an unsigned index is not checked for being negative

# Where the parts of `swaps` and of `scores` start, W numbers each.
ROW, OTHER, GIVER, TAKER, SUMS_AT, CHOSEN = range(0, 6 * W, W)
DIAGONAL, GUIDE, VALUE, PROPOSED = range(0, 4 * W, W)  # the three scores come again as proposed


class Walking(NamedTuple):
    """The walkers of one feature while they walk."""

    held: Array  # (E + 1, W) the row that each entry holds
    holder: Array  # (n, W) the entry that holds each row
    # Two halves, for a walker's sums and its proposed ones. It accepts by changing halves.
    sums: Array
    places: Array  # (r, q) where each of a walker's sums lies, from its SUMS_AT
    swaps: Array
    scores: Array


@inline
def _choose(swaps: Array, scores: Array, part: int, bound: float) -> int:
    """List the walkers whose score in this part is above the bound, and return their number."""
    count = 0
    for w in range(W):
        swaps[at(CHOSEN + count)] = w
        count += scores[part + w] > bound
    return count


@tight_loop
def _start(tables: WalkTables, walkers: Walkers, feature: int, q: int, now: Walking) -> None:
    """Copy a feature's walkers. The wider side runs along the vectors, and is padded to them."""
    rank = tables.ranks[feature]
    width = (max(rank, q) + simd.LANES - 1) // simd.LANES * simd.LANES
    size = min(rank, q) * width
    for k in range(rank):
        for c in range(q):
            now.places[k * q + c] = c * width + k if rank > q else k * width + c
    for place in range(size * W):
        now.sums[place] = 0.0
    for w in range(W):
        now.swaps[SUMS_AT + w] = w * size
        for c in range(rank * q):
            now.sums[at(w * size + now.places[c])] = walkers.sums[feature, w, c]
        for k in range(3):
            now.scores[k * W + w] = walkers.scores[feature, k, w]
    for entry in range(tables.starts[feature], tables.starts[feature + 1]):
        for w in range(W):
            row = walkers.held[at(entry * W + w)]
            now.held[at(entry * W + w)] = row
            now.holder[at(row * W + w)] = entry


@inline
def _draw_swaps(tables: WalkTables, feature: int, key: int, step: int, now: Walking) -> Any:
    """Fill ROW and OTHER. Walker w's random bits are `mix(bits + w)`, of the bits returned."""
    swaps = now.swaps
    even_bits = (key + step * GOLDEN) & WORD
    if (key + step * ROOT_TWO) & WORD < tables.y_share[feature]:
        row = weighted_draw(tables.y_weights, 0, len(tables.y), even_bits)
        for w in range(W):
            swaps[ROW + w] = row
    else:
        first = tables.starts[feature]
        count = tables.starts[feature + 1] - first
        entry = weighted_draw(tables.x_weights, first, count, even_bits)
        for w in range(W):
            swaps[ROW + w] = now.held[at(entry * W + w)]
    stratum_start = tables.strata[swaps[ROW], 0]  # an entry never leaves its stratum
    stratum_size = np.uint32(tables.strata[swaps[ROW], 1])
    bits = mix(key ^ mix(step))
    for w in range(W):
        swaps[OTHER + w] = stratum_start + (mix(bits + w) * stratum_size >> 32)
    return bits


@tight_loop
def _propose(holder: Array, x_scores: Array, y_scores: Array, swaps: Array, scores: Array) -> None:
    """Fill GIVER and TAKER, and the proposed diagonal and guide."""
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
    """Propose each walker's sums, and leave their squared norm as its proposed value.

    A side is a table, its columns in use, and the parts of `swaps` whose rows it adds and takes.
    """
    narrow, count, narrow_plus, narrow_minus = narrow_side
    wide, width, wide_plus, wide_minus = wide_side
    half = len(sums) >> 1
    padded = (width + simd.LANES - 1) // simd.LANES * simd.LANES
    for w in range(W):
        start = np.int64(swaps[SUMS_AT + w])
        added = narrow[swaps[at(narrow_plus + w)]]
        taken = narrow[swaps[at(narrow_minus + w)]]
        plus = swaps[at(wide_plus + w)] * wide.shape[1]
        minus = swaps[at(wide_minus + w)] * wide.shape[1]
        squares = simd.splat(0.0)
        for column in range(0, width, simd.LANES):
            change = simd.load(wide, plus + column) - simd.load(wide, minus + column)
            place = start + column
            for k in range(count):
                total = simd.load(sums, place) + simd.splat(added[k] - taken[k]) * change
                simd.store(sums, place ^ half, total)
                squares = squares + total * total
                place += padded
        scores[PROPOSED + VALUE + w] = simd.lane_sum(squares)


@tight_loop
def _accept(
    held: Array, holder: Array, swaps: Array, scores: Array, half: int, bounds: Any
) -> float:
    """Make the swaps that stay above the threshold, and return the effective hits among them."""
    guide_cap, threshold, next_threshold, per_full_move = bounds
    for w in range(PROPOSED, PROPOSED + W, simd.LANES):
        statistic = simd.load(scores, VALUE + w) - simd.load(scores, DIAGONAL + w)
        guide = simd.minimum(simd.splat(guide_cap), simd.load(scores, GUIDE + w))
        simd.store(scores, VALUE + w, simd.maximum(guide, statistic))
    effective_hits = 0.0
    for i in range(_choose(swaps, scores, PROPOSED + VALUE, threshold)):
        w = swaps[CHOSEN + i]
        row = swaps[at(ROW + w)]
        other = swaps[at(OTHER + w)]
        giver = swaps[at(GIVER + w)]
        taker = swaps[at(TAKER + w)]
        held[at(giver * W + w)] = other
        held[at(taker * W + w)] = row
        holder[at(other * W + w)] = giver
        holder[at(row * W + w)] = taker
        swaps[at(SUMS_AT + w)] ^= half
        value = scores[at(PROPOSED + VALUE + w)]
        move = (value - scores[at(VALUE + w)]) * per_full_move
        effective_hits += min(move * move, np.float64(value > next_threshold))
        for part in range(0, PROPOSED, W):
            scores[at(part + w)] = scores[at(PROPOSED + part + w)]
    return effective_hits


@inline
def _keep(
    tables: WalkTables, walkers: Walkers, feature: int, q: int, now: Walking, w: int, place: int
) -> None:
    """Store walker w as the one that the next stage starts with in this place."""
    for entry in range(tables.starts[feature], tables.starts[feature + 1]):
        walkers.held[at(entry * W + place)] = now.held[at(entry * W + w)]
    start = now.swaps[at(SUMS_AT + w)]
    for c in range(tables.ranks[feature] * q):
        walkers.sums[feature, place, c] = now.sums[start + now.places[c]]
    for k in range(3):
        walkers.scores[feature, k, place] = now.scores[k * W + w]


@tight_loop
def _walk(
    tables: WalkTables, walkers: Walkers, stage: Stage, q: int, now: Walking, counts: Array
) -> None:
    held, holder, sums, _, swaps, scores = now
    for a in range(len(stage.features)):
        feature = stage.features[a]
        rank = tables.ranks[feature]
        x_side = (tables.x, rank, GIVER, TAKER)
        y_side = (tables.y, q, OTHER, ROW)
        narrow_side = y_side if rank > q else x_side
        wide_side = x_side if rank > q else y_side
        next_threshold = stage.next_threshold[a]
        bounds = (stage.guide_cap[a], stage.threshold[a], next_threshold, 1 / stage.full_move[a])
        _start(tables, walkers, feature, q, now)

        step = hits = 0
        effective_hits = 0.0
        while not finished(stage, a, step, hits, effective_hits):
            step += 1
            bits = _draw_swaps(tables, feature, stage.keys[a], step, now)
            _propose(holder, tables.x_scores, tables.y_scores, swaps, scores)
            _square(narrow_side, wide_side, sums, swaps, scores)
            gained = _accept(held, holder, swaps, scores, len(sums) >> 1, bounds)
            if step <= stage.burn_in[a]:
                continue
            effective_hits += gained
            for i in range(_choose(swaps, scores, VALUE, next_threshold)):
                w: Any = np.int64(swaps[CHOSEN + i])
                offers, place = divmod(hits, W)
                hits += 1
                if mix(mix(bits + w)) * (offers + 1) <= WORD:
                    _keep(tables, walkers, feature, q, now, w, place)
        counts[0, a] = hits
        counts[1, a] = W * (step - stage.burn_in[a])
        for entry in range(tables.starts[feature], tables.starts[feature + 1]):
            for w in range(W):
                holder[at(held[at(entry * W + w)] * W + w)] = 0


def walk_above(tables: WalkTables, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    features, _, r, q = walkers.sums.shape
    size = W * max(r * tables.y.shape[1], q * tables.x.shape[1])
    now = Walking(
        held=np.empty(walkers.held.size, dtype=np.uint32),
        holder=np.zeros(len(tables.y) * W, dtype=np.uint32),
        sums=simd.aligned_zeros(2 << size.bit_length()),  # so that one bit of a place picks a half
        places=np.empty(r * q, dtype=np.uint32),
        swaps=np.empty(6 * W, dtype=np.uint32),
        scores=simd.aligned_zeros(6 * W),
    )
    tables = tables._replace(x_scores=tables.x_scores.ravel(), y_scores=tables.y_scores.ravel())
    flat = Walkers(walkers.held.ravel(), walkers.sums.reshape(features, W, -1), walkers.scores)
    counts = np.empty((2, len(stage.features)), dtype=np.int64)
    _walk(tables, flat, stage, q, now, counts)
    return counts[0], counts[1], walkers

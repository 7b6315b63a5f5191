"""Small permutation p-values by multilevel splitting.

A tail is a product of chances, each of passing a level given the last. Random walks over the
permutations above one level measure the share above the next, and start the next walks from
there (Au and Beck, "Estimation of small failure probabilities by subset simulation", 2001).
"""

import math

import numpy as np
from scipy import sparse

from gpudep.nulls.tails.rows import SparseRows
from gpudep.primitives.shuffle import WORD, mix
from gpudep.primitives.walks import Sides, Stage, Walkers, walk_above
from gpudep.runtime.arrays import Array

WALKERS = 64
FIRST = 16
ASCENTS = 96
DEEPEST = math.log(1e-10)
TIE = 1e-9
RISE = 1.5
SWEEP = 0.25
JUMPS = 2.0
WARM = 4
STATS = {"steps": 0, "stages": 0, "stuck": 0}


def _padded(table: Array, above: int = 0) -> Array:
    padded = np.zeros((len(table) + above, -(-table.shape[1] // 8) * 8))
    padded[above:, : table.shape[1]] = table
    return padded


def _leverage(pulls: Array, squares: Array) -> Array:
    """A sample's share of T's spread, from Σ_j <x_i, x_j>² over all j and its own |x_i|²."""
    return np.sqrt(np.maximum(pulls - squares**2, 1e-3 * pulls) + 1e-200)


def sides_of(
    x: SparseRows, y: Array, y_diagonal: Array, strata: Array
) -> tuple[Sides, Array, Array]:
    n = len(y)
    sizes = np.bincount(strata)
    y_squares = np.sum(y**2, axis=1)
    y_weights = _leverage(np.sum(y @ (y.T @ y) * y, axis=1), y_squares)
    y_bonus = y_weights**2 / np.sqrt(np.sum(y_weights**2))
    y_bonus -= (np.bincount(strata, y_bonus) / sizes)[strata]
    y_weights /= y_weights.sum()
    y_count = 1 / np.sum(y_weights**2)
    squares = x.coordinates**2
    axes = x.totals(squares)
    x_weights = _leverage(np.einsum("er,er->e", squares, x.spread(axes)), squares.sum(axis=1))
    x_bonus = ~x.absent * x_weights**2 / x.spread(np.sqrt(x.totals(x_weights**2)))
    spread = np.sqrt(np.bincount(strata, y_squares) / sizes)
    x_weights *= spread[strata[x.rows]] * ~x.absent + 1e-6 * spread.max()
    x_weights /= x.spread(x.totals(x_weights))
    x_count = 1 / x.totals(x_weights**2)
    y_share = x_count**2 / (x_count**2 + y_count**2)
    used = axes > 0
    sides = Sides(
        x=_padded(x.coordinates, above=1),
        x_scores=np.vstack([[0, 0], np.c_[x.diagonal, x_bonus / 2]]),
        x_turns=np.append(0, np.cumsum(np.ceil(x_weights * 2**28).astype(np.int64))),
        absent=np.append(False, x.absent),
        starts=x.starts + 1,
        ranks=used.shape[1] - np.argmax(used[:, ::-1], axis=1),
        y=_padded(y),
        y_scores=np.c_[y_diagonal, y_bonus],
        y_turns=np.cumsum(np.ceil(y_weights * 2**28).astype(np.int64)),
        strata=np.c_[np.cumsum(sizes) - sizes, sizes][strata].astype(np.uint32),
        y_share=(y_share * 2**32).astype(np.int64),
        bonus_cap=np.zeros(len(x_count)),
    )
    sweep = 1 / ((1 - y_share) / x_count + y_share / y_count)
    jump = n / np.maximum(x_count, y_count)
    return sides, sweep, jump


def split(
    x: SparseRows, y: Array, y_diagonal: Array, strata: Array, factor: Array, seeds: Array
) -> Array:
    count = len(seeds)
    n = len(y)
    sides, sweep, jump = sides_of(x, y, y_diagonal, strata)
    columns = x.coordinates.T[: sides.ranks.max()]
    sums = np.stack([sparse.csr_array((c, x.rows, x.starts), (count, n)) @ y for c in columns], 1)
    norms = np.sum(sums**2, axis=2).cumsum(axis=1)[:, -1]
    scores = x.totals(sides.x_scores[1:] * sides.y_scores[x.rows])
    diagonals = scores[:, 0]
    walkers = Walkers(
        held=np.tile(np.append(0, x.rows).astype(np.uint32), (WALKERS, 1)),
        sums=np.repeat(sums[:, None], WALKERS, axis=1),
        scores=np.repeat(scores[:, None], WALKERS, axis=1),
        values=np.repeat((norms - diagonals)[:, None], WALKERS, axis=1),
    )
    typical = x.totals(np.sum(x.coordinates**2, axis=1)) * np.mean(np.sum(y**2, axis=1))
    tie = TIE * (norms + np.abs(diagonals) + typical)
    observed = factor * norms - diagonals - tie
    sides.bonus_cap[:] = observed - np.abs(observed) / 2 - 4 * tie
    keys = mix(mix(seeds & WORD) ^ (seeds >> 32 & WORD))

    active = np.arange(count)
    level = np.full(count, -np.inf)
    zeros = np.zeros(count, dtype=np.int64)
    warm_up = np.ceil(WARM * sweep + 8).astype(np.int64)
    walk_above(
        sides,
        walkers,
        Stage(
            active,
            keys,
            zeros + FIRST,
            zeros + FIRST,
            level,
            level,
            tie,
            warm_up,
            zeros + 1,
            zeros,
            zeros + 1,
            zeros,
        ),
    )
    walking = FIRST
    STATS["steps"] += warm_up.sum() * FIRST

    log_p = np.zeros(count)
    fewest = np.ceil(np.maximum(SWEEP * sweep, JUMPS * jump) + 8).astype(np.int64)
    patience = np.ceil(4 * sweep + 1000).astype(np.int64)
    most = 2 * patience + 8 * n
    while len(active):
        keys = mix(keys + 1)
        values = walkers.values[active, :walking]
        middle = np.sort(values, axis=1)[:, walking // 2]
        rise = RISE * np.mean(np.abs(values - middle[:, None]), axis=1)
        aim = np.minimum(middle + rise + 2 * tie[active], observed[active])
        middle += tie[active]
        close = aim <= middle
        stage = Stage(
            features=active,
            keys=keys[active],
            walking=zeros[active] + walking,
            kept=np.where(aim < observed[active], WALKERS, 1),
            level=level[active],
            stride=rise + tie[active],
            aim=aim,
            warm_up=zeros[active],
            fewest=fewest[active] * np.where(close, 4, 1) * 16 // walking,
            patience=patience[active] * 16 // walking,
            most=most[active] * 16 // walking,
            fresh=np.where(close, 0, ASCENTS),
        )
        above, visits, _ = walk_above(sides, walkers, stage)
        walking = WALKERS
        STATS["steps"] += visits.sum()
        STATS["stages"] += len(active)
        stuck = above < stage.kept
        STATS["stuck"] += stuck.sum()
        log_p[active] += np.where(above > 0, np.log((above + 1) / (visits + 1)), 0)
        level[active] = aim
        going = (aim < observed[active]) & ~stuck
        deep = going & (log_p[active] < DEEPEST)
        far = active[deep]
        log_p[far] *= np.sqrt(
            (observed[far] + typical[far]) / (np.maximum(level[far], 0) + typical[far])
        )
        active = active[going & ~deep]
    return log_p

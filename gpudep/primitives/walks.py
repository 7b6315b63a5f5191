"""Random walks over permutations, by swaps, that keep a statistic above a level. On the host.

Entry e of a sparse feature holds row j(e) of y. A walker's sums are S = Σ x_e y_j(e)ᵀ, and its
two scores are the like sums of `x_scores * y_scores`: a diagonal term D and a bonus. Its value is
‖S‖² − D, or the capped bonus if that is larger. A step swaps the holders of two rows of one
stratum, and is as likely as the swap back, so a walk is uniform over what lies above its level.
"""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.shuffle import GOLDEN, WORD, mix
from gpudep.runtime.arrays import Array, to_numpy

WALKERS = 64  # for each feature
ROOT_TWO = 0x6A09E667  # like GOLDEN, an irrational fraction of 2³², whose multiples spread evenly


class Sides(NamedTuple):
    """F features with E entries in all, and y sorted by stratum. Entry 0 is the baseline."""

    x: Array  # (E + 1, r), padded with zeros to a multiple of 8 columns
    x_scores: Array  # (E + 1, 2); NaN for an entry that must keep its row
    x_turns: Array  # (E + 1,) int64 running total of how often each entry starts a swap
    starts: Array  # (F + 1,)
    ranks: Array  # (F,) columns of x in use
    y: Array  # (n, q), padded likewise
    y_scores: Array  # (n, 2)
    y_turns: Array  # (n,) int64
    strata: Array  # (n, 2) the first row and the size of each row's stratum
    y_share: Array  # (F,) int64: the steps in 2³² that start from a row and not from an entry


class Walkers(NamedTuple):
    held: Array  # (E + 1, WALKERS) uint32 row of each entry
    sums: Array  # (F, WALKERS, r, q), not padded
    scores: Array  # (F, 3, WALKERS) the two scores, and the value


class Stage(NamedTuple):
    """What to do for each of A features. All are (A,)."""

    features: Array
    keys: Array  # 32 random bits
    cap: Array  # of the bonus
    level: Array  # the value stays above this
    aim: Array  # visits above this are counted
    stride: Array  # a move this long that ends above the aim is a fresh visit, a shorter one a part
    fresh: Array  # fresh visits wanted
    warm_up: Array  # steps before counting starts
    fewest: Array  # counted steps
    patience: Array  # counted steps after which fewer fresh visits will do
    most: Array  # counted steps


def finished(stage: Stage, a: int, step: int, fresh: float, above: int) -> bool:
    counted = step - stage.warm_up[a]
    wanted = stage.fresh[a] * max(0.25, min(1.0, stage.patience[a] / max(counted, 1)))
    enough = counted >= stage.fewest[a] and fresh + 1e-6 >= wanted and above >= WALKERS
    return bool(enough or counted >= stage.most[a])


def leader(turns: Array, first: int, count: int, word: int) -> int:
    """The item, of `count` from `first`, in whose share of the turns these 32 bits fall."""
    before = turns[first - 1] if first else 0
    turn = before + (word * (turns[first + count - 1] - before) >> 32)
    while count > 1:
        half = count >> 1
        first += half * (turns[first + half - 1] <= turn)
        count -= half
    return first


@primitive
def walk_above(sides: Sides, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    """(A,) visits above the aim, (A,) visits in all, and the walkers, which may change in place.

    Each walker is replaced by a random one of the visits above the aim, as far as these suffice.
    """
    sides = Sides(*map(to_numpy, sides))
    walkers = Walkers(*map(to_numpy, walkers))
    stage = Stage(*map(to_numpy, stage))
    counts = np.array([_walk(sides, walkers, stage, a) for a in range(len(stage.features))])
    return counts[:, 0], counts[:, 1], walkers


def _walk(sides: Sides, walkers: Walkers, stage: Stage, a: int) -> tuple[int, int]:
    feature = stage.features[a]
    key = int(stage.keys[a])
    entries = np.arange(sides.starts[feature], sides.starts[feature + 1])
    each = np.arange(WALKERS)
    held = walkers.held.copy()
    holder = np.zeros((len(sides.y), WALKERS), dtype=np.int64)
    holder[held[entries], each] = entries[:, None]
    sums = walkers.sums[feature].copy()
    scores = walkers.scores[feature].copy()
    x = sides.x[:, : sums.shape[1]]
    y = sides.y[:, : sums.shape[2]]
    step = above = 0
    fresh = 0.0
    while not finished(stage, a, step, fresh, above):
        step += 1
        turn = (key + step * GOLDEN) & WORD
        if (key + step * ROOT_TWO) & WORD < sides.y_share[feature]:
            row = np.full(WALKERS, leader(sides.y_turns, 0, len(y), turn))
        else:
            row = held[leader(sides.x_turns, entries[0], len(entries), turn), each]
        words = mix(mix(key ^ mix(step)) + each)
        other = sides.strata[row, 0] + (words * sides.strata[row, 1] >> 32)
        giver = holder[row, each]
        taker = holder[other, each]

        new_sums = sums + (x[giver] - x[taker])[:, :, None] * (y[other] - y[row])[:, None, :]
        x_change = sides.x_scores[giver] - sides.x_scores[taker]
        diagonal, bonus = scores[:2] + (x_change * (sides.y_scores[other] - sides.y_scores[row])).T
        statistic = np.sum(new_sums**2, axis=(1, 2)) - diagonal
        value = np.maximum(statistic, np.minimum(bonus, stage.cap[a]))
        moved = value > stage.level[a]
        lengths = (value - scores[2])[moved & (value > stage.aim[a])] / stage.stride[a]
        sums[moved] = new_sums[moved]
        scores = np.where(moved, [diagonal, bonus, value], scores)
        for entry, new_row in ((giver[moved], other[moved]), (taker[moved], row[moved])):
            held[entry, moved] = new_row
            holder[new_row, moved] = entry
        if step <= stage.warm_up[a]:
            continue

        fresh += np.sum(np.minimum(lengths**2, 1))
        for walker in np.flatnonzero(scores[2] > stage.aim[a]):
            # A reservoir: the places take turns, and each keeps its k-th offer with chance 1/k.
            offers, place = divmod(above, WALKERS)
            above += 1
            if mix(words[walker]) * (offers + 1) <= WORD:
                walkers.held[entries, place] = held[entries, walker]
                walkers.sums[feature, place] = sums[walker]
                walkers.scores[feature, :, place] = scores[:, walker]
    return above, WALKERS * (step - stage.warm_up[a])

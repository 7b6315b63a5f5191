"""Random walks over permutations, by swaps, that keep a statistic above a level.

The statistic of a sparse feature is T = ‖Σ x_e y_j(e)ᵀ‖² − Σ a_e b_j(e), where entry e holds row
j(e) of y. A step swaps the holders of two rows of one stratum. It proposes the swap back just as
often, so a walk is uniform over the permutations that stay above its level. All on the host.
"""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.shuffle import GOLDEN, WORD, mix
from gpudep.runtime.arrays import Array, to_numpy

ROOT_TWO = 0x6A09E667  # like GOLDEN, an irrational fraction of 2³², whose multiples spread evenly


class Sides(NamedTuple):
    """F features with E entries in all, and y sorted by stratum. Entry 0 is the baseline."""

    x: Array  # (E + 1, r), padded with zeros to a multiple of 8 columns
    x_scores: Array  # (E + 1, 2) a, and its like for the bonus
    x_turns: Array  # (E + 1,) int64 running total of how often each entry starts a swap
    absent: Array  # (E + 1,) entries that keep their row
    starts: Array  # (F + 1,)
    ranks: Array  # (F,) columns of x in use
    y: Array  # (n, q), padded likewise
    y_scores: Array  # (n, 2)
    y_turns: Array  # (n,) int64
    strata: Array  # (n, 2) uint32: the first row and the size of each row's stratum
    y_share: Array  # (F,) int64: the steps in 2³² that start from a row and not from an entry
    bonus_cap: Array  # (F,)


class Walkers(NamedTuple):
    held: Array  # (W, E + 1) uint32 row of each entry
    sums: Array  # (F, W, r, q), not padded
    scores: Array  # (F, W, 2) the diagonal term and the bonus
    values: Array  # (F, W) T, or the capped bonus if that is larger


class Stage(NamedTuple):
    """What to do for each of A features. All are (A,)."""

    features: Array
    keys: Array  # 32 random bits
    walking: Array  # how many of the W walkers walk
    kept: Array  # and how many are replaced
    level: Array  # the value stays above this
    aim: Array  # visits above this are counted
    stride: Array  # a move this long that ends above the aim is a fresh visit; a shorter is a part
    warm_up: Array  # steps before counting starts
    fewest: Array  # counted steps
    patience: Array  # counted steps after which a quarter of the fresh will do
    most: Array  # counted steps
    fresh: Array  # wanted, over all walkers


def finished(stage: Stage, a: int, counted: int, fresh: float, above: int) -> bool:
    wanted = stage.fresh[a] * max(0.25, min(1, stage.patience[a] / max(counted, 1)))
    enough = counted >= stage.fewest[a] and fresh + 1e-6 >= wanted and above >= stage.kept[a]
    return bool(enough or counted >= stage.most[a])


def leader(turns: Array, first: int, last: int, word: int) -> int:
    """The item from `first` to `last` whose turn 32 bits fall in. `first` may be 0."""
    before = turns[first - 1] if first else 0
    turn = before + (word * (turns[last] - before) >> 32)
    while first < last:
        half = (first + last) >> 1
        first = half + 1 if turns[half] <= turn else first
        last = last if turns[half] <= turn else half
    return first


@primitive
def walk_above(sides: Sides, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    """(A,) visits above the aim, (A,) visits in all, and the walkers, which change in place.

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
    each = np.arange(stage.walking[a])
    held = walkers.held[each].astype(np.int64)
    holder = np.zeros((len(each), len(sides.y)), dtype=np.int64)
    holder[each[:, None], held[:, entries]] = entries
    sums = walkers.sums[feature, each]
    values = walkers.values[feature, each]
    scores = walkers.scores[feature, each]
    x = sides.x[:, : sums.shape[1]]
    y = sides.y[:, : sums.shape[2]]
    step = above = 0
    fresh = 0.0
    while not finished(stage, a, step - stage.warm_up[a], fresh, above):
        step += 1
        turn = (key + step * GOLDEN) & WORD
        if (key + step * ROOT_TWO) & WORD < sides.y_share[feature]:
            row = np.full(len(each), leader(sides.y_turns, 0, len(y) - 1, turn))
        else:
            row = held[each, leader(sides.x_turns, entries[0], entries[-1], turn)]
        words = mix(mix(key ^ mix(step)) + each)
        other = sides.strata[row, 0] + (words * sides.strata[row, 1] >> 32)
        giver = holder[each, row]
        taker = holder[each, other]
        change = (x[giver] - x[taker])[:, :, None] * (y[other] - y[row])[:, None, :]
        x_change = sides.x_scores[giver] - sides.x_scores[taker]
        new_scores = scores + x_change * (sides.y_scores[other] - sides.y_scores[row])
        statistics = np.sum((sums + change) ** 2, axis=(1, 2)) - new_scores[:, 0]
        new_values = np.maximum(statistics, np.minimum(new_scores[:, 1], sides.bonus_cap[feature]))
        moved = (new_values > stage.level[a]) & ~sides.absent[giver] & ~sides.absent[taker]
        sums[moved] += change[moved]
        scores[moved] = new_scores[moved]
        lengths = moved * (new_values - values) / stage.stride[a]
        values[moved] = new_values[moved]
        for entry, place in ((giver, other), (taker, row)):
            held[moved, entry[moved]] = place[moved]
            holder[moved, place[moved]] = entry[moved]
        if step <= stage.warm_up[a]:
            continue
        high = values > stage.aim[a]
        fresh += np.sum(np.minimum(lengths[high] ** 2, 1))
        for walker in np.flatnonzero(high):
            # A reservoir: the places take turns, and each keeps its k-th offer with chance 1/k.
            offers, place = divmod(above, stage.kept[a])
            above += 1
            if mix(words[walker]) * (offers + 1) <= WORD:
                walkers.held[place, entries] = held[walker, entries]
                walkers.sums[feature, place] = sums[walker]
                walkers.scores[feature, place] = scores[walker]
                walkers.values[feature, place] = values[walker]
    return above, len(each) * (step - stage.warm_up[a])

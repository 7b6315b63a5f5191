"""Metropolis walks over the permutations whose statistic lies above a threshold. On the host.

A *walker* is one permutation: entry e of a sparse feature holds row j(e) of y. It carries

- the sums S = Σ x_e y_j(e)ᵀ;
- two scores, the like sums of `x_scores * y_scores`: the diagonal term D, and a *guide*, which
  leads it over ground where the statistic is flat;
- its value, which is the statistic ‖S‖² - D, or the capped guide if that is larger.

A step swaps the holders of two rows of one stratum, unless the value would fall to the threshold. A
swap is as likely as the swap back, so a walk is uniform over what lies above its threshold. A
walker's state after a step is a *visit*, and a *hit* if it is above the next threshold too.
"""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.shuffle import GOLDEN, WORD, mix
from gpudep.runtime.arrays import Array, to_numpy

WALKERS = 64  # for each feature
ROOT_TWO = 0x6A09E667  # like GOLDEN, an irrational fraction of 2³², whose multiples spread evenly
DIAGONAL, GUIDE, VALUE = range(3)  # the rows of `Walkers.scores`


class WalkTables(NamedTuple):
    """F features with E entries in all, and y sorted by stratum.

    Entry 0 is all zeros, and holds every row that no other entry does. The first row of a swap is
    drawn by weight, from the entries or from y. The second is any row of its stratum.
    """

    x: Array  # (E + 1, r), padded with zeros to a multiple of 8 columns
    x_scores: Array  # (E + 1, 2); NaN for an entry that must keep its row
    x_weights: Array  # (E + 1,) int64, as a running total
    starts: Array  # (F + 1,) of each feature's entries
    ranks: Array  # (F,) columns of x in use
    y: Array  # (n, q), padded likewise
    y_scores: Array  # (n, 2)
    y_weights: Array  # (n,) int64, as a running total
    strata: Array  # (n, 2) the first row and the size of each row's stratum
    y_share: Array  # (F,) int64: the steps in 2³² that draw from y and not from the entries


class Walkers(NamedTuple):
    held: Array  # (E + 1, WALKERS) uint32 row of each entry
    sums: Array  # (F, WALKERS, r, q), not padded
    scores: Array  # (F, 3, WALKERS)


class Stage(NamedTuple):
    """One walk for each of A features. All are (A,).

    Successive hits are alike, so they are also counted as *effective hits*. A move of the value by
    `full_move` or more that ends in a hit counts as 1, and a shorter one as its squared share.
    """

    features: Array
    keys: Array  # 32 random bits
    guide_cap: Array
    threshold: Array
    next_threshold: Array
    full_move: Array
    effective_hits: Array  # that are wanted
    burn_in: Array  # steps before counting starts
    fewest_steps: Array  # after the burn-in, as are the next two
    usual_steps: Array  # beyond these fewer effective hits will do, down to a quarter
    most_steps: Array


def finished(stage: Stage, a: int, step: int, hits: int, effective_hits: float) -> bool:
    steps = step - stage.burn_in[a]
    if steps >= stage.most_steps[a]:
        return True
    share = max(0.25, min(1.0, stage.usual_steps[a] / max(steps, 1)))
    enough = effective_hits + 1e-6 >= share * stage.effective_hits[a]  # whatever the rounding
    return bool(enough and hits >= WALKERS and steps >= stage.fewest_steps[a])


def weighted_draw(running_weights: Array, first: int, count: int, bits: int) -> int:
    """One of `count` items from `first`, by bisection, given 32 uniform bits."""
    before = running_weights[first - 1] if first else 0
    point = before + (bits * (running_weights[first + count - 1] - before) >> 32)
    while count > 1:
        half = count >> 1
        first += half * (running_weights[first + half - 1] <= point)
        count -= half
    return first


@primitive
def walk_above(tables: WalkTables, walkers: Walkers, stage: Stage) -> tuple[Array, Array, Walkers]:
    """(A,) hits, (A,) visits, and the walkers, which may change in place.

    Each walker is replaced by a random one of the hits, as far as these suffice.
    """
    tables = WalkTables(*map(to_numpy, tables))
    walkers = Walkers(*map(to_numpy, walkers))
    stage = Stage(*map(to_numpy, stage))
    counts = np.array([_walk(tables, walkers, stage, a) for a in range(len(stage.features))])
    return counts[:, 0], counts[:, 1], walkers


def _walk(tables: WalkTables, walkers: Walkers, stage: Stage, a: int) -> tuple[int, int]:
    feature = stage.features[a]
    key = int(stage.keys[a])
    entries = np.arange(tables.starts[feature], tables.starts[feature + 1])
    each = np.arange(WALKERS)
    held = walkers.held.copy()
    holder = np.zeros((len(tables.y), WALKERS), dtype=np.int64)
    holder[held[entries], each] = entries[:, None]
    sums = walkers.sums[feature].copy()
    scores = walkers.scores[feature].copy()
    x = tables.x[:, : sums.shape[1]]
    y = tables.y[:, : sums.shape[2]]
    step = hits = 0
    effective_hits = 0.0
    while not finished(stage, a, step, hits, effective_hits):
        step += 1
        row, other, bits = _drawn_swaps(tables, feature, held, key, step)
        giver = holder[row, each]
        taker = holder[other, each]
        new_sums = sums + (x[giver] - x[taker])[:, :, None] * (y[other] - y[row])[:, None, :]
        x_change = tables.x_scores[giver] - tables.x_scores[taker]
        y_change = tables.y_scores[other] - tables.y_scores[row]
        diagonal, guide = scores[:VALUE] + (x_change * y_change).T
        statistic = np.sum(new_sums**2, axis=(1, 2)) - diagonal
        value = np.maximum(statistic, np.minimum(guide, stage.guide_cap[a]))

        accepted = value > stage.threshold[a]
        moves = (value - scores[VALUE])[accepted & (value > stage.next_threshold[a])]
        sums[accepted] = new_sums[accepted]
        scores = np.where(accepted, [diagonal, guide, value], scores)
        for entry, new_row in ((giver, other), (taker, row)):
            held[entry[accepted], accepted] = new_row[accepted]
            holder[new_row[accepted], accepted] = entry[accepted]
        if step <= stage.burn_in[a]:
            continue

        effective_hits += np.sum(np.minimum((moves / stage.full_move[a]) ** 2, 1))
        for walker in np.flatnonzero(scores[VALUE] > stage.next_threshold[a]):
            # Reservoir sampling: the places take turns, and keep their k-th offer with chance 1/k.
            offers, place = divmod(hits, WALKERS)
            hits += 1
            if mix(bits[walker]) * (offers + 1) <= WORD:
                walkers.held[entries, place] = held[entries, walker]
                walkers.sums[feature, place] = sums[walker]
                walkers.scores[feature, :, place] = scores[:, walker]
    return hits, WALKERS * (step - stage.burn_in[a])


def _drawn_swaps(
    tables: WalkTables, feature: int, held: Array, key: int, step: int
) -> tuple[Array, Array, Array]:
    """(WALKERS,) the two rows of each walker's swap, and its random bits."""
    even_bits = (key + step * GOLDEN) & WORD  # over the steps, these draw each item in its turn
    if (key + step * ROOT_TWO) & WORD < tables.y_share[feature]:
        row = np.full(WALKERS, weighted_draw(tables.y_weights, 0, len(tables.y), even_bits))
    else:
        first, stop = tables.starts[feature : feature + 2]
        row = held[weighted_draw(tables.x_weights, first, stop - first, even_bits)].copy()
    bits = mix(mix(key ^ mix(step)) + np.arange(WALKERS))
    stratum_start, stratum_size = tables.strata[row].T
    return row, stratum_start + (bits * stratum_size >> 32), bits

"""Small permutation p-values by multilevel splitting.

A tail is a product of chances, each of passing a level given the last. Random walks over the
permutations above one level measure the share above the next, and the next walks start from there
(Au and Beck, "Estimation of small failure probabilities by subset simulation", 2001).
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.geometry.concentration import concentration
from gpudep.nulls.tails.rows import Observed, SparseRows, TiedRows
from gpudep.primitives.shuffle import WORD, mix
from gpudep.primitives.walks import WALKERS, Sides, Stage, Walkers, walk_above
from gpudep.runtime.arrays import Array

DEEPEST = math.log(1e-10)  # below this the tail is extrapolated
RISE = 3.5  # from the walkers' median to the next level, in mean deviations: one in 20 passes
CREEPING = 0.1  # walkers whose lead over their level shrinks to this share are near a peak
FRESH = 64  # independent visits above each level, at an effort of 1


class Pace(NamedTuple):
    """(F,) steps that a walker needs."""

    sweep: Array  # to move each of the samples that matter once
    meeting: Array  # for one that matters in x to be offered one that matters in y


def _padded(table: Array, above: int = 0) -> Array:
    """With zeros in so many rows on top, and in columns up to a multiple of 8."""
    padded = np.zeros((len(table) + above, -(-table.shape[1] // 8) * 8))
    padded[above:, : table.shape[1]] = table
    return padded


def _influence(pulls: Array, squares: Array) -> Array:
    """Σ <x_i, x_j>² over j ≠ i, from the sum over all j and |x_i|²: i's part in T's variance."""
    return np.maximum(pulls - squares**2, 1e-3 * pulls) + 1e-100


def _turns(shares: Array) -> Array:
    """A running total in integers, so that no feature's rounding depends on those before it."""
    return np.cumsum(np.ceil(shares * 2**28).astype(np.int64))


def sides_of(x: SparseRows, rows: TiedRows) -> tuple[Sides, Pace]:
    """What the walks need. Swaps start from influential samples, on the side that has fewer."""
    y, y_diagonal, strata, _ = rows
    sizes = np.bincount(strata)
    y_squares = np.sum(y**2, axis=1)
    y_influence = _influence(np.sum(y @ (y.T @ y) * y, axis=1), y_squares)
    y_shares = np.sqrt(y_influence) / np.sqrt(y_influence).sum()
    y_count = 1 / concentration(y_shares)

    squares = x.coordinates**2
    axes = x.totals(squares)  # (F, r)
    pulls = np.einsum("er,er->e", squares, x.spread(axes))
    x_influence = _influence(pulls, np.einsum("er->e", squares))
    y_spread = np.sqrt(np.bincount(strata, y_squares) / sizes)
    x_shares = np.sqrt(x_influence) * (y_spread[strata[x.rows]] * ~x.absent + 1e-6 * y_spread.max())
    x_shares /= x.spread(x.totals(x_shares))
    x_count = 1 / x.totals(x_shares**2)
    y_share = x_count**2 / (x_count**2 + y_count**2)

    # With k carriers among the cases T is k(k - 1), so the first gains nothing and the walks would
    # not keep it. The bonus is k / 2 there, and negligible where many samples matter.
    x_bonus = ~x.absent * x_influence / x.spread(2 * np.sqrt(x.totals(x_influence)))
    y_bonus = y_influence / np.sqrt(y_influence.sum())
    y_bonus -= (np.bincount(strata, y_bonus) / sizes)[strata]
    sides = Sides(
        x=_padded(x.coordinates, above=1),
        x_scores=np.column_stack([np.append(0, x.diagonal), np.append(0, x_bonus)]),
        x_turns=np.append(0, _turns(x_shares)),
        starts=x.starts + 1,
        ranks=axes.shape[1] - np.argmax(axes[:, ::-1] > 0, axis=1),
        y=_padded(y),
        y_scores=np.column_stack([y_diagonal, y_bonus]),
        y_turns=_turns(y_shares),
        strata=np.column_stack([np.cumsum(sizes) - sizes, sizes])[strata],
        y_share=(y_share * 2**32).astype(np.int64),
    )
    sweep = 1 / ((1 - y_share) / x_count + y_share / y_count)
    return sides, Pace(sweep, len(y) / np.maximum(x_count, y_count))


def _starting(x: SparseRows, sides: Sides, observed: Observed) -> Walkers:
    """Walkers that are all at the observed pairing."""
    scores = np.column_stack(
        [x.totals(sides.x_scores[1:] * sides.y_scores[x.rows]), observed.value]
    )
    return Walkers(
        held=np.repeat(np.append(0, x.rows).astype(np.uint32)[:, None], WALKERS, axis=1),
        sums=np.repeat(observed.sums[:, None, : sides.ranks.max()], WALKERS, axis=1),
        scores=np.repeat(scores[:, :, None], WALKERS, axis=2),
    )


def _steps(count: Array) -> Array:
    return np.ceil(count).astype(np.int64)


class Ascent(NamedTuple):
    """(F,): how far each feature's walkers have come."""

    level: Array
    log_p: Array  # of passing it
    halfway: Array  # (2, F) those two at about half of DEEPEST
    largest_lead: Array  # of the walkers' mean over a level
    moving_log_p: Array  # log p when they last led by a good part of that

    @classmethod
    def start(cls, count: int) -> "Ascent":
        level, log_p, largest_lead, moving_log_p = np.zeros((4, count))
        return cls(level - np.inf, log_p, np.zeros((2, count)), largest_lead, moving_log_p)

    def record(
        self, features: Array, aim: Array, above: Array, visits: Array, values: Array
    ) -> Array:
        """Add a stage, after which the walkers have these `values`. Returns which can go on."""
        seen = features[above > 0]
        self.level[seen] = aim[above > 0]
        self.log_p[seen] += np.log((above + 1) / (visits + 1))[above > 0]
        early = seen[self.log_p[seen] > DEEPEST / 2]
        self.halfway[:, early] = self.level[early], self.log_p[early]
        replaced = above >= WALKERS
        lead = np.where(replaced, values.mean(axis=1) - aim, 0)
        self.largest_lead[features] = np.maximum(self.largest_lead[features], lead)
        moving = features[lead > CREEPING * self.largest_lead[features]]
        self.moving_log_p[moving] = self.log_p[moving]
        return replaced & (self.log_p[features] > DEEPEST)

    def log_p_at(self, observed: Array, typical: Array) -> Array:
        """`typical` is the size of ‖S‖² under the null."""
        # Far out, log p is concave in ‖S‖, so a straight line stays above it.
        half, last, end = np.sqrt(np.maximum([self.halfway[0], self.level, observed], 0) + typical)
        slope = (self.log_p - self.halfway[1]) / np.maximum(last - half, last / 8 + 1e-300)
        deep = (self.log_p <= DEEPEST) & (self.log_p == self.moving_log_p)
        # Walkers that stop short, or creep, are on a lower peak than the observed value. One that
        # they all missed had at most about a walker's share of the chance.
        missed = np.where(
            deep, self.log_p + slope * (end - last), self.moving_log_p - np.log(WALKERS)
        )
        return np.where(self.level >= observed, self.log_p, missed)


def split(
    x: SparseRows, y: TiedRows, start: Observed, observed: Array, effort: Array, seeds: Array
) -> Array:
    """(F,) an estimate of log P(T >= observed), whose variance goes as 1 / `effort`."""
    sides, pace = sides_of(x, y)
    walkers = _starting(x, sides, start)
    sides.x_scores[1:][x.absent] = np.nan
    tie = start.tie

    # The first walk is free, and forgets the observed pairing.
    count = len(seeds)
    patience = _steps(effort * (2 * pace.sweep + 250))
    stage = Stage(
        features=np.arange(count),
        keys=mix(mix(seeds) ^ seeds >> 32 & WORD),
        cap=observed - np.abs(observed) / 2 - 4 * tie,  # so the bonus alone never reaches the end
        level=np.full(count, -np.inf),
        aim=np.full(count, -np.inf),
        stride=tie,
        fresh=np.zeros(count),
        warm_up=_steps(2.5 * pace.sweep + 8),
        fewest=np.ones(count, dtype=np.int64),
        patience=patience,
        most=2 * patience + 4 * len(y.points),
    )
    walk_above(sides, walkers, stage)

    # Fresh visits show that T mixes. Its direction, and rare meetings, may take longer.
    fewest = _steps(np.maximum(0.75 * effort * pace.sweep, pace.meeting / 2) + 4)
    ascent = Ascent.start(count)
    while len(stage.features):
        f = stage.features
        values = walkers.scores[f, 2]
        median = np.sort(values, axis=1)[:, WALKERS // 2]
        # On a plateau of T the rise is 0, and the next level lies just above the ties.
        rise = RISE * np.mean(np.abs(values - median[:, None]), axis=1)
        aim = np.minimum(median + rise + 2 * tie[f], observed[f])
        # Where most walkers have arrived there may be nothing below the aim to rise from.
        arrived = aim <= median + tie[f]
        stage = stage._replace(
            keys=mix(stage.keys + 1),
            level=stage.aim,
            aim=aim,
            stride=rise + tie[f],
            fresh=np.where(arrived, 0, FRESH * effort[f]),
            warm_up=np.zeros_like(f),
            fewest=np.where(arrived, 2, 1) * fewest[f],
        )
        above, visits, _ = walk_above(sides, walkers, stage)
        going = ascent.record(f, aim, above, visits, walkers.scores[f, 2])
        going &= aim < observed[f]
        stage = Stage(*(column[going] for column in stage))
    return ascent.log_p_at(observed, start.typical)

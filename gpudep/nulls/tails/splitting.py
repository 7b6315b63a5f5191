"""Small permutation p-values by multilevel splitting, also called subset simulation.

A tail is a product of conditional probabilities, each of passing a threshold given the last. Walks
over the permutations above one threshold measure the share above the next, and the next stage
starts from those (Au and Beck, "Estimation of small failure probabilities by subset simulation",
2001). `primitives.walks` defines a walk and its terms.
"""

import math
from typing import NamedTuple

import numpy as np

from gpudep.geometry.concentration import concentration
from gpudep.nulls.tails.rows import Observed, SparseRows, TiedRows
from gpudep.primitives.shuffle import WORD, mix
from gpudep.primitives.walks import VALUE, WALKERS, Stage, Walkers, WalkTables, walk_above
from gpudep.runtime.arrays import Array
from gpudep.runtime.runs import run_starts

DEEPEST = math.log(1e-10)  # below this the tail is extrapolated
RISE = 3.5  # from the walkers' median to the next threshold, in mean deviations: one in 20 passes
STALLED = 0.1  # walkers whose overshoot shrinks to this share of its largest are near a peak
EFFECTIVE_HITS = 64  # in each stage, at an effort of 1
FAR = -35  # a guess below this is either far beyond doubt, or decided by few samples and so easy


class MixingTimes(NamedTuple):
    """(F,) steps that a walker needs."""

    sweep: Array  # to move each of the samples that matter once
    meeting: Array  # for one that matters in x to be offered one that matters in y


def split(
    x: SparseRows, y: TiedRows, observed: Observed, target: Array, guess: Array, seeds: Array
) -> Array:
    """(F,) an estimate of log P(T >= target), of which `guess` is a rough value."""
    # Errors add up over the stages, so a small p-value needs more effort in each. The guess is
    # rounded, so that its last digits, which differ between devices, steer no walk.
    effort = np.where(guess < FAR, 0.4, np.clip(-np.round(guess) / 10, 0.4, 1.25))
    tables, times = walk_tables(x, y)
    walkers = _at_the_observed_pairing(x, tables, observed)
    tie = observed.tie

    # The first walk has no threshold, and forgets the observed pairing.
    count = len(seeds)
    usual_steps = _steps(effort * (2 * times.sweep + 250))
    stage = Stage(
        features=np.arange(count),
        keys=mix(mix(seeds) ^ (seeds >> 32 & WORD)),
        guide_cap=target - np.abs(target) / 2 - 4 * tie,  # so the guide alone never gets there
        threshold=np.full(count, -np.inf),
        next_threshold=np.full(count, -np.inf),
        full_move=tie,
        effective_hits=np.zeros(count),
        burn_in=_steps(2.5 * times.sweep + 8),
        fewest_steps=np.ones(count, dtype=np.int64),
        usual_steps=usual_steps,
        most_steps=2 * usual_steps + 4 * len(y.points),
    )
    walk_above(tables, walkers, stage)

    # Effective hits show that T mixes. Its direction, and rare meetings, may take longer.
    fewest_steps = _steps(np.maximum(0.75 * effort * times.sweep, times.meeting / 2) + 4)
    ascent = Ascent(count)
    while len(stage.features):
        active = stage.features
        median, rise = _median_and_rise(walkers.scores[active, VALUE])
        # On a plateau of T the rise is 0, and the next threshold lies just above the ties.
        next_threshold = np.minimum(median + rise + 2 * tie[active], target[active])
        # Where most walkers have arrived there may be nothing below the target to rise from.
        arrived = next_threshold <= median + tie[active]
        stage = stage._replace(
            keys=mix(stage.keys + 1),
            threshold=stage.next_threshold,
            next_threshold=next_threshold,
            full_move=rise + tie[active],
            effective_hits=np.where(arrived, 0, EFFECTIVE_HITS * effort[active]),
            burn_in=np.zeros_like(active),
            fewest_steps=np.where(arrived, 2, 1) * fewest_steps[active],
        )
        hits, visits, _ = walk_above(tables, walkers, stage)
        going_on = ascent.record(stage, hits, visits, walkers.scores[active, VALUE])
        going_on &= next_threshold < target[active]
        stage = Stage(*(column[going_on] for column in stage))
    return ascent.log_p_at(target, observed.typical)


def _steps(count: Array) -> Array:
    return np.ceil(count).astype(np.int64)


def _median_and_rise(values: Array) -> tuple[Array, Array]:
    """(A,) of the walkers' (A, WALKERS) values."""
    median = np.sort(values, axis=1)[:, WALKERS // 2]
    return median, RISE * np.mean(np.abs(values - median[:, None]), axis=1)


class Ascent:
    """How far each of F features has come. Its overshoot is its walkers' mean less a threshold."""

    def __init__(self, count: int) -> None:
        self.threshold = np.full(count, -np.inf)  # the highest that was passed
        self.log_p = np.zeros(count)  # of passing it
        self.halfway_threshold = np.zeros(count)  # those two at about half of DEEPEST
        self.halfway_log_p = np.zeros(count)
        self.largest_overshoot = np.zeros(count)
        self.unstalled_log_p = np.zeros(count)  # at the last stage that had not stalled

    def record(self, stage: Stage, hits: Array, visits: Array, values: Array) -> Array:
        """Add a stage, after which the walkers have these `values`. Returns which can go on."""
        features = stage.features
        passed = features[hits > 0]
        self.threshold[passed] = stage.next_threshold[hits > 0]
        self.log_p[passed] += np.log((hits + 1) / (visits + 1))[hits > 0]
        early = passed[self.log_p[passed] > DEEPEST / 2]
        self.halfway_threshold[early] = self.threshold[early]
        self.halfway_log_p[early] = self.log_p[early]

        all_replaced = hits >= WALKERS
        overshoot = np.where(all_replaced, values.mean(axis=1) - stage.next_threshold, 0)
        self.largest_overshoot[features] = np.maximum(self.largest_overshoot[features], overshoot)
        unstalled = features[overshoot > STALLED * self.largest_overshoot[features]]
        self.unstalled_log_p[unstalled] = self.log_p[unstalled]
        return all_replaced & (self.log_p[features] > DEEPEST)

    def log_p_at(self, target: Array, typical: Array) -> Array:
        """`typical` is the size of ‖S‖² under the null."""
        # Far out, log p is concave in ‖S‖, so a straight line stays above it.
        thresholds = [self.halfway_threshold, self.threshold, target]
        halfway, last, end = np.sqrt(np.maximum(thresholds, 0) + typical)
        slope = (self.log_p - self.halfway_log_p) / np.maximum(last - halfway, last / 8 + 1e-300)
        extrapolated = self.log_p + slope * (end - last)
        # Walkers that stop short, or stall, are on a lower peak than the observed value. One that
        # they all missed had at most about a walker's share of the chance.
        missed_peak = self.unstalled_log_p - np.log(WALKERS)
        deep = (self.log_p <= DEEPEST) & (self.log_p == self.unstalled_log_p)
        return np.select([self.threshold >= target, deep], [self.log_p, extrapolated], missed_peak)


def walk_tables(x: SparseRows, y: TiedRows) -> tuple[WalkTables, MixingTimes]:
    """Swaps start from influential samples, mostly on the side that has fewer of them."""
    sizes = np.bincount(y.strata)
    y_squares = np.sum(y.points**2, axis=1)
    y_overlaps = np.sum(y.points @ (y.points.T @ y.points) * y.points, axis=1)
    y_influence = _influence(y_overlaps, y_squares)
    y_weights = np.sqrt(y_influence) / np.sqrt(y_influence).sum()

    x_squares = x.coordinates**2
    axis_sizes = x.totals(x_squares)  # (F, r)
    x_overlaps = np.vecdot(x_squares, x.spread(axis_sizes))
    x_influence = _influence(x_overlaps, np.einsum("er->e", x_squares))
    y_spread = np.sqrt(np.bincount(y.strata, y_squares) / sizes)
    y_spread_there = y_spread[y.strata[x.rows]] * ~x.absent + 1e-6 * y_spread.max()
    x_weights = np.sqrt(x_influence) * y_spread_there
    x_weights /= x.spread(x.totals(x_weights))

    # The samples that matter. For x it is `concentration` over each feature's entries.
    y_count = 1 / concentration(y_weights)
    x_count = 1 / x.totals(x_weights**2)
    y_share = x_count**2 / (x_count**2 + y_count**2)
    times = MixingTimes(
        sweep=1 / ((1 - y_share) / x_count + y_share / y_count),
        meeting=len(y.points) / np.maximum(x_count, y_count),
    )

    # With k carriers among the cases T is k(k - 1), so the first gains nothing and the walks would
    # not keep it. The guide is k / 2 there, and negligible where many samples matter.
    x_guide = x_influence / x.spread(2 * np.sqrt(x.totals(x_influence)))
    y_guide = y_influence / np.sqrt(y_influence.sum())
    y_guide -= (np.bincount(y.strata, y_guide) / sizes)[y.strata]
    x_scores = np.where(x.absent[:, None], np.nan, np.column_stack([x.diagonal, x_guide]))
    tables = WalkTables(
        x=np.pad(x.coordinates, ((1, 0), (0, -x.coordinates.shape[1] % 8))),
        x_scores=np.pad(x_scores, ((1, 0), (0, 0))),
        x_weights=run_starts(_in_integers(x_weights)),
        starts=x.starts + 1,
        ranks=axis_sizes.shape[1] - np.argmax(axis_sizes[:, ::-1] > 0, axis=1),
        y=np.pad(y.points, ((0, 0), (0, -y.points.shape[1] % 8))),
        y_scores=np.column_stack([y.diagonal, y_guide]),
        y_weights=np.cumsum(_in_integers(y_weights)),
        strata=np.column_stack([np.cumsum(sizes) - sizes, sizes])[y.strata],
        y_share=(y_share * 2**32).astype(np.int64),
    )
    return tables, times


def _influence(overlaps: Array, squares: Array) -> Array:
    """Σ <x_i, x_j>² over j ≠ i, from the sum over all j and |x_i|²: i's part in T's variance."""
    return np.maximum(overlaps - squares**2, 1e-3 * overlaps) + 1e-100


def _in_integers(weights: Array) -> Array:
    """Their running total is exact, so no feature's rounding depends on those before it."""
    return np.ceil(weights * 2**28).astype(np.int64)


def _at_the_observed_pairing(x: SparseRows, tables: WalkTables, observed: Observed) -> Walkers:
    # An absent entry never moves. Its diagonal term is a part of T, but it does not guide.
    x_scores = np.column_stack([x.diagonal, np.nan_to_num(tables.x_scores[1:, 1])])
    scores = np.column_stack([x.totals(x_scores * tables.y_scores[x.rows]), observed.value])
    rows = np.append(0, x.rows).astype(np.uint32)
    return Walkers(
        held=np.repeat(rows[:, None], WALKERS, axis=1),
        sums=np.repeat(observed.sums[:, None, : tables.ranks.max()], WALKERS, axis=1),
        scores=np.repeat(scores[:, :, None], WALKERS, axis=2),
    )

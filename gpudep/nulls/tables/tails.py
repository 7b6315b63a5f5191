"""Chooses between the formula, enumeration and splitting for each feature."""

import math

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.resampling import Codes, Shuffles
from gpudep.nulls.tables.binning import Classes, Table, pair_sum, tabulate
from gpudep.nulls.tables.climbing import MOST_RELABELLED, Seating, climb, seat
from gpudep.nulls.tables.enumeration import exact_log_tail
from gpudep.nulls.tables.saddlepoint import approximate
from gpudep.nulls.tables.stratified import stratified_log_tail
from gpudep.primitives.chain_sums import Chains
from gpudep.primitives.cpu.compiler import loop
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array

MEMBERS = 128
ENOUGH_SAMPLES = 10.0  # sharing the deciding sums, for the formula to hold
DEEPEST = math.log(1e-10)  # that an estimate climbs
FAR_BEYOND = math.log(1e-13)
SAFELY_SMALL = math.log(1e-9)  # for the formula where strata make it too large
MANY_MOVERS = 256
FEWEST_FOR_STRATA = 100  # samples. With fewer, that formula nearly always fails its own check
FEWEST_UNBINNED = 5  # movers, for a binned y's tables to be spread finely around the actual sum


@loop
def _confounded(table: Table, bin_of: Array, y: Classes, order: Array, bounds: Array) -> float:
    """The pair sum of the table that independence within each stratum would give."""
    bins, k = table.counts.shape
    expected, rows, columns = np.zeros((bins, k)), np.empty(bins), np.empty(k)
    for stratum in range(len(bounds) - 1):
        rows[:], columns[:], size = 0, 0, 0
        for sample in order[bounds[stratum] : bounds[stratum + 1]]:
            if bin_of[sample] >= 0:
                rows[bin_of[sample]] += 1
                columns[y.codes[sample]] += 1
                size += 1
        for l in range(bins):
            for c in range(k if rows[l] else 0):
                expected[l, c] += rows[l] * columns[c] / size
    total = pair_sum(expected, table.kernel, table.affinity, np.empty((k, bins)))
    for l in range(bins):  # and the pairs of a sample with itself
        for c in range(k):
            total += expected[l, c] * table.kernel[l, l] * table.affinity[c, c] / 2
    return total


@loop
def _approximate_all(
    x: Chains, widths: Array, y: Classes, order: Array, bounds: Array, first: int, out: Array
) -> None:
    """Each row of `out` comes with the feature's pair sum, and leaves with `approximate`."""
    bin_of = np.empty(len(order), np.int16)
    for row in range(len(out)):
        table = tabulate(x, first + row, widths[first + row], y, bin_of)
        confounded = _confounded(table, bin_of, y, order, bounds) if len(bounds) > 2 else 0.0
        out[row, 0], out[row, 1], out[row, 2] = approximate(table, y, out[row, 0], confounded)


class TableTails:
    """Log p-values of a block's features, each with its own 32-bit seed."""

    def __init__(
        self, x: Chains, widths: Array, y: Classes, strata: Codes | None, seeds: Array
    ) -> None:
        self.x, self.widths, self.y, self.seeds = x, widths, y, seeds
        shuffles = Shuffles.of(len(y.codes), (0, 0), y.codes, strata)
        order = np.arange(shuffles.n, dtype=np.int32) if strata is None else shuffles.order
        self.strata = order, shuffles.bounds

    def _seated(self, feature: int) -> tuple[Table, Seating]:
        bin_of = np.empty(len(self.y.codes), np.int16)
        table = tabulate(self.x, feature, self.widths[feature], self.y, bin_of)
        return table, seat(bin_of, self.y, *self.strata)

    def _climb(
        self, feature: int, table: Table, seats: Seating, depth: float, run: int
    ) -> tuple[float, bool]:
        if (exact := exact_log_tail(table, seats)) is not None:
            return exact, True
        # Dense features mix well, and have no rare arrangement to lose. Small strata mix slowly.
        movers, free = len(seats.movers), len(seats.sizes) == 1
        easy = movers > MANY_MOVERS or (free and movers > max(MOST_RELABELLED, len(seats.bins) / 2))
        seed = int(self.seeds[feature]) << 8 | run
        return climb(table, seats, MEMBERS // (1 + easy), depth, seed)

    def log_tail(self, feature: int, depth: float, run: int) -> float:
        """One run of splitting, which stops early below `depth`."""
        return self._climb(feature, *self._seated(feature), depth, run)[0]

    def estimates(self, pair_sums: NDArray[np.float64]) -> NDArray[np.float64]:
        """`pair_sums` are the features' own, before any binning."""
        found = np.stack([pair_sums] * 3, axis=1)
        threads.spread(
            lambda part: _approximate_all(
                self.x, self.widths, self.y, *self.strata, part.start, found[part]
            ),
            threads.task_spans(len(found), 2e-5 * len(self.y.counts)),
        )
        log_p, samples, raised = np.nan_to_num(found).T

        # Where a few samples decide, the formula can be off by many orders of magnitude.
        doubtful = (samples < ENOUGH_SAMPLES) & (log_p > FAR_BEYOND * np.where(samples < 1, 2, 1))
        doubtful |= (raised > 0) & (log_p > SAFELY_SMALL)
        movers = np.diff(self.x.levels[self.x.arms[::2]])
        stratified = len(self.strata[1]) > 2 and len(self.y.codes) >= FEWEST_FOR_STRATA
        shifted = (raised > 0) & (movers > MOST_RELABELLED) & stratified

        def refine(feature: int) -> None:
            table, seats = self._seated(feature)
            if self.y.binned and movers[feature] >= FEWEST_UNBINNED:
                table = table._replace(observed=float(pair_sums[feature]))
            formula = stratified_log_tail(table, seats, self.y) if shifted[feature] else None
            if formula is not None:
                log_p[feature] = formula
            elif doubtful[feature]:
                climbed, arrived = self._climb(feature, table, seats, DEEPEST, 0)
                log_p[feature] = climbed if arrived else min(climbed, log_p[feature])

        threads.spread(refine, np.flatnonzero(doubtful | shifted).tolist())
        return np.asarray(log_p)

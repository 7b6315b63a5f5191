"""The sums of `embedded.py`, from features' knots.

A sample's coordinates are hᵀ table, where h holds its weights on the k knots. So any sum over the
samples is the table times a sum of their h, which costs only the listed ones.
"""

from dataclasses import dataclass

import numpy as np

from gpudep.nulls.tails import SparseRows
from gpudep.primitives.knot_sums import Hats, knot_moments, knot_sums
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.runs import owners, run_starts, runs_at
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.engine.embedded import (
    DIAGONAL,
    PHI,
    ROUNDING,
    VALUE,
    Dense,
    Embedded,
    Moments,
    powers,
)
from gpudep.screening.engine.knots import HatSums, Knots


@dataclass(frozen=True)
class Knotted:
    knots: Knots  # with DIAGONAL filled in
    y: Phenotype
    masses: Array  # (F, k, S)
    means: Array  # (F, R, S)
    moments: Moments

    @property
    def value_units(self) -> Array:
        return self.knots.value_units

    def power_sums(self, features: Array, axes: Array) -> Array:
        """As if each sample were at one of the two knots around it."""
        along = (self.knots.table[features][:, :, PHI] @ axes).mT  # (features, A, k)
        two, three, four = powers(along) @ self.masses[features]
        # From sums about 0 to sums about the mean, by the binomial theorem.
        mean = axes.mT @ self.means[features, PHI]
        total = self.moments.counts[features, None, :] * mean
        four += mean * (mean * (6 * two - 3 * mean * total) - 4 * three)
        three += mean * (2 * mean * total - 3 * two)
        return namespace(axes).stack([two - mean * total, three, four])

    def entries(self, chosen: Codes) -> SparseRows:
        xp = namespace(self.means)
        features = beside(chosen, self.means)
        some = self.knots.levels.take(chosen)
        level, _ = runs_at(self.knots.levels.starts, features)
        # The distinct coordinates: each level's, and then each missing value's.
        of_level = owners(some.starts)
        of_missing = owners(some.missing_starts)
        at_levels = self.knots.interpolated(self.knots.table, features[of_level], level)
        imputed = self.means[features[of_missing], :, self.y.strata[some.missing]]
        # Which of them each entry has. The entries are sorted by feature and then by sample.
        source = xp.concat([owners(some.row_starts), level.shape[0] + xp.arange(imputed.shape[0])])
        rows = xp.concat([some.rows, some.missing])
        feature = xp.concat([of_level, of_missing])[source]
        order = xp.argsort(feature * self.y.strata.shape[0] + rows, stable=False)
        values = to_numpy(xp.concat([at_levels, imputed])[source[order]])
        return SparseRows(
            starts=to_numpy(run_starts(some.listed() + xp.diff(some.missing_starts))),
            rows=to_numpy(rows[order]),
            coordinates=values[:, PHI],
            diagonal=values[:, DIAGONAL],
            absent=to_numpy(order >= some.rows.shape[0]),
        )


def knotted(knots: Knots, y: Phenotype, units: Codes | None) -> Embedded:
    """The features beside y. With `units` they are complete, and a unit has its samples' mean."""
    xp = namespace(knots.table)
    if units is not None:
        sizes = beside(np.bincount(units).astype(np.float64), knots.table)
        masses = knots.hat_sums(beside(units.astype(np.int32), sizes), sizes.shape[0]).masses
        means = knots.table.mT @ masses / sizes
        return Dense(means, xp.ones(means[:, 0].shape, dtype=xp.bool), knots.value_units, y)

    hats = knots.hat_sums(y.strata, y.sizes.shape[0])
    counts = xp.broadcast_to(y.sizes, hats.masses[:, 0].shape)
    absent_sums = None
    if knots.levels.missing.shape[0]:
        absences, absent_sums = _over_missing(knots.levels, y)
        counts = counts - absences
    knots = _with_diagonal(knots, hats.masses, counts)
    table = knots.table
    sums = table.mT @ hats.masses  # (F, R, S)
    means = sums / xp.maximum(counts, 1.0)[:, None, :]
    product = table.mT @ knot_sums(knots.hats, y.columns)
    if absent_sums is not None:
        product += means @ absent_sums
        absent_sums = absent_sums[:, :, : y.squares + 1]

    uncentred = _squares_by_stratum(table[:, :, PHI], hats)
    traces = uncentred - counts * xp.sum(means[:, PHI] ** 2, axis=1)
    of_means = (sums[:, PHI] * y.weights) @ means[:, PHI].mT
    value_squares = _squares_by_stratum(table[:, :, VALUE, None], hats)
    moments = Moments(
        product=product,
        scatter=_weighted_gram(table[:, :, PHI], hats, y.weights) - of_means,
        value_scatter=xp.sum(value_squares - sums[:, VALUE] * means[:, VALUE], axis=1),
        traces=xp.where(traces > ROUNDING * uncentred, traces, 0.0),
        counts=counts,
        absent_sums=absent_sums,
    )
    return Knotted(knots, y, hats.masses, means, moments)


def _over_missing(levels: Levels, y: Phenotype) -> tuple[Array, Array]:
    """(F, S) counts and (F, S, K) sums of y's columns, over the samples without a value."""
    xp = namespace(levels.values)
    # The loops over knots serve, with each such sample as a level at the knot of its stratum.
    stratum = xp.astype(y.strata[levels.missing], xp.int64)
    at_knot = xp.zeros(stratum.shape, dtype=xp.float64)
    each = xp.arange(stratum.shape[0] + 1)
    hats = Hats(stratum, at_knot, levels.missing_starts, levels.missing, each, y.sizes.shape[0])
    counts = knot_moments(hats, xp.zeros_like(y.strata), 1)[0, :, :, 0]
    return counts, knot_sums(hats, y.columns)


def _with_diagonal(knots: Knots, masses: Array, counts: Array) -> Knots:
    xp = namespace(masses)
    table = knots.table.copy()
    phi = table[:, :, PHI]
    present = xp.maximum(xp.sum(counts, axis=1), 1.0)[:, None, None]
    mean = (masses @ xp.ones((masses.shape[2], 1))).mT @ phi / present
    squares = xp.sum((phi - mean) ** 2, axis=2, keepdims=True)
    table[:, :, DIAGONAL, None] = knots.less_baseline(squares)
    return knots._replace(table=table)


def _squares_by_stratum(table: Array, hats: HatSums) -> Array:
    """(F, S): Σ|coordinates|² over the samples, for an (F, k, columns) table."""
    xp = namespace(table)
    lengths = xp.sum(table**2, axis=2)[:, None, :]
    overlaps = xp.sum(table[:, :-1] * table[:, 1:], axis=2)[:, None, :]
    return (lengths @ hats.squares + 2 * overlaps @ hats.neighbours[:, :-1])[:, 0]


def _weighted_gram(table: Array, hats: HatSums, weights: Array) -> Array:
    """(F, r, r): Σ weight φφᵀ, which is tableᵀ (Σ weight hhᵀ) table. The middle is tridiagonal."""
    off_diagonal = (hats.neighbours @ weights)[:, :-1, None]
    product = (hats.squares @ weights)[:, :, None] * table
    product[:, :-1] += off_diagonal * table[:, 1:]
    product[:, 1:] += off_diagonal * table[:, :-1]
    return table.mT @ product

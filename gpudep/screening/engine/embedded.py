"""Features' embeddings Φ, and the sums of them that a test needs.

A feature of one column is embedded by straight lines between a few knots, which is exact for
genotypes and small counts, and keeps it sparse. Sets of features and units have dense coordinates.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpudep.nulls.tails import SparseRows
from gpudep.primitives.knot_sums import Hats, knot_moments, knot_sums
from gpudep.primitives.level_correlations import Compared
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.runtime.runs import owners, run_starts, runs_at
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.engine.levels import inlying_values, value_units

# Each sample has R coordinates: |φ - mean|², the feature's value, the same without the two
# extremes, and then the r of Φ.
DIAGONAL = 0
VALUE = 1
INLIER = 2
PHI = slice(3, None)

KNOTS = 17
LABEL_KNOTS = 65
WIDEST_GAP = 2.0  # in bandwidths. A Gaussian kernel tells no wider gaps apart
JITTER = 1e-12  # lets the Cholesky factor of a kernel exist
ROUNDING = 1e-10  # of a sum of squares, as a share of its value before centring


class Moments(NamedTuple):
    """Of F features, centred within y's S strata. A missing value is its stratum's mean."""

    product: Array  # (F, R, K) with y's columns
    scatter: Array  # (F, r, r): ΦᵀWΦ
    value_scatter: Array  # (F,) the sum of squares of the feature's value
    traces: Array  # (F, S): Σ|φ|²
    counts: Array  # (F, S) samples with a value
    absent_sums: Array | None  # (F, S, q + 1): Σψ and Σ|ψ|² over the others, if there are any


class Embedded(Protocol):
    """F features beside a phenotype."""

    @property
    def y(self) -> Phenotype: ...

    @property
    def units(self) -> Array:
        """(F,): the value, times this, is on the user's scale."""

    @property
    def moments(self) -> Moments: ...

    def entries(self, chosen: Codes) -> SparseRows:
        """Some features' coordinates and diagonals, on the host."""

    def power_sums(self, features: Array, axes: Array) -> Array:
        """(3, features, A, S): Σu², Σu³ and Σu⁴ in each stratum, along (features, r, A) axes."""


def _transposed(matrices: Array) -> Array:
    return namespace(matrices).matrix_transpose(matrices)


@dataclass(frozen=True)
class Dense:
    coordinates: Array  # (F, R, n). Those of DIAGONAL are filled in here
    present: Array  # (F, n) bool
    units: Array
    y: Phenotype

    def _by_stratum(self, values: Array) -> Array:
        return sums_by_group(values, self.y.strata, self.y.sizes.shape[0])

    @cached_property
    def _centred(self) -> Array:
        xp = namespace(self.coordinates)
        present = xp.astype(self.present[:, None, :], xp.float64)
        shares = 1 / xp.maximum(self._by_stratum(present), 1.0)

        def centred(values: Array) -> Array:
            return (
                values - (self._by_stratum(values * present) * shares)[..., self.y.strata]
            ) * present

        values = centred(self.coordinates)
        left = xp.sum(values**2, axis=2, keepdims=True)
        values *= left > ROUNDING**2 * xp.sum(self.coordinates**2, axis=2, keepdims=True)
        values[:, :1] = centred(xp.sum(values[:, PHI] ** 2, axis=1, keepdims=True))
        return values

    @cached_property
    def moments(self) -> Moments:
        xp = namespace(self.coordinates)
        y = self.y
        phi = self._centred[:, PHI]
        squares = xp.sum(phi**2, axis=1)
        absent_sums = None
        if not bool(xp.all(self.present)):
            of_absent = ~self.present[:, None, :] * y.columns[:, : y.squares + 1].T
            absent_sums = _transposed(self._by_stratum(of_absent))
        return Moments(
            product=self._centred @ y.columns,
            scatter=(phi * y.weights[y.strata]) @ _transposed(phi),
            value_scatter=xp.sum(self._centred[:, VALUE] ** 2, axis=1),
            traces=self._by_stratum(squares),
            counts=self._by_stratum(xp.astype(self.present, xp.float64)),
            absent_sums=absent_sums,
        )

    def power_sums(self, features: Array, axes: Array) -> Array:
        along = _transposed(axes) @ self._centred[features, PHI]
        squares = along * along
        return self._by_stratum(
            namespace(axes).stack([squares, squares * along, squares * squares])
        )

    def entries(self, chosen: Codes) -> SparseRows:
        features = beside(chosen, self.present)
        values = to_numpy(_transposed(self._centred[features]))
        count, n, width = values.shape
        values = values.reshape(-1, width)
        rows = np.tile(np.arange(n, dtype=np.int32), count)
        absent = ~to_numpy(self.present[features]).reshape(-1)
        return SparseRows(
            n * np.arange(count + 1), rows, values[:, PHI], values[:, DIAGONAL], absent
        )


@dataclass(frozen=True)
class Knots:
    """F features of one column, each embedded by straight lines between its knots."""

    x: Compared
    kernel: bool  # whether x has bandwidths
    most_knots: int

    @cached_property
    def _inliers(self) -> Array:
        return inlying_values(self.x.levels)

    @cached_property
    def units(self) -> Array:
        return value_units(self.x.levels, self._inliers)

    @cached_property
    def _knots(self) -> Array:
        """(F, k) levels, ascending. A feature with few levels repeats its last."""
        xp = namespace(self.x.values)
        levels = self.x.levels
        first, last = levels.starts[:-1, None], levels.starts[1:, None] - 1
        most_levels = int(xp.max(last - first)) + 1
        count = min(max(most_levels, 2), self.most_knots)
        knots = xp.minimum(first + xp.arange(count), last)
        if most_levels <= count:
            return knots
        # An interval loses about its width times its samples, so each gets as much of their root.
        feature = owners(levels.starts)
        gaps = xp.maximum(xp.diff(self.x.values), 0.0)
        if self.kernel:
            gaps = xp.minimum(gaps / self.x.bandwidths[feature[1:]], WIDEST_GAP)
        steps = xp.sqrt(gaps * xp.minimum(levels.counts[1:], levels.counts[:-1]))
        running = xp.cumulative_sum(steps, include_initial=True)
        many = xp.nonzero(last[:, 0] - first[:, 0] >= count)[0]
        low, high = first[many] + 1, last[many] - 1  # the extremes are knots of their own
        shares = xp.linspace(0, 1, count - 2)[1:-1] * (1 - 1e-7)  # off any tie
        inner = xp.searchsorted(running, running[low] + shares * (running[high] - running[low]))
        inner = xp.minimum(xp.maximum(inner, low), high)
        knots[many] = xp.concat([low - 1, low, inner, high, high + 1], axis=1)
        return knots

    @cached_property
    def _hats(self) -> Hats:
        xp = namespace(self.x.values)
        levels = self.x.levels
        count = self._knots.shape[1]
        knots = xp.reshape(self._knots, (-1,))
        below = owners(xp.concat([knots, levels.starts[-1:]]))
        own = xp.arange(knots.shape[0]) % count
        heights = self.x.values[knots]
        widths = xp.diff(heights, append=heights[-1:])
        fraction = (self.x.values - heights[below]) / xp.where(widths > 0, widths, 1.0)[below]
        return Hats(own[below], fraction, levels.starts, levels.rows, levels.row_starts, count)

    def _at_levels(self, table: Array, feature: Array, level: Array) -> Array:
        """Rows of an (F, k, columns) table, interpolated between the knots."""
        xp = namespace(table)
        hats = self._hats
        knot = hats.knot[level]
        fraction = hats.fraction[level, None]
        lower = table[feature, knot]
        return lower + fraction * (table[feature, xp.minimum(knot + 1, hats.n_knots - 1)] - lower)

    def _from_baseline(self, table: Array) -> Array:
        xp = namespace(table)
        baselines = xp.nonzero(self.x.levels.values == 0)[0]
        return table - self._at_levels(table, xp.arange(table.shape[0]), baselines)[:, None, :]

    @cached_property
    def _table(self) -> Array:
        """(F, k, R): each knot's coordinates, less the baseline's. DIAGONAL is still 0."""
        xp = namespace(self.x.values)
        heights = self.x.values[self._knots]
        count = heights.shape[1]
        if self.kernel:
            scaled = heights / self.x.bandwidths[:, None]
            kernel = xp.exp(-0.5 * (scaled[:, :, None] - scaled[:, None, :]) ** 2)
            phi = xp.linalg.cholesky(kernel + JITTER * xp.eye(count))
        else:
            passed = xp.arange(count)[:, None] > xp.arange(count - 1)
            phi = passed * xp.sqrt(xp.diff(heights, axis=1))[:, None, :]
        table = xp.zeros((*heights.shape, PHI.start + phi.shape[2]), dtype=xp.float64)
        table[:, :, VALUE] = self.x.levels.values[self._knots] / self.units[:, None]
        table[:, :, INLIER] = self._inliers[self._knots] / self.units[:, None]
        table[:, :, PHI] = phi
        return self._from_baseline(table)

    def _hat_products(self, groups: Array, count: int) -> tuple[Array, Array, Array]:
        """(F, k, groups) sums over the listed samples of h, h², and h times the next knot's h."""
        ones, firsts, seconds = knot_moments(self._hats, groups, count)
        masses = ones - firsts
        masses[:, 1:] += firsts[:, :-1]
        neighbours = firsts - seconds
        squares = masses - neighbours
        squares[:, 1:] -= neighbours[:, :-1]
        return masses, squares, neighbours

    def leading(self, rank: int, n: int) -> Array:
        """(F, n, 1 + rank or fewer): the value, and Φ's principal coordinates. Missing is NaN."""
        xp = namespace(self.x.values)
        levels = self.x.levels
        phi = self._table[:, :, PHI]
        masses = self._hat_products(xp.zeros(n, dtype=xp.int32), 1)[0]
        sums = _transposed(masses) @ phi
        present = n - xp.diff(levels.missing_starts)[:, None, None]
        scatter = _transposed(masses * phi) @ phi - _transposed(sums) @ sums / present
        axes = xp.flip(xp.linalg.eigh(scatter)[1], axis=2)[:, :, :rank]
        table = xp.concat([self._table[:, :, VALUE, None], phi @ axes], axis=2)
        feature = owners(levels.starts)
        at_levels = self._at_levels(table, feature, xp.arange(feature.shape[0]))
        level = owners(levels.row_starts)
        points = xp.zeros((table.shape[0], n, table.shape[2]), dtype=xp.float64)
        points[feature[level], levels.rows] = at_levels[level]
        points[owners(levels.missing_starts), levels.missing] = xp.nan
        return points


@dataclass(frozen=True)
class Knotted(Knots):
    y: Phenotype

    def by_unit(self, units: Array, sizes: Array) -> Dense:
        """Each unit's mean coordinates, for complete features."""
        xp = namespace(units)
        masses = self._hat_products(units, sizes.shape[0])[0]
        means = _transposed(self._table) @ masses / sizes
        return Dense(means, xp.ones(means[:, 0].shape, dtype=xp.bool), self.units, self.y)

    def _absent_sums(self) -> tuple[Array, Array]:
        """(F, S) counts and (F, S, K) sums of y's columns, over the samples without a value."""
        xp = namespace(self.x.values)
        y = self.y
        levels = self.x.levels
        each = xp.arange(levels.missing.shape[0] + 1)
        stratum = xp.astype(y.strata[levels.missing], xp.int64)
        nowhere = xp.zeros(stratum.shape, dtype=xp.float64)
        hats = Hats(stratum, nowhere, levels.missing_starts, levels.missing, each, y.sizes.shape[0])
        counts = knot_moments(hats, xp.zeros_like(y.strata), 1)[0, :, :, 0]
        return counts, knot_sums(hats, y.columns)

    @cached_property
    def _sums(self) -> tuple[Moments, Array, Array, Array]:
        """The moments, the table with its DIAGONAL, (F, R, S) means and (F, k, S) masses."""
        xp = namespace(self.x.values)
        y = self.y
        table = self._table.copy()
        phi = table[:, :, PHI]
        masses, squares, neighbours = self._hat_products(y.strata, y.sizes.shape[0])
        counts = xp.broadcast_to(y.sizes, masses[:, 0].shape)
        absent_sums = None
        if self.x.levels.missing.shape[0]:
            absences, absent_sums = self._absent_sums()
            counts = counts - absences
        totals = xp.maximum(xp.sum(counts, axis=1), 1.0)[:, None, None]
        overall = _transposed(masses @ xp.ones_like(y.sizes)[:, None]) @ phi / totals
        diagonal = xp.sum((phi - overall) ** 2, axis=2, keepdims=True)
        table[:, :, :1] = self._from_baseline(diagonal)

        sums = _transposed(table) @ masses  # (F, R, S)
        means = sums / xp.maximum(counts, 1.0)[:, None, :]
        product = _transposed(table) @ knot_sums(self._hats, y.columns)
        if absent_sums is not None:
            product += means @ absent_sums
            absent_sums = absent_sums[:, :, : y.squares + 1]

        def scatter(part: slice, weights: Array) -> Array:
            """Σ weight × (coordinates - their stratum's mean)², as a matrix."""
            at_knots = table[:, :, part]
            between = (neighbours @ weights)[:, :-1, None]
            smoothed = (squares @ weights)[:, :, None] * at_knots
            smoothed[:, :-1] += between * at_knots[:, 1:]
            smoothed[:, 1:] += between * at_knots[:, :-1]
            of_means = (sums[:, part] * weights) @ _transposed(means[:, part])
            return _transposed(at_knots) @ smoothed - of_means

        lengths = xp.sum(phi**2, axis=2)[:, None, :]  # (F, 1, k)
        overlaps = xp.sum(phi[:, :-1] * phi[:, 1:], axis=2)[:, None, :]
        uncentred = (lengths @ squares + 2 * overlaps @ neighbours[:, :-1])[:, 0]
        to_baseline = xp.sum(means[:, PHI] ** 2, axis=1)  # (F, S)
        traces = uncentred - counts * to_baseline
        moments = Moments(
            product=product,
            scatter=scatter(PHI, y.weights),
            value_scatter=scatter(slice(VALUE, VALUE + 1), xp.ones_like(y.weights))[:, 0, 0],
            traces=xp.where(traces > ROUNDING * uncentred, traces, 0.0),
            counts=counts,
            absent_sums=absent_sums,
        )
        return moments, table, means, masses

    @property
    def moments(self) -> Moments:
        return self._sums[0]

    def power_sums(self, features: Array, axes: Array) -> Array:
        """As if each sample were at one of the two knots around it."""
        xp = namespace(axes)
        moments, table, means, masses = self._sums
        along = _transposed(table[features][:, :, PHI] @ axes)
        squares = along * along
        mean = _transposed(axes) @ means[features, PHI]
        total = moments.counts[features, None, :] * mean
        two, three, four = (
            xp.stack([squares, squares * along, squares * squares]) @ masses[features]
        )
        four += mean * (mean * (6 * two - 3 * mean * total) - 4 * three)
        three += mean * (2 * mean * total - 3 * two)
        return xp.stack([two - mean * total, three, four])

    def entries(self, chosen: Codes) -> SparseRows:
        xp = namespace(self.x.values)
        levels = self.x.levels
        _, table, means, _ = self._sums
        features = beside(chosen, table)
        level, starts = runs_at(levels.starts, features)
        listed, row_starts = runs_at(levels.row_starts, level)
        missing, missing_starts = runs_at(levels.missing_starts, features)
        of_level = owners(starts)
        lacking = owners(missing_starts)
        # The distinct coordinates: each level's, and then each missing value's.
        at_levels = self._at_levels(table, features[of_level], level)
        imputed = means[features[lacking], :, self.y.strata[levels.missing[missing]]]
        source = xp.concat([owners(row_starts), level.shape[0] + xp.arange(missing.shape[0])])
        rows = xp.concat([levels.rows[listed], levels.missing[missing]])
        feature = xp.concat([of_level, lacking])[source]
        order = xp.argsort(feature * self.y.strata.shape[0] + rows, stable=False)
        values = to_numpy(xp.concat([at_levels, imputed])[source[order]])
        return SparseRows(
            to_numpy(run_starts(xp.diff(row_starts[starts]) + xp.diff(missing_starts))),
            to_numpy(rows[order]),
            values[:, PHI],
            values[:, DIAGONAL],
            to_numpy(order >= listed.shape[0]),
        )

"""A feature of one column, embedded by straight lines between a few of its levels, the knots.

That is exact for genotypes and small counts. The baseline has the coordinates 0, so a sparse
feature stays sparse. Shapes have k knots, and the R coordinates of `embedded.py`.
"""

from typing import NamedTuple

from gpudep.primitives.knot_sums import Hats, knot_moments
from gpudep.primitives.level_correlations import Compared
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array, namespace
from gpudep.runtime.runs import owners
from gpudep.screening.engine.comparison import inlying_values, value_units
from gpudep.screening.engine.embedded import INLIER, PHI, VALUE

KNOTS = 17
LABEL_KNOTS = 65  # more, since one label tells nothing of the next
WIDEST_GAP = 2.0  # in bandwidths. A Gaussian kernel tells no wider gaps apart
JITTER = 1e-12  # lets the Cholesky factor of a kernel exist


class HatSums(NamedTuple):
    """(F, k, groups) sums over the listed samples. h is the weight that a sample gives a knot."""

    masses: Array  # Σh
    squares: Array  # Σh²
    neighbours: Array  # Σh times the next knot's h


class Knots(NamedTuple):
    levels: Levels
    hats: Hats
    table: Array  # (F, k, R): each knot's coordinates. DIAGONAL is still 0
    value_units: Array  # (F,)

    def interpolated(self, table: Array, feature: Array, level: Array) -> Array:
        """(levels, columns): an (F, k, columns) table at some levels, given each one's feature."""
        xp = namespace(table)
        knot = self.hats.knot[level]
        lower = table[feature, knot]
        upper = table[feature, xp.minimum(knot + 1, self.hats.n_knots - 1)]
        return lower + self.hats.fraction[level, None] * (upper - lower)

    def less_baseline(self, table: Array) -> Array:
        every = namespace(table).arange(table.shape[0])
        return table - self.interpolated(table, every, self.levels.baselines())[:, None, :]

    def hat_sums(self, groups: Array, count: int) -> HatSums:
        # A sample gives 1 - t to the knot below it, and t to the next.
        ones, t, t_squared = knot_moments(self.hats, groups, count)
        masses = ones - t
        masses[:, 1:] += t[:, :-1]
        neighbours = t - t_squared
        squares = masses - neighbours
        squares[:, 1:] -= neighbours[:, :-1]
        return HatSums(masses, squares, neighbours)

    def leading(self, rank: int, n: int) -> Array:
        """(F, n, 1 + rank or fewer): the value, and Φ's principal coordinates. Missing is NaN."""
        xp = namespace(self.table)
        levels = self.levels
        phi = self.table[:, :, PHI]
        masses = self.hat_sums(xp.zeros(n, dtype=xp.int32), 1).masses
        sums = masses.mT @ phi
        present = n - xp.diff(levels.missing_starts)[:, None, None]
        _, axes = xp.linalg.eigh((masses * phi).mT @ phi - sums.mT @ sums / present)
        principal = phi @ xp.flip(axes, axis=2)[:, :, :rank]
        table = xp.concat([self.table[:, :, VALUE, None], principal], axis=2)
        feature = owners(levels.starts)
        at_levels = self.interpolated(table, feature, xp.arange(feature.shape[0]))
        level = owners(levels.row_starts)
        points = xp.zeros((table.shape[0], n, table.shape[2]), dtype=xp.float64)
        points[feature[level], levels.rows] = at_levels[level]
        points[owners(levels.missing_starts), levels.missing] = xp.nan
        return points


def knots_of(x: Compared, *, kernel: bool, labels: bool) -> Knots:
    """The keywords are those that x was compared with."""
    xp = namespace(x.values)
    bandwidths = x.bandwidths if kernel or labels else None
    knots = _chosen_levels(x, bandwidths, LABEL_KNOTS if labels else KNOTS)
    heights = x.values[knots]
    phi = _exact_embedding(heights, bandwidths)
    inliers = inlying_values(x.levels)
    units = value_units(x.levels, inliers)
    table = xp.zeros((*knots.shape, PHI.start + phi.shape[2]), dtype=xp.float64)
    table[:, :, VALUE] = x.levels.values[knots] / units[:, None]
    table[:, :, INLIER] = inliers[knots] / units[:, None]
    table[:, :, PHI] = phi
    unshifted = Knots(x.levels, _hats(x, knots), table, units)
    return unshifted._replace(table=unshifted.less_baseline(table))


def _chosen_levels(x: Compared, bandwidths: Array | None, most: int) -> Array:
    """(F, k) levels, ascending. A feature with few levels repeats its last."""
    xp = namespace(x.values)
    levels = x.levels
    first = levels.starts[:-1, None]
    last = levels.starts[1:, None] - 1
    most_levels = int(xp.max(last - first)) + 1
    count = min(max(most_levels, 2), most)
    knots = xp.minimum(first + xp.arange(count), last)
    if most_levels <= count:
        return knots
    # An interval loses about its width times its samples, so each gets as much of their root.
    gaps = xp.maximum(xp.diff(x.values), 0.0)
    if bandwidths is not None:
        gaps = xp.minimum(gaps / bandwidths[owners(levels.starts)[1:]], WIDEST_GAP)
    steps = xp.sqrt(gaps * xp.minimum(levels.counts[1:], levels.counts[:-1]))
    running = xp.cumulative_sum(steps, include_initial=True)
    many = xp.nonzero(last[:, 0] - first[:, 0] >= count)[0]
    low = first[many] + 1  # the extremes are knots of their own
    high = last[many] - 1
    shares = xp.linspace(0, 1, count - 2)[1:-1] * (1 - 1e-7)  # off any tie
    inner = xp.searchsorted(running, running[low] + shares * (running[high] - running[low]))
    inner = xp.minimum(xp.maximum(inner, low), high)
    knots[many] = xp.concat([low - 1, low, inner, high, high + 1], axis=1)
    return knots


def _exact_embedding(heights: Array, bandwidths: Array | None) -> Array:
    """(F, k, r) coordinates of (F, k) ascending values."""
    xp = namespace(heights)
    count = heights.shape[1]
    if bandwidths is None:  # an indicator of having passed each gap, times the root of its width
        passed = xp.arange(count)[:, None] > xp.arange(count - 1)
        return passed * xp.sqrt(xp.diff(heights, axis=1))[:, None, :]
    scaled = heights / bandwidths[:, None]
    kernel = xp.exp(-0.5 * (scaled[:, :, None] - scaled[:, None, :]) ** 2)
    return xp.linalg.cholesky(kernel + JITTER * xp.eye(count))


def _hats(x: Compared, knots: Array) -> Hats:
    xp = namespace(knots)
    levels = x.levels
    count = knots.shape[1]
    knots = xp.reshape(knots, (-1,))
    below = owners(xp.concat([knots, levels.starts[-1:]]))  # (L,) among the knots of all features
    heights = x.values[knots]
    widths = xp.diff(heights, append=heights[-1:])
    fraction = (x.values - heights[below]) / xp.where(widths > 0, widths, 1.0)[below]
    own = xp.arange(knots.shape[0]) % count
    return Hats(own[below], fraction, levels.starts, levels.rows, levels.row_starts, count)

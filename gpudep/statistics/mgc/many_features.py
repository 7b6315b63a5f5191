"""MGC of many features against one y, whose ranks and centred distances are worked out once."""

from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.regions import smoothed_maxima
from gpudep.primitives.sparse_pairs import Margins, sparse_histogram
from gpudep.runtime.arrays import Array, beside, device_of, joined, namespace, sum_by_bin, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.statistics.mgc.exact import (
    FromPairs,
    FromTable,
    Prepared,
    check_size,
    of_prepared,
    smoothing_of,
    table_pairs,
)
from gpudep.statistics.mgc.local_map import LocalMap

# Permutations round a column to the most of these values whose table is cheap, or else to the last.
# With 64, a wave of 16 periods loses about half of its power, and one of 8 a tenth.
ROUNDED_VALUES = (256, 128, 64)
CHEAP_PAIRS = 400**2  # in one permutation


class AgainstY:
    """What the features share."""

    def __init__(self, y: Dissimilarity, strata: Codes | None) -> None:
        self.y = Prepared(y, strata)
        self.strata = strata
        self._rounded: dict[int, Prepared] = {}

    def rounded(self, most: int) -> Prepared:
        if most not in self._rounded:
            self._rounded[most] = _rounded(self.y, most)
        return self._rounded[most]

    @cached_property
    def margins(self) -> tuple[Margins, Array]:
        """y's margins, and (L,) the sums by rank of all its pairs."""
        scales, matrix = self.y.as_neighbours
        counts = self.y.variable.distinct.counts
        xp = namespace(counts)
        size = scales.total.shape[0]
        point = xp.arange(counts.shape[0], dtype=xp.int64, device=device_of(counts))

        def by_rank(packed: Array, rows: slice) -> Array:
            values, ranks = matrix._replace(entries=packed[rows, :]).unpacked()
            partners = counts - xp.astype(point[rows, None] == point, xp.float64)
            cells = ranks + size * point[: ranks.shape[0], None]
            sums = sum_by_bin(cells, values * partners, size * ranks.shape[0])
            return xp.reshape(sums, (-1, size))

        stripes = blocks(counts.shape[0], counts, item_bytes=64 * counts.shape[0])
        rows = joined([by_rank(matrix.entries, stripe) for stripe in stripes])
        columns = joined([by_rank(matrix.entries.T, stripe) for stripe in stripes])
        return Margins(rows, columns), counts @ rows


class Feature:
    def __init__(self, x: Dissimilarity, against: AgainstY) -> None:
        self.x = Prepared(x, against.strata)
        self.against = against

    @cached_property
    def exact(self) -> FromPairs | FromTable:
        return of_prepared(self.x, self.against.y)

    def local_map(self) -> LocalMap:
        """That of `exact`, from the samples off the commonest value if that is cheaper."""
        x = self.x
        y = self.against.y
        points = x.variable.distinct
        xp = namespace(points.codes)
        baseline = int(xp.argmax(points.counts))
        (others,) = xp.nonzero(points.codes != baseline)
        m = y.variable.m
        # Against labels a table is cheaper, and with no common value all pairs are.
        few_pairs = others.shape[0] * (others.shape[0] + m) < table_pairs(x.variable.m, m) / 8
        if not few_pairs or not 0 < others.shape[0] < 0.9 * x.variable.n:
            return self.exact.local_map

        check_size(x.variable.m, m, x.variable.samples)
        x_scales, x_matrix = x.as_neighbours
        y_scales, y_matrix = y.as_neighbours
        margins, totals = self.against.margins
        x_points = xp.take(points.codes, others)
        y_points = xp.take(y.variable.distinct.codes, others)
        count = x_scales.total.shape[0]
        sums = sparse_histogram(x_points, y_points, x_matrix, y_matrix, margins, baseline, count)
        at_baseline = int(x_matrix.entries[baseline, baseline])
        rank = at_baseline & ((1 << x_matrix.bits) - 1)
        sums[rank, :] += (at_baseline >> x_matrix.bits) * x_matrix.step * totals
        smoothing = smoothing_of(x, y, x_scales, y_scales)
        return LocalMap.of(smoothed_maxima(sums[None, ...], smoothing, True), smoothing)

    def rounded(self) -> FromPairs | FromTable:
        """MGC of x and y, rounded to fewer values where that makes their permutations far cheaper.

        Rounding looks at one variable at a time, so the test of the rounded pair is exact.
        """
        x = self.x
        y = self.against.y
        work = min(x.variable.n**2, table_pairs(x.variable.m, y.variable.m))
        chosen = None
        for most in ROUNDED_VALUES:
            rounded_work = table_pairs(_points_left(x, most), _points_left(y, most))
            if work > max(CHEAP_PAIRS, rounded_work):
                chosen = most
                work = rounded_work
        if chosen is None:
            return self.exact
        return of_prepared(_rounded(x, chosen), self.against.rounded(chosen))


def _points_left(variable: Prepared, most: int) -> int:
    """At most, after rounding. Only one column of numbers is rounded."""
    samples = variable.variable.samples
    if samples.points.shape[1] > 1 or samples.metric not in ("cityblock", "sqeuclidean"):
        return variable.variable.m
    strata = 1 if variable.strata is None else int(variable.strata.max()) + 1
    return min(variable.variable.m, most * strata)


def _rounded(variable: Prepared, most: int) -> Prepared:
    """Each value moved to the nearest of the commonest one and the others' quantiles."""
    if _points_left(variable, most) == variable.variable.m:
        return variable
    samples = variable.variable.samples
    column = to_numpy(samples.points)[:, 0]
    values, counts = np.unique(column, return_counts=True)
    commonest = values[counts.argmax()]
    others = np.sort(column[column != commonest])
    middles = (2 * np.arange(most - 1) + 1) * len(others) // (2 * (most - 1))
    kept = np.union1d(others[middles], commonest)
    nearest = kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, column)]
    points = beside(nearest[:, None], samples.points)
    return Prepared(replace(samples, points=points), variable.strata)

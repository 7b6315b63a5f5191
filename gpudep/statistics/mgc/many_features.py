"""MGC of many features against one y, whose ranks and centred distances are worked out once."""

from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.planning.mgc import PointCount, rounded_values, table_pairs
from gpudep.primitives.sparse_pairs import Margins, sparse_histogram
from gpudep.runtime.arrays import beside, namespace, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.statistics.mgc.exact import FromPairs, FromTable, check_size, exact_mgc
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.variable import MgcVariable, smoothing_of


class AgainstY(MgcVariable):
    """y, with what else its features share."""

    def __init__(self, samples: Dissimilarity, strata: Codes | None) -> None:
        super().__init__(samples, strata)
        self._rounded: dict[int, MgcVariable] = {}

    def rounded(self, most: int) -> MgcVariable:
        if not _point_count(self).is_cut_by(most):
            return self
        if most not in self._rounded:
            self._rounded[most] = _rounded(self, most)
        return self._rounded[most]

    @cached_property
    def margins(self) -> Margins:
        scales, matrix = self.packed
        return Margins.of(matrix, self.distinct.counts, scales.size)


class Feature:
    def __init__(self, samples: Dissimilarity, y: AgainstY) -> None:
        self.x = MgcVariable(samples, y.strata)
        self.y = y

    @cached_property
    def exact(self) -> FromPairs | FromTable:
        return exact_mgc(self.x, self.y)

    def local_map(self) -> LocalMap:
        """That of `exact`, from the samples off the commonest value if that is cheaper."""
        x = self.x
        y = self.y
        xp = namespace(x.distinct.codes)
        baseline = int(xp.argmax(x.distinct.counts))
        (others,) = xp.nonzero(x.distinct.codes != baseline)
        count = others.shape[0]
        # Against labels a table is cheaper, and with no common value all pairs are.
        beats_table = count * (count + y.m) < table_pairs(x.m, y.m) / 8
        if not beats_table or not 0 < count < 0.9 * x.n:
            return self.exact.local_map

        check_size(x.m, y.m, x.samples)
        x_scales, x_matrix = x.packed
        y_scales, y_matrix = y.packed
        x_points = xp.take(x.distinct.codes, others)
        y_points = xp.take(y.distinct.codes, others)
        histogram = sparse_histogram(
            x_points, y_points, x_matrix, y_matrix, y.margins, baseline, x_scales.size
        )
        return LocalMap.of_histogram(histogram, smoothing_of(x, y, x_scales, y_scales))

    def rounded(self) -> FromPairs | FromTable:
        """MGC of x and y, rounded to fewer values where that makes their permutations far cheaper.

        Rounding looks at one variable at a time, so the test of the rounded pair is exact.
        """
        x_count = _point_count(self.x)
        most = rounded_values(self.x.n, x_count, _point_count(self.y))
        if most is None:
            return self.exact
        x = _rounded(self.x, most) if x_count.is_cut_by(most) else self.x
        return exact_mgc(x, self.y.rounded(most))


def _point_count(variable: MgcVariable) -> PointCount:
    samples = variable.samples
    is_number = samples.points.shape[1] == 1 and samples.metric in ("cityblock", "sqeuclidean")
    strata = 1 if variable.pools is None else int(variable.pools.max()) + 1
    return PointCount(variable.m, strata, is_number)


def _rounded(variable: MgcVariable, most: int) -> MgcVariable:
    """Each value moved to the nearest of the commonest one and the others' quantiles."""
    samples = variable.samples
    column = to_numpy(samples.points)[:, 0]
    values, counts = np.unique(column, return_counts=True)
    commonest = values[counts.argmax()]
    others = np.sort(column[column != commonest])
    middles = (2 * np.arange(most - 1) + 1) * len(others) // (2 * (most - 1))
    kept = np.union1d(others[middles], commonest)
    nearest = kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, column)]
    points = beside(nearest[:, None], samples.points)
    return MgcVariable(replace(samples, points=points), variable.strata)

"""MGC on a grid of scales, whose local correlations equal the full map's there.

One pass over a variable's pairs finds the distance at which each scale ends around each sample
(`Binned`). A second sums the products by their pair of bins (`all_sums`). Both keep only a few
numbers for each sample and scale.
"""

from functools import cached_property

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.binned import pair_histograms
from gpudep.primitives.regions import smoothed_maxima
from gpudep.runtime.arrays import Array, lookup, namespace
from gpudep.runtime.memory import batch_bytes, reserve
from gpudep.statistics.graph_correlation import LocalMap
from gpudep.statistics.grid_sums import all_sums, cross_sums, has_few_values
from gpudep.statistics.local_correlations import smoothing_for
from gpudep.statistics.scale_grid import Binned, Grid

SECONDS_PER_PAIR = 15e-9  # for the statistic
CACHED_SECONDS_PER_PAIR, STREAMED_SECONDS_PER_PAIR = 0.8e-9, 3e-9  # for a permutation
CACHE_BYTES = 288 << 20
BYTES_PER_SAMPLE_AND_SCALE = 56


def binned(measure: Dissimilarity, grid: Grid, name: str) -> Binned:
    ranks = grid.ranks(measure, measure.n)
    needed = BYTES_PER_SAMPLE_AND_SCALE * measure.n * (len(ranks) + 1)
    what = f"MGC on {len(ranks) + 1} scales of {measure.n:,} samples"
    reserve(needed, measure.points, what, 'Pass fewer scales, or method="blocks".')
    return Binned.of(measure, ranks, f"ranking neighbours in {name}")


class Pairings:
    """The sums of products under permutations of y, from matrices if they are small enough."""

    def __init__(self, x: Binned, y: Binned) -> None:
        self.x, self.y, self.by_value = x, y, has_few_values(y)
        pairs = x.n**2 + (y.values.n if self.by_value else y.n) ** 2
        self.cached = 8 * pairs <= max(CACHE_BYTES, batch_bytes(x.codes))
        per_pair = CACHED_SECONDS_PER_PAIR if self.cached else STREAMED_SECONDS_PER_PAIR
        self.seconds = per_pair * x.n**2
        self.bytes = 64 * x.bins * y.bins + 8 * x.n
        if self.cached:
            points = y.each_value() if self.by_value else y
            self.a, self.b = x.matrix(False), points.matrix(True, diagonal=True)

    def histograms(self, index: Array) -> Array:
        """(B, K, L), where sample i takes the y of sample `index[b, i]`."""
        if not self.cached:
            each = (self.y.take(index[b, :]) for b in range(index.shape[0]))
            return namespace(index).stack([cross_sums(self.x, y) for y in each])
        index = lookup(self.y.codes, index) if self.by_value else index
        return pair_histograms(self.a, self.b, index, (self.x.bins, self.y.bins))


class GridCorrelation:
    """MGC of x with y on a grid, and with any permutation of y."""

    def __init__(self, x: Dissimilarity, y: Dissimilarity, grid: Grid) -> None:
        self.x, self.y = binned(x, grid, "x"), binned(y, grid, "y")
        histogram, self.x_sums, self.y_sums = all_sums(self.x, self.y, "local correlations")
        self.smoothing = smoothing_for(self.x_sums.scales(self.x), self.y_sums.scales(self.y), x.n)
        maxima = smoothed_maxima(histogram[None, ...], self.smoothing, True)
        self.local_map = LocalMap.of(maxima, self.smoothing)
        self.observed = self.local_map.statistic

    @cached_property
    def _pairings(self) -> Pairings:
        return Pairings(self.x, self.y)

    @property
    def resample_seconds(self) -> float:
        return self._pairings.seconds

    @property
    def resample_bytes(self) -> int:
        return self._pairings.bytes

    def permuted(self, index: Array) -> Array:
        return smoothed_maxima(self._pairings.histograms(index), self.smoothing, False).statistic

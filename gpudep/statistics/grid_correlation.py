"""MGC on a grid of scales, whose local correlations equal the full map's there.

One pass over a variable's pairs finds the distance at which each scale ends around each sample
(`Binned`). A second sums the products by their pair of bins (`all_sums`). Both keep only a few
numbers for each sample and scale.
"""

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.primitives.binned import pair_histograms
from gpudep.primitives.regions import smoothed_maxima
from gpudep.runtime.arrays import Array, lookup, on_cuda
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes, free_bytes, reserve
from gpudep.runtime.threads import spans
from gpudep.statistics.graph_correlation import LocalMap
from gpudep.statistics.grid_sums import (
    MOST_TABLE_VALUES,
    all_sums,
    cross_sums,
    has_few_values,
    summed,
)
from gpudep.statistics.local_correlations import smoothing_for
from gpudep.statistics.scale_grid import Binned, Grid, zero_diagonal

SECONDS_PER_PAIR = 15e-9  # for the statistic
STORED_SECONDS_PER_PAIR, STREAMED_SECONDS_PER_PAIR = 0.6e-9, 2.2e-9  # for a permutation
CACHE_BYTES, SPARE_BYTES = 288 << 20, 3 << 29
BYTES_PER_SAMPLE_AND_SCALE = 56
STRIPE_ROWS = 128  # enough to repay reading a batch of permutations for each stripe


def spare_bytes(like: Array) -> int:
    """What one statistic may spend on a matrix that makes its permutations faster."""
    return min(SPARE_BYTES, free_bytes(like) // 4)


def usual_seconds(y: Dissimilarity, permutations: int) -> float:
    """A rough cost of a test on one core, where memory is plentiful."""
    stored = 8 * y.n**2 <= SPARE_BYTES or y.distinct.values.n <= MOST_TABLE_VALUES
    each = STORED_SECONDS_PER_PAIR if stored else STREAMED_SECONDS_PER_PAIR
    return y.n**2 * (SECONDS_PER_PAIR + permutations * each)


def binned(measure: Dissimilarity, grid: Grid, name: str) -> Binned:
    ranks = grid.ranks(measure, measure.n)
    needed = BYTES_PER_SAMPLE_AND_SCALE * measure.n * (len(ranks) + 1)
    what = f"MGC on {len(ranks) + 1} scales of {measure.n:,} samples"
    reserve(needed, measure.points, what, 'Pass fewer scales, or method="blocks".')
    return Binned.of(measure, ranks, f"ranking neighbours in {name}")


class Pairings:
    """The sums of products under permutations of y, from whichever matrices are small enough.

    Without y's matrix a permutation costs three times as much, so that may take `spare` bytes.
    """

    def __init__(self, x: Binned, y: Binned, spare: int = 0) -> None:
        self.x, self.y, self.by_value = x, y, has_few_values(y)
        room, points = (
            max(CACHE_BYTES, batch_bytes(x.codes)),
            y.each_value() if self.by_value else y,
        )
        stored = 8 * points.n**2 <= max(room, spare)
        self.b = points.matrix(True, diagonal=True) if stored else None
        self.a = x.matrix(False) if 8 * (points.n**2 + x.n**2) <= room else None
        self.seconds = x.n**2 * (
            STREAMED_SECONDS_PER_PAIR if self.b is None else STORED_SECONDS_PER_PAIR
        )
        histograms = 128 if self.a is None else 8  # streaming holds those of many tiles at once
        copies = self.b is None and y.values.metric != "precomputed"
        points_copied = y.n * int(y.values.points.shape[1]) * copies
        self.bytes = 8 * (histograms * x.bins * y.bins + x.n + points_copied)

    def histograms(self, index: Array) -> Array:
        """(B, K, L), where sample i takes the y of sample `index[b, i]`."""
        shape = self.x.bins, self.y.bins
        if self.b is None:
            return cross_sums(self.x, [self.y.take(index[b, :]) for b in range(index.shape[0])])
        index = lookup(self.y.codes, index) if self.by_value else index
        if self.a is not None:
            return pair_histograms(self.a, self.b, index, shape)

        def stripe(rows: slice) -> Array:
            a = zero_diagonal(self.x.words(rows, ALL, False)[0], rows.start)
            return pair_histograms(a, self.b, index, shape, rows.start)

        height = self.x.stripe_height
        height = height if on_cuda(index) else max(height // 8 * 8, STRIPE_ROWS)
        return summed(stripe, spans(self.x.n, height))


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
        return Pairings(self.x, self.y, spare_bytes(self.x.codes))

    @property
    def resample_seconds(self) -> float:
        return self._pairings.seconds

    @property
    def resample_bytes(self) -> int:
        return self._pairings.bytes

    @property
    def shares_work(self) -> bool:
        return self._pairings.a is None

    def permuted(self, index: Array) -> Array:
        return smoothed_maxima(self._pairings.histograms(index), self.smoothing, False).statistic

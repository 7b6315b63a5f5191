"""MGC on a grid of scales, whose local correlations equal the full map's there.

One pass over a variable's pairs finds the distance at which each scale ends around each sample
(`Binned`). A second sums the products by their pair of bins (`all_sums`). Both keep only a few
numbers for each sample and scale.
"""

from gpudep.primitives.binned import pair_histograms
from gpudep.primitives.regions import smoothed_maxima
from gpudep.runtime.arrays import Array, lookup
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import batch_bytes, free_bytes, reserve
from gpudep.runtime.threads import spans
from gpudep.statistics.mgc.binning import Binned, Grid, zero_diagonal
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.tile_sums import all_sums, cross_sums, summed
from gpudep.statistics.mgc.variable import MgcVariable, smoothing_of

# On one core: the statistic, and a permutation with y's matrix and without it.
STATISTIC_SECONDS_PER_PAIR = 15e-9
STORED_SECONDS_PER_PAIR = 0.6e-9
STREAMED_SECONDS_PER_PAIR = 2.2e-9
# y's matrix is always stored up to the first size, and up to the second if memory is plentiful.
CACHE_BYTES = 288 << 20
SPARE_BYTES = 3 << 29
BYTES_PER_SAMPLE_AND_SCALE = 56
STRIPE_ROWS = 128  # enough to repay a batch's histograms, which each stripe makes anew


class GridCorrelation:
    """MGC of x with y on a grid, and with any permutation of y that keeps to the strata."""

    shares_work = True  # a batch of permutations meets each stripe of x once

    def __init__(self, x: MgcVariable, y: MgcVariable, grid: Grid) -> None:
        self.x = _binned(x, grid, "x")
        self.y = _binned(y, grid, "y")
        histogram, self.x_sums, self.y_sums = all_sums(self.x, self.y, "local correlations")
        self.smoothing = smoothing_of(x, y, self.x_sums.scales(self.x), self.y_sums.scales(self.y))
        self.local_map = LocalMap.of_histogram(histogram, self.smoothing)
        self.observed = self.local_map.statistic

    @cached_property
    def _histograms(self) -> "PermutedHistograms":
        spare = min(SPARE_BYTES, free_bytes(self.x.codes) // 4)
        return PermutedHistograms(self.x, self.y, spare)

    @property
    def resample_seconds(self) -> float:
        return self._histograms.seconds

    @property
    def resample_bytes(self) -> int:
        return self._histograms.bytes

    def permuted(self, index: Array) -> Array:
        return smoothed_maxima(self._histograms(index), self.smoothing, False).statistic


def _binned(variable: MgcVariable, grid: Grid, name: str) -> Binned:
    ranks = grid.ranks(variable.samples, variable.n)
    needed = BYTES_PER_SAMPLE_AND_SCALE * variable.n * (len(ranks) + 1)
    what = f"MGC on {len(ranks) + 1} scales of {variable.n:,} samples"
    reserve(needed, variable.samples.points, what, 'Pass fewer scales, or method="blocks".')
    return Binned.of(variable, ranks, f"ranking neighbours in {name}")


class PermutedHistograms:
    """Histograms under permutations of y.

    They are over three times as fast with the matrix between y's points, which may therefore take
    `spare` bytes.
    """

    def __init__(self, x: Binned, y: Binned, spare: int = 0) -> None:
        self.x = x
        self.y = y
        stored = 8 * y.points.n**2 <= max(CACHE_BYTES, batch_bytes(x.codes), spare)
        self.y_matrix = y.each_point().matrix(by_column=True, diagonal=True) if stored else None
        self.seconds = x.n**2 * (STORED_SECONDS_PER_PAIR if stored else STREAMED_SECONDS_PER_PAIR)
        self.bytes = 8 * (128 * x.bins * y.bins + x.n)  # many tiles' histograms are held at once

    def __call__(self, index: Array) -> Array:
        """(B, K, L), where sample i takes the y of sample `index[b, i]`."""
        if self.y_matrix is None:
            return cross_sums(self.x, [self.y.take(index[b, :]) for b in range(index.shape[0])])
        codes = lookup(self.y.codes, index)
        shape = self.x.bins, self.y.bins

        def stripe(rows: slice) -> list[Array]:
            a = zero_diagonal(self.x.stripe(rows, by_column=False), rows.start)
            return [pair_histograms(a, self.y_matrix, codes, shape, rows.start)]

        height = max(self.x.stripe_height, STRIPE_ROWS)
        return summed(stripe, spans(self.x.n, height))[0]

"""MGC at every scale, ready to permute.

Ranks, centring and local variances are worked out once. A permutation then needs one histogram,
which comes from all pairs of samples, or from a contingency table where values are few.
"""

from collections.abc import Callable

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.planning.mgc import table_pairs
from gpudep.primitives.contingency import contingency_tables, table_histograms
from gpudep.primitives.dispatch import body_for
from gpudep.primitives.neighbours import MOST_POINTS
from gpudep.primitives.permuted_regions import SECONDS_PER_PAIR, Crossings, permuted_maxima
from gpudep.primitives.regions import Maxima, smoothed_maxima
from gpudep.primitives.sampled_rows import first_pass
from gpudep.runtime.arrays import Array, device_of, joined, lookup, namespace
from gpudep.runtime.caching import cached_property
from gpudep.runtime.memory import can_spare, reserve
from gpudep.statistics.mgc.local_map import LocalMap
from gpudep.statistics.mgc.variable import MgcVariable, smoothing_of

# Sampling the map's rows pays if it has this many rows and cells, for this many permutations.
FEWEST_ROWS = 150
FEWEST_CELLS = {"cpu": 1 << 14, "cuda": 1 << 17, "definition": 1 << 17}
FEWEST_PERMUTATIONS = 32
TRIALS = 8  # permutations, of which the sampled rows must settle half
FIRST_PASS_BYTES_PER_PAIR = 24


def exact_mgc(x: MgcVariable, y: MgcVariable) -> "FromPairs | FromTable":
    """MGC of x with y, and with any permutation of y that keeps to the strata.

    It takes the cheaper of the two forms, which agree up to rounding.
    """
    from_table = table_pairs(x.m, y.m) < x.n**2
    check_size(x.m if from_table else x.n, y.m, x.samples)
    return FromTable(x, y) if from_table else FromPairs(x, y)


def check_size(x_points: int, y_points: int, samples: Dissimilarity) -> None:
    """Refuse matrices between so many points, if they cannot be held."""
    fewer, more = sorted((x_points, y_points))
    way_out = 'Pass method="grid", whose memory is linear in n, or in a screen test="dcor".'
    if more > MOST_POINTS:
        raise ValueError(f"MGC at every scale takes at most {MOST_POINTS:,} samples. {way_out}")
    bytes_per_pair = 48 if body_for(samples.points) == "cpu" else 90
    needed = bytes_per_pair * more**2 + 10 * fewer**2
    reserve(needed, samples.points, f"MGC at every scale on {samples.n:,} samples", way_out)


class FromPairs:
    """A permutation visits every pair of samples."""

    resample_bytes = 0
    shares_work = True  # the first pass lays out a band of x once for a whole batch

    def __init__(self, x: MgcVariable, y: MgcVariable) -> None:
        y_scales, self.y = y.packed
        x_scales, self.x = x.nearest_first()
        self.y_codes = y.distinct.codes
        self.smoothing = smoothing_of(x, y, x_scales, y_scales)
        self.maxima = permuted_maxima(self.x, self.y, self.smoothing)
        self.resample_seconds = SECONDS_PER_PAIR * x.n**2
        rows, columns = self.smoothing.shape
        fewest_cells = FEWEST_CELLS[body_for(self.y_codes)]
        self._may_sample = rows >= FEWEST_ROWS and rows * columns >= fewest_cells
        self._first_pass: Callable[[Array], Crossings] | None = None

    @cached_property
    def local_map(self) -> LocalMap:
        return LocalMap.of(self.maxima(self.y_codes[None, :], True), self.smoothing)

    @property
    def observed(self) -> float:
        return self.local_map.statistic

    def _crossings(self, codes: Array) -> Crossings | None:
        """From the sampled rows, unless they do not pay. The first large batch decides."""
        count, n = codes.shape
        if self._first_pass is not None:
            return self._first_pass(codes)
        if not self._may_sample or count < FEWEST_PERMUTATIONS:
            return None
        self._may_sample = False
        if not can_spare(FIRST_PASS_BYTES_PER_PAIR * n**2, codes, 2):
            return None
        candidate = first_pass(self.x, self.y, self.smoothing)
        trials = candidate(codes[:TRIALS, :])
        # Skewed data, or strata that confound, cross the threshold under most permutations.
        if 2 * int(namespace(codes).count_nonzero(trials.reach)) > TRIALS:
            return None
        self._first_pass = candidate
        rest = candidate(codes[TRIALS:, :])
        return Crossings(joined([trials.overall, rest.overall]), joined([trials.reach, rest.reach]))

    def permuted(self, index: Array) -> Array:
        xp = namespace(index)
        untied = self.y.entries.shape[0] == index.shape[1]  # each sample is then its own point
        codes = xp.astype(index, xp.int32, copy=False) if untied else lookup(self.y_codes, index)
        crossings = self._crossings(codes)
        if crossings is None:
            return self.maxima(codes, False).statistic
        overall, reach = crossings
        crossed = reach > 0
        (unsettled,) = xp.nonzero(crossed)
        if unsettled.shape[0]:
            known = Crossings(xp.take(overall, unsettled), xp.take(reach, unsettled))
            whole = self.maxima(xp.take(codes, unsettled, axis=0), False, known)
            overall[crossed] = whole.statistic
        return overall


class FromTable:
    """A permutation is a contingency table of x's points against y's."""

    def __init__(self, x: MgcVariable, y: MgcVariable) -> None:
        x_scales, self.x = x.packed
        y_scales, self.y = y.packed
        self.smoothing = smoothing_of(x, y, x_scales, y_scales)
        self.shape = x.m, y.m
        self.x_codes = x.distinct.codes
        self.y_codes = y.distinct.codes
        self.y_counts = y.distinct.counts

        # The row of x's commonest point follows from the others, so sparse counts cost little.
        xp = namespace(self.y_codes)
        self.commonest = int(xp.argmax(x.distinct.counts))
        counted = x.distinct.codes != self.commonest
        counted[0] = True  # it changes nothing, and leaves a constant with a sample to count
        self.counted = xp.nonzero(counted)[0]

        few, many = sorted(self.shape)
        cells = 2 * few + 8 if body_for(self.y_codes) == "cpu" else many * few
        self.resample_bytes = 24 * many * cells + 32 * x.n
        self.resample_seconds = SECONDS_PER_PAIR * (table_pairs(few, many) + self.counted.shape[0])
        self.resample_seconds += 1e-6  # for the map
        as_given = xp.arange(x.n, dtype=xp.int32, device=device_of(self.y_codes))
        self.local_map = LocalMap.of(self._maxima(as_given[None, :], True), self.smoothing)
        self.observed = self.local_map.statistic

    def _maxima(self, index: Array, keep_maps: bool) -> Maxima:
        # (B, x's points, y's points)
        tables = contingency_tables(index, self.counted, self.x_codes, self.y_codes, self.shape)
        tables[:, self.commonest, :] += self.y_counts - namespace(index).sum(tables, axis=1)
        rows, columns = self.smoothing.shape
        if self.shape[0] < self.shape[1]:  # cheaper with the shorter side second
            histograms = table_histograms(tables.mT, self.y, self.x, (columns, rows)).mT
        else:
            histograms = table_histograms(tables, self.x, self.y, (rows, columns))
        return smoothed_maxima(histograms, self.smoothing, keep_maps)

    def permuted(self, index: Array) -> Array:
        return self._maxima(index, False).statistic

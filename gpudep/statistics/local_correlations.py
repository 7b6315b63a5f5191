"""What MGC needs of each variable alone: centring, ranks, variances and the threshold."""

import math
from dataclasses import dataclass

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.ranks import neighbours
from gpudep.primitives.neighbours import Neighbours, Reverse, reverse_neighbours
from gpudep.primitives.regions import Scales, Smoothing
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, to_numpy
from gpudep.runtime.threads import spread, task_spans

# The share of scales that a region must cover, and of null maps that may cross the threshold.
SIGNIFICANT_SHARE = 0.02
# A local variance this small, beside the sums it is the difference of, is rounding.
ZERO_VARIANCE = 1e-12


def scales_from(sums: Array, n: int, edges: Array | None = None) -> Scales:
    """Kept sums and local variances, from the (2, K) sums of entries and of mirrored products."""
    xp = namespace(sums)
    total = xp.cumulative_sum(sums[0, :]) / n
    variance = xp.cumulative_sum(sums[1, :]) - total * total
    size = xp.cumulative_sum(xp.abs(sums[1, :]))
    usable = xp.where(variance > ZERO_VARIANCE * size, variance, xp.full_like(variance, math.inf))
    if edges is None:
        edges = xp.arange(sums.shape[1] + 1, dtype=xp.int64, device=device_of(sums))
    return Scales(total, 1 / xp.sqrt(usable), edges)


def smoothing_for(x: Scales, y: Scales, n: int) -> Smoothing:
    """The threshold, from a beta approximation to the null, and the least area of a region."""
    from scipy.special import betaincinv

    s = n - 1
    shape = s * (s - 3) / 4 - 0.5
    floor = 2 * float(betaincinv(shape, shape, 1 - SIGNIFICANT_SHARE / s)) - 1
    fewer, more = sorted((int(x.edges[-1]), int(y.edges[-1])))
    # With one scale on either side there is nothing local to search.
    least_area = math.ceil(SIGNIFICANT_SHARE * more) * fewer if fewer > 1 else more + 1
    return Smoothing(x, y, floor, least_area)


@dataclass(frozen=True)
class Ranked:
    """A variable's m points with their neighbours ranked. A point may stand for many samples."""

    around: Neighbours
    scale_count: int
    extent: float  # no centred distance is larger

    @classmethod
    def of(cls, measure: Dissimilarity) -> "Ranked":
        around, xp = neighbours(measure), namespace(measure.points)
        ends = to_numpy(around.distance[:, :: max(measure.n - 1, 1)])
        return cls(around, int(xp.max(around.rank[:, -1])) + 1, 3 * float(abs(ends).max()))

    def means(self, counts: Array, n: int) -> Array:
        """Each point's sum of distances to the n samples, over n - 1."""
        xp, distance = namespace(counts), self.around.distance
        if counts.shape[0] < n:
            distance = distance * lookup(counts, xp.astype(self.around.order, xp.int32))
        return xp.sum(distance, axis=1) / max(n - 1, 1)

    def reversed(self, counts: Array, n: int) -> tuple[Scales, Reverse]:
        """The variable as the second of a pair, when point c stands for `counts[c]` samples."""
        bits = (self.scale_count - 1).bit_length()
        step = math.ldexp(1.0, math.frexp(self.extent)[1] + bits - 63)
        means = self.means(counts, n)
        sums, words = reverse_neighbours(self.around, means, counts, self.scale_count, step, bits)
        return scales_from(sums, n), Reverse(words, step, bits)


def centred_neighbours(measure: Dissimilarity) -> tuple[Scales, Neighbours]:
    """A variable as the first of a pair: each sample's centred distances, nearest first."""
    xp, n, device = namespace(measure.points), measure.n, device_of(measure.points)
    ranked, ones = Ranked.of(measure), xp.ones(n, dtype=xp.float64, device=device)
    around, means = ranked.around, ranked.means(ones, n)
    sums, _ = reverse_neighbours(around, means, ones, ranked.scale_count, 0.0, 0)
    sample = xp.arange(n, dtype=xp.uint16, device=device)[:, None]

    def centre(rows: slice) -> None:
        block = around.distance[rows, :]
        block -= means[rows, None]
        block[around.order[rows, :] == sample[rows, :]] = 0

    spread(centre, task_spans(n, n * 1e-9))
    return scales_from(sums, n), around

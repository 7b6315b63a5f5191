"""MGC from local covariances averaged over disjoint blocks, in time linear in n."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.regions import Scales, smoothed_maxima
from gpudep.runtime.arrays import Array, beside, contiguous, device_of, joined, lookup, namespace
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spread, workers
from gpudep.statistics.blocks import Blocks, Indices
from gpudep.statistics.graph_correlation import LocalMap
from gpudep.statistics.grid_correlation import CACHE_BYTES, Pairings
from gpudep.statistics.grid_sums import OwnSums, all_sums
from gpudep.statistics.local_correlations import scales_from, smoothing_for
from gpudep.statistics.scale_grid import Binned, Grid, Ranks, edges_up_to

FEWEST_BLOCKS, SMALLEST_SPLIT = 4, 32


class Sizes(NamedTuple):
    """Larger blocks have more power, so they shrink only to keep the work within `pairs`."""

    pairs: int
    least: int
    most: int

    def for_count(self, n: int) -> int:
        return min(max(self.pairs // n, self.least), self.most)


USUAL_SIZES = Sizes(2 * 10**9, 2000, 8000)
LARGEST_SIZES = USUAL_SIZES._replace(most=20_000)  # for where all pairs have just become too slow


def blocks_for(n: int, strata: Indices | None = None, sizes: Sizes = USUAL_SIZES) -> Blocks:
    split = max(-(-n // FEWEST_BLOCKS), SMALLEST_SPLIT)
    return Blocks.of(n, min(sizes.for_count(n), split), strata)


def pair_count(blocks: Blocks) -> int:
    sizes = np.diff(blocks.bounds)
    return int(sizes @ (sizes - 1))


def effective_samples(pairs: int) -> int:
    """The size of one sample that has as many pairs."""
    return math.isqrt(pairs) + 1


def padded(sums: Array, shape: tuple[int, ...]) -> Array:
    """Sums by bin from a block that may lack the largest ranks."""
    xp = namespace(sums)
    out = xp.zeros(shape, dtype=xp.float64, device=device_of(sums))
    out[tuple(slice(size) for size in sums.shape)] = sums
    return out


@dataclass(frozen=True)
class BlockScales:
    """One variable's share of one block, by bin, on the scale of its dissimilarities."""

    sums: Array  # (2, bins) of entries, and steps of the local variance
    largest_rank: int

    @classmethod
    def of(cls, variable: Binned, own: OwnSums, ranks: Ranks) -> "BlockScales":
        xp, size = namespace(own.totals), variable.centres.size
        squared = xp.cumulative_sum(own.totals, include_initial=True) ** 2
        steps = own.mirrored - (squared[1:] - squared[:-1]) / (variable.n * (variable.n - 1))
        sums = xp.stack([own.totals * size, steps * size**2])
        return cls(padded(sums, (2, len(ranks) + 1)), int(variable.edges[-1]))


def variance_scales(steps: Array, edges: Array) -> Scales:
    """Scales with no totals, from the steps of the local variance."""
    xp = namespace(steps)
    return scales_from(xp.stack([xp.zeros_like(steps), steps]), 1, edges)


def picked_sums(index: Array, versions: int, parts: Array) -> Array:
    """The sum of each block's first version under each permutation of (blocks x versions) parts."""
    xp = namespace(index)
    picked = xp.astype(index % versions == 0, xp.float64)
    return xp.tensordot(picked, parts, axes=1)


def pooled_scales(parts: list[BlockScales], ranks: Ranks) -> tuple[Scales, Array]:
    """Scales with the summed local variances and no totals, and the summed entries by bin."""
    edges = edges_up_to(ranks, max(part.largest_rank for part in parts))
    sums = sum(part.sums for part in parts)[:, : len(edges) - 1]  # type: ignore[index]
    return variance_scales(sums[1, :], beside(edges, sums)), sums[0, :]


class BlockCorrelation:
    """Each block's local covariances as given and under a few permutations within it.

    Under the null a block's `versions` are exchangeable, and the blocks independent. Picking one
    version of each block at random is therefore an exact test, and costs no pass over the pairs.
    `within` holds the (versions - 1, n) permutations.
    """

    def __init__(
        self, x: Dissimilarity, y: Dissimilarity, grid: Grid, blocks: Blocks, within: Array
    ) -> None:
        xp, device, most = namespace(within), device_of(within), int(blocks.bounds[1])
        ranks = grid.ranks(x, most), grid.ranks(y, most)
        self.versions, self.count = within.shape[0] + 1, blocks.count
        shape = self.count, self.versions, len(ranks[0]) + 1, len(ranks[1]) + 1
        what = f"MGC on {self.count:,} blocks"
        matrices = min(workers.get(), self.count) * min(16 * most**2, CACHE_BYTES)
        needed = 8.0 * math.prod(shape) + matrices
        reserve(needed, x.points, what, "Pass fewer scales, or fewer workers.")
        histograms = xp.empty(shape, dtype=xp.float64, device=device)
        order = beside(blocks.order.astype(np.int32), within)
        places = beside(blocks.places.astype(np.int32), within)

        def block(number: int) -> tuple[BlockScales, BlockScales]:
            members = order[int(blocks.bounds[number]) : int(blocks.bounds[number + 1])]
            a, b = Binned.of(x.take(members), ranks[0]), Binned.of(y.take(members), ranks[1])
            given, a_sums, b_sums = all_sums(a, b)
            sums = [given[None, ...]]
            if self.versions > 1:
                index = lookup(places, xp.take(within, members, axis=1))
                sums.append(Pairings(a, b).histograms(index))
            # The exact mean under permutation: over n², as in one sample, would leave a bias that
            # no number of blocks averages out.
            expected = a_sums.totals[:, None] * b_sums.totals / (a.n * (a.n - 1))
            covariances = (joined(sums) - expected) * (a.centres.size * b.centres.size)
            histograms[number, ...] = padded(covariances, shape[1:])
            return BlockScales.of(a, a_sums, ranks[0]), BlockScales.of(b, b_sums, ranks[1])

        parts = spread(block, range(self.count), "blocks")
        scales = [pooled_scales([part[i] for part in parts], ranks[i])[0] for i in range(2)]
        self.smoothing = smoothing_for(scales[0], scales[1], effective_samples(pair_count(blocks)))
        self.shape = scales[0].total.shape[0], scales[1].total.shape[0]
        histograms = histograms[..., : self.shape[0], : self.shape[1]]
        maxima = smoothed_maxima(xp.sum(histograms[:, :1, ...], axis=0), self.smoothing, True)
        self.local_map = LocalMap.of(maxima, self.smoothing)
        self.observed = self.local_map.statistic
        self._histograms = contiguous(xp.reshape(histograms, (-1, *self.shape)))
        self.resample_seconds = 5e-11 * self._histograms.size + 2e-5
        self.resample_bytes = 16 * self.count * self.versions + 64 * math.prod(self.shape)

    def permuted(self, index: Array) -> Array:
        """(B,) statistics from permutations of each block's versions, whose first is picked."""
        sums = picked_sums(index, self.versions, self._histograms)
        return smoothed_maxima(sums, self.smoothing, False).statistic

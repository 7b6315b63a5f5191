"""MGC from local covariances summed over disjoint blocks, in time linear in n."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpudep.primitives.regions import Scales
from gpudep.runtime.arrays import Array, beside, contiguous, device_of, joined, lookup, namespace
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spread, workers
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc.binning import Binned, Grid, Ranks, edges_up_to
from gpudep.statistics.mgc.block_permutation import BlockCopies
from gpudep.statistics.mgc.grid import CACHE_BYTES, PermutedHistograms
from gpudep.statistics.mgc.local_map import LocalMap, scales_from
from gpudep.statistics.mgc.tile_sums import OwnSums, all_sums
from gpudep.statistics.mgc.variable import MgcVariable, smoothing_of


class _Variance(NamedTuple):
    """One variable's local variances in one block, on the scale of its dissimilarities."""

    steps: Array  # (scales,) from each scale to the next
    largest_rank: int

    @classmethod
    def of(cls, variable: Binned, own: OwnSums, ranks: Ranks) -> "_Variance":
        xp = namespace(own.totals)
        squared_totals = xp.cumulative_sum(own.totals, include_initial=True) ** 2
        pairs = variable.n * (variable.n - 1)
        steps = xp.zeros(len(ranks) + 1, dtype=xp.float64, device=device_of(own.totals))
        steps[: variable.bins] = own.mirrored - (squared_totals[1:] - squared_totals[:-1]) / pairs
        return cls(steps * variable.centres.size**2, int(variable.edges[-1]))


def _pooled(variances: Sequence[_Variance], ranks: Ranks) -> Scales:
    """Scales with the summed variances. Their totals are 0, since each block takes off its own."""
    edges = edges_up_to(ranks, max(block.largest_rank for block in variances))
    steps: Array = sum(block.steps[: len(edges) - 1] for block in variances)
    return scales_from(namespace(steps).zeros_like(steps), steps, 1, beside(edges, steps))


def block_correlation(
    x: MgcVariable, y: MgcVariable, grid: Grid, blocks: Blocks, permutations: Array
) -> tuple[LocalMap, BlockCopies]:
    """The estimate, and its copies under (copies - 1, n) `permutations` within the blocks."""
    xp = namespace(permutations)
    sizes = np.diff(blocks.bounds)
    largest = int(sizes.max())
    x_ranks = grid.ranks(x.samples, largest)
    y_ranks = grid.ranks(y.samples, largest)
    copies = permutations.shape[0] + 1
    shape = blocks.count, copies, len(x_ranks) + 1, len(y_ranks) + 1
    matrices = min(workers.get(), blocks.count) * min(8 * largest**2, CACHE_BYTES)
    what = f"MGC on {blocks.count:,} blocks"
    reserve(8.0 * math.prod(shape) + matrices, permutations, what, "Pass fewer scales or workers.")
    covariances = xp.zeros(shape, dtype=xp.float64, device=device_of(permutations))
    places = beside(blocks.places.astype(np.int32), permutations)

    def add(block: int) -> tuple[_Variance, _Variance]:
        own_strata = None if x.strata is None else x.strata[blocks.members(block)]
        members = beside(blocks.members(block).astype(np.int32), permutations)
        a = Binned.of(MgcVariable(x.samples.take(members), own_strata), x_ranks)
        b = Binned.of(MgcVariable(y.samples.take(members), own_strata), y_ranks)
        as_given, a_sums, b_sums = all_sums(a, b)
        histograms = [as_given[None, ...]]
        if copies > 1:
            index = lookup(places, xp.take(permutations, members, axis=1))
            histograms.append(PermutedHistograms(a, b)(index))
        # The exact mean under permutation. Dividing by n², as one sample does, would leave a bias
        # that no number of blocks averages out.
        expected = a_sums.totals[:, None] * b_sums.totals / (a.n * (a.n - 1))
        unit = a.centres.size * b.centres.size
        covariances[block, :, : a.bins, : b.bins] = (joined(histograms) - expected) * unit
        return _Variance.of(a, a_sums, x_ranks), _Variance.of(b, b_sums, y_ranks)

    x_variances, y_variances = zip(*spread(add, range(blocks.count), "blocks"), strict=True)
    x_scales = _pooled(x_variances, x_ranks)
    y_scales = _pooled(y_variances, y_ranks)
    effective_n = math.isqrt(int(sizes @ (sizes - 1))) + 1  # one sample with as many pairs
    smoothing = smoothing_of(x, y, x_scales, y_scales, effective_n)
    used = contiguous(covariances[..., : x_scales.size, : y_scales.size])
    local_map = LocalMap.of_histogram(xp.sum(used[:, 0, ...], axis=0), smoothing)
    each_with_itself = beside(np.tile(np.arange(blocks.count, dtype=np.int64), (2, 1)), used)
    return local_map, BlockCopies(each_with_itself, used, copies, smoothing, local_map.statistic)

"""How far strata alone raise MGC's map.

Centring within strata takes the trend between them out of the global correlation, but not out of
the neighbourhoods. If near neighbours share a stratum in both variables, small scales correlate
under every permutation, and that region would hide any dependence. So step 4's threshold is raised
by the peak of the mean map. The pairing plays no part in it, and the test stays exact.
"""

from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.group_sums import FilledCells
from gpudep.geometry.metrics import row_keys
from gpudep.primitives.neighbours import PackedRanks
from gpudep.primitives.regions import Scales, local_correlations
from gpudep.runtime.arrays import Array, beside, lookup, namespace, submatrix, sum_by_bin, to_numpy
from gpudep.runtime.groups import Codes, renumbered
from gpudep.statistics.blocks import Blocks

# The mean map is smooth, and hardly depends on n.
SCALES = 16
MOST_SAMPLES = 2048
MOST_STRATA = 512  # whose pairs' sums take 34 MB


class StratumSums(NamedTuple):
    """One variable's centred distances, summed over each block of two strata."""

    sums: Array  # (strata, strata, scales), over the root of the block's number of pairs
    scales: Scales

    @classmethod
    def of(cls, scales: Scales, matrix: PackedRanks, points: Codes, strata: Codes) -> "StratumSums":
        """From the matrix between the points, and each sample's point and stratum."""
        xp = namespace(matrix.entries)
        sizes = np.bincount(strata)
        entries, ranks = matrix.unpacked()
        largest = scales.size
        # The ranks that end the scales, counted from 1. Small ones lie closer together.
        ends = np.unique(np.ceil(largest * np.linspace(0, 1, SCALES + 1)[1:] ** 2))
        scale_of_rank = beside(np.searchsorted(ends, np.arange(largest) + 1), ranks)

        # Samples that share a point and a stratum are summed as one.
        cells = FilledCells.of(points, strata)
        point = beside(cells.values, ranks)
        stratum = beside(cells.groups, ranks)
        pairs = beside(_pairs_between(cells.counts), ranks, xp.float64)
        bins = (stratum[:, None] * len(sizes) + stratum) * len(ends)
        bins += lookup(scale_of_rank, submatrix(ranks, point, point))
        values = pairs * submatrix(entries, point, point)
        sums = sum_by_bin(bins, values, len(sizes) ** 2 * len(ends))

        block_pairs = np.maximum(_pairs_between(sizes), 1)[:, :, None]
        sums = xp.reshape(sums, (len(sizes), len(sizes), -1)) / beside(np.sqrt(block_pairs), sums)
        last = beside(ends.astype(np.int64) - 1, sums)
        return cls(sums, Scales(xp.take(scales.total, last), xp.take(scales.weight, last), None))

    def peak_with(self, y: "StratumSums") -> float:
        """Each pair of samples from strata s and t is equally likely to meet any of y's pairs."""
        xp = namespace(self.sums)
        mean_histogram = xp.tensordot(self.sums, y.sums, axes=((0, 1), (1, 0)))  # (K, L)
        mean_map = local_correlations(mean_histogram[None, ...], self.scales, y.scales)
        return max(float(xp.max(mean_map)), 0.0)


def _pairs_between(sizes: Codes) -> Codes:
    """How many ordered pairs of different samples lie between each two groups."""
    return np.outer(sizes, sizes) - np.diag(sizes)


def typical_samples(variable: Dissimilarity, strata: Codes) -> tuple[Dissimilarity, Codes]:
    """All samples, or a scattered share of them that keeps small strata whole, with their strata.

    They are picked by their place once sorted by stratum and value, which no permutation changes.
    """
    points = variable.points
    precomputed = variable.metric == "precomputed"
    keys = namespace(points).sum(points, axis=1) if precomputed else row_keys(points)
    order = np.lexsort((to_numpy(keys).astype(np.float32), strata))  # coarser than rounding
    share = min(MOST_SAMPLES / variable.n, MOST_STRATA / len(np.unique(strata)))
    places = Blocks.of(variable.n, round(share * variable.n), strata[order]).members(0)
    chosen = order[places]
    return variable.take(beside(chosen, points)), renumbered(strata[chosen])

"""How far strata alone raise MGC's map.

Centring within strata takes the trend between them out of the global correlation, but not out of
the neighbourhoods. If near neighbours share a stratum in both variables, small scales correlate
under every permutation, and that region would hide any dependence. So step 4's threshold is raised
by the peak of the mean map. The pairing plays no part in it, and the test stays exact.
"""

from typing import NamedTuple

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.metrics import row_keys
from gpudep.primitives.regions import Scales, local_correlations
from gpudep.runtime.arrays import Array, beside, lookup, namespace, submatrix, sum_by_bin, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc.ranking import as_neighbours
from gpudep.statistics.mgc.variable import Variable

# The mean map is smooth, and hardly depends on n.
SCALES = 16
MOST_SAMPLES = 2048
MOST_STRATA = 512  # whose pairs' sums take 34 MB


def strata_alone(x: Dissimilarity, y: Dissimilarity, strata: Codes | None) -> float:
    """The largest local correlation that permutations within strata give on average, or 0."""
    if strata is None or np.ptp(strata) == 0:
        return 0.0
    return StratumSums.of(x, strata).peak_with(StratumSums.of(y, strata))


class StratumSums(NamedTuple):
    """One variable's centred distances, summed over each block of two strata."""

    sums: Array  # (strata, strata, scales), over the root of the block's number of pairs
    scales: Scales

    @classmethod
    def of(cls, variable: Dissimilarity, strata: Codes) -> "StratumSums":
        xp = namespace(variable.points)
        sorted_strata = np.sort(strata)
        places = _typical_places(sorted_strata)
        _, used, sizes = np.unique(sorted_strata[places], return_inverse=True, return_counts=True)
        typical = Variable.of(_at_places(variable, strata, places), used)
        scales, matrix = as_neighbours(typical)
        entries, ranks = matrix.unpacked()
        largest = scales.total.shape[0]
        # The ranks that end the scales, counted from 1. Small ones lie closer together.
        ends = np.unique(np.ceil(largest * np.linspace(0, 1, SCALES + 1)[1:] ** 2))
        scale_of_rank = beside(np.searchsorted(ends, np.arange(largest) + 1), ranks)

        # Samples that share a point and a stratum are summed as one.
        cells = to_numpy(typical.distinct.codes).astype(np.int64) * len(sizes) + used
        cells, counts = np.unique(cells, return_counts=True)
        point = beside(cells // len(sizes), ranks)
        stratum = beside(cells % len(sizes), ranks)
        pairs = beside(np.outer(counts, counts) - np.diag(counts), ranks, xp.float64)
        bins = (stratum[:, None] * len(sizes) + stratum) * len(ends)
        bins += lookup(scale_of_rank, submatrix(ranks, point, point))
        values = pairs * submatrix(entries, point, point)
        sums = sum_by_bin(bins, values, len(sizes) ** 2 * len(ends))

        block_pairs = np.maximum(np.outer(sizes, sizes) - np.diag(sizes), 1)[:, :, None]
        sums = xp.reshape(sums, (len(sizes), len(sizes), -1)) / beside(np.sqrt(block_pairs), sums)
        last = beside(ends.astype(np.int64) - 1, sums)
        return cls(sums, Scales(xp.take(scales.total, last), xp.take(scales.weight, last), None))

    def peak_with(self, y: "StratumSums") -> float:
        """Each pair of samples from strata s and t is equally likely to meet any of y's pairs."""
        xp = namespace(self.sums)
        mean_histogram = xp.tensordot(self.sums, y.sums, axes=((0, 1), (1, 0)))  # (K, L)
        mean_map = local_correlations(mean_histogram[None, ...], self.scales, y.scales)
        return max(float(xp.max(mean_map)), 0.0)


def _typical_places(sorted_strata: Codes) -> Codes:
    """All places, or a scattered share of them that keeps small strata whole."""
    n = len(sorted_strata)
    share = min(MOST_SAMPLES / n, MOST_STRATA / len(np.unique(sorted_strata)))
    return Blocks.of(n, round(share * n), sorted_strata).members(0)


def _at_places(variable: Dissimilarity, strata: Codes, places: Codes) -> Dissimilarity:
    """Samples by their place once sorted by stratum and value, which no permutation changes."""
    points = variable.points
    precomputed = variable.metric == "precomputed"
    keys = namespace(points).sum(points, axis=1) if precomputed else row_keys(points)
    order = np.lexsort((to_numpy(keys).astype(np.float32), strata))  # coarser than rounding
    return variable.take(beside(order[places], points))

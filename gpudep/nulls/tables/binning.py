"""Bins that are single values at the extremes, where tails are decided, and wider inward.

Labels, genotypes and most counts lose nothing, since a bin never splits or needs to join ties.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import eigsh

from gpudep.primitives.chain_sums import Chains, Phenotype
from gpudep.primitives.cpu.compiler import loop, summing_loop
from gpudep.runtime.arrays import Array

FEW_LEVELS = 12  # an arm with no more is not binned
GROWTH = 0.35  # a bin holds this share of the samples beyond it
MOST_BINS = 96  # in an arm; growth reaches any size sooner
MOST_AXES = 24


class Classes(NamedTuple):
    """y in k classes."""

    codes: Array  # (n,) uint16
    distances: Array  # (k, k)
    affinity: Array  # (k, k): minus those, U-centred over all samples
    counts: Array  # (k,) float64
    sizes: Array  # (r,): the leading eigenvalues of y's centred kernel, largest first
    axes: Array  # (r, k): its eigenfunctions, with unit variance
    binned: bool  # whether a class can hold several values


class Table(NamedTuple):
    """One feature against y. Dcov is a multiple of the sum over pairs of `kernel * affinity`."""

    counts: Array  # (bins, k) float64; bin 0 is the median
    kernel: Array  # (bins, bins), with each row padded to whole vectors
    affinity: Array  # (k, k): minus y's U-centred distances
    observed: float


@loop
def bin_numbers(edges: Array) -> Array:
    """The bin of each level of an arm, given where the levels start and the last one ends."""
    bins, start = np.arange(len(edges) - 1), edges[0]
    widest = (edges[-1] - edges[0]) / FEW_LEVELS
    for level in range(1, len(bins) if len(bins) > FEW_LEVELS else 0):
        full = edges[level + 1] - start > min(GROWTH * (start - edges[0]), widest)
        full &= bins[level - 1] < MOST_BINS - 1
        bins[level], start = bins[level - 1] + full, edges[level] if full else start
    return bins


def classes_of(y: Phenotype, *, gaussian: bool) -> Classes:
    codes, counts = y.codes, np.bincount(y.codes)
    if len(y.line):
        middle = int(np.searchsorted(np.cumsum(counts), len(codes) / 2))
        low, high = (
            bin_numbers(np.cumsum([0, *arm])) for arm in (counts[:middle], counts[middle:][::-1])
        )
        codes = np.concatenate([low, low.max(initial=-1) + 1 + high[::-1]])[codes]
        counts = np.bincount(codes)
        means = np.bincount(codes, y.line[y.codes]) / counts
        distances = np.abs(means[:, None] - means)
        distances = -np.expm1(-(distances**2) / 2) if gaussian else distances
    else:
        distances = y.matrix if len(y.matrix) else 1 - np.eye(len(counts))
    shares = counts / len(codes)
    rows, roots = distances @ shares, np.sqrt(shares)
    kernel = (rows[:, None] + rows - rows @ shares - distances) * roots[:, None] * roots
    if len(kernel) > 8 * MOST_AXES:
        sizes, axes = eigsh(kernel, MOST_AXES, which="LA", v0=np.cos(np.arange(len(kernel))))
    else:
        sizes, axes = np.linalg.eigh(kernel)
    kept = np.argsort(-sizes)[: min(MOST_AXES, np.count_nonzero(sizes > 1e-9 * sizes.max()))]
    axes = np.ascontiguousarray(axes[:, kept].T / roots)
    counts = counts.astype(np.float64)
    affinity = _affinity(distances, counts)
    return Classes(
        codes.astype(np.uint16),
        distances,
        affinity,
        counts,
        sizes[kept],
        axes,
        len(counts) < len(y.line),
    )


@summing_loop
def _affinity(distances: Array, counts: Array) -> Array:
    k, total, n = len(counts), 0.0, 0.0
    rows, affinity = np.zeros(k), np.empty((k, k))
    for c in range(k):
        for other in range(k):
            rows[c] += distances[c, other] * counts[other]
        total, n = total + rows[c] * counts[c], n + counts[c]
    for c in range(k):
        for other in range(k):
            centre = (rows[c] + rows[other] - total / (n - 1)) / (n - 2)
            affinity[c, other] = centre - distances[c, other]
    return affinity


@loop
def pair_sum(counts: Array, kernel: Array, affinity: Array, field: Array) -> float:
    """Half the sum over ordered pairs. It fills `field[c, l]`, the kernel between l and class c."""
    bins, k = counts.shape
    field[:], total = 0, 0.0
    for l in range(1, bins):
        for c in range(k):
            for other in range(bins if counts[l, c] else 0):
                field[c, other] += counts[l, c] * kernel[l, other]
    for l in range(1, bins):
        for c in range(k):
            pull = -kernel[l, l] * affinity[c, c]
            for other in range(k if counts[l, c] else 0):
                pull += field[other, l] * affinity[c, other]
            total += counts[l, c] * pull
    return total / 2


@loop
def tabulate(x: Chains, feature: int, width: float, y: Classes, bin_of: Array) -> Table:
    """The feature's table, for a Gaussian kernel of this width or, if that is 0, for distances.

    `bin_of` receives each sample's bin, or -1 if it is absent.
    """
    k, sizes, used = len(y.counts), y.counts.copy(), 1
    sums, members, sides = np.zeros(2 * MOST_BINS + 1), np.zeros(2 * MOST_BINS + 1), 0
    bin_of[:] = 0
    for sample in x.absent[x.absences[feature] : x.absences[feature + 1]]:
        bin_of[sample] = -1
        sizes[y.codes[sample]] -= 1
    for side in range(2):
        first, last = x.arms[2 * feature + side], x.arms[2 * feature + side + 1]
        start = sides = used
        for level, number in enumerate(bin_numbers(x.levels[first : last + 1])):
            begin, end, used = (
                x.levels[first + level],
                x.levels[first + level + 1],
                start + number + 1,
            )
            # In distances, a lone outermost sample counts only as far out as the next.
            inward = first + level + (level == 0 and end - begin == 1 and not width)
            sums[used - 1] += (end - begin) * (x.heights[inward] if inward < last else 0.0)
            members[used - 1] += end - begin
            for item in range(begin, end):
                bin_of[x.rows[item]] = used - 1

    counts, kernel = np.zeros((used, k)), np.zeros((used, (used + 7) & -8))
    for c in range(k):
        counts[0, c] = sizes[c]
    for sample in x.rows[x.levels[x.arms[2 * feature]] : x.levels[x.arms[2 * feature + 2]]]:
        counts[bin_of[sample], y.codes[sample]] += 1
        counts[0, y.codes[sample]] -= 1
    for l in range(1, used):
        for other in range(1, used):
            a, b = sums[l] / members[l], sums[other] / members[other]
            if width:
                a, b = a / width, b / width * (1 if (l < sides) == (other < sides) else -1)
                apart = math.expm1(-a * a / 2) + math.expm1(-b * b / 2)
                kernel[l, other] = math.expm1(-((a - b) ** 2) / 2) - apart
            elif (l < sides) == (other < sides):
                kernel[l, other] = min(a, b)
    complete = x.absences[feature + 1] == x.absences[feature]
    affinity = y.affinity if complete else _affinity(y.distances, sizes)
    observed = pair_sum(counts, kernel, affinity, np.empty((k, used)))
    return Table(counts, kernel, affinity, observed)

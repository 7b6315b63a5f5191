"""Step 1 at every scale: one variable's centred distances with their neighbour ranks."""

import math

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.ranks import neighbours
from gpudep.primitives.neighbours import Neighbours, Packed, reverse_neighbours
from gpudep.primitives.regions import Scales
from gpudep.runtime.arrays import Array, device_of, lookup, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spread
from gpudep.statistics.mgc.local_map import scales_from
from gpudep.statistics.mgc.variable import StratumEffects, Variable


def as_centres(x: Variable) -> tuple[Scales, Neighbours]:
    """The matrix A: each sample's centred distances, nearest first."""
    xp = namespace(x.distinct.codes)
    device = device_of(x.distinct.codes)
    around = _neighbours(x.samples, x.effects, x.distinct.codes)
    means = _means(around.distance, x)
    ones = xp.ones_like(means)
    sums, _ = reverse_neighbours(around, means, ones, _scale_count(around), 0.0, 0)
    sample = xp.arange(x.n, dtype=xp.uint16, device=device)[:, None]

    def centre(rows: slice) -> None:
        block = around.distance[rows, :]
        block -= means[rows, None]
        block[around.order[rows, :] == sample[rows, :]] = 0  # the diagonal

    spread(centre, blocks(x.n, means, item_seconds=x.n * 1e-9))
    return scales_from(sums[0, :], sums[1, :], x.n), around


def as_neighbours(y: Variable) -> tuple[Scales, Packed]:
    """The matrix B between distinct points, transposed, with each entry's rank packed into it."""
    counts = y.distinct.counts
    xp = namespace(counts)
    each_point = xp.arange(y.m, dtype=xp.int32, device=device_of(counts))
    around = _neighbours(y.distinct.values, y.effects, each_point)
    to_samples = around.distance
    if y.m < y.n:
        to_samples = to_samples * lookup(counts, xp.astype(around.order, xp.int32))
    means = _means(to_samples, y)
    scale_count = _scale_count(around)
    rank_bits = (scale_count - 1).bit_length()
    # No centred distance is over three times the largest distance.
    extent = 3 * max(float(xp.max(around.distance)), -float(xp.min(around.distance)))
    step = math.ldexp(1.0, math.frexp(extent)[1] + rank_bits - 63)  # the finest that fits int64
    sums, packed = reverse_neighbours(around, means, counts, scale_count, step, rank_bits)
    return scales_from(sums[0, :], sums[1, :], y.n), Packed(packed, step, rank_bits)


def _neighbours(points: Dissimilarity, effects: StratumEffects | None, codes: Array) -> Neighbours:
    """Ranked by distance, and then centred within strata. Point c is row `codes[c]` of effects."""
    xp = namespace(codes)
    around = neighbours(points)
    if effects is None:
        return around

    def centre_within_strata(rows: slice) -> None:
        order = xp.astype(around.order[rows, :], xp.int64)
        taken = xp.take_along_axis(effects.between(codes[rows], codes), order, axis=1)
        around.distance[rows, :] = effects.centred(around.distance[rows, :], taken)

    spread(centre_within_strata, blocks(points.n, codes, item_bytes=48 * points.n))
    return around


def _means(distances: Array, variable: Variable) -> Array:
    """Each row's sum over n - 1. Centring within strata leaves none to take off."""
    xp = namespace(distances)
    if variable.strata is not None:
        return xp.zeros_like(distances[:, 0])
    return xp.sum(distances, axis=1) / (variable.n - 1)


def _scale_count(around: Neighbours) -> int:
    return int(namespace(around.rank).max(around.rank[:, -1])) + 1

"""Each sample's neighbours from nearest to farthest, and the same pairs seen from the other end."""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, inverse, lookup, namespace, sum_by_bin

MOST_POINTS = 65_535  # positions and ranks are uint16


class Neighbours(NamedTuple):
    """Row c lists the points around centre c, nearest first."""

    distance: Array  # (centres, m) float64
    order: Array  # (centres, m) uint16: which point
    rank: Array  # (centres, m) uint16: its dense rank, from 0

    @property
    def ranks(self) -> int:
        """The most that any centre has."""
        return int(namespace(self.rank).max(self.rank[:, -1])) + 1


class PackedRanks(NamedTuple):
    """A matrix of centred distances and their ranks, so that one load gives both."""

    entries: Array  # int64: the distance in units of `step`, above `bits` bits of rank
    step: float
    bits: int

    def unpacked(self) -> tuple[Array, Array]:
        """The centred distances, and their ranks."""
        xp = namespace(self.entries)
        values = xp.astype(self.entries >> self.bits, xp.float64) * self.step
        return values, self.entries & ((1 << self.bits) - 1)


def sorted_neighbours(distance: Array, tolerance: float) -> Neighbours:
    """Sort each row. A distance within `tolerance` of the one before it shares its rank."""
    xp = namespace(distance)
    order = xp.argsort(distance, axis=1, stable=False)
    distance = xp.take_along_axis(distance, order, axis=1)
    rises = xp.astype(distance[:, 1:] - distance[:, :-1] > tolerance, xp.int32)
    rank = xp.cumulative_sum(rises, axis=1, include_initial=True)
    return Neighbours(distance, xp.astype(order, xp.uint16), xp.astype(rank, xp.uint16))


@primitive
def reverse_neighbours(
    around: Neighbours, means: Array, counts: Array, scales: int, step: float, bits: int
) -> tuple[Array, Array]:
    """Pair each entry of the centred matrix A[c, i] = d[c, i] - means[c] with its mirror image.

    Point c stands for `counts[c]` samples, and no sample is paired with itself. Returns
    (2, scales) sums, of A[c, i] by its rank and of A[c, i] * A[i, c] by the larger of the two
    ranks, and the entries of a `PackedRanks` whose [c, i] is A[i, c], or none if `step` is 0.
    """
    xp = namespace(means)
    m = means.shape[0]
    centre = xp.arange(m, dtype=xp.int64, device=device_of(means))[:, None]
    order = xp.astype(around.order, xp.int64)
    rank = xp.astype(around.rank, xp.int64)
    place = inverse(order)
    mirror_rank = xp.take_along_axis(xp.take_along_axis(rank, place, axis=1).T, order, axis=1)
    mirror = around.distance - lookup(means, order)
    pairs = counts[:, None] * (lookup(counts, order) - xp.astype(order == centre, xp.float64))
    weighted = pairs * (around.distance - means[:, None])
    sums = xp.stack(
        [
            sum_by_bin(rank, weighted, scales),
            sum_by_bin(xp.maximum(rank, mirror_rank), weighted * mirror, scales),
        ]
    )
    if not step:
        return sums, xp.empty((0, m), dtype=xp.int64, device=device_of(means))
    packed = xp.astype(xp.round(mirror / step), xp.int64) * (1 << bits) + mirror_rank
    return sums, xp.take_along_axis(packed, place, axis=1)

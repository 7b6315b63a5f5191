"""Exact nulls of the embedded statistic, which move y within each of its orbits."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpudep.nulls.permutation import Null, monte_carlo, reserve_distribution, sequential_null
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import Seed, mix
from gpudep.runtime.arrays import Array, beside, contiguous, device_of, joined, lookup, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.threads import spans, spread
from gpudep.statistics.dcor.embedded import ORBIT, BandPoints, EmbeddedCovariance, diagonal_weight

PASS_BYTES = 1 << 28  # for ΦᵀΨ under the resamples of one pass
ROUNDING = 1e-13  # of ‖ΦᵀΨ‖²


class Arrangements(NamedTuple):
    """A band under k arrangements of y, of which the first is the given one."""

    products: Array  # (k, ranks) ΦᵀΨ
    diagonals: Array  # (k,) sums of the products of the squared lengths
    taken: Array  # (resamples,) the arrangement that each takes


Arrange = Callable[[BandPoints, BandPoints, Seed, slice], Arrangements]


def _shifted(x: BandPoints, y: BandPoints, seed: Seed, resamples: slice) -> Arrangements:
    """Every cyclic shift of the orbits. It is a cross-correlation, so all cost as much as two."""
    xp = namespace(x.points)
    size = x.points.shape[1]

    def correlated(a: Array, b: Array) -> Array:
        """(shifts, columns of a times columns of b), summed over the orbits."""
        # (frequencies, orbits, columns)
        left, right = (contiguous(xp.moveaxis(xp.fft.rfft(v, axis=1), 1, 0)) for v in (a, b))
        by_frequency = xp.reshape(xp.matrix_transpose(xp.conj(left)) @ right, (left.shape[0], -1))
        return contiguous(xp.fft.irfft(by_frequency, n=size, axis=0))

    numbers = np.arange(resamples.start, resamples.stop)
    uniform = mix(mix(numbers ^ seed[0]) + seed[1])  # below 2³²
    shifts = uniform * size >> 32
    own = correlated(x.squares[..., None], y.squares[..., None])[:, 0]
    return Arrangements(correlated(x.points, y.points), own, beside(shifts, own))


def _permuted(x: BandPoints, y: BandPoints, seed: Seed, resamples: slice) -> Arrangements:
    """A permutation of each orbit for each resample."""
    xp = namespace(x.points)
    orbits, size = x.squares.shape
    n = orbits * size
    index = Shuffles(n, seed, beside(np.arange(0, n + 1, size), x.points)).batch(resamples)
    index = xp.concat([beside(np.arange(n)[None, :], index, index.dtype), index])
    count = index.shape[0]
    products = xp.stack([x.rows.T @ xp.take(y.rows, index[b, :], axis=0) for b in range(count)])
    own = lookup(xp.reshape(y.squares, (n,)), index) @ xp.reshape(x.squares, (n,))
    return Arrangements(xp.reshape(products, (count, -1)), own, beside(np.arange(1, count), own))


def _one_pass(
    statistic: EmbeddedCovariance, arrange: Arrange, seed: Seed, resamples: slice
) -> Array:
    """The statistic under these resamples. Each band has its own."""
    like = statistic.x.sizes
    xp = namespace(like)
    count = 1 + resamples.stop - resamples.start
    ranks = statistic.x.rank * statistic.y.rank
    # The first row is the given pairing by the same arithmetic, so that ties survive rounding.
    totals = xp.zeros((count, ranks), dtype=xp.float64, device=device_of(like))
    diagonals = xp.zeros_like(totals[:, 0])

    def arranged(band: int, x: BandPoints, y: BandPoints) -> Arrangements:
        own_seed = mix(seed[0] + mix(band)), mix(seed[1] ^ band)
        products, own, taken = arrange(x, y, own_seed, resamples)
        weight = diagonal_weight(x.squares.shape[1], statistic.bias)
        return Arrangements(products, weight * own, xp.concat([xp.zeros_like(taken[:1]), taken]))

    def add(band: Arrangements, rows: slice) -> None:
        totals[rows, :] += xp.take(band.products, band.taken[rows], axis=0)
        diagonals[rows] += xp.take(band.diagonals, band.taken[rows])

    for band in statistic.each_band(arranged, "resamples"):
        spread(partial(add, band), blocks(count, like, item_bytes=32 * ranks, in_cache=True))
    squares = xp.vecdot(totals, totals)
    changes = (squares[1:] - squares[0]) - (diagonals[1:] - diagonals[0])
    changes *= xp.astype(xp.abs(changes) > ROUNDING * squares[0], xp.float64)
    return statistic.observed + changes / statistic.norm


def embedded_orbit_null(statistic: EmbeddedCovariance, seed: Seed, n_resamples: int) -> Null:
    reserve_distribution(n_resamples, statistic.x.sizes)
    passes = spans(n_resamples, PASS_BYTES // (8 * statistic.x.rank * statistic.y.rank))
    drawn = joined([_one_pass(statistic, _shifted, seed, part) for part in passes])
    return monte_carlo("orbit-permutation", drawn, statistic.observed)


def embedded_permutation_null(
    statistic: EmbeddedCovariance, seed: Seed, n_resamples: int, stop_early: bool
) -> Null:
    def draw(resamples: slice) -> Array:
        starts = range(resamples.start, resamples.stop, ORBIT)  # the memory that shifts take
        passes = [slice(start, min(start + ORBIT, resamples.stop)) for start in starts]
        return joined([_one_pass(statistic, _permuted, seed, part) for part in passes])

    reserve_distribution(n_resamples, statistic.x.sizes)
    return sequential_null(draw, statistic.observed, n_resamples, stop_early)

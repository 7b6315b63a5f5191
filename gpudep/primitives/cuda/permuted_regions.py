"""MGC's permutations, a row of the histogram at a time in shared memory."""

import math

from gpudep.primitives.cuda.launcher import blocks, launch, limits
from gpudep.primitives.cuda.regions import BYTES_PER_CELL, maxima_of_rows
from gpudep.primitives.neighbours import Neighbours, PackedRanks
from gpudep.primitives.permuted_regions import Crossings, PermutedMaxima
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array, contiguous, namespace
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import spans

STATIC_SHARED_BYTES = 1024
MOST_CELLS = 1 << 28  # per launch: enough columns for the scan to fill the memory bus
GROUP = 2  # permutations whose blocks are interleaved
PAIRS_PER_THREAD = 8
MOST_THREADS = 1024


def _by_rank(x: Neighbours, scales: int) -> tuple[Array, Array, Array]:
    """x's entries listed by rank: where each rank starts, their two samples, and their values."""
    xp = namespace(x.distance)
    n = x.order.shape[0]
    rank = x.rank.ravel()
    entries = rank.argsort()
    starts = xp.searchsorted(rank[entries], xp.arange(scales + 1, dtype=xp.uint16))
    pairs = (xp.arange(n, dtype=xp.uint32)[:, None] << 16) | x.order
    return starts.astype(xp.int64), pairs.ravel()[entries], x.distance.ravel()[entries]


def _norm(values: Array) -> float:
    return math.sqrt(float(values.ravel() @ values.ravel()))


def _fixed_point_scale(x_norm: float, y: PackedRanks, n: int) -> float:
    """The power of two that keeps any sum of products below 2⁶², by Cauchy and Schwarz."""
    xp = namespace(y.entries)
    largest = 2.0 ** (63 - y.bits)
    y_norm = n * largest
    if y.entries.shape[0] == n:  # each point is used once, and with heavy tails few are large
        y_norm = (_norm(y.entries.astype(xp.float64)) / 2**y.bits) + n
    return math.ldexp(1.0, 62 - math.frexp(x_norm * y_norm)[1])


def permuted_maxima(x: Neighbours, y: PackedRanks, smoothing: Smoothing) -> PermutedMaxima:
    xp = namespace(x.distance)
    n = x.order.shape[0]
    card = limits()
    rows, columns = smoothing.shape
    by_rank = _by_rank(x, rows)
    scale = _fixed_point_scale(_norm(x.distance), y, n)

    room = card.shared_bytes - STATIC_SHARED_BYTES
    window = min(columns, room // 8)  # of the histogram's columns at a time
    staged = n if 8 * window + 2 * n <= room else 0  # entries of the permutation that fit too
    threads = min(MOST_THREADS, 32 * blocks(n * n // rows, 32 * PAIRS_PER_THREAD))

    def of_batch(index: Array, keep_maps: bool) -> Maxima:
        count = index.shape[0]
        # The rows of one block: more where each has few pairs, if the card still stays busy.
        band = max(1, min(8 * rows // n, count * rows // (16 * card.multiprocessors)))
        sums = xp.empty((count, rows, columns), dtype=xp.float64)
        data = (*by_rank, y.entries, y.entries.shape[0], y.bits, contiguous(index))
        shape = (n, count, rows, columns, band, GROUP, window, staged)
        args = (*data, *shape, scale, y.step / scale, sums)
        grid = GROUP * blocks(count, GROUP) * blocks(rows, band)
        shared = 8 * window + 2 * staged
        launch("permuted_regions.cu:rank_rows", grid, threads, args, shared)
        return maxima_of_rows(sums, smoothing, keep_maps)

    def maxima(index: Array, keep_maps: bool, known: Crossings | None = None) -> Maxima:
        cells = min(MOST_CELLS, batch_bytes(index) // BYTES_PER_CELL)
        batches = spans(index.shape[0], cells // (rows * max(columns, 32)))
        return Maxima.of_batches([of_batch(index[batch], keep_maps) for batch in batches])

    return maxima

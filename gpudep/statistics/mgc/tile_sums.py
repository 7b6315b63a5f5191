"""The passes over all pairs behind MGC on a grid, a tile of the matrix at a time."""

import math
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gpudep.primitives.binned import STEP, bin_sums, pair_histograms
from gpudep.primitives.regions import Scales
from gpudep.runtime.arrays import Array, beside, device_of, diagonal, joined, namespace, on_cuda
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import Item, spans, spread, workers
from gpudep.statistics.mgc.binning import Binned, BothWays
from gpudep.statistics.mgc.local_map import scales_from

HOST_TILE = 456  # a side whose tiles stay in cache. It is fixed, since it orders the sums
CUDA_TILE = 8192
TILE_BYTES_PER_PAIR = 96


@dataclass(frozen=True)
class OwnSums:
    """Sums by bin of one variable's centred matrix A[centre, neighbour], in units of its `size`.

    Permutation changes none of them.
    """

    totals: Array  # (bins,)
    mirrored: Array  # (bins,) of A[i, j] A[j, i], by the larger of their bins
    squares: Array  # (bins,)
    as_centre: Array  # (n, bins) each sample's row
    as_neighbour: Array  # (n, bins) each sample's column

    def scales(self, variable: Binned) -> Scales:
        edges = beside(variable.edges, self.totals)
        return scales_from(self.totals, self.mirrored, variable.n, edges)


def _tile_side(like: Array) -> int:
    if not on_cuda(like):
        return HOST_TILE
    fitting = math.isqrt(batch_bytes(like) // TILE_BYTES_PER_PAIR)
    return max(min(CUDA_TILE, fitting), HOST_TILE)


def summed(task: Callable[[Item], list[Array]], items: Sequence[Item]) -> list[Array]:
    """The sums of the tasks' arrays, added in order and never all held at once."""
    totals: list[Array] = []
    for group in spans(len(items), 16 * workers.get()):
        for parts in spread(task, items[group]):
            totals = list(map(operator.add, totals, parts)) if totals else parts
    return totals


def _over_tiles(
    variable: Binned, visit: Callable[[slice, slice], list[Array]], label: str | None = None
) -> list[Array]:
    """The sums of `visit` over the tiles on and above the diagonal, in a fixed order."""
    sides = spans(variable.n, _tile_side(variable.codes))

    def tile(rows: slice, columns: slice) -> list[Array]:
        sums = visit(rows, columns)
        advance(1)
        return sums

    def stripe(first: int) -> list[Array]:
        return summed(partial(tile, sides[first]), sides[first:])

    with progress_bar(len(sides) * (len(sides) + 1) / 2, label) as advance:
        return summed(stripe, range(len(sides)))


def tile_histograms(
    a: BothWays, b: BothWays, shape: tuple[int, int], once: bool, index: Array | None = None
) -> Array:
    """(B, K, L) sums of A[i, j] B[j, i] over a tile and, unless `once`, its mirror image.

    Each row of `index` permutes b's columns, and after them its rows. Without it, B is 1.
    """
    width = a.by_row.shape[1]
    sums = pair_histograms(a.by_row, b.by_column, index, shape, width)
    return sums if once else sums + pair_histograms(a.by_column, b.by_row, index, shape, width)


class _Tally:
    """`OwnSums` from tiles. The margins are integers, so threads may add to them in any order."""

    def __init__(self, variable: Binned) -> None:
        xp = namespace(variable.codes)
        device = device_of(variable.codes)
        self.bins = variable.bins
        self.dropped_bits = max(variable.n.bit_length() - 8, 0)  # so that n terms fit int64
        self.lock = threading.Lock()
        self.as_centre = xp.zeros((variable.n, self.bins), dtype=xp.int64, device=device)
        self.as_neighbour = xp.zeros_like(self.as_centre)

    def _add_one_way(self, tile: Array, down: Array, across: Array) -> Array:
        """Add to the margins of a tile's rows and columns, and return the histogram of squares."""
        by_row, by_column = bin_sums(tile, self.bins, self.dropped_bits)
        with self.lock:
            down += by_row
            across += by_column
        return pair_histograms(tile, tile, None, (self.bins, self.bins))

    def add(self, tile: BothWays, rows: slice, columns: slice) -> Array:
        """Returns (2, bins, bins) the tile's histograms of mirrored products and of squares."""
        centre = self.as_centre
        neighbour = self.as_neighbour
        mirrored = pair_histograms(tile.by_row, tile.by_column, None, (self.bins, self.bins))
        squares = self._add_one_way(tile.by_row, centre[rows, :], neighbour[columns, :])
        if rows != columns:  # the tile stands for its mirror image too
            mirrored *= 2
            squares += self._add_one_way(tile.by_column, neighbour[rows, :], centre[columns, :])
        return joined([mirrored, squares])

    def finish(self, histograms: Array) -> OwnSums:
        """From the sum of what `add` returned."""
        xp = namespace(histograms)
        unit = STEP * 2**self.dropped_bits
        # Replacing one at a time saves a copy.
        self.as_centre = xp.astype(self.as_centre, xp.float64) * unit
        self.as_neighbour = xp.astype(self.as_neighbour, xp.float64) * unit
        mirrored = histograms[0, ...]
        by_larger_bin = xp.sum(xp.tril(mirrored) + xp.tril(mirrored.T, k=-1), axis=1)
        totals = xp.sum(self.as_centre, axis=0)
        squares = diagonal(histograms[1, ...])
        return OwnSums(totals, by_larger_bin, squares, self.as_centre, self.as_neighbour)


def own_sums(variable: Binned) -> OwnSums:
    tally = _Tally(variable)

    def visit(rows: slice, columns: slice) -> list[Array]:
        return [tally.add(variable.both_ways(rows, columns), rows, columns)]

    return tally.finish(*_over_tiles(variable, visit))


def cross_sums(x: Binned, ys: list[Binned]) -> Array:
    """(len(ys), K, L) the histogram of x with each y."""

    def visit(rows: slice, columns: slice) -> list[Array]:
        a = x.both_ways(rows, columns)

        def with_one(y: Binned) -> Array:
            b = y.both_ways(rows, columns)
            return tile_histograms(a, b, (x.bins, y.bins), rows == columns)

        return [joined(spread(with_one, ys))]

    return _over_tiles(x, visit)[0]


def all_sums(x: Binned, y: Binned, label: str | None = None) -> tuple[Array, OwnSums, OwnSums]:
    """The (K, L) histogram and each variable's `OwnSums`, in one pass."""
    x_tally = _Tally(x)
    y_tally = _Tally(y)

    def visit(rows: slice, columns: slice) -> list[Array]:
        a = x.both_ways(rows, columns)
        b = y.both_ways(rows, columns)
        histogram = tile_histograms(a, b, (x.bins, y.bins), rows == columns)[0, ...]
        return [histogram, x_tally.add(a, rows, columns), y_tally.add(b, rows, columns)]

    histogram, x_own, y_own = _over_tiles(x, visit, label)
    return histogram, x_tally.finish(x_own), y_tally.finish(y_own)

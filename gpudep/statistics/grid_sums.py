"""The passes over all pairs behind MGC on a grid, a tile at a time."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from gpudep.primitives.binned import STEP, bin_sums, pair_histograms, unpacked
from gpudep.primitives.regions import Scales
from gpudep.runtime.arrays import (
    Array,
    beside,
    device_of,
    diagonal,
    namespace,
    on_cuda,
    sum_by_bin,
)
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.progress import progress_bar
from gpudep.runtime.threads import Item, spans, spread, workers
from gpudep.statistics.local_correlations import scales_from
from gpudep.statistics.scale_grid import Binned, zero_diagonal

HOST_TILE, CUDA_TILE = 456, 8192
TILE_BYTES_PER_PAIR = 96
TABLE_SHARE = 4  # a variable with this many samples to a value is summed value by value
MOST_TABLE_VALUES = 1024


@dataclass(frozen=True)
class OwnSums:
    """Sums of one variable's centred matrix A[centre, neighbour], in units of its `size`.

    Each is over one bin of ranks, and permutation changes none.
    """

    totals: Array  # (bins,)
    mirrored: Array  # (bins,) of A[i, j] * A[j, i], by the larger of their bins
    squares: Array  # (bins,)
    margins: tuple[Array, Array]  # (samples or values, bins) of each as centre, and as neighbour
    codes: Array | None = None  # each sample's row of the margins, if those are by value

    def margins_of(self, samples: slice) -> list[Array]:
        if self.codes is None:
            return [margin[samples, :] for margin in self.margins]
        return [namespace(m).take(m, self.codes[samples], axis=0) for m in self.margins]

    def scales(self, variable: Binned) -> Scales:
        sums = namespace(self.squares).stack([self.totals, self.mirrored])
        return scales_from(sums, variable.n, beside(variable.edges, sums))


def tile_side(like: Array) -> int:
    if not on_cuda(like):
        return HOST_TILE
    return max(min(CUDA_TILE, math.isqrt(batch_bytes(like) // TILE_BYTES_PER_PAIR)), HOST_TILE)


def summed(task: Callable[[Item], Array], items: Sequence[Item]) -> Array:
    """The sum of the tasks' arrays, added in order and never all held at once."""
    groups = spans(len(items), 16 * workers.get())
    return sum(chain.from_iterable(spread(task, items[group]) for group in groups))


def _over_tiles(
    variable: Binned, visit: Callable[[slice, slice], Array], label: str | None = None
) -> Array:
    """The sum of `visit` over the tiles on and above the diagonal, in a fixed order."""
    cuts = spans(variable.n, tile_side(variable.codes))

    def tile(rows: slice, columns: slice) -> Array:
        sums = visit(rows, columns)
        advance(1)
        return sums

    def stripe(first: int) -> Array:
        return summed(partial(tile, cuts[first]), cuts[first:])

    with progress_bar(len(cuts) * (len(cuts) + 1) / 2, label) as advance:
        return summed(stripe, range(len(cuts)))


def both_ways(variable: Binned, rows: slice, columns: slice) -> list[Array]:
    words = variable.words(rows, columns, False, True)
    return [zero_diagonal(tile) for tile in words] if rows == columns else words


def _products(a: list[Array], b: list[Array], shape: tuple[int, int], once: bool) -> Array:
    """The histogram of A[i, j] * B[j, i] over a tile and, unless `once`, its mirror image."""
    sums = pair_histograms(a[0], b[1], None, shape)[0, ...]
    return sums if once else sums + pair_histograms(a[1], b[0], None, shape)[0, ...]


class _TileTally:
    """`OwnSums` from tiles. The margins are integers, so threads may add to them in any order."""

    def __init__(self, variable: Binned) -> None:
        xp, self.bins = namespace(variable.codes), variable.bins
        self.dropped, self.lock = max(variable.n.bit_length() - 8, 0), threading.Lock()
        shape, device = (variable.n, self.bins), device_of(variable.codes)
        self.margins = [xp.zeros(shape, dtype=xp.int64, device=device) for _ in range(2)]

    def add(self, words: list[Array], rows: slice, columns: slice) -> Array:
        """Returns the tile's share of the histograms of mirrored products and of squares."""
        shape, ways = (self.bins, self.bins), words[: 1 if rows == columns else 2]
        for way, tile in enumerate(ways):
            by_row, by_column = bin_sums(tile, self.bins, self.dropped)
            with self.lock:
                self.margins[way][rows, :] += by_row
                self.margins[1 - way][columns, :] += by_column
        mirrored = len(ways) * pair_histograms(words[0], words[1], None, shape)
        squares = sum(pair_histograms(tile, tile, None, shape) for tile in ways)
        return namespace(mirrored).concat([mirrored, squares], axis=None)

    def finish(self, histograms: Array) -> OwnSums:
        xp, margins = namespace(histograms), []
        while self.margins:
            margins.append(xp.astype(self.margins.pop(0), xp.float64))
            margins[-1] *= STEP * 2**self.dropped
        both = xp.reshape(histograms, (2, self.bins, self.bins))
        mirrored = xp.sum(xp.tril(both[0, ...]) + xp.tril(both[0, ...].T, k=-1), axis=1)
        totals, squares = xp.sum(margins[0], axis=0), diagonal(both[1, ...])
        return OwnSums(totals, mirrored, squares, (margins[0], margins[1]))


def has_few_values(variable: Binned) -> bool:
    return variable.values.n <= min(MOST_TABLE_VALUES, variable.n // TABLE_SHARE)


def sums_by_value(variable: Binned) -> OwnSums:
    xp, counts, size = namespace(variable.codes), variable.counts, variable.bins
    values, bins = unpacked(variable.each_value().matrix(False, diagonal=True))
    m, device = counts.shape[0], device_of(counts)
    others = counts - xp.eye(m, dtype=xp.float64, device=device)
    start = size * xp.arange(m, dtype=xp.int64, device=device)[:, None]

    def margin(values: Array, bins: Array) -> Array:
        return xp.reshape(sum_by_bin(start + bins, others * values, m * size), (m, size))

    weighted = counts[:, None] * others * values
    mirrored = sum_by_bin(xp.maximum(bins, bins.T), weighted * values.T, size)
    squares = sum_by_bin(bins, weighted * values, size)
    margins = margin(values, bins), margin(values.T, bins.T)
    return OwnSums(counts @ margins[0], mirrored, squares, margins, variable.codes)


def own_sums(variable: Binned, label: str | None = None) -> OwnSums:
    if has_few_values(variable):
        return sums_by_value(variable)
    tally = _TileTally(variable)

    def visit(rows: slice, columns: slice) -> Array:
        return tally.add(both_ways(variable, rows, columns), rows, columns)

    return tally.finish(_over_tiles(variable, visit, label))


def cross_sums(x: Binned, ys: list[Binned]) -> Array:
    """(len(ys), K, L) sums of A[i, j] * B[j, i] by their bins."""

    def visit(rows: slice, columns: slice) -> Array:
        a = both_ways(x, rows, columns)

        def with_one(y: Binned) -> Array:
            return _products(a, both_ways(y, rows, columns), (x.bins, y.bins), rows == columns)

        return namespace(x.codes).stack(spread(with_one, ys))

    return _over_tiles(x, visit)


def all_sums(x: Binned, y: Binned, label: str | None = None) -> tuple[Array, OwnSums, OwnSums]:
    """`cross_sums` and each variable's `own_sums`, in one pass."""
    xp, shape, variables = namespace(x.codes), (x.bins, y.bins), (x, y)
    tallies = {i: _TileTally(v) for i, v in enumerate(variables) if not has_few_values(v)}

    def visit(rows: slice, columns: slice) -> Array:
        words = [both_ways(variable, rows, columns) for variable in variables]
        own = [tally.add(words[i], rows, columns) for i, tally in tallies.items()]
        return xp.concat([_products(words[0], words[1], shape, rows == columns), *own], axis=None)

    flat, start, own = _over_tiles(x, visit, label), x.bins * y.bins, []
    for i, variable in enumerate(variables):
        stop = start + 2 * variable.bins**2 * (i in tallies)
        own.append(tallies[i].finish(flat[start:stop]) if i in tallies else own_sums(variable))
        start = stop
    return xp.reshape(flat[: x.bins * y.bins], shape), own[0], own[1]

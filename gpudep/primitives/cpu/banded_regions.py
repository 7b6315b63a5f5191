"""MGC's permutations for a map larger than the cache, in two passes that stay inside it.

The first pass goes sample by sample, gathers within one row of y, and writes each product with
its cell of the histogram in the low bits. The second goes through bands of x's ranks, adds the
products into a band of the histogram, and scans it. The low bits cost each product at most
2⁻³⁷ of itself, which averages out to about 1e-14 in a correlation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Semaphore
from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd, words
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.cpu.regions import pick_region, scan_rows, scanner, stride_of, threshold_for
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.memory import NEVER_REFUSED_BYTES, free_bytes
from gpudep.runtime.threads import spread, task_spans

CELLS = 1 << 16  # the most in a band, since a product keeps its cell in 16 bits
CACHED_CELLS, LEAST_BAND = 1 << 15, 8  # a band is taller than the least only within those cells
AHEAD = 256  # words by which prefetching leads
TINY = 1e-290  # keeps a product of 0 from borrowing from its sign when its low bits are set


@loop
def _band_starts(rank: Array, band: int, starts: Array) -> None:
    """Where in each row each band of ranks starts."""
    n = rank.shape[1]
    for j in range(n):
        s = 0
        for q in range(len(starts)):
            s = min(s + band * (q > 0), n)  # a band holds at least one neighbour per rank
            while s < n and rank[j, s] < q * band:
                s += 1
            starts[q, j] = s


@inline
def _eight(x: Any, y: Any, index: Array, layout: Any, row: int, at: int, out: Array) -> Any:
    """Eight products, which are also written with their cells."""
    (values, order, rank), (table, step, bits), (band, stride) = x, y, layout
    word = words.gather(table, row, index, order, at)
    product = words.to_floats(word >> bits) * simd.splat(step) * simd.load(values, at)
    cell = (words.load(rank, at) & (band - 1)) * stride + (word & ((1 << bits) - 1))
    nearest = (words.bits_of(product + simd.splat(TINY)) - cell + CELLS // 2) & -CELLS
    words.store(out, at, nearest + cell)
    return product


@tight_loop
def _multiply(
    x: Any, y: Any, index: Array, layout: Any, buffer: Any, stops: Array, rows: Any
) -> None:
    (products, totals), table, n, m = buffer, y[0], len(index), len(y[0])
    for j in range(rows[0], rows[1]):
        row, upcoming, total = index[j] * m, index[min(j + 1, n - 1)] * m - j * n, simd.splat(0.0)
        for at in range(j * n, j * n + min(stops[j], n - 7), 8):
            simd.prefetch(table, upcoming + at)
            simd.prefetch(x[0], at + AHEAD)
            simd.prefetch(products, at + AHEAD)
            total = total + _eight(x, y, index, layout, row, at, products)
        if stops[j] > n & -8:
            last = _eight(x, y, index, layout, row, j * n + n - 8, products)
            total = total + simd.masked(last, -256 >> (n & 7))
        for s in range(stops[j], m, 8):
            simd.prefetch(table, upcoming + j * n + s)
        totals[j] = simd.lane_sum(total)


@inline
def _add(histogram: Array, word: int) -> None:
    histogram[np.uint16(word)] += np.int64(word).view(np.float64)


@tight_loop
def _add_band(products: Array, starts: Array, stops: Array, ahead: int, histogram: Array) -> None:
    n = len(starts)
    for j in range(n):
        s, stop = j * n + starts[j], j * n + stops[j]
        while s + 8 <= stop:
            simd.prefetch(products, s + ahead)
            for t in range(8):
                _add(histogram, products[np.uint64(s + t)])
            s += 8
        simd.prefetch(products, s + ahead)
        for t in range(stop - s):
            _add(histogram, products[np.uint64(s + t)])


@loop
def _add_and_scan(
    products: Any,
    starts: Array,
    band: int,
    histogram: Array,
    total: float,
    scan: Any,
    b: int,
    out: Any,
) -> None:
    scales, ahead, seen = len(scan[0][0]), (AHEAD // band + 1) * starts.shape[1], (0, 0)
    threshold = threshold_for(scan, total, b, out)
    for q in range(len(starts) - 1):
        _add_band(products, starts[q], starts[q + 1], ahead, histogram)
        rows = (q * band, min((q + 1) * band, scales))
        seen = scan_rows(histogram, rows, threshold, seen, scan, b, out)
    pick_region(scan, seen, b, out)


@contextmanager
def _borrowed_buffer(n: int, scratch: Any) -> Iterator[tuple[Array, Array]]:
    """Fresh pages cost as much as a pass, so threads share as many buffers as memory allows."""
    if "turns" not in scratch:
        size = 8 * n * n
        room = free_bytes(scratch["starts"]) // 2 if size > NEVER_REFUSED_BYTES else 64 * size
        scratch.setdefault("turns", (Semaphore(max(1, room // size)), []))
    turns, spare = scratch["turns"]
    with turns:
        try:
            buffer = spare.pop()
        except IndexError:
            buffer = simd.aligned_zeros(n, n).view(np.int64), np.empty(n)
        yield buffer
        spare.append(buffer)


def _band_for(stride: int) -> int:
    """The rows in a band, a power of two."""
    rows = max(min(LEAST_BAND, CELLS // stride), CACHED_CELLS // stride)
    return 1 << rows.bit_length() - 1


def maxima_in_bands(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    out: Maxima,
    scratch: Any,
    known: tuple[Array, Array] | None = None,
) -> None:
    """`known` has each histogram's sum, and a row of its map that no region reaches."""
    n, scales, stride = index.shape[1], len(smoothing.x.total), stride_of(smoothing)
    band = _band_for(stride)
    if "starts" not in scratch:
        starts = np.empty((-(-scales // band) + 1, n), dtype=np.uint16)
        _band_starts(x.rank, band, starts)
        scratch["starts"] = starts

    def multiply(points: Array, stops: Array, rows: slice) -> None:
        _multiply(tuple(x), tuple(y), points, layout, buffer, stops, (rows.start, rows.stop))

    layout, scan, tasks = (band, stride), scanner(smoothing), task_spans(n, n * 5e-10)
    histogram = simd.aligned_zeros(band * stride)
    with _borrowed_buffer(n, scratch) as buffer:
        products = buffer[0].ravel()
        for b, points in enumerate(index):
            starts = scratch["starts"][: None if known is None else known[1][b] // band + 2]
            spread(partial(multiply, points, starts[-1]), tasks)
            total = buffer[1].sum() if known is None else known[0][b]
            _add_and_scan(products, starts, band, histogram, total, scan, b, tuple(out))

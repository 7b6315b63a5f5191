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

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.cpu.regions import scan_rows, scanner, stride_of, threshold_for
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.memory import NEVER_REFUSED_BYTES, free_bytes
from gpudep.runtime.threads import spread, task_spans

BAND_CELLS = 1 << 16  # half a megabyte, for the second-level cache
PRODUCTS_AHEAD = 512  # how far prefetching runs ahead of the second pass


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


@summing_loop
def _multiply(x: Any, y: Any, index: Array, layout: Any, buffer: Any, rows: Any) -> None:
    (values, order, rank), (words, step, bits), (band, stride, cell_mask) = x, y, layout
    (products, totals), n, m = buffer, len(index), len(words)
    for j in range(rows[0], rows[1]):
        row, near, levels, value = words[index[j]], order[j], rank[j], values[j]
        out, upcoming = products[j], index[min(j + 1, n - 1)] * m
        for group in range(n >> 3):
            simd.prefetch(words, upcoming + min(8 * group, m))
            simd.prefetch(values, j * n + 8 * group)
            for t in range(8):
                s = np.uint64(8 * group + t)
                out[s] = row[np.uint32(index[near[s]])]
        for t in range(n & 7):
            s = np.uint64(n - 1 - t)
            out[s] = row[np.uint32(index[near[s]])]
        total = 0.0
        for i in range(n):
            product = np.float64(np.float64(out[i] >> bits) * step * value[i])
            total += product
            cell = np.uint32(levels[i] & (band - 1)) * np.uint32(stride)
            rounded = (product.view(np.int64) + (cell_mask >> 1)) & ~cell_mask
            out[i] = rounded | (cell + (out[i] & ((1 << bits) - 1)))
        totals[j] = total


@inline
def _add(histogram: Array, word: int, cell_mask: int) -> None:
    histogram[np.uint64(word & cell_mask)] += np.int64(word & ~cell_mask).view(np.float64)


@loop
def _add_band(products: Array, starts: Array, stops: Array, layout: Any, histogram: Array) -> None:
    (band, _, cell_mask), n = layout, len(starts)
    ahead = (PRODUCTS_AHEAD // band + 1) * n
    for j in range(n):
        s, stop = j * n + starts[j], j * n + stops[j]
        while s + 8 <= stop:
            simd.prefetch(products, s + ahead)
            for t in range(8):
                _add(histogram, products[np.uint64(s + t)], cell_mask)
            s += 8
        simd.prefetch(products, s + ahead)
        for t in range(stop - s):
            _add(histogram, products[np.uint64(s + t)], cell_mask)


@loop
def _add_and_scan(
    buffer: Any, starts: Array, layout: Any, histogram: Array, scan: Any, b: int, out: Any
) -> None:
    total, band, scales = 0.0, layout[0], len(scan[0][0])
    for row_total in buffer[1]:
        total += row_total
    threshold, seen = threshold_for(scan, total), (0, 0)
    for q in range(len(starts) - 1):
        _add_band(buffer[0].reshape(-1), starts[q], starts[q + 1], layout, histogram)
        rows = (q * band, min((q + 1) * band, scales))
        seen = scan_rows(histogram, rows, threshold, seen, scan, b, out)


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
            buffer = np.empty((n, n), dtype=np.int64), np.empty(n)
        yield buffer
        spare.append(buffer)


def maxima_in_bands(
    x: Neighbours, y: Reverse, index: Array, smoothing: Smoothing, out: Maxima, scratch: Any
) -> None:
    n, scales, stride = index.shape[1], len(smoothing.x.total), stride_of(smoothing)
    band = 1 << (BAND_CELLS // stride).bit_length() - 1
    layout = (band, stride, (1 << (band * stride - 1).bit_length()) - 1)
    if "starts" not in scratch:
        starts = np.empty((-(-scales // band) + 1, n), dtype=np.uint16)
        _band_starts(x.rank, band, starts)
        scratch["starts"] = starts

    def multiply(points: Array, buffer: Any, rows: slice) -> None:
        _multiply(tuple(x), tuple(y), points, layout, buffer, (rows.start, rows.stop))

    scan, tasks = scanner(smoothing), task_spans(n, n * 1e-9)
    histogram = simd.aligned_zeros(band * stride)
    with _borrowed_buffer(n, scratch) as buffer:
        for b, points in enumerate(index):
            spread(partial(multiply, points, buffer), tasks)
            _add_and_scan(buffer, scratch["starts"], layout, histogram, scan, b, tuple(out))

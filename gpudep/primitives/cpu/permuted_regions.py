"""MGC's permutations in two passes, so that every random access stays in cache.

The first pass goes sample by sample, gathers within one row of y, and writes each product with
its cell of the histogram in the low bits. The second goes through bands of x's ranks, adds the
products into a band of the histogram, and scans it. The low bits cost each product at most
2⁻³⁷ of itself, which averages out to about 1e-14 in a correlation.
"""

import threading
from functools import partial
from typing import Any

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop, summing_loop
from gpudep.primitives.cpu.regions import outputs, scan_rows, scanner, stride_of, threshold_for
from gpudep.primitives.cpu.sampled_rows import SampledRows
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.threads import spans, spread, task_spans

BAND_CELLS = 1 << 16  # half a megabyte, for the second-level cache
BUFFERED_PAIRS = 1 << 17  # small samples share a buffer among permutations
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
    (products, totals), n, m = buffer, index.shape[1], len(words)
    for b in range(len(index)):
        points = index[b]
        for j in range(rows[0], rows[1]):
            row, near, levels, value = words[points[j]], order[j], rank[j], values[j]
            out, upcoming = products[b, j], points[min(j + 1, n - 1)] * m
            for group in range(n >> 3):
                simd.prefetch(words, upcoming + min(8 * group, m))
                simd.prefetch(values, j * n + 8 * group)
                for t in range(8):
                    s = np.uint64(8 * group + t)
                    out[s] = row[np.uint32(points[near[s]])]
            for t in range(n & 7):
                s = np.uint64(n - 1 - t)
                out[s] = row[np.uint32(points[near[s]])]
            total = 0.0
            for i in range(n):
                product = np.float64(np.float64(out[i] >> bits) * step * value[i])
                total += product
                cell = np.uint32(levels[i] & (band - 1)) * np.uint32(stride)
                rounded = (product.view(np.int64) + (cell_mask >> 1)) & ~cell_mask
                out[i] = rounded | (cell + (out[i] & ((1 << bits) - 1)))
            totals[b, j] = total


@inline
def _add(histogram: Array, word: int, cell_mask: int) -> None:
    histogram[np.uint64(word & cell_mask)] += np.int64(word & ~cell_mask).view(np.float64)


@loop
def _add_and_scan(
    buffer: Any, starts: Array, layout: Any, histogram: Array, scan: Any, done: Any, out: Any
) -> None:
    (products, totals), (band, _, cell_mask), (first, count) = buffer, layout, done
    n, scales, flat = products.shape[1], len(scan[0][0]), products.reshape(-1)
    ahead = (PRODUCTS_AHEAD // band + 1) * n
    for b in range(count):
        total = 0.0
        for j in range(n):
            total += totals[b, j]
        threshold, seen = threshold_for(scan, total), (0, 0)
        for q in range(len(starts) - 1):
            for j in range(n):
                s, stop = (b * n + j) * n + starts[q, j], (b * n + j) * n + starts[q + 1, j]
                while s + 8 <= stop:
                    simd.prefetch(flat, s + ahead)
                    for t in range(8):
                        _add(histogram, flat[np.uint64(s + t)], cell_mask)
                    s += 8
                simd.prefetch(flat, s + ahead)
                for t in range(stop - s):
                    _add(histogram, flat[np.uint64(s + t)], cell_mask)
            rows = (q * band, min((q + 1) * band, scales))
            seen = scan_rows(histogram, rows, threshold, seen, scan, first + b, out)


def _every_row(
    x: Neighbours, y: Reverse, index: Array, smoothing: Smoothing, keep_maps: bool, scratch: Any
) -> Maxima:
    (count, n), scales, stride = index.shape, len(smoothing.x.total), stride_of(smoothing)
    band = 1 << min((BAND_CELLS // stride).bit_length() - 1, (scales - 1).bit_length())
    layout = (band, stride, (1 << (band * stride - 1).bit_length()) - 1)
    if "starts" not in scratch:
        starts = np.empty((-(-scales // band) + 1, n), dtype=np.uint16)
        _band_starts(x.rank, band, starts)
        scratch["starts"] = starts

    # Fresh pages cost as much as a pass, so threads hand their buffers on.
    spare, together = scratch.setdefault("buffers", []), max(1, BUFFERED_PAIRS // n**2)
    try:
        buffer, histogram = spare.pop()
    except IndexError:
        buffer = np.empty((together, n, n), dtype=np.int64), np.empty((together, n))
        histogram = simd.aligned_zeros(band * stride)

    def multiply(part: Array, rows: slice) -> None:
        _multiply(tuple(x), tuple(y), part, layout, buffer, (rows.start, rows.stop))

    out, scan, tasks = (
        outputs(count, smoothing, keep_maps),
        scanner(smoothing),
        task_spans(n, n * 1e-9),
    )
    for batch in spans(count, together):
        spread(partial(multiply, index[batch]), tasks)
        done = (batch.start, batch.stop - batch.start)
        _add_and_scan(buffer, scratch["starts"], layout, histogram, scan, done, tuple(out))
    spare.append((buffer, histogram))
    return out


def permuted_maxima(
    x: Neighbours,
    y: Reverse,
    index: Array,
    smoothing: Smoothing,
    keep_maps: bool,
    scratch: dict[str, Any],
) -> Maxima:
    index = np.ascontiguousarray(index)
    first_call = scratch.setdefault("first call", (y, index[0], smoothing))
    if keep_maps:
        return _every_row(x, y, index, smoothing, True, scratch)
    with scratch.setdefault("lock", threading.Lock()):
        if "sampled" not in scratch:
            scratch["sampled"] = SampledRows.if_useful(x, *first_call)
    if scratch["sampled"] is None:
        return _every_row(x, y, index, smoothing, False, scratch)
    out, undecided = scratch["sampled"].without_region(y, index, smoothing)
    if undecided.any():
        rest = _every_row(x, y, index[undecided], smoothing, False, scratch)
        out.statistic[undecided], out.cell[undecided] = rest.statistic, rest.cell
    return out

"""The map a row at a time: cumulate, compare, and join runs above the threshold into regions."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, loop
from gpudep.primitives.regions import MARGIN, Maxima, Smoothing
from gpudep.runtime.arrays import Array

# The columns of the table of runs. A region's totals are kept in its first run, the root.
PARENT, START, STOP, AREA, CELL = range(5)
# The rows of the lines in work, each one row of the map long.
TOTAL, WEIGHT, SUMS, LOCAL = range(4)


def stride_of(smoothing: Smoothing) -> int:
    """A row's length, in whole vectors."""
    return -(-len(smoothing.y.total) // simd.LANES) * simd.LANES


def scanner(smoothing: Smoothing) -> tuple[Any, ...]:
    """What `scan_rows` reads, and its working memory. Only the runs that occur touch theirs."""
    x, y, floor, least_area = smoothing
    lines = simd.aligned_zeros(4, stride_of(smoothing))
    lines[TOTAL, : len(y.total)] = y.total
    lines[WEIGHT, : len(y.total)] = y.weight
    most_runs = len(x.total) * (len(y.total) + 1) // 2
    above = np.zeros(lines.shape[1] // 64 + 1, dtype=np.uint64)
    runs = np.empty((most_runs, 5), dtype=np.int64)
    peaks = np.empty(most_runs)
    return tuple(x), y.edges, float(floor), int(least_area), lines, above, runs, peaks


def outputs(count: int, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    shape = (count * keep_maps, len(smoothing.x.total), len(smoothing.y.total))
    return Maxima(np.empty(count), np.empty(count, dtype=np.int64), np.empty(shape))


@inline
def _root(runs: Array, run: int) -> int:
    while runs[run, PARENT] != run:
        runs[run, PARENT] = runs[runs[run, PARENT], PARENT]
        run = runs[run, PARENT]
    return run


@inline
def _join(runs: Array, peaks: Array, a: int, b: int) -> None:
    a = _root(runs, a)
    b = _root(runs, b)
    a, b = min(a, b), max(a, b)
    if a != b:
        runs[b, PARENT] = a
        runs[a, AREA] += runs[b, AREA]
        if peaks[b] > peaks[a] or (peaks[b] == peaks[a] and runs[b, CELL] > runs[a, CELL]):
            peaks[a] = peaks[b]
            runs[a, CELL] = runs[b, CELL]


@inline
def threshold_for(scan: Any, total: float, b: int, out: Any) -> float:
    """The threshold of map b, whose histogram sums to `total`. Its MGC starts as the global one."""
    (x_total, x_weight, _), y_edges, floor, _, lines, _, _, _ = scan
    last = len(y_edges) - 2
    overall = (total - x_total[-1] * lines[TOTAL, last]) * x_weight[-1] * lines[WEIGHT, last]
    out[0][b] = min(overall, 1.0)
    out[1][b] = len(x_total) * (last + 1) - 1
    return max(floor, min(overall, 1.0)) + MARGIN


@inline
def pick_region(scan: Any, seen: Any, b: int, out: Any) -> None:
    """Make map b's MGC that of the largest region among the rows scanned, if it is large enough."""
    _, _, _, least_area, _, _, runs, peaks = scan
    largest = least_area - 1
    for run in range(seen[1]):
        if runs[run, PARENT] == run and runs[run, AREA] > largest:
            largest = runs[run, AREA]
            out[0][b] = peaks[run]
            out[1][b] = runs[run, CELL]


@inline
def rows_with_runs(scan: Any, seen: Any) -> int:
    """The number of rows up to the last one that had a cell above the threshold."""
    _, y_edges, _, _, _, _, runs, _ = scan
    return runs[seen[1] - 1, CELL] // (len(y_edges) - 1) + 1 if seen[1] else 0


@loop
def scan_rows(
    histogram: Array, rows: Any, threshold: float, seen: Any, scan: Any, b: int, out: Any
) -> tuple[int, int]:
    """Consume `rows` of histogram b from the start of a flat buffer, leaving zeros.

    `seen` is the range of the last row's runs, and is returned for the next call.
    """
    (x_total, x_weight, x_edges), y_edges, _, _, lines, above, runs, peaks = scan
    statistic, _, maps = out
    length = len(y_edges) - 1
    stride = lines.shape[1]
    earlier, count = seen
    flags = above.view(np.uint8)
    zero = simd.splat(0.0)
    limit = simd.splat(threshold if threshold < 1 else np.inf)
    if rows[0] == 0:
        for l in range(stride):
            lines[SUMS, l] = 0
    for k in range(rows[0], rows[1]):
        carry = zero
        total = simd.splat(x_total[k])
        weight = simd.splat(x_weight[k])
        row = (k - rows[0]) * stride
        largest = zero
        for v in range(stride >> 3):
            l = 8 * v
            running = simd.running_sum(simd.load(histogram, row + l))
            simd.store(histogram, row + l, zero)
            sums = simd.load(lines, SUMS * stride + l) + (running + carry)
            carry = carry + simd.last_lane(running)
            simd.store(lines, SUMS * stride + l, sums)
            covariance = sums - total * simd.load(lines, TOTAL * stride + l)
            local = covariance * (weight * simd.load(lines, WEIGHT * stride + l))
            simd.store(lines, LOCAL * stride + l, local)
            largest = simd.maximum(local, largest)
        any_above = simd.greater_bits(largest, limit)
        for v in range(stride >> 3 if any_above else 0):
            flags[v] = simd.greater_bits(simd.load(lines, LOCAL * stride + 8 * v), limit)
        if len(maps):
            for l in range(length):
                maps[b, k, l] = min(lines[LOCAL, l], 1.0)

        first = count
        start = -1
        inside = np.uint64(0)
        for word in range(len(above) if any_above else 0):
            changes = above[word] ^ ((above[word] << np.uint64(1)) | inside)
            inside = above[word] >> np.uint64(63)
            while changes:
                l = 64 * word + int(np.int64(trailing_zeros(changes)))
                changes &= changes - np.uint64(1)
                if start < 0:
                    start = l
                    continue
                peak = -np.inf
                at = start
                for i in range(start, l):
                    if min(lines[LOCAL, np.uint64(i)], 1.0) >= peak:
                        peak = min(lines[LOCAL, np.uint64(i)], 1.0)
                        at = i
                runs[count, PARENT] = count
                runs[count, START] = start
                runs[count, STOP] = l
                runs[count, AREA] = (x_edges[k + 1] - x_edges[k]) * (y_edges[l] - y_edges[start])
                peaks[count] = peak
                runs[count, CELL] = k * length + at
                while earlier < first and runs[earlier, START] < l:
                    if runs[earlier, STOP] > start:
                        _join(runs, peaks, earlier, count)
                    if runs[earlier, STOP] > l:
                        break
                    earlier += 1
                count = count + 1
                start = -1
        earlier = first

    if len(maps) and rows[1] == len(x_total):  # the sum has less rounding than the histogram
        maps[b, rows[1] - 1, length - 1] = statistic[b]
    return earlier, count


@inline
def scan_map(histogram: Array, total: float, scan: Any, b: int, out: Any) -> None:
    """Consume a whole histogram that sums to `total`, and write its MGC."""
    threshold = threshold_for(scan, total, b, out)
    rows = 0, len(scan[0][0])
    pick_region(scan, scan_rows(histogram, rows, threshold, (0, 0), scan, b, out), b, out)


@loop
def _scan_all(histograms: Array, totals: Array, scan: Any, out: Any) -> None:
    rows = histograms.shape[1]
    stride = scan[4].shape[1]
    padded = np.zeros(rows * stride)
    for b in range(len(totals)):
        for k in range(rows):
            for l in range(histograms.shape[2]):
                padded[np.uint64(k * stride + l)] = histograms[b, k, l]
        scan_map(padded, totals[b], scan, b, out)


def smoothed_maxima(histograms: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    out = outputs(len(histograms), smoothing, keep_maps)
    histograms = np.ascontiguousarray(histograms)
    _scan_all(histograms, histograms.sum(axis=(1, 2)), scanner(smoothing), tuple(out))
    return out

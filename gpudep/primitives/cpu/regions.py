"""The map a row at a time: cumulate, compare, and join runs above the threshold into regions.

A *run* is a stretch of one row above the threshold. Runs that touch are joined by union-find.
"""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.simd import LANES
from gpudep.primitives.regions import MARGIN, Maxima, Scales, Smoothing
from gpudep.runtime.arrays import Array

# A region's area, its peak and the peak's cell are kept in its first run, the root.
RUN = np.dtype(
    [(name, np.int64) for name in ("row", "start", "stop", "parent", "area", "cell")]
    + [("peak", np.float64)]
)


class Scan(NamedTuple):
    """A `Smoothing` with one thread's working memory. Rows are padded with zeros to `stride`."""

    x: Scales
    y: Scales
    floor: float
    least_area: int
    unit: float  # what 1 in the histogram stands for
    sums: Array  # (stride,) the histogram, cumulated along both axes up to the present row
    local: Array  # (stride + 8,) that row's local correlations, and zeros that end any run
    runs: Array  # of `RUN`. Only those that occur touch their memory

    @classmethod
    def of(cls, smoothing: Smoothing, unit: float = 1.0) -> "Scan":
        rows, columns = smoothing.shape
        stride = stride_of(smoothing)
        total, weight, sums, local = simd.aligned_zeros(4, stride + LANES)
        total[:columns] = smoothing.y.total
        weight[:columns] = smoothing.y.weight
        return cls(
            smoothing.x,
            Scales(total, weight, smoothing.y.edges),
            float(smoothing.floor),
            int(smoothing.least_area),
            unit,
            sums[:stride],
            local,
            runs=np.empty(rows * (columns + 1) // 2, dtype=RUN),
        )


def stride_of(smoothing: Smoothing) -> int:
    """A row's length, in whole vectors."""
    return -(-len(smoothing.y.total) // LANES) * LANES


def empty_maxima(count: int, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    maps = np.empty((count * keep_maps, *smoothing.shape))
    return Maxima(np.empty(count), np.empty(count, dtype=np.int64), maps)


@inline
def _root(runs: Array, run: int) -> int:
    while runs[run].parent != run:
        runs[run].parent = runs[runs[run].parent].parent
        run = runs[run].parent
    return run


@inline
def _join(runs: Array, one: int, other: int) -> None:
    one = _root(runs, one)
    other = _root(runs, other)
    if one == other:
        return
    root = runs[min(one, other)]
    joined = runs[max(one, other)]
    joined.parent = root.parent
    root.area += joined.area
    if joined.peak > root.peak or (joined.peak == root.peak and joined.cell > root.cell):
        root.peak = joined.peak
        root.cell = joined.cell


@inline
def global_correlation(total: float, scan: Scan) -> float:
    """From the sum of all products, which has less rounding than the cumulated histogram."""
    last = len(scan.y.edges) - 2
    covariance = total - scan.x.total[-1] * scan.y.total[last]
    correlation: float = covariance * scan.x.weight[-1] * scan.y.weight[last]
    return min(correlation, 1.0)


@inline
def threshold_of(overall: float, scan: Scan) -> float:
    return max(scan.floor, overall) + MARGIN


@inline
def correlate_row(histogram: Array, at: int, k: int, threshold: float, scan: Scan) -> bool:
    """Consume row k, which starts `at`, into `scan.local`. Returns whether any cell is above."""
    if k == 0:
        for l in range(len(scan.sums)):
            scan.sums[l] = 0
    zero = simd.splat(0.0)
    x_total = simd.splat(scan.x.total[k])
    x_weight = simd.splat(scan.x.weight[k])
    carry = zero
    largest = zero
    for l in range(0, len(scan.sums), LANES):
        running = simd.running_sum(simd.load(histogram, at + l))
        simd.store(histogram, at + l, zero)
        sums = simd.load(scan.sums, l) + (running + carry)
        simd.store(scan.sums, l, sums)
        carry = carry + simd.last_lane(running)
        covariance = sums * simd.splat(scan.unit) - x_total * simd.load(scan.y.total, l)
        local = covariance * (x_weight * simd.load(scan.y.weight, l))
        local = simd.minimum(local, simd.splat(1.0))
        simd.store(scan.local, l, local)
        largest = simd.maximum(local, largest)
    return bool(simd.greater_bits(largest, simd.splat(threshold)))


@inline
def _add_runs(k: int, threshold: float, count: int, scan: Scan) -> int:
    """Put row k's runs after the first `count`, and return their new number."""
    runs = scan.runs
    local = scan.local
    columns = len(scan.y.edges) - 1
    above = count  # the first run of the row above that may still touch one of this row
    while above > 0 and runs[above - 1].row == k - 1:
        above -= 1
    first = count
    l = 0
    while l < columns:
        if not simd.greater_bits(simd.load(local, l), simd.splat(threshold)):
            l += LANES
            continue
        while local[np.uint64(l)] <= threshold:
            l += 1
        start = l
        peak = threshold
        peak_at = l
        while local[np.uint64(l)] > threshold:
            if local[np.uint64(l)] >= peak:
                peak = local[np.uint64(l)]
                peak_at = l
            l += 1
        run = runs[count]
        run.row = k
        run.start = start
        run.stop = l
        run.parent = count
        run.area = (scan.x.edges[k + 1] - scan.x.edges[k]) * (scan.y.edges[l] - scan.y.edges[start])
        run.peak = peak
        run.cell = k * columns + peak_at
        while above < first and runs[above].start < l:
            if runs[above].stop > start:
                _join(runs, above, count)
            if runs[above].stop > l:
                break
            above += 1
        count += 1
    return count


@tight_loop
def scan_rows(
    histogram: Array, rows: range, overall: float, count: int, scan: Scan, b: int, maps: Array
) -> int:
    """Consume some rows of map b from the start of a flat histogram, leaving zeros.

    `count` runs were found in the rows before. Returns the count for the next call.
    """
    threshold = threshold_of(overall, scan)
    at = 0
    for k in rows:
        if correlate_row(histogram, at, k, threshold, scan):
            count = _add_runs(k, threshold, count, scan)
        if len(maps):
            for l in range(maps.shape[2]):
                maps[b, k, l] = scan.local[l]
        at += len(scan.sums)
    return count


@inline
def pick_region(overall: float, count: int, scan: Scan, b: int, out: Maxima) -> None:
    """Write map b's MGC, from the `count` runs that it has."""
    out.statistic[b] = overall
    out.cell[b] = out.maps.shape[1] * out.maps.shape[2] - 1
    if len(out.maps):
        out.maps[b, -1, -1] = overall
    largest_area = scan.least_area - 1
    for number in range(count):
        run = scan.runs[number]
        if run.parent == number and run.area > largest_area:
            largest_area = run.area
            out.statistic[b] = run.peak
            out.cell[b] = run.cell


@inline
def scan_map(histogram: Array, overall: float, scan: Scan, b: int, out: Maxima) -> None:
    """Consume a whole histogram, and write its MGC."""
    count = scan_rows(histogram, range(len(scan.x.total)), overall, 0, scan, b, out.maps)
    pick_region(overall, count, scan, b, out)


@tight_loop
def _scan_all(histograms: Array, totals: Array, padded: Array, scan: Scan, out: Maxima) -> None:
    count, rows, columns = histograms.shape
    for b in range(count):
        for k in range(rows):
            for l in range(columns):
                padded[np.uint64(k * len(scan.sums) + l)] = histograms[b, k, l]
        scan_map(padded, global_correlation(totals[b], scan), scan, b, out)


def smoothed_maxima(histograms: Array, smoothing: Smoothing, keep_maps: bool) -> Maxima:
    out = empty_maxima(len(histograms), smoothing, keep_maps)
    histograms = np.ascontiguousarray(histograms)
    padded = np.zeros(histograms.shape[1] * stride_of(smoothing))
    _scan_all(histograms, histograms.sum(axis=(1, 2)), padded, Scan.of(smoothing), out)
    return out

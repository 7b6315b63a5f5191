"""The loops of `pair_histograms`.

Products are worked out a vector at a time. Only the histogram's update goes pair by pair. It runs
eight vectors behind, since it would otherwise wait for each of them.

A *panel* is eight rows of a matrix, transposed, so that one vector holds a column. Permuting the
columns then costs one load for eight pairs.
"""

from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.binned import BITS, MOST_BINS
from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, tight_loop
from gpudep.primitives.cpu.simd import LANES
from gpudep.runtime.arrays import Array

MASK = MOST_BINS - 1
RING = 2 * LANES * LANES
AHEAD = 64  # entries by which prefetching leads in each row


class Queue(NamedTuple):
    """A ring of the products that wait to be added to a histogram."""

    products: Array  # (RING,)
    cells: Array  # (RING,) where they go
    y_bins: int

    @classmethod
    def empty(cls, y_bins: int) -> "Queue":
        return cls(simd.aligned_zeros(RING), simd.aligned_zeros(RING).view(np.int64), y_bins)


@inline
def _add(step: int, queue: Queue, histogram: Array) -> None:
    """Add the products of eight steps ago."""
    at = LANES * (step - LANES) & (RING - 1)
    for lane in range(LANES):
        place = np.uint64(at + lane)
        histogram[np.uint64(queue.cells[place])] += queue.products[place]


@inline
def _multiply(a: Any, b: Any, step: int, queue: Queue, histogram: Array) -> None:
    """Queue the products of two vectors of packed entries, and add earlier ones."""
    at = LANES * step & (RING - 1)
    products = simd_integers.to_floats(a >> BITS) * simd_integers.to_floats(b >> BITS)
    simd.store(queue.products, at, products)
    simd_integers.store(queue.cells, at, (a & MASK) * queue.y_bins + (b & MASK))
    _add(step, queue, histogram)


@inline
def _drain(steps: int, queue: Queue, histogram: Array) -> None:
    for step in range(steps, steps + LANES):
        _add(step, queue, histogram)
    for place in range(RING):
        queue.products[place] = 0


@tight_loop
def add_aligned(a: Array, b: Array, queue: Queue, histogram: Array) -> None:
    """`a[i]` meets `b[i]`."""
    steps = len(a) // LANES
    for step in range(steps):
        at = LANES * step
        _multiply(simd_integers.load(a, at), simd_integers.load(b, at), step, queue, histogram)
    _drain(steps, queue, histogram)
    for i in range(LANES * steps, len(a)):
        cell = (a[i] & MASK) * queue.y_bins + (b[i] & MASK)
        histogram[cell] += float(a[i] >> BITS) * float(b[i] >> BITS)


class _Pairing(NamedTuple):
    """Under each of B permutations, what a's n columns and its rows meet among b's m columns."""

    rows: Array  # (B, a's rows) b's row
    columns: Array  # (B, n) a's columns, sorted by the column of b that they meet
    lanes: Array  # (B, n) that column's place among eight
    ends: Array  # (B, m + 1) how many of a's columns meet one of b's up to each


@tight_loop
def _sort_columns(index: Array, pairing: _Pairing) -> None:
    """A counting sort."""
    n = pairing.columns.shape[1]
    for t in range(len(index)):
        ends = pairing.ends[t]
        for j in range(n):
            ends[np.uint32(index[t, j] + 1)] += 1
        for partner in range(1, len(ends)):
            ends[partner] += ends[partner - 1]
        for j in range(n):
            partner = np.uint32(index[t, j])
            pairing.columns[t, ends[partner]] = j
            pairing.lanes[t, ends[partner]] = partner % LANES
            ends[partner] += 1


class _Panels(NamedTuple):
    a: Array  # (8 n,)
    b: Array  # (64,) eight columns at a time
    row_starts: Array  # (16,) where a panel's rows start in their matrix, and the next panel's


@inline
def _transpose(matrix: Array, row_starts: Array, first: int, out: Array, at: int) -> None:
    """Eight columns of a panel, from `first` on, or as many as there are."""
    width = matrix.shape[1] - first
    if width >= LANES:
        simd_integers.transpose(matrix, first, row_starts, out, at)
        return
    for place in range(LANES * width):
        out[at + place] = matrix.flat[row_starts[place % LANES] + first + place // LANES]


@inline
def _fill_panel(a: Array, top: int, panels: _Panels) -> None:
    height, n = a.shape
    for lane in range(LANES):
        panels.row_starts[lane] = min(top + lane, height - 1) * n
    for first in range(0, n, LANES):
        _transpose(a, panels.row_starts, first, panels.a, LANES * first)
    for lane in range(height - top, LANES):  # rows past the last add nothing
        for column in range(n):
            panels.a[LANES * column + lane] = 0


@tight_loop
def _add_panel(
    b: Array, t: int, pairing: _Pairing, panels: _Panels, queue: Queue, histogram: Array
) -> None:
    """b's rows are read once from end to end, and a's panel, which is in cache, out of order."""
    m = b.shape[1]
    columns = pairing.columns[t]
    lanes = pairing.lanes[t]
    start = 0
    for first in range(0, m, LANES):
        _transpose(b, panels.row_starts, first, panels.b, 0)
        wraps = first + AHEAD >= m  # into the rows of the next call
        for lane in range(LANES):
            simd.prefetch(b, panels.row_starts[LANES * wraps + lane] + first + AHEAD - m * wraps)
        stop = np.int64(pairing.ends[t, np.uint64(min(first + LANES, m) - 1)])
        for step in range(start, stop):
            a_entries = simd_integers.load(panels.a, LANES * columns[np.uint64(step)])
            b_entries = simd_integers.load(panels.b, LANES * lanes[np.uint64(step)])
            _multiply(a_entries, b_entries, step, queue, histogram)
        start = stop
    _drain(start, queue, histogram)


@tight_loop
def _add_panels(
    a: Array, b: Array, pairing: _Pairing, panels: _Panels, queue: Queue, histograms: Array
) -> None:
    count = len(histograms)
    for top in range(0, len(a), LANES):
        _fill_panel(a, top, panels)
        for t in range(count):
            for lane in range(LANES):
                row = min(top + lane, len(a) - 1)
                panels.row_starts[lane] = pairing.rows[t, row] * b.shape[1]
                panels.row_starts[LANES + lane] = pairing.rows[(t + 1) % count, row] * b.shape[1]
            _add_panel(b, t, pairing, panels, queue, histograms[t])


def add_permuted(
    a: Array, b: Array, index: Array, top: int, queue: Queue, histograms: Array
) -> None:
    """`a[i, j]` meets `b[index[t, top + i], index[t, j]]` in histogram t."""
    height, n = a.shape
    pairing = _Pairing(
        rows=np.ascontiguousarray(index[:, top : top + height]),
        columns=np.empty((len(index), n), dtype=np.uint32),
        lanes=np.empty((len(index), n), dtype=np.uint8),
        ends=np.zeros((len(index), b.shape[1] + 1), dtype=np.uint32),
    )
    _sort_columns(index, pairing)
    panels = _Panels(
        a=simd.aligned_zeros(LANES * n).view(np.int64),
        b=simd.aligned_zeros(LANES * LANES).view(np.int64),
        row_starts=np.empty(2 * LANES, dtype=np.int64),
    )
    _add_panels(a, b, pairing, panels, queue, histograms)

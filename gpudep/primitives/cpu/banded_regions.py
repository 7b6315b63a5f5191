"""MGC's permutations for a map larger than the cache, in two passes that stay inside it.

The first pass goes sample by sample, gathers within one row of y, and files each eight products
under their band of x's ranks, with their cells of the histogram in the low bits. The second adds up
a band and scans it. The low bits cost a product at most 2⁻³⁷ of itself up to n = 4,096, which
averages out to about 1e-14 in a correlation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from threading import Semaphore
from typing import Any, NamedTuple

import numpy as np

from gpudep.primitives.cpu import simd, simd_integers
from gpudep.primitives.cpu.compiler import inline, loop, tight_loop
from gpudep.primitives.cpu.regions import pick_region, scan_rows, scanner, stride_of, threshold_for
from gpudep.primitives.cpu.simd import LANES
from gpudep.primitives.neighbours import Neighbours, Reverse
from gpudep.primitives.regions import Maxima, Smoothing
from gpudep.runtime.arrays import Array
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import NEVER_REFUSED_BYTES, free_bytes
from gpudep.runtime.threads import spread

CACHED_CELLS = 1 << 12  # a band has more than eight rows only within these
AHEAD = 768  # entries by which prefetching leads
TINY = 1e-290  # keeps a product of 0 from borrowing from its sign when its low bits are set


class Bands(NamedTuple):
    """Where each vector of eight neighbours is filed: under the band of the first one's rank."""

    slots: Array  # (n, vectors) uint32
    ends: Array  # (bands, 2) each band's first slot, and the one after its last
    height: int  # a power of two
    ring: int  # the histogram's rows: two bands, if ties let a vector reach into the next

    @classmethod
    def of(cls, rank: Array, scales: int, stride: int) -> "Bands":
        shift = max(CACHED_CELLS // stride, LANES).bit_length() - 1
        n = len(rank)
        slots = np.empty((n, -(-n // LANES)), dtype=np.uint32)
        ends = np.zeros((((scales - 1) >> shift) + 1, 2), dtype=np.int64)
        return cls(slots, ends, 1 << shift, 1 << shift + _file(rank, shift, slots, ends))


@tight_loop
def _file(rank: Array, shift: int, slots: Array, ends: Array) -> bool:
    """Fill `slots` and `ends`, and say whether any vector spans two bands."""
    n = len(rank)
    spans = False
    start = 0
    for j in range(n):
        for s in range(0, n, LANES):
            ends[rank[j, s] >> shift, 1] += 1
            spans |= rank[j, s] >> shift != rank[j, min(s + LANES, n) - 1] >> shift
    for q in range(len(ends)):
        size = ends[q, 1]
        ends[q, 0] = start
        ends[q, 1] = start
        start += size | 1  # bands a power of two apart would compete for the same cache sets
    for j in range(n):
        for v in range(slots.shape[1]):
            q = rank[j, LANES * v] >> shift
            slots[j, v] = ends[q, 1]
            ends[q, 1] += 1
    return spans


@inline
def _eight(x: Any, y: Any, index: Array, layout: Any, row: int, at: int) -> Any:
    """Eight products, and their cells."""
    values, order, rank = x
    table, step, bits = y
    ring, stride, _ = layout
    entry = simd_integers.gather(table, row, index, order, at)
    products = simd_integers.to_floats(entry >> bits) * simd.splat(step) * simd.load(values, at)
    return products, (simd_integers.load(rank, at) & (ring - 1)) * stride + (
        entry & ((1 << bits) - 1)
    )


@inline
def _put(products: Any, cells: Any, mask: int, out: Array, slot: int) -> None:
    """Store the nearest floats that have their cells in the low bits."""
    nearest = (simd_integers.bits_of(products + simd.splat(TINY)) - cells + (mask >> 1)) & ~mask
    simd_integers.store(out, LANES * slot, nearest + cells)


@tight_loop
def _multiply(
    x: Any, y: Any, index: Array, layout: Any, slots: Array, stop: int, buffer: Any, rows: Any
) -> None:
    """File the products of some rows in the slots before `stop`."""
    out, totals = buffer
    table = y[0]
    n = len(index)
    m = len(y[0])
    for j in range(rows[0], rows[1]):
        row = index[j] * m
        upcoming = index[min(j + 1, n - 1)] * m
        total = simd.splat(0.0)
        own = slots[j]
        s = 0
        while s + LANES <= n and own[np.uint64(s >> 3)] < stop:
            simd.prefetch(table, upcoming + s)
            simd.prefetch(x[0], j * n + s + AHEAD)
            simd.prefetch(x[1], j * n + s + AHEAD)
            simd.prefetch(x[2], j * n + s + AHEAD)
            products, cells = _eight(x, y, index, layout, row, j * n + s)
            _put(products, cells, layout[2], out, own[np.uint64(s >> 3)])
            total = total + products
            s = s + LANES
        if s < n and own[s >> 3] < stop:  # the last vector ends with the row, less what it repeats
            products, cells = _eight(x, y, index, layout, row, j * n + n - LANES)
            products = simd.masked(products, -256 >> (n - s))
            _put(products, cells, layout[2], out, own[s >> 3])
            total = total + products
        for rest in range(s, m, LANES):
            simd.prefetch(table, upcoming + rest)
        totals[j] = simd.lane_sum(total)


@tight_loop
def _add_band(products: Array, first: int, stop: int, mask: int, histogram: Array) -> None:
    for at in range(LANES * first, LANES * stop, LANES):
        simd.prefetch(products, at + AHEAD)
        for lane in range(LANES):
            entry = products[np.uint64(at + lane)]
            histogram[np.uint64(entry & mask)] += np.int64(entry).view(np.float64)


@loop
def _add_and_scan(
    products: Array,
    ends: Array,
    height: int,
    layout: Any,
    histogram: Array,
    total: float,
    scan: Any,
    b: int,
    out: Any,
) -> None:
    ring, stride, mask = layout
    scales = len(scan[0][0])
    seen = 0, 0
    threshold = threshold_for(scan, total, b, out)
    for q in range(len(ends)):
        _add_band(products, ends[q, 0], ends[q, 1], mask, histogram)
        rows = (q * height, min((q + 1) * height, scales))
        band = histogram[rows[0] % ring * stride :]
        seen = scan_rows(band, rows, threshold, seen, scan, b, out)
    for cell in range(len(histogram)):  # what reached past the last band
        histogram[cell] = 0
    pick_region(scan, seen, b, out)


@contextmanager
def _borrowed_buffer(bands: Bands, scratch: Any) -> Iterator[tuple[Array, Array]]:
    """Fresh pages cost as much as a pass, so threads share as many buffers as memory allows."""
    if "turns" not in scratch:
        size = 8 * LANES * int(bands.ends[-1, 1])
        room = free_bytes(bands.slots) // 2 if size > NEVER_REFUSED_BYTES else 64 * size
        scratch.setdefault("turns", (Semaphore(max(1, room // size)), []))
    turns, spare = scratch["turns"]
    with turns:
        try:
            buffer = spare.pop()
        except IndexError:
            buffer = (
                simd.aligned_zeros(LANES * int(bands.ends[-1, 1])).view(np.int64),
                np.empty(len(bands.slots)),
            )
        yield buffer
        spare.append(buffer)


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
    n = index.shape[1]
    stride = stride_of(smoothing)
    if "bands" not in scratch:
        scratch["bands"] = Bands.of(x.rank, len(smoothing.x.total), stride)
    bands = scratch["bands"]
    scan = scanner(smoothing)
    tasks = blocks(n, x.order, item_seconds=n * 5e-10)
    histogram = simd.aligned_zeros(bands.ring * stride)
    layout = bands.ring, stride, (1 << (len(histogram) - 1).bit_length()) - 1

    def multiply(points: Array, stop: int, rows: slice) -> None:
        filing = layout, bands.slots, stop, buffer
        _multiply(tuple(x), tuple(y), points, *filing, (rows.start, rows.stop))

    with _borrowed_buffer(bands, scratch) as buffer:
        for b, points in enumerate(index):
            ends = bands.ends[: None if known is None else known[1][b] // bands.height + 1]
            spread(partial(multiply, points, ends[-1, 1]), tasks)
            total = buffer[1].sum() if known is None else known[0][b]
            filed = buffer[0], ends, bands.height, layout
            _add_and_scan(*filed, histogram, total, scan, b, tuple(out))

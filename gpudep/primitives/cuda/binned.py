"""Bins by bisection, and sums in fixed point in shared memory."""

from gpudep.primitives.binned import BITS, STEP, Centres
from gpudep.primitives.cuda.launcher import blocks, launch, limits
from gpudep.runtime.arrays import Array, contiguous, namespace

THREADS = 512
BYTES_PER_CELL = 12
PAIRS_PER_BLOCK = 1 << 17  # enough to pay for clearing and writing a histogram


def binned_tile(
    distance: Array, values: Array, centres: Centres, codes: Array, by_column: bool
) -> Array:
    xp = namespace(distance)
    height, width = distance.shape
    ends, means, size = centres
    out = xp.empty((height, width), dtype=xp.int64)
    tile = (contiguous(distance), contiguous(values), height, width)
    table = (contiguous(ends), ends.shape[1], contiguous(means), 1 / (size * STEP))
    args = (*tile, *table, contiguous(codes), int(by_column), out)
    launch("binned.cu:binned_tile", blocks(height, 64) * blocks(width, 32), 256, args)
    return out


def bin_sums(packed: Array, bins: int, dropped: int) -> tuple[Array, Array]:
    xp = namespace(packed)
    height, width = packed.shape
    packed = contiguous(packed)

    def along(lines: int, length: int, strides: tuple[int, int]) -> Array:
        out = xp.zeros((lines, bins), dtype=xp.int64)
        args = (packed, lines, length, *strides, bins, BITS + dropped, out)
        grid = blocks(lines, 32), blocks(length, 1024)
        launch("binned.cu:bin_sums", grid, THREADS, args, 8 * 32 * bins)
        return out

    return along(height, width, (width, 1)), along(width, height, (1, width))


def pair_histograms(
    a: Array, b: Array, index: Array | None, shape: tuple[int, int], top: int = 0
) -> Array:
    xp = namespace(a)
    height, width = a.shape
    card = limits()
    count, stride = (1, 0) if index is None else index.shape
    band = min(shape[0], card.shared_bytes // (BYTES_PER_CELL * shape[1]))
    busy = blocks(16 * card.multiprocessors, count)
    parts = min(blocks(height * width, PAIRS_PER_BLOCK), height, busy)
    out = xp.empty((count, parts, *shape), dtype=xp.float64)
    order = None if index is None else contiguous(index)
    tiles = contiguous(a), contiguous(b), order, stride, top, height, width, b.shape[1]
    args = (*tiles, *shape, band, out)
    grid = count, parts, blocks(shape[0], band)
    launch("binned.cu:pair_histograms", grid, THREADS, args, BYTES_PER_CELL * band * shape[1])
    return xp.sum(out, axis=1)

"""Tiles that never leave the registers, launched a few diagonals at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.primitives.dispatch import registered
from gpudep.primitives.tiles import KERNELS, LABEL, Shifted
from gpudep.runtime.arrays import Array, contiguous, namespace
from gpudep.runtime.progress import progress_bar

SIDE = 64
WARPS = 8
TILES_PER_LAUNCH = 1 << 15
QUEUED_WORK = 2e10  # pairs times coordinates between waits, so that Ctrl-C is prompt on slow cards


class KernelArguments(NamedTuple):
    """One variable, as a kernel takes it."""

    columns: Array  # (tiles, p + 1, 64): the coordinates, and then the effects
    p: int
    norm: int | None
    kernel: int
    rate: float  # the inverse of the bandwidth


def _layout(matrix: Shifted, index: Array) -> KernelArguments:
    """The variable in each of the orders in `index`."""
    xp = namespace(index)
    count, n = index.shape
    p = matrix.d.points.shape[1]
    columns = xp.concat([matrix.d.points, matrix.effects[:, None]], axis=1)
    padded = xp.concat([index, xp.zeros((count, -n % SIDE), dtype=index.dtype)], axis=1)
    places = xp.reshape(xp.astype(padded, xp.int64), (-1, 1, SIDE)) * (p + 1)
    taken = xp.reshape(columns, (-1,))[places + xp.arange(p + 1)[:, None]]
    rate = min(1 / matrix.d.bandwidth, 1e300)
    return KernelArguments(contiguous(taken), p, matrix.norm, KERNELS.index(matrix.d.kernel), rate)


def _diagonals(tiles: int, slots: int, work_per_pair: int, sums: Array) -> Iterator[int]:
    """The first diagonal of each launch."""
    queued = 0
    with progress_bar(tiles * tiles / 2, LABEL) as advance:
        for first in range(0, tiles, slots):
            yield first
            queued += (tiles - first) * slots
            if queued * SIDE * SIDE * work_per_pair > QUEUED_WORK:
                float(sums.ravel()[0])  # waits for the device
                advance(queued)
                queued = 0


def pair_sums(weights: Array, matrices: tuple[Shifted, ...]) -> Any:
    if any(matrix.norm is None for matrix in matrices):
        return registered["pair_sums"](weights, matrices)
    xp = namespace(weights)
    n = weights.shape[0]
    k = len(matrices)
    tiles = blocks(n, SIDE)
    slots = min(tiles, blocks(TILES_PER_LAUNCH, tiles))
    layouts = [_layout(matrix, xp.arange(n)[None, :]) for matrix in matrices]
    x = layouts[0]
    y = layouts[1] if k == 2 else KernelArguments(None, 0, 0, 0, 0.0)
    weights = xp.concat([weights, xp.zeros(-n % SIDE)])
    sums = xp.zeros((slots, 2, 2, tiles * SIDE))
    products = xp.zeros((3, slots * tiles * WARPS))
    for first in _diagonals(tiles, slots, 10 + x.p + y.p, sums):
        args = (*x, *y, weights, n, first, sums, products)
        launch("tiles.cu:pair_sums", (tiles - first, slots), 32 * WARPS, args)
    aa, ab, bb = (2 * xp.sum(part) for part in products)
    return xp.sum(sums, axis=(0, 2))[:k, :n], xp.reshape(xp.stack([aa, ab, ab, bb]), (2, 2))[:k, :k]


def permuted_pair_sums(index: Array, a: Shifted, b: Shifted) -> Array:
    if a.norm is None or b.norm is None:
        return registered["permuted_pair_sums"](index, a, b)
    xp = namespace(index)
    count, n = index.shape
    tiles = blocks(n, SIDE)
    slots = min(tiles, 32, blocks(TILES_PER_LAUNCH // 4, tiles))
    x = _layout(a, xp.arange(n)[None, :])
    y = _layout(b, index)
    out = xp.zeros((count, slots * tiles * WARPS))
    for first in _diagonals(tiles, slots, count * (10 + y.p), out):
        args = (*x, *y, count, n, first, out)
        launch("tiles.cu:permuted_pair_sums", (tiles - first, slots), 32 * WARPS, args)
    return 2 * xp.sum(out, axis=1)

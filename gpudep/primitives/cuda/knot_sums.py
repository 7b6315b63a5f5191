"""Each thread sums a part of one feature, and the parts are added in a fixed order."""

from gpudep.primitives.cuda.launcher import blocks, launch
from gpudep.primitives.knot_sums import Hats
from gpudep.runtime.arrays import Array, contiguous, namespace

SAMPLES_PER_PART = 256
MOST_PARTIAL_SUMS = 1 << 23


def _summed(kernel: str, x: Hats, table: Array, width: int, powers: int, threads: int) -> Array:
    """(powers, F, knots, width), with so many `threads` for each part."""
    xp = namespace(table)
    count = len(x.starts) - 1
    room = MOST_PARTIAL_SUMS // max(x.n_knots * width, 1)
    parts = max(min(len(x.rows) // SAMPLES_PER_PART, room) // max(count, 1), 1)
    out = xp.zeros((powers, count, parts, x.n_knots, width))
    args = (*x, parts, count * parts, contiguous(table), width, out)
    launch(f"knot_sums.cu:{kernel}", blocks(count * parts * threads, 128), 128, args)
    return xp.sum(out, axis=2)


def knot_sums(x: Hats, columns: Array) -> Array:
    width = columns.shape[1]
    return _summed("knot_sums", x, columns, width, powers=1, threads=width)[0]


def knot_moments(x: Hats, strata: Array, n_strata: int) -> Array:
    return _summed("knot_moments", x, strata, n_strata, powers=3, threads=1)

"""The one policy for cutting work into blocks."""

from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, on_cuda
from gpudep.runtime.memory import batch_bytes
from gpudep.runtime.threads import spans

CACHE_BYTES = 2 << 20  # about what one core keeps to itself
# Starting a thread costs about 0.1 ms, and Ctrl-C waits for the blocks under way.
SHORTEST_SECONDS = 3e-4
LONGEST_SECONDS = 0.1
LONGEST_CUDA_SECONDS = 20.0  # of one core's work, which a GPU does in well under a second
BLOCKS_PER_WORKER = 4  # so that a slow worker does not hold up the others


def blocks(
    total: int,
    like: Array,
    *,
    item_bytes: float = 0,
    item_seconds: float = 0,
    in_cache: bool = False,
) -> list[slice]:
    """`range(total)` cut into blocks for the device that holds `like`.

    `item_bytes` is the working memory of one item, and `item_seconds` its rough cost on one core.
    `in_cache` is for steps that pass over a block many times.

    The sizes depend on the machine and on the number of workers, so results must not depend on
    them. A size that is part of a statistic's definition goes to `spans` instead.
    """
    size = float(total)
    if item_bytes:
        room = CACHE_BYTES if in_cache and not on_cuda(like) else batch_bytes(like)
        size = min(size, room / item_bytes)
    if item_seconds:
        seconds = LONGEST_CUDA_SECONDS if on_cuda(like) else _host_seconds(total * item_seconds)
        size = min(size, seconds / item_seconds + 1)
    return spans(total, int(size))


def _host_seconds(total_seconds: float) -> float:
    """How long one block should take."""
    workers = threads.workers.get()
    if workers == 1:
        return LONGEST_SECONDS
    share = total_seconds / (BLOCKS_PER_WORKER * workers)
    return min(max(share, SHORTEST_SECONDS), LONGEST_SECONDS)

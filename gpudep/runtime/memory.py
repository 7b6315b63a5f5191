"""How much memory work may use, on the host or on a GPU."""

from gpudep.runtime.arrays import Array, on_cuda
from gpudep.runtime.host_memory import free_host_bytes
from gpudep.runtime.threads import side_by_side

HOST_BATCH_BYTES = 32 << 20  # per worker; larger batches only leave the cache
CUDA_BATCH_BYTES = 4 << 30
NEVER_REFUSED_BYTES = 32 << 20  # asking the system costs more than small calls do


def _cuda_bytes() -> int:
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    if pool.get_limit():
        free = min(free, pool.get_limit() - pool.used_bytes())
    return int(free)


def card_bytes() -> int:
    """All that the current GPU allows, in use or not, so that it is the same in every call."""
    import cupy

    return int(cupy.get_default_memory_pool().get_limit() or cupy.cuda.runtime.memGetInfo()[1])


def free_bytes(like: Array) -> int:
    """What can still be allocated where `like` lives."""
    return _cuda_bytes() if on_cuda(like) else free_host_bytes()


def can_spare(size: int, like: Array, parts: int) -> bool:
    """Whether an optional `size` fits in one of `parts` of free memory, should every task ask."""
    size *= side_by_side.get()
    return size <= NEVER_REFUSED_BYTES or size <= free_bytes(like) // parts


def batch_bytes(like: Array) -> int:
    """The memory one batch may use where `like` lives. Results must not depend on it."""
    return min(CUDA_BATCH_BYTES, _cuda_bytes() // 3) if on_cuda(like) else HOST_BATCH_BYTES


def _readable(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def reserve(needed: float, like: Array, what: str, way_out: str) -> None:
    """Refuse `what` before it allocates, if it cannot fit where `like` lives."""
    if needed <= NEVER_REFUSED_BYTES:
        return
    free = free_bytes(like)
    if needed > free:
        raise MemoryError(
            f"{what} needs about {_readable(needed)} of {'GPU' if on_cuda(like) else 'host'} "
            f"memory, and {_readable(free)} is free. {way_out}"
        )

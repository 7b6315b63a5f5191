"""Work spread over threads that live for one call, so that forks and other callers are safe."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from gpudep.runtime.progress import progress_bar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

workers: ContextVar[int] = ContextVar("workers", default=1)
idle_cores: ContextVar[int] = ContextVar("idle_cores", default=1)  # of a call that runs on a GPU
side_by_side: ContextVar[int] = ContextVar("side_by_side", default=1)  # tasks, counting this one
_failures: ContextVar[list[BaseException] | None] = ContextVar("failures", default=None)


def usable_cores() -> int:
    """The cores that the process is pinned to, as by Slurm, or has a quota for, as in Docker."""
    from joblib import cpu_count

    return int(cpu_count())


def spans(total: int, size: int) -> list[slice]:
    """`range(total)` cut into slices of `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def stop_if_failed() -> None:
    """For a long task to call now and then: end it if another has failed or been interrupted."""
    failures = _failures.get()
    if failures:
        raise failures[0]


def spread(
    task: Callable[[Item], Outcome], items: Sequence[Item], label: str | None = None
) -> list[Outcome]:
    """`[task(item) for item in items]` on the current workers, with a progress bar if labelled.

    A `spread` inside a threaded one runs in its own thread, and stops when the outer one fails.
    """
    outcomes: list[Any] = [None] * len(items)
    pending = iter(range(len(items)))  # shared: each thread takes the next item when it is free
    outer = _failures.get()
    failures = [] if outer is None else outer

    def drain() -> None:
        for position in pending:
            if failures:
                raise failures[0]
            outcomes[position] = task(items[position])
            advance(1)

    def work() -> None:
        workers.set(1)
        idle_cores.set(1)
        side_by_side.set(count)
        _failures.set(failures)
        try:
            drain()
        except BaseException as failure:
            failures.append(failure)

    with progress_bar(len(items), label if len(items) > 1 else None) as advance:
        count = min(workers.get(), len(items))
        if count <= 1:
            drain()
            return outcomes
        helpers = [
            threading.Thread(target=copy_context().run, args=(work,)) for _ in range(count - 1)
        ]
        try:
            for helper in helpers:
                helper.start()
            copy_context().run(work)
            for helper in helpers:
                helper.join()
        except BaseException as interrupt:
            failures.append(interrupt)
    if failures:
        raise failures[0]
    return outcomes


@contextmanager
def on_idle_cores() -> Iterator[None]:
    """For work on the host alone, within a call that may be driving a GPU from one thread."""
    token = workers.set(max(workers.get(), idle_cores.get()))
    try:
        yield
    finally:
        workers.reset(token)


class _BlasLimit:
    """BLAS's thread count is one setting for the process, so concurrent callers share a limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limit: Any = None


_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_blas, "lock", threading.Lock()))


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep each matrix product on one core, for tasks that `spread` already runs in parallel."""
    with _blas.lock:
        if _blas.users == 0:
            _blas.limit = _thread_pools().limit(limits=1, user_api="blas")
        _blas.users += 1
    try:
        yield
    finally:
        with _blas.lock:
            _blas.users -= 1
            if _blas.users == 0:
                _blas.limit.restore_original_limits()

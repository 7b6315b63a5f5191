"""A progress bar that appears only once work has proved long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 1.0

# True, False, or None for "in a terminal or notebook". Work nested in a bar sees False.
wanted: ContextVar[bool | None] = ContextVar("progress", default=False)


def _someone_watches() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(total: float, label: str | None) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that advances a bar. Without a label there is no bar."""
    choice = wanted.get()
    if label is None or not (_someone_watches() if choice is None else choice):
        yield lambda _: None
        return

    lock = threading.Lock()
    started = time.monotonic()
    done = 0.0
    bar: Any = None

    def advance(amount: float) -> None:
        nonlocal bar, done
        with lock:
            amount = min(amount, total - done)
            done += amount
            if bar is not None:
                bar.update(amount)
            elif choice or time.monotonic() - started > DELAY_SECONDS:
                from tqdm import tqdm

                layout = "{l_bar}{bar}| {remaining} left"
                bar = tqdm(total=total, initial=done, desc=label, leave=False, bar_format=layout)

    token = wanted.set(False)
    try:
        yield advance
    finally:
        wanted.reset(token)
        if bar is not None:
            bar.close()

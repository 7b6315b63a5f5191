"""Features that live in files."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudep.features.matrix import Deferred, Features


@contextmanager
def damage_named(path: Path, *failures: type[Exception]) -> Iterator[None]:
    """Report these failures of a reading library as a damaged file."""
    try:
        yield
    except failures as error:
        if isinstance(error, OSError) and error.errno:  # the system's complaint, not the parser's
            raise
        raise ValueError(
            f"{path} is cut short, damaged or not in the format that its name suggests ({error})"
        ) from error


class Stored(Features):
    """Features in files. A subclass passes on its constructor's arguments, and pickles as them."""

    def __init__(self, files: list[Path], *arguments: Any) -> None:
        self.files = files
        self._arguments = arguments
        self._stamps = tuple((s.st_size, s.st_mtime_ns) for s in map(os.stat, files))

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (_reopen, type(self), self._arguments, self._stamps)

    def _settings(self) -> list[Any]:
        """What decides the values, beside the files. Stored checkpoints depend on its repr."""
        return [value for value in self._arguments if not isinstance(value, Path)]

    def _hash_values(self, digest: Any) -> None:
        digest.update(repr(self._settings()).encode())
        for path in self.files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)


_reopening = threading.Lock()


def _reopen(kind: type[Stored], arguments: tuple[Any, ...], stamps: Any) -> Stored:
    with _reopening:
        return _open_once(kind, arguments, stamps)


@functools.lru_cache(maxsize=2)
def _open_once(kind: type[Stored], arguments: tuple[Any, ...], stamps: Any) -> Stored:
    """A worker gets the same features with every task, and must not parse them for each."""
    features = kind(*arguments)
    if [size for size, _ in features._stamps] != [size for size, _ in stamps]:
        raise OSError(f"{features.files[0]} differs from the file that was first opened.")
    return features

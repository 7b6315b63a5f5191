"""Files that appear whole or not at all."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def _draft(target: Path) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")


def try_writing(path: Path) -> None:
    """Raise the OSError that `replacing` would start with, and leave nothing behind."""
    draft = _draft(path.resolve())
    draft.touch(exist_ok=False)
    draft.unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended without an error."""
    target = Path(path).resolve()  # writes through a link, and leaves the link in place
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} exists and is not an ordinary file")
    draft = _draft(target)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
    for killed in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            killed.unlink()

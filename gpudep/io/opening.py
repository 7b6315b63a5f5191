"""Opening input files, with failures that name the file and the cause."""

import gzip
import io
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from gpudep.features.stored import damage_named
from gpudep.runtime.progress import progress_bar


def extension(path: Path) -> str:
    """The format's suffix in lower case, without any ".gz" after it."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def refuse_stream(path: Path) -> None:
    """Readers look at a file's first lines and then start again, which a pipe would not."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise ValueError(f"{path} is a pipe or a device, and cannot be read twice. Name a file")


@contextmanager
def _text_over(raw: io.BufferedReader, path: Path, errors: str) -> Iterator[TextIO]:
    stream: Any = raw
    if is_gzipped(path):
        stream = gzip.GzipFile(fileobj=raw)
    elif path.suffix.lower() == ".zst":
        stream = pa.CompressedInputStream(raw, "zstd")
    with damage_named(path, EOFError, zlib.error, OSError):
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors)
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8") from error


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    with path.open("rb") as raw, _text_over(raw, path, errors) as text:
        yield text


def text_chunks(path: Path, size: int, skip: int = 0, errors: str = "strict") -> Iterator[str]:
    """Whole lines, about `size` characters at a time, after the first `skip` lines."""
    with (
        path.open("rb") as raw,
        _text_over(raw, path, errors) as text,
        progress_bar(path.stat().st_size, f"Reading {path.name}") as advance,
    ):
        for _ in range(skip):
            text.readline()
        done = 0
        for chunk in iter(lambda: text.read(size), ""):
            parts = [chunk, text.readline()]
            # An odd number of quotes means that a cell goes on in the next line.
            quotes = sum(part.count('"') for part in parts if '"' in part)
            while quotes % 2 and len(parts) < 100 and parts[-1]:
                parts.append(text.readline())
                quotes += parts[-1].count('"')
            advance(raw.tell() - done)
            done = raw.tell()
            yield "".join(parts)

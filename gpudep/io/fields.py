"""Large files whose fields are separated by any run of spaces and tabs."""

import codecs
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpudep.features.stored import damage_named
from gpudep.io.cells import MISSING_LABELS, Cells
from gpudep.runtime.progress import progress_bar

_MISSING = [spelling for word in MISSING_LABELS if word for spelling in (word, word.upper())]


def line_chunks(path: Path, size: int) -> Iterator[bytes]:
    """Whole lines, about `size` bytes at a time. Arrow undoes .gz and .zst."""
    compression = {".gz": "gzip", ".zst": "zstd"}.get(path.suffix.lower())
    with (
        path.open("rb") as raw,
        damage_named(path, OSError),
        progress_bar(path.stat().st_size, f"Reading {path.name}") as advance,
    ):
        stream = pa.CompressedInputStream(raw, compression) if compression else raw
        done = 0
        chunk = stream.read(size).removeprefix(codecs.BOM_UTF8)
        while more := stream.read(size):
            advance(raw.tell() - done)
            done = raw.tell()
            end = chunk.rfind(b"\n") + 1
            if end:
                yield chunk[:end]
            chunk = chunk[end:] + more
        yield chunk


def split_fields(
    lines: bytes, width: int, types: Mapping[int, Any], *, ignore_extra: bool = False
) -> list[Cells]:
    """The columns that `types` numbers, of lines with `width` fields. Raises `ArrowInvalid`."""
    separator = "\t" if b"\t" in lines[:1000] else " "
    other = b" " if separator == "\t" else b"\t"
    if other not in lines:  # tidying takes ten times as long as splitting, and few files need it
        try:
            columns = _split(lines, separator, width, types)
            text = [column for column in columns if column.type == pa.string()]
            if not any(pc.any(pc.equal(column, "")).as_py() for column in text):
                return columns
        except pa.ArrowInvalid:
            pass
    kept = slice(width if ignore_extra else None)
    tidied = b"\n".join(b"\t".join(line.split()[kept]) for line in lines.splitlines())
    return _split(tidied + b"\n", "\t", width, types)


def _split(lines: bytes, separator: str, width: int, types: Mapping[int, Any]) -> list[Cells]:
    named = {str(column): kind for column, kind in types.items()}
    table = pyarrow.csv.read_csv(
        pa.py_buffer(lines),
        pyarrow.csv.ReadOptions(column_names=[str(i) for i in range(width)], block_size=2**22),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(
            column_types=named, include_columns=list(named), null_values=_MISSING
        ),
    )
    return list(table.columns)

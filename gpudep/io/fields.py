"""Large files whose fields are separated by any run of spaces and tabs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpudep.io.tables.cells import MISSING_LABELS

CHUNK_BYTES = 2**24
# Only the fields that are used have to be UTF-8, and Arrow checks them.
ANY_BYTES = "surrogateescape"
_MISSING = [spelling for word in MISSING_LABELS if word for spelling in (word, word.upper())]


def split_fields(
    text: str, header: Sequence[str], types: Mapping[str, Any], *, ignore_extra: bool = False
) -> Any:
    """An Arrow table of the columns that `types` names. Raises `ArrowInvalid`."""

    def split(lines: bytes, separator: str) -> Any:
        return pyarrow.csv.read_csv(
            pa.py_buffer(lines),
            pyarrow.csv.ReadOptions(column_names=header, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=_MISSING
            ),
        )

    lines = text.encode(errors=ANY_BYTES)
    # Tidying takes ten times as long as splitting, and few files need it.
    if not ("\t" in text and " " in text):
        with suppress(pa.ArrowInvalid):
            table = split(lines, "\t" if "\t" in text else " ")
            words = [column for column in table.columns if column.type == pa.string()]
            if not any(pc.any(pc.equal(column, "")).as_py() for column in words):
                return table
    kept = slice(len(header) if ignore_extra else None)
    tidied = b"\n".join(b"\t".join(line.split()[kept]) for line in lines.splitlines())
    return split(tidied + b"\n", "\t")

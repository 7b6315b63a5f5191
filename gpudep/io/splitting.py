"""Lines of delimited text, split into columns of cells."""

import csv
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpudep.io.dialect import Dialect

# An Arrow array of equally long lists of text, one list for each column that is used. A table
# would cost several microseconds and kilobytes for each of a million columns.
Columns: TypeAlias = Any

WIDEST_FOR_ARROW = 10_000  # columns; its reader has those costs too


def split(lines: list[str], dialect: Dialect, path: Path) -> Columns:
    reader = _with_arrow if len(dialect.header) <= WIDEST_FOR_ARROW else _with_csv
    try:
        cells = reader(lines, dialect, path)
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ValueError(f"{path} is not a table: {error}") from error
    rows = len(cells) // len(dialect.used)
    if rows < len(lines):
        _refuse_swallowed_rows(cells, dialect, path)
    return pa.FixedSizeListArray.from_arrays(cells, rows)


def _with_arrow(lines: list[str], dialect: Dialect, path: Path) -> Any:
    data = "\n".join(lines).encode()
    keys = [str(i) for i in range(len(dialect.header))]
    ragged: list[Any] = []
    whole = pyarrow.csv.ReadOptions(column_names=keys, block_size=len(data) + 1, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.separator,
        newlines_in_values=True,
        invalid_row_handler=lambda row: ragged.append(row) or "error",  # type: ignore[func-returns-value]
    )
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()),
        include_columns=[keys[i] for i in dialect.used],
        check_utf8=False,
    )
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(data), whole, parsing, as_text)
    except pa.ArrowInvalid:
        if ragged:
            _refuse_ragged(ragged[0].text, ragged[0].actual_columns, dialect, path)
        raise
    return pa.concat_arrays([part for column in table.columns for part in column.chunks])


def _with_csv(lines: list[str], dialect: Dialect, path: Path) -> Any:
    rows = list(csv.reader((f"{line}\n" for line in lines), delimiter=dialect.separator))
    for row in rows:
        if len(row) != len(dialect.header):
            _refuse_ragged(dialect.separator.join(row), len(row), dialect, path)
    by_row = pa.array(list(chain.from_iterable(rows)), pa.string())
    return by_row.take(np.add.outer(dialect.used, np.arange(0, len(by_row), len(rows[0]))).ravel())


def _refuse_ragged(text: str, count: int, dialect: Dialect, path: Path) -> NoReturn:
    raise ValueError(
        f"the row of {path} that starts {text[:40]!r} has {count:,} cells, but the others have "
        f"{len(dialect.header):,}. The file may be cut short, or have a stray separator, quote or "
        "remark"
    )


def _refuse_swallowed_rows(cells: Any, dialect: Dialect, path: Path) -> None:
    """A stray quote makes one cell of the rows that follow it."""
    for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
        if cell.count(dialect.separator) >= len(dialect.header) - 1:
            raise ValueError(
                f"{path} has a stray quote before {cell[:40]!r}, which joins several rows into "
                "one. Remove it"
            )

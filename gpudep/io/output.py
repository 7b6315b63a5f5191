"""Writing result tables."""

from __future__ import annotations

import gzip
import io
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpudep.io.opening import extension, is_gzipped
from gpudep.io.tables.table import PARQUET
from gpudep.runtime import threads
from gpudep.runtime.atomic import replacing
from gpudep.runtime.extras import require

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
SHEET_SHAPE = (1_048_575, 16_383)  # besides the header and the names
# Printing numbers is slow, so threads share it, in pieces that outweigh Arrow's cost per column.
CELLS_AT_ONCE = 2**19
ROWS_AT_ONCE = 1024


def check_table(path: Path, shape: tuple[int, int] = (0, 0)) -> None:
    """Refuse a format that cannot be written, or cannot hold this shape, before the work."""
    if path.suffix.lower() == ".xlsx":
        require("xlsxwriter", "io")
        if any(size > limit for size, limit in zip(shape, SHEET_SHAPE, strict=True)):
            raise ValueError(
                f"{path} cannot hold {shape[0]:,} rows by {shape[1]:,} columns: a sheet's limit is "
                f"{SHEET_SHAPE[0]:,} by {SHEET_SHAPE[1]:,}. Write CSV or Parquet instead"
            )
    elif extension(path) not in SEPARATORS and path.suffix.lower() not in PARQUET:
        raise ValueError(f"{path} should end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .xlsx")


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write CSV or TSV (gzipped if the name ends in .gz), Parquet or .xlsx, whole or not at all.

    The index is the first column, unless it only counts the rows. In CSV and TSV, text is quoted,
    a missing value is empty, and text that a spreadsheet would run as a formula gets an apostrophe
    before it. Parquet and .xlsx keep all text exactly, and typed as text.
    """
    path = Path(path)
    check_table(path, table.shape)
    if table.index.name is not None or not isinstance(table.index, pd.RangeIndex):
        table = table.reset_index(names=table.index.name or "feature", allow_duplicates=True)
    with replacing(path) as file:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(table, file)
        elif path.suffix.lower() in PARQUET:
            pyarrow.parquet.write_table(_as_arrow(table), file)
        else:
            _write_text(_as_arrow(table), file, path)


def _as_arrow(table: pd.DataFrame) -> Any:
    columns = [pa.array(column, from_pandas=True) for _, column in table.items()]
    return pa.Table.from_arrays(columns, names=[str(name) for name in table.columns])


def _defused(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    return pc.replace_substring_regex(column, r"^([=@\t\r]|[-+].)", r"'\1")


def _write_text(table: Any, file: BinaryIO, path: Path) -> None:
    names = _defused(pa.array(table.column_names)).to_pylist()

    def as_text(rows: slice) -> Any:
        columns = [_defused(column) for column in table[rows].columns]
        header = rows.start == 0
        options = pyarrow.csv.WriteOptions(
            include_header=header, delimiter=SEPARATORS[extension(path)]
        )
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=names), text, options)
        return text.getvalue()

    pieces = threads.spans(max(len(table), 1), max(CELLS_AT_ONCE // len(names), ROWS_AT_ONCE))
    # Digits shrink little more at higher levels, which take several times as long.
    packed = gzip.GzipFile("", "wb", 1, file, mtime=0) if is_gzipped(path) else nullcontext(file)
    with packed as stream:
        for batch in threads.spans(len(pieces), threads.workers.get()):
            stream.writelines(threads.spread(as_text, pieces[batch]))


def _write_workbook(table: pd.DataFrame, file: BinaryIO) -> None:
    options = {"in_memory": True}
    content = io.BytesIO()  # XlsxWriter would hide a full disk behind an error of its own
    with pd.ExcelWriter(content, "xlsxwriter", engine_kwargs={"options": options}) as book:
        workbook: Any = book.book
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, _write_as_text)
        table.to_excel(book, sheet_name=sheet.name, index=False, freeze_panes=(1, 1))
    file.write(content.getbuffer())


def _write_as_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    """Left to itself, XlsxWriter takes some text for a formula, a link or its own markup."""
    if not text:
        return sheet.write_blank(row, column, None, *style)
    if text.startswith("<r>"):  # only as pieces of rich text, three at least, is this escaped
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, *style)

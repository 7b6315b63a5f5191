"""CSV, TSV and Parquet files, as columns of cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from gpudep.inputs import spool
from gpudep.inputs.features import Block
from gpudep.inputs.stored import damage_named
from gpudep.io import cells
from gpudep.io.dialect import BLANK, sniff, tidy
from gpudep.io.opening import extension, refuse_stream, text_chunks
from gpudep.runtime.caching import cached_property

PARQUET = (".parquet", ".pq")
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
CLOSING_ROWS = 4  # a mean may be followed by a deviation, a minimum and a maximum


def is_total(name: str) -> bool:
    return name.casefold().rstrip(":") in TOTALS


class Table(ABC):
    """A file of named columns. In a matrix, the column numbered `key` names the rows."""

    path: Path
    header: list[str]
    key = 0
    decimal = "."
    notes: Sequence[str] = ()

    @abstractmethod
    def read(self, columns: Sequence[int]) -> list[cells.Cells]:
        """These columns, whole."""

    @abstractmethod
    def first_cells(self, column: int) -> NDArray[Any]:
        """A column as text, or as much of it as can be had cheaply."""

    @abstractmethod
    def text_columns(self) -> list[int]:
        """The columns that hold text and no numbers."""

    @abstractmethod
    def pieces(self, columns: Sequence[int], ids: list[Any]) -> Iterator[tuple[int, int, Block]]:
        """These columns as numbers, in pieces for a spool. The key column is added to `ids`."""


def open_table(path: Path) -> Table:
    if extension(path) in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV UTF-8")
    if extension(path) in (".h5ad", ".h5", ".bed", ".mtx"):
        raise ValueError(f"{path} is a matrix, where a CSV, TSV or Parquet table is needed")
    refuse_stream(path)
    return ParquetTable(path) if extension(path) in PARQUET else TextTable(path)


class TextTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self._dialect = path, sniff(path)
        self.header = cells.names(pa.array(self._dialect.header))[self._dialect.used].tolist()
        self.decimal = self._dialect.decimal
        if self._dialect.titles:
            self.notes = [f"The header of {path.name} is on line {self._dialect.header_line}."]

    def read(self, columns: Sequence[int]) -> list[cells.Cells]:
        chunks = [chunk.select(list(columns)) for chunk in self._chunks(spool.PIECE_BYTES // 3)]
        return list(pa.concat_tables(chunks).columns)

    @cached_property
    def _head(self) -> Any:
        return next(self._chunks(2**21))

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self._head.column(column))

    def text_columns(self) -> list[int]:
        values, text = self._numbers(self._head.slice(0, 50), range(len(self.header)))
        return np.flatnonzero(text.any(axis=0) & np.isnan(values).all(axis=0)).tolist()

    def pieces(self, columns: Sequence[int], ids: list[Any]) -> Iterator[tuple[int, int, Block]]:
        for chunk in self._chunks(spool.PIECE_BYTES // 3):
            first = len(ids)
            ids.extend(cells.names(chunk.column(self.key)))
            values, text = self._numbers(chunk, columns)
            if text.any():
                row, position = np.argwhere(text)[0]
                column = columns[position]
                raise ValueError(
                    f"{self.path} has {chunk.column(column)[row].as_py()!r} in row "
                    f"{ids[first + row]!r}, column {self.header[column]!r}. Write a plain number "
                    "there, with no thousands separator, or NA if the value is missing"
                )
            yield first, 0, values

    def _numbers(self, chunk: Any, columns: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        flat = pa.concat_arrays([part for i in columns for part in chunk.column(i).chunks])
        values, text = cells.numbers(flat, self.decimal)
        return values.reshape(len(columns), -1).T, text.reshape(len(columns), -1).T

    def _chunks(self, size: int) -> Iterator[Any]:
        dialect = self._dialect
        keys = [str(i) for i in range(len(dialect.header))]
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[keys[i] for i in dialect.used],
            check_utf8=False,
        )
        ragged: list[Any] = []
        parsing = pyarrow.csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: ragged.append(row) or "error",  # type: ignore[func-returns-value]
        )
        names: Sequence[str] = ()
        for text in text_chunks(self.path, size, skip=dialect.header_line):
            lines = [line for line in text.split("\n") if not BLANK.fullmatch(line)]
            data = "\n".join([tidy(line, dialect.separator) for line in lines]).encode()
            if not data:
                continue
            whole = pyarrow.csv.ReadOptions(
                column_names=keys, block_size=len(data) + 1, use_threads=False
            )
            try:
                chunk = pyarrow.csv.read_csv(pa.py_buffer(data), whole, parsing, as_text)
            except pa.ArrowInvalid as error:
                self._refuse(ragged, error)
            if chunk.num_rows < len(lines):
                self._refuse_swallowed_rows(chunk)
            names = [*names, *cells.names(chunk.column(0)[-100:])][-100:]
            yield chunk
        for name in filter(is_total, names[-CLOSING_ROWS:]):
            if names.count(name) == 1:  # otherwise it is a label, as in "poor, average, good"
                raise ValueError(f"{self.path} ends in a row named {name!r}. Remove or rename it")

    def _refuse_swallowed_rows(self, chunk: Any) -> None:
        """A stray quote makes one cell of the rows that follow it."""
        separator, width = self._dialect.separator, len(self._dialect.header)
        for column in chunk.columns:
            for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
                if cell.count(separator) >= width - 1:
                    raise ValueError(
                        f"{self.path} has a stray quote before {cell[:40]!r}, which joins "
                        "several rows into one. Remove it"
                    )

    def _refuse(self, ragged: list[Any], error: Exception) -> NoReturn:
        if not ragged:
            raise ValueError(f"{self.path} is not a table: {error}") from error
        row = ragged[0]
        raise ValueError(
            f"the row of {self.path} that starts {row.text[:40]!r} has {row.actual_columns:,} "
            f"cells, but the others have {row.expected_columns:,}. The file may be cut short, or "
            "have a stray separator, quote or remark"
        ) from error


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        with damage_named(path, pa.ArrowException, OSError):
            self._file = pyarrow.parquet.ParquetFile(path)
        schema = self._file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise ValueError(f"{path} has several columns of one name")
        # pandas stores its index last, unless it only counts the rows.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._fields = sorted(schema, key=lambda field: field.name not in index)
        self.header = [field.name for field in self._fields]

    def read(self, columns: Sequence[int]) -> list[cells.Cells]:
        with damage_named(self.path, pa.ArrowException, OSError):
            return list(self._file.read([self.header[i] for i in columns]).columns)

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self.read([column])[0])

    def text_columns(self) -> list[int]:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
        return [i for i, f in enumerate(self._fields) if not any(kind(f.type) for kind in kinds)]

    def pieces(self, columns: Sequence[int], ids: list[Any]) -> Iterator[tuple[int, int, Block]]:
        ids.extend(self.first_cells(self.key))
        narrow = all(self._fields[i].type == pa.float32() for i in columns)
        dtype = pa.float32() if narrow else pa.float64()
        width = max(1, spool.PIECE_BYTES // (8 * max(len(ids), 1)))
        for start in range(0, len(columns), width):
            read = self.read(columns[start : start + width])
            yield 0, start, np.array([c.cast(dtype, safe=False).to_numpy() for c in read]).T

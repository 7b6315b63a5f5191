"""CSV, TSV and Parquet files, as columns of cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from gpudep.features import spool
from gpudep.features.matrix import Block
from gpudep.features.stored import damage_named
from gpudep.io import cells
from gpudep.io.dialect import BLANK, sniff, tidy
from gpudep.io.opening import extension, refuse_stream, text_chunks
from gpudep.io.splitting import Columns, split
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
        chunks = [chunk.take(list(columns)) for chunk in self._chunks(spool.PIECE_BYTES // 3)]
        return [pa.chunked_array([c[i].values for c in chunks]) for i in range(len(columns))]

    @cached_property
    def _head(self) -> Columns:
        return next(self._chunks(2**21))

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self._head[column].values)

    def text_columns(self) -> list[int]:
        values, text = (part[:50] for part in self._numbers(self._head))
        return np.flatnonzero(text.any(axis=0) & np.isnan(values).all(axis=0)).tolist()

    def pieces(self, columns: Sequence[int], ids: list[Any]) -> Iterator[tuple[int, int, Block]]:
        last = list(columns) == list(range(columns[0], len(self.header)))  # which needs no copy
        for chunk in self._chunks(spool.PIECE_BYTES // 3):
            first = len(ids)
            ids.extend(cells.names(chunk[self.key].values))
            values, text = self._numbers(chunk[columns[0] :] if last else chunk.take(list(columns)))
            if text.any():
                row, position = np.argwhere(text)[0]
                column = columns[position]
                raise ValueError(
                    f"{self.path} has {chunk[column][row].as_py()!r} in row "
                    f"{ids[first + row]!r}, column {self.header[column]!r}. Write a plain number "
                    "there, with no thousands separator, or NA if the value is missing"
                )
            yield first, 0, values

    def _numbers(self, chunk: Columns) -> tuple[NDArray[Any], NDArray[Any]]:
        values, text = cells.numbers(chunk.flatten(), self.decimal)
        return values.reshape(len(chunk), -1).T, text.reshape(len(chunk), -1).T

    def _chunks(self, size: int) -> Iterator[Columns]:
        dialect = self._dialect
        names: Sequence[str] = ()
        for text in text_chunks(self.path, size, skip=dialect.header_line):
            lines = [line for line in text.split("\n") if not BLANK.fullmatch(line)]
            if lines:
                chunk = split([tidy(line, dialect.separator) for line in lines], dialect, self.path)
                names = [*names, *cells.names(chunk[0].values[-100:])][-100:]
                yield chunk
        for name in filter(is_total, names[-CLOSING_ROWS:]):
            if names.count(name) == 1:  # otherwise it is a label, as in "poor, average, good"
                raise ValueError(f"{self.path} ends in a row named {name!r}. Remove or rename it")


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

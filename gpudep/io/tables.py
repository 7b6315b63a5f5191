"""Tables as columns of cells, and those that are delimited text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.features import spool
from gpudep.io import cells
from gpudep.io.dialect import BLANK, Dialect, first_lines, sniff, tidy
from gpudep.io.opening import text_chunks
from gpudep.io.splitting import Columns, split
from gpudep.runtime.caching import cached_property

if TYPE_CHECKING:
    from gpudep.io.metadata import Metadata

Axis: TypeAlias = Literal["rows", "columns"]
Kept: TypeAlias = Mapping[int, list[str]]  # by column, a list that is to receive its text
Described: TypeAlias = Mapping[str, NDArray[Any]]  # the columns before the first value, as text

PARQUET = (".parquet", ".pq")
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
CLOSING_ROWS = 4  # a mean may be followed by a deviation, a minimum and a maximum


def is_total(name: str) -> bool:
    return name.casefold().rstrip(":") in TOTALS


class Table(ABC):
    """Named columns. In a matrix, the column numbered `key` names the rows."""

    path: Path
    files: list[Path]
    header: list[str]
    key = 0
    decimal = "."
    notes: Sequence[str] = ()

    # What a program's layout settles, where a plain table leaves it open.
    features_in: Axis | None = None
    first_value = 0  # the columns before this one describe the rows
    declared_rows: int | None = None
    genotypes = False
    label_columns: Collection[str] = ()
    missing_words: Mapping[str, Collection[str]] = MappingProxyType({})  # by column

    def annotations(self, described: Described) -> Mapping[str, NDArray[Any]]:
        """`Features.annotations`."""
        return {}

    def sex(self, described: Described) -> NDArray[np.float64] | None:
        """`Features.sex`."""
        return None

    def samples(self, described: Described) -> Metadata | None:
        """What the file itself says about each of its samples."""
        return None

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
    def pieces(self, columns: Sequence[int], kept: Kept) -> spool.Pieces:
        """These columns as numbers, in pieces for a spool. `kept` must hold the key column."""


class TextTable(Table):
    """Delimited text. A program's own layout is a subclass."""

    lines_above_data = 0  # where that is more than the header's line

    @staticmethod
    def recognises(lines: Sequence[str]) -> bool:
        """Whether a file with these first lines, blank ones aside, has this layout."""
        return True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self._dialect = self._sniff()
        self.header = cells.names(self._dialect.header)[self._dialect.used].tolist()
        self.decimal = self._dialect.decimal
        if self._dialect.titles and not self.first_value:
            self.notes = [f"The header of {path.name} is on line {self._dialect.header_line}."]

    def _sniff(self) -> Dialect:
        return sniff(self.path, first_lines(self.path))

    def _data_lines(self, lines: list[str]) -> list[str]:
        """These lines from below the header, without those that the layout has for remarks."""
        return lines

    def read(self, columns: Sequence[int]) -> list[cells.Cells]:
        chunks = [chunk.take(list(columns)) for chunk in self._chunks(spool.PIECE_BYTES // 3)]
        return [pa.chunked_array([c[i].values for c in chunks]) for i in range(len(columns))]

    @cached_property
    def _head(self) -> Columns:
        for chunk in self._chunks(2**21):
            return chunk
        raise ValueError(f"{self.path} has no rows of data")

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self._head[column].values)

    def text_columns(self) -> list[int]:
        values, text = (part[:50] for part in self._numbers(self._head))
        return np.flatnonzero(text.any(axis=0) & np.isnan(values).all(axis=0)).tolist()

    def pieces(self, columns: Sequence[int], kept: Kept) -> spool.Pieces:
        ids = kept[self.key]
        last = list(columns) == list(range(columns[0], len(self.header)))  # which needs no copy
        for chunk in self._chunks(spool.PIECE_BYTES // 3):
            first = len(ids)
            for column, written in kept.items():
                written.extend(cells.names(chunk[column].values))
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
        skip = max(dialect.header_line, self.lines_above_data)
        for text in text_chunks(self.path, size, skip):
            lines = [line for line in text.split("\n") if not BLANK.fullmatch(line)]
            lines = self._data_lines(lines)
            if lines:
                chunk = split([tidy(line, dialect.separator) for line in lines], dialect, self.path)
                names = [*names, *cells.names(chunk[0].values[-100:])][-100:]
                yield chunk
        for name in filter(is_total, names[-CLOSING_ROWS:]):
            if names.count(name) == 1:  # otherwise it is a label, as in "poor, average, good"
                raise ValueError(f"{self.path} ends in a row named {name!r}. Remove or rename it")

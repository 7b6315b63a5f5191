"""Tables as columns of cells, and those that are delimited text."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.features import spool
from gpudep.io.opening import text_chunks
from gpudep.io.tables import cells
from gpudep.io.tables.dialect import BLANK, Dialect, first_lines, sniff, tidy
from gpudep.io.tables.splitting import Rows
from gpudep.runtime.caching import cached_property

if TYPE_CHECKING:
    from gpudep.io.samples.metadata import Metadata

Axis: TypeAlias = Literal["rows", "columns"]
Kept: TypeAlias = Mapping[int, list[str]]  # by column, a list that is to receive its text
Described: TypeAlias = Mapping[str, NDArray[Any]]  # the columns before the first value, as text

PARQUET = (".parquet", ".pq")
TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
CLOSING_ROWS = 4  # a mean may be followed by a deviation, a minimum and a maximum


def is_total(name: str) -> bool:
    return name.casefold().rstrip(":") in TOTALS


class Table(ABC):
    """Named columns, which are numbered from 0."""

    path: Path
    files: list[Path]
    header: list[str]
    decimal = "."
    notes: Sequence[str] = ()

    # What a program's layout settles, where a plain table leaves it open.
    features_in: Axis | None = None
    key = 0  # the column that names the rows
    first_value = 0  # the columns before this one describe the rows
    genotypes = False
    label_columns: Collection[str] = ()

    def annotations(self, described: Described) -> Mapping[str, NDArray[Any]]:
        """`Features.annotations`."""
        return {}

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
    def pieces(self, columns: Sequence[int], key: int, kept: Kept) -> spool.Pieces:
        """These columns as numbers, in pieces for a spool. The column `key` is among the `kept`."""


class TextTable(Table):
    """Delimited text. A program's own layout is a subclass."""

    signature: re.Pattern[str]  # how one of the first lines of such a layout starts

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        """Whether a file with these first lines, blank ones aside, has this layout."""
        return any(map(cls.signature.match, lines[:5]))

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
        chunks = [[rows.cells([i]) for i in columns] for rows in self._chunks()]
        return [pa.chunked_array([c[i] for c in chunks], pa.string()) for i in range(len(columns))]

    @cached_property
    def _head(self) -> Rows:
        for rows in self._chunks(2**21):
            return rows
        raise ValueError(f"{self.path} has no rows of data")

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self._head.cells([column]))

    def text_columns(self) -> list[int]:
        values, text = self._numbers(self._head, range(len(self.header)))
        return np.flatnonzero(text[:50].any(axis=0) & np.isnan(values[:50]).all(axis=0)).tolist()

    def pieces(self, columns: Sequence[int], key: int, kept: Kept) -> spool.Pieces:
        for rows in self._chunks():
            first = len(kept[key])
            for column, written in kept.items():
                written.extend(cells.names(rows.cells([column])))
            values, text = self._numbers(rows, columns)
            if text.any():
                row, position = np.argwhere(text)[0]
                column = columns[position]
                raise ValueError(
                    f"{self.path} has {rows.cells([column])[row].as_py()!r} in row "
                    f"{kept[key][first + row]!r}, column {self.header[column]!r}. Write a plain "
                    "number there, with no thousands separator, or NA if the value is missing"
                )
            yield first, 0, values

    def _numbers(self, rows: Rows, columns: Sequence[int]) -> tuple[NDArray[Any], NDArray[Any]]:
        """`cells.numbers`, each with shape (rows, columns)."""
        values, text = cells.numbers(rows.cells(columns), self.decimal)
        return values.reshape(len(rows), -1), text.reshape(len(rows), -1)

    def _chunks(self, size: int | None = None) -> Iterator[Rows]:
        """About `size` characters at a time, or what makes one piece of a spool."""
        dialect = self._dialect
        names: Sequence[str] = ()  # of the last rows
        size = size or spool.PIECE_BYTES // 4  # two characters can hold a value of eight bytes
        for text in text_chunks(self.path, size, dialect.header_line):
            # A quote without its pair opens or closes a cell of several lines.
            lines = [s for s in text.split("\n") if not BLANK.fullmatch(s) or s.count('"') % 2]
            lines = self._data_lines(lines)
            if dialect.separator == " " or '"' in text:  # otherwise there is nothing to tidy
                lines = [tidy(line, dialect.separator) for line in lines]
            if lines:
                rows = Rows(lines, dialect, self.path)
                names = [*names, *cells.names(rows.cells([0])[-100:])][-100:]
                yield rows
        for name in filter(is_total, names[-CLOSING_ROWS:]):
            if names.count(name) == 1:  # otherwise it is a label, as in "poor, average, good"
                raise ValueError(f"{self.path} ends in a row named {name!r}. Remove or rename it")

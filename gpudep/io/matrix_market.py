"""Matrix Market files. The values decide their own type, since the banner is often untrue."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.features import spool
from gpudep.features.hdf5 import R_MISSING_INTEGER
from gpudep.features.stored import damage_named
from gpudep.io.fields import split_fields
from gpudep.io.opening import open_text, text_chunks
from gpudep.io.tables import cells

R_MISSING_REAL = 1e308  # the Matrix package writes NA as this


class MatrixMarket:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_text(path) as text:
            header = [text.readline()]
            while header[-1].startswith("%") or header[-1].isspace():
                header.append(text.readline())
            first_entry = next((line for line in text if not line.isspace()), "")
        self._header_lines = len(header)
        self._width = len(first_entry.split())  # 2 for a pattern, 1 for a dense array
        banner = set(header[0].lower().split())
        if banner & {"symmetric", "skew-symmetric", "hermitian", "complex"}:
            raise ValueError(f"{path} is symmetric or complex, where genes by cells are needed")
        with damage_named(path, ValueError):
            sizes = cells.whole_numbers(header[-1].split()).tolist()
            if (len(sizes), self._width) not in ((2, 1), (3, 2), (3, 3)):
                raise ValueError("it has no line of sizes with entries below it")
        self.shape = sizes[0], sizes[1]
        self._promised = sizes[0] * sizes[1] if self._width == 1 else sizes[2]

    def entries(self) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """Rows and columns, counted from 0, and values, for a part of the file at a time."""
        total = 0
        for lines in text_chunks(self.path, spool.PIECE_BYTES // 4, self._header_lines):
            if lines.isspace():
                continue
            with damage_named(self.path, ValueError):
                rows, columns, values = self._parse(lines, total)
            total += len(values)
            yield rows, columns, values
        if total != self._promised:
            raise ValueError(
                f"{self.path} is cut short or damaged: it has {total:,} entries, and declares "
                f"{self._promised:,}"
            )

    def _parse(self, lines: str, before: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        # Integers parse fastest, but R writes 100000 as 1e+05, even as an index.
        plain = not any(mark in lines for mark in ".eE")
        header = ["row", "column", "value"][: self._width]
        types = dict.fromkeys(header, pa.int64() if plain else pa.float64())
        fields = split_fields(lines, header, types).columns
        values = np.ones(len(fields[0])) if self._width == 2 else fields[-1].to_numpy()
        if self._width == 1:  # column by column
            columns, rows = np.divmod(before + np.arange(len(values)), self.shape[0])
        else:
            rows = cells.whole_numbers(fields[0]) - 1
            columns = cells.whole_numbers(fields[1]) - 1
        for indices, size in zip((rows, columns), self.shape, strict=True):
            if indices.min() < 0 or indices.max() >= size:
                raise ValueError("an entry lies outside the matrix")
        return rows.astype(np.int32), columns.astype(np.int32), _narrowest(values)


def _narrowest(values: NDArray[Any]) -> NDArray[Any]:
    """int32 if that holds every value exactly, and otherwise float64 with NaN for missing."""
    if values.min() > R_MISSING_INTEGER and values.max() < 2**31:
        integers = values.astype(np.int32)
        if np.array_equal(integers, values):
            return integers
    missing = (values == R_MISSING_INTEGER) | (values == R_MISSING_REAL)
    return np.where(missing, np.nan, values)

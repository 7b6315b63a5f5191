"""Parquet tables: one file, or a folder of parts as Spark and Dask write them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from gpudep.features import spool
from gpudep.features.stored import damage_named
from gpudep.io.tables import cells
from gpudep.io.tables.naming import ID_NAME
from gpudep.io.tables.table import PARQUET, Kept, Table

_NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal


def parts_of(path: Path) -> list[Path]:
    """The Parquet files of a folder, with part 2 before part 10."""
    if not path.is_dir():
        return [path]
    if path.suffix.lower() in PARQUET:
        found = [file for file in path.rglob("*") if file.is_file()]
    else:
        found = [*path.glob("*.parquet"), *path.glob("*=*/**/*.parquet")]
    shown = [f for f in found if not any(p[0] in "._" for p in f.relative_to(path).parts)]
    return sorted(shown, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = parts_of(path)
        if not self.files:
            raise ValueError(f"{path} is empty")
        self._footers = []
        for file in self.files:
            with damage_named(file, pa.ArrowException, OSError):
                self._footers.append(pyarrow.parquet.read_metadata(file))
        schemas = [footer.schema.to_arrow_schema() for footer in self._footers]
        if len(set(schemas[0].names)) < len(schemas[0].names):
            raise ValueError(f"{path} has several columns of one name")
        if any(set(schema.names) != set(schemas[0].names) for schema in schemas):
            raise ValueError(f"the files in {path} have different columns. Name one of them")
        with damage_named(path, pa.ArrowException):
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        self._types = dict(zip(schema.names, schema.types, strict=True))
        # pandas stores its index last.
        indexes = [(s.pandas_metadata or {}).get("index_columns", []) for s in schemas]
        stored = sorted(schema.names, key=lambda name: name not in indexes[0])
        index = self._counted_index(indexes, stored[0])
        partitions = self._partitions()
        self._implied = {**index, **partitions}  # columns that no file holds
        self.header = [*index, *stored, *partitions]

    def _counted_index(self, indexes: list[list[Any]], first: str) -> dict[str, cells.Cells]:
        """pandas keeps an index of consecutive numbers as a range, in the file's metadata."""
        ranges = [index[0] for index in indexes if index and isinstance(index[0], dict)]
        if len(ranges) < len(indexes):
            return {}
        numbers = [np.arange(each["start"], each["stop"], each["step"]) for each in ranges]
        if list(map(len, numbers)) != [footer.num_rows for footer in self._footers]:
            return {}  # another program has removed rows since
        name = ranges[0]["name"]
        if name is None:
            named = not self._is_numeric(first) or any(map(ID_NAME.fullmatch, self._types))
            if named or (ranges[0]["start"], ranges[0]["step"]) == (0, 1):
                return {}  # they are row numbers
        name = "" if name is None else str(name)
        return {} if name in self._types else {name: pa.chunked_array(numbers)}

    def _partitions(self) -> dict[str, cells.Cells]:
        """A folder such as site=Oslo holds the rows with that value."""
        folders = [file.relative_to(self.path).parts[:-1] for file in self.files]
        values = [dict(unquote(p).split("=", 1) for p in parts if "=" in p) for parts in folders]
        rows = [footer.num_rows for footer in self._footers]
        columns = {}
        for name in values[0]:
            labels = [
                part.get(name, "").replace("__HIVE_DEFAULT_PARTITION__", "") for part in values
            ]
            if name not in self._types:
                columns[name] = pa.chunked_array([np.repeat(labels, rows)], pa.string())
        return columns

    def _is_numeric(self, name: str) -> bool:
        return name in self._types and any(kind(self._types[name]) for kind in _NUMERIC)

    def read(self, columns: Sequence[int]) -> list[cells.Cells]:
        names = [self.header[i] for i in columns]
        stored = [name for name in dict.fromkeys(names) if name in self._types]
        parts = []
        for file, footer in zip(self.files, self._footers, strict=True):
            with (
                damage_named(file, pa.ArrowException, OSError),
                pyarrow.parquet.ParquetFile(file, metadata=footer) as opened,
            ):
                parts.append(opened.read(stored))
        table = (
            parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
        )
        found = dict(zip(table.column_names, table.columns, strict=True)) | self._implied
        return [found[name] for name in names]

    def first_cells(self, column: int) -> NDArray[Any]:
        return cells.names(self.read([column])[0])

    def text_columns(self) -> list[int]:
        return [i for i, name in enumerate(self.header) if not self._is_numeric(name)]

    def pieces(self, columns: Sequence[int], key: int, kept: Kept) -> spool.Pieces:
        for column, text in kept.items():
            text.extend(self.first_cells(column))
        narrow = all(self._types.get(self.header[i]) == pa.float32() for i in columns)
        dtype = pa.float32() if narrow else pa.float64()
        width = max(1, spool.PIECE_BYTES // (8 * max(len(kept[key]), 1)))
        for start in range(0, len(columns), width):
            read = self.read(columns[start : start + width])
            yield 0, start, np.array([c.cast(dtype, safe=False).to_numpy() for c in read]).T

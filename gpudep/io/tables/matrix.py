"""The numbers of a table as features, and signs that the table was misread."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpudep.features import spool
from gpudep.features.matrix import Block
from gpudep.features.stored import Stored, damage_named
from gpudep.inputs.wording import listing
from gpudep.io.formats import open_table
from gpudep.io.plink.samples import sex_codes
from gpudep.io.tables import cells
from gpudep.io.tables.table import Kept, is_total


class TableMatrix(Stored):
    """The given columns of a table, with its features in the rows or in the columns."""

    def __init__(self, path: Path, key: int, in_rows: bool, columns: Sequence[int]) -> None:
        path = path.absolute()
        table = open_table(path)
        super().__init__(table.files, path, key, in_rows, tuple(columns))
        self.path = path
        kept: Kept = {column: [] for column in (*range(table.first_value), key)}
        ids = kept[key]
        blank: dict[int, Any] = {}  # by a piece's first feature, which of them have had no value

        def pieces() -> spool.Pieces:
            for row, column, values in table.pieces(columns, key, kept):
                if in_rows:
                    row, column = column, row
                    values = values.T
                blank[column] = blank.get(column, True) & np.isnan(values).all(axis=0)
                yield row, column, values

        self._spool = spool.Spool(pieces())
        if not ids:
            raise ValueError(f"{path} has no rows of data")
        described = {table.header[i]: np.array(kept[i], dtype=object) for i in kept}
        with damage_named(path, ValueError, OverflowError):
            self.annotations = table.annotations(described)
        self.samples = table.samples(described)
        if self.samples is not None and in_rows:
            self.samples = self.samples.take(np.array(columns) - table.first_value)
        if self.samples is not None and table.genotypes:
            self.sex = sex_codes(self.samples.frame["sex"])
        self.genotypes = table.genotypes
        self.in_rows = in_rows
        self.header = np.array(table.header, dtype=object)[list(columns)]
        row_names = np.array(ids, dtype=object)
        self.names = row_names if in_rows else self.header
        self.sample_ids = self.header if in_rows else row_names
        self.empty = self.names[np.concatenate(list(blank.values()))]  # features with no value
        self.n_samples = self._spool.n_samples
        self.bytes_per_feature = self._spool.nbytes / self.n_features

    def _read(self, start: int, stop: int) -> Block:
        return self._spool.read(start, stop)


def doubts(matrix: TableMatrix) -> list[str]:
    """Notes on features that may be remarks or totals, and on names that may be data."""
    file = matrix.path.name
    notes = []
    for kind, found in (
        ("with no values", list(matrix.empty)),
        ("with no name", [f"number {i + 1}" for i in np.flatnonzero(matrix.names == "")]),
        ("named like a total", list(filter(is_total, matrix.names))),
    ):
        if found:
            notes.append(
                f"{file} has features {kind}: {listing(found, 3)}. Remove any that are units, "
                "remarks or totals."
            )
    axes = {"features": matrix.names, **({"samples": matrix.header} if matrix.in_rows else {})}
    for axis, names in axes.items():
        values, text = cells.numbers(names, ".,")
        if not text.any() and (np.nansum(values % 1) or 2 * len(np.unique(values)) < len(values)):
            notes.append(
                f"The names of the {axis} of {file} look like data: {listing(names, 3)}. If they "
                "are, add the missing header or column of names."
            )
    return notes

"""Which column of a table names its rows, and names that suggest a table was misread."""

import re

import numpy as np
import pyarrow as pa

from gpudep.inputs.wording import listing
from gpudep.io import cells
from gpudep.io.joining import ID_NAME, Match
from gpudep.io.tables import Table, TableMatrix, is_total

# What R, readr and pandas call the row numbers that they write, or read back.
UNNAMED = ("", "...1", "Unnamed: 0", "__index_level_0__")
DISTINCT_SHARE = 0.75  # of names, since some genes repeat
ROW_NUMBER = re.compile(r"0|[1-9]\d*")


def choose_key(table: Table, in_rows: bool) -> tuple[int | None, list[int]]:
    """The column that names the rows, if any does, and the columns that are left for values.

    It is the first if features are `in_rows`, or if it has text or no name, and otherwise one with
    a name like "sample_id". Row numbers give way to real names: joining two files on them would
    pair samples by position.
    """
    header, text = table.header, table.text_columns()
    key = next((i for i, name in enumerate(header) if ID_NAME.fullmatch(name)), None)
    if header[0] in UNNAMED and all(map(ROW_NUMBER.fullmatch, table.first_cells(0))):
        for other in filter(None, (key, 1 if 1 in text else None)):
            names = table.first_cells(other)
            if len(set(names)) > DISTINCT_SHARE * len(names):
                return other, [i for i in range(1, len(header)) if i != other]
    if in_rows or header[0] in UNNAMED or 0 in text:
        key = 0
    return key, [i for i in range(len(header)) if i != key]


def refuse_row_numbers(table: Table, match: Match, source: str) -> None:
    """Two files that share only their row numbers would be paired by position."""
    if match.column in UNNAMED and table.header[table.key] in UNNAMED:
        count = [str(i) for i in range(len(match.ids) + 1)]
        if match.ids.tolist() in (count[1:], count[:-1]):
            raise ValueError(
                f"{table.path.name} and {source} match only in their row numbers, and samples are "
                "never paired by position. Name the column of IDs sample_id in both files"
            )


def doubts(matrix: TableMatrix) -> list[str]:
    """Notes on features that may be remarks or totals, and on names that may be data."""
    file, notes = matrix.files[0].name, []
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
        values, text = cells.numbers(pa.array(names, pa.string()), ".,")
        if not text.any() and (np.nansum(values % 1) or 2 * len(np.unique(values)) < len(values)):
            notes.append(
                f"The names of the {axis} of {file} look like data: {listing(names, 3)}. If they "
                "are, add the missing header or column of names."
            )
    return notes

"""Which column of a table names its rows."""

import re

from gpudep.io.joining import ID_NAME, Match
from gpudep.io.tables import Table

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

"""How a delimited text file is laid out, worked out from its first lines."""

import csv
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpudep.io.opening import open_text
from gpudep.runtime.groups import Codes

SEPARATORS = "\t;,| "  # in order of preference, when two fit equally well
SAMPLE_LINES = 100
SAMPLE_CHARACTERS = 2**20

BLANK = re.compile(r'[\s,;|"]*')
_POINT = re.compile(r"[-+−]?\d*\.\d+([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[,.]\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str  # the marks that may be the decimal one: ".", "," or, where no sign shows, ".,"
    header: list[str]  # one name per cell of a data row
    used: Codes  # the columns that have a name or values
    header_line: int  # counted from 1. The data start below it
    titles: int  # lines above the header that are not blank


def sniff(path: Path, lines: Mapping[int, str], separators: str = SEPARATORS) -> Dialect:
    """`lines` are some first lines of the file, by number."""
    if len(lines) < 2:
        raise ValueError(f"{path} has no rows of data" if lines else f"{path} is empty")
    separator, width, rows = _split_best(list(lines.values()), separators)
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    filled = [i for i, cells in enumerate(zip(*body, strict=True)) if any(cells)]
    for titles, (number, row) in enumerate(zip(lines, rows[:-1], strict=False)):
        header = _as_header(row, rows[titles + 1], width, filled)
        if header:
            data = rows[titles + 1 :]
            used = [
                i
                for i, name in enumerate(header)
                if name or any(len(cells) == width and cells[i] for cells in data)
            ]
            return Dialect(
                separator, _decimal(data, separator), header, np.array(used), number, titles
            )
    raise ValueError(f"{path} has no header: no row names the {width} columns of its data")


def tidy(line: str, separator: str) -> str:
    """A line without the padding that would hide a quote or count as more separators."""
    if separator == " ":
        return " ".join(line.split())
    return line.replace(f'{separator} "', f'{separator}"') if '"' in line else line


def first_lines(
    path: Path, *, at_least: int = 6, keep: Callable[[str], object] = bool
) -> dict[int, str]:
    """Enough lines to tell the dialect by, without the blank ones, by their number from 1."""
    lines: dict[int, str] = {}
    size = 0
    with open_text(path) as text:
        for number, line in enumerate(text, start=1):
            if not BLANK.fullmatch(line) and keep(line):
                lines[number] = line.rstrip("\n")
                size += len(line)
            if len(lines) >= at_least and (len(lines) >= SAMPLE_LINES or size > SAMPLE_CHARACTERS):
                break
    return lines


def split_line(line: str, separator: str) -> list[str]:
    line = tidy(line, separator)
    if separator not in line:
        return [line.strip().strip('"')]
    try:
        cells = next(csv.reader([line], delimiter=separator))
    except csv.Error:  # an endless cell: this is not the separator
        return [line]
    return [cell.strip() for cell in cells]


def _split_best(lines: list[str], separators: str) -> tuple[str, int, list[list[str]]]:
    """The separator that gives the most lines one width, that width, and the lines split by it."""
    best = (0, "\t", 1, [[line.strip().strip('"')] for line in lines])
    for separator in separators:
        if separator == " " and best[0]:  # spaces occur in names, so they are the last resort
            break
        rows = [split_line(line, separator) for line in lines]
        widths = [len(row) for row in reversed(rows[len(rows) // 2 :])]
        width = max(widths, key=widths.count)  # the commonest below any titles
        count = sum(len(row) == width for row in rows)
        if width > 1 and count > best[0]:
            best = (count, separator, width, rows)
    return best[1:]


def _as_header(row: list[str], below: list[str], width: int, filled: list[int]) -> list[str] | None:
    """The row as one name per column, or None if it is a title or a remark."""
    if len(row) > width and not any(row[width:]):
        row = row[:width]
    elif len(row) == width - 1 and width - 1 not in filled:  # data rows end in a separator
        row = [*row, ""]
    elif len(row) == width - 1 and (width > 2 or below[-1].lstrip("-")[:1].isdigit()):
        row = ["", *row]  # R gives its row names no header
    needed = [i for i in filled if i > 0] or filled
    if len(row) == width and 2 * sum(bool(row[i]) for i in needed) > len(needed):
        return row
    return None


def _decimal(rows: list[list[str]], separator: str) -> str:
    cells = {cell for row in rows for cell in row[:500]}
    points = [cell for cell in cells if _POINT.fullmatch(cell)]
    commas = [cell for cell in cells if _COMMA.fullmatch(cell)]
    # 1,234 could be a thousand. Semicolons are what spreadsheets use when the comma is decimal.
    certain = separator == ";" or not all(map(_THOUSANDS.fullmatch, commas))
    if certain and len(commas) > len(points):
        return ","
    if separator == ";" and points and all(map(_THOUSANDS.fullmatch, points)):
        values = (cell for row in rows for cell in row[1:500])
        if any(map(_HUNDREDS.fullmatch, values)):  # 1.234 beside 987 may be a thousand too
            return ","
    return ".," if separator == ";" and not points else "."

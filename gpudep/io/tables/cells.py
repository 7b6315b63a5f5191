"""What the text in a table's cells stands for."""

import unicodedata
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = Any  # an Arrow array or chunked array, or a sequence of strings

# In lower case. "None" or "-" can be a real label, so they mean missing only among numbers.
MISSING_LABELS = ("", "na", "n/a", "n.a.", "nan", "#n/a", "<na>", "null")
MISSING_NUMBERS = (*MISSING_LABELS, "none", "missing", "-nan", ".", "-", "--", "–", "—", "?")
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"


def numbers(cells: Cells, decimal: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The cells as numbers with NaN for missing, and a mask of the cells that are other text."""
    cells = _in_arrow(cells)
    if decimal == ",":
        cells = pc.replace_substring(cells, ".", "·")  # a point may group thousands: refuse it
    if "," in decimal:
        cells = pc.replace_substring(cells, ",", ".")
    common = pc.is_in(cells, pa.array(["", "NA"]))
    try:
        values = pc.cast(_blank(cells, common), pa.float64())
        text = np.zeros(len(cells), dtype=bool)
    except pa.ArrowInvalid:
        cells = pc.utf8_lower(pc.replace_substring(pc.utf8_trim_whitespace(cells), "−", "-"))
        other = pc.invert(pc.match_substring_regex(cells, _NUMBER))
        values = pc.cast(_blank(cells, other), pa.float64())
        missing = pc.is_in(cells, pa.array([*MISSING_NUMBERS, "·", "n·a·"]))
        text = np.asarray(pc.fill_null(pc.and_not(other, missing), False))
    return np.asarray(values, dtype=np.float64), text


def whole_numbers(cells: Cells, missing: int | None = None) -> NDArray[np.int64]:
    """Integers, which R may have written as 1e+05. Anything else is a `ValueError`."""
    cells = _in_arrow(cells)
    if cells.type == pa.string():
        values, text = numbers(cells, ".")
        if text.any():
            raise ValueError(f"{cells[int(text.argmax())].as_py()!r} is not a number")
        cells = pa.array(values, from_pandas=True)
    if cells.null_count and missing is None:
        raise ValueError("a whole number is missing")
    integers = cells.cast(pa.int64())  # which refuses fractions
    return np.asarray(integers.fill_null(missing) if cells.null_count else integers)


def repeated(cells: Cells) -> NDArray[Any]:
    """Text with few distinct values, which share their Python strings."""
    coded = cells.combine_chunks().dictionary_encode()
    return np.asarray(np.array(coded.dictionary, dtype=object)[coded.indices.to_numpy()])


def times(written: NDArray[Any]) -> NDArray[Any] | None:
    """ISO 8601 dates and times with NaT for missing, or None if any cell is something else."""
    cells = _in_arrow(written)
    cells = _blank(cells, pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_LABELS)))
    try:
        return np.asarray(pc.cast(cells, pa.timestamp("us")))
    except pa.ArrowInvalid:
        return None


def _in_arrow(cells: Cells) -> Cells:
    return cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells, pa.string())


def _blank(cells: Cells, where: Cells) -> Cells:
    return pc.if_else(where, None, cells) if pc.any(where).as_py() else cells


def names(cells: Cells) -> NDArray[Any]:
    """The cells as text that compares as it looks: trimmed, and with accents composed."""
    text = pc.fill_null(pc.cast(_in_arrow(cells), pa.string()), "")
    text = pc.utf8_trim_whitespace(pc.replace_substring(text, "\N{NO-BREAK SPACE}", " "))
    words = np.array(text, dtype=object)
    # Arrow 17's utf8_normalize decomposes when it is asked to compose.
    for i in np.flatnonzero(pc.invert(pc.string_is_ascii(text))):
        words[i] = unicodedata.normalize("NFC", words[i])
    return words

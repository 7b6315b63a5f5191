"""PLINK's text files, whose fields are separated by any run of spaces and tabs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gpudep.features.stored import damage_named
from gpudep.io import cells
from gpudep.io.opening import open_text

_PADDING = re.compile(r"^\t+|\t+$|(?<=\t)\t+", re.MULTILINE)


def read_fields(path: Path, least: int) -> list[cells.Cells]:
    """Each column as text. There must be `least` of them or more."""
    with open_text(path) as file:
        text = file.read().replace(" ", "\t")
    with damage_named(path, ValueError):
        try:
            columns = _split(text)
            regular = not any(pc.any(pc.equal(column, "")).as_py() for column in columns)
        except pa.ArrowInvalid:
            regular = False
        if not regular:  # tidying takes ten times as long as splitting, and few files need it
            columns = _split(_PADDING.sub("", text))
        if len(columns) < least:
            raise ValueError(f"each line should have {least} fields")
    return columns


def _split(text: str) -> list[cells.Cells]:
    first_line = re.search(r".+", text)
    width = first_line[0].count("\t") + 1 if first_line else 1
    keys = [str(i) for i in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(text.encode()),
        pyarrow.csv.ReadOptions(column_names=keys),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    return list(table.columns)


def repeated_text(column: cells.Cells) -> NDArray[Any]:
    """A column with few distinct values, which share their Python strings."""
    coded = column.combine_chunks().dictionary_encode()
    return np.asarray(np.array(coded.dictionary, dtype=object)[coded.indices.to_numpy()])

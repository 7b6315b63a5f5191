"""Lines of delimited text, split into cells."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gpudep.io.tables.cells import Cells
from gpudep.io.tables.dialect import Dialect

ROW_END = "\x1e"  # ASCII's record separator
LINE_END = f"\n{ROW_END}\n"  # what Arrow is given for one, since "\n" stands for the separator


class Rows:
    """Some rows of a table, as one array of cells with `ROW_END` between the rows."""

    def __init__(self, lines: list[str], dialect: Dialect, path: Path) -> None:
        self._dialect = dialect
        self._cells = _all_cells(lines, dialect.separator)
        between = pc.indices_nonzero(pc.equal(self._cells, ROW_END)).to_numpy().astype(np.intp)
        self._starts = np.append(0, between + 1)
        ends = np.append(between, len(self._cells))
        self._refuse_misshapen(ends - self._starts, lines, path)

    def _refuse_misshapen(self, sizes: NDArray[np.intp], lines: list[str], path: Path) -> None:
        width = len(self._dialect.header)
        if (sizes != width).any():
            row = np.argmax(sizes != width)
            within_cells = pc.count_substring(self._cells[: self._starts[row]], LINE_END)
            line = lines[min(row + within_cells.to_numpy().sum(), len(lines) - 1)]
            raise ValueError(
                f"the row of {path} that starts {line[:40]!r} has "
                f"{sizes[row]:,} cells, but the others have {width:,}. The file may be cut short, "
                "or have a stray separator, quote or remark"
            )
        if len(sizes) < len(lines):  # a stray quote makes one cell of the rows that follow it
            joined = self._cells.filter(pc.match_substring(self._cells, LINE_END))
            for cell in self._as_written(joined).to_pylist():
                if cell.count(self._dialect.separator) >= width - 1:
                    raise ValueError(
                        f"{path} has a stray quote before {cell[:40]!r}, which joins several rows "
                        "into one. Remove it"
                    )

    def __len__(self) -> int:
        return len(self._starts)

    def cells(self, columns: Sequence[int]) -> Cells:
        """The cells of these columns, row by row. Only the columns that are used are counted."""
        places = np.add.outer(self._starts, self._dialect.used[list(columns)], dtype=np.int32)
        return self._as_written(self._cells.take(places.ravel()))

    def _as_written(self, cells: Cells) -> Cells:
        """With the separators and line ends that were within quotes."""
        separator = self._dialect.separator
        if b"\n" not in bytes(cells.buffers()[2]):  # the text of them all
            return cells
        cells = pc.replace_substring(cells, "\n", separator)
        return pc.replace_substring(cells, separator + ROW_END + separator, "\n")


def _all_cells(lines: list[str], separator: str) -> Cells:
    """Arrow spends microseconds and kilobytes on each column, and a table may have a million.

    So it is given one cell to a line, and parses a single column.
    """
    one_to_a_line = bytes.maketrans(separator.encode(), b"\n")
    data = LINE_END.join(lines).encode().translate(one_to_a_line)
    if data.endswith(b"\n"):  # an empty last cell counts only if its line ends
        data += b"\n"
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=["cell"], block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(column_types={"cell": pa.string()}, check_utf8=False),
    )
    return table["cell"].chunk(0)

"""GEO's series matrices: lines about the study that start with "!", around a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from gpudep.io.opening import open_text
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables.dialect import Dialect, first_lines, sniff, split_line
from gpudep.io.tables.splitting import Rows
from gpudep.io.tables.table import Described, TextTable

BEGIN = "!series_matrix_table_begin"
END = "!series_matrix_table_end"


def _is_data(line: str) -> bool:
    return not line.startswith(("!", '"!'))


class SeriesMatrix(TextTable):
    features_in = "rows"
    first_value = 1
    _ended = False

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        return lines[0].lstrip('"').lower().startswith(("!series_", "!sample_"))

    def _sniff(self) -> Dialect:
        return sniff(self.path, first_lines(self.path, keep=_is_data))

    def _data_lines(self, lines: list[str]) -> list[str]:
        self._ended |= any(END in line for line in lines[-3:])
        return list(filter(_is_data, lines))

    def _chunks(self, size: int | None = None) -> Iterator[Rows]:
        yield from super()._chunks(size)
        if not self._ended:
            raise ValueError(f"{self.path} is cut short: it does not end in {END}")

    def samples(self, described: Described) -> Metadata | None:
        """Each "!Sample_" line is a column, and so is each key of the characteristics."""
        columns: dict[str, dict[int, str]] = defaultdict(dict)
        with open_text(self.path) as text:
            for line in text:
                if BEGIN in line:
                    break
                label, *values = split_line(line.rstrip("\n"), self._dialect.separator)
                if not label.startswith("!Sample_"):
                    continue
                for sample, value in enumerate(values):
                    name = label.removeprefix("!Sample_")
                    # GEO does not line the keys up when a sample lacks one.
                    if name.startswith("characteristics") and ": " in value:
                        key, value = value.split(": ", 1)
                        name = key if name.endswith("_ch1") else f"{key}{name[-4:]}"
                    if value:
                        columns[name].setdefault(sample, value)
        if not columns:
            return None
        frame = pd.DataFrame(columns, dtype=object).reindex(range(len(self.header) - 1))
        return Metadata(frame.set_axis(self.header[1:]), self.path.name)

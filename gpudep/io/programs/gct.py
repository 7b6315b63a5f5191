"""GCT 1.2 and 1.3, from GenePattern, GTEx and the Connectivity Map."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpudep.features.stored import damage_named
from gpudep.io import cells
from gpudep.io.dialect import Dialect, first_lines, sniff, split_line
from gpudep.io.metadata import Metadata
from gpudep.io.tables import Described, TextTable

MISSING = ("-666", "-666.0")  # among the rows about samples


class Gct(TextTable):
    """Line 2 counts the features and samples and, in 1.3, the columns and rows about them."""

    features_in = "rows"

    @staticmethod
    def recognises(lines: Sequence[str]) -> bool:
        return bool(re.fullmatch(r'"?#1\.[23]\W*', lines[0]))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        n_samples = len(self.header) - self.first_value
        if n_samples != self._declared_samples:
            raise ValueError(
                f"{path} declares {self._declared_samples:,} samples, but has {n_samples:,}"
            )

    def _sniff(self) -> Dialect:
        head = list(first_lines(self.path).items())
        with damage_named(self.path, ValueError, IndexError):
            written = re.findall(r'[^\s,;|"]+', head[1][1])
            sizes = cells.whole_numbers(written).tolist()
            self.declared_rows, self._declared_samples = sizes[:2]
            about_features, about_samples = sizes[2:] or (1, 0)
        self.first_value = 1 + about_features
        head = list(first_lines(self.path, at_least=about_samples + 6).items())
        header, *self._about_samples = head[2 : 3 + about_samples]
        dialect = sniff(self.path, dict([header, *head[3 + about_samples :]]))
        self.lines_above_data = head[2 + about_samples][0]
        return dialect

    def samples(self, described: Described) -> Metadata | None:
        if not self._about_samples:
            return None
        rows = [split_line(line, self._dialect.separator) for _, line in self._about_samples]
        values = slice(self.first_value, len(self.header))
        frame = pd.DataFrame([row[values] for row in rows], index=[row[0] for row in rows]).T
        frame = frame.reindex(range(self._declared_samples)).set_axis(self.header[values])
        return Metadata(frame.mask(frame.isin(MISSING)), self.path.name, self.decimal)

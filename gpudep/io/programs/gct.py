"""GCT 1.2 and 1.3, from GenePattern, GTEx and the Connectivity Map."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from gpudep.features.stored import damage_named
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables import cells
from gpudep.io.tables.dialect import Dialect, first_lines, sniff, split_line
from gpudep.io.tables.splitting import Rows
from gpudep.io.tables.table import Described, TextTable

MISSING = ("-666", "-666.0")  # among the rows about samples


class Gct(TextTable):
    """Line 2 counts the features and samples and, in 1.3, the columns and rows about them."""

    features_in = "rows"

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        return bool(re.fullmatch(r'"?#1\.[23]\W*', lines[0]))

    def _sniff(self) -> Dialect:
        with damage_named(self.path, ValueError, IndexError):
            second_line = list(first_lines(self.path).values())[1]
            sizes = cells.whole_numbers(re.findall(r'[^\s,;|"]+', second_line)).tolist()
            self._n_features, self._n_samples = sizes[:2]
            about_features, about_samples = sizes[2:] or (1, 0)
        self.first_value = 1 + about_features
        lines = first_lines(self.path, at_least=about_samples + 6)
        above_data = list(lines)[: 3 + about_samples]  # line numbers
        self._about_samples = [lines[number] for number in above_data[3:]]
        skipped = above_data[:2] + above_data[3:]
        dialect = sniff(self.path, {n: line for n, line in lines.items() if n not in skipped})
        n_samples = len(dialect.used) - self.first_value
        if n_samples != self._n_samples:
            raise ValueError(
                f"{self.path} declares {self._n_samples:,} samples, but has {n_samples:,}"
            )
        return replace(dialect, header_line=max(dialect.header_line, above_data[-1]))

    def _chunks(self, size: int | None = None) -> Iterator[Rows]:
        count = 0
        for rows in super()._chunks(size):
            count += len(rows)
            yield rows
        if count != self._n_features:
            raise ValueError(
                f"{self.path} declares {self._n_features:,} rows, but has {count:,}. It is cut "
                "short, or was edited"
            )

    def samples(self, described: Described) -> Metadata | None:
        if not self._about_samples:
            return None
        rows = [split_line(line, self._dialect.separator) for line in self._about_samples]
        values = slice(self.first_value, len(self.header))
        frame = pd.DataFrame([row[values] for row in rows], index=[row[0] for row in rows]).T
        frame = frame.reindex(range(self._n_samples)).set_axis(self.header[values])
        return Metadata(frame.mask(frame.isin(MISSING)), self.path.name, self.decimal)

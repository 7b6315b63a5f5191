"""QIIME 2's metadata."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gpudep.io.tables.cells import Cells
from gpudep.io.tables.dialect import Dialect, first_lines, sniff, split_line
from gpudep.io.tables.table import TextTable

_HEADER = re.compile(r'"?(#Sample ?ID|(?i:sample-id))"?\t')
_DIRECTIVE = re.compile(r' *"?#(q2|sk):')  # the second is scikit-bio's
INSDC_MISSING = ("not applicable", "missing", "not provided", "not collected", "restricted access")


class QiimeMetadata(TextTable):
    """Rows that start with "#" are comments or directives, and a row may end early."""

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        return any(map(_DIRECTIVE.match, lines)) or any(map(_HEADER.match, lines[:5]))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        directives = {}  # such as "types", with what it declares of each column
        for line in filter(_DIRECTIVE.match, first_lines(path).values()):
            name, *declared = split_line(line, self._dialect.separator)
            by_column = zip(self.header[1:], map(str.lower, declared), strict=False)
            directives[name.partition(":")[2]] = dict(by_column)
        types = directives.get("types", {})
        schemes = directives.get("missing", {})
        self.label_columns = [name for name in types if types[name] == "categorical"]
        self._insdc_columns = [name for name in schemes if schemes[name] == "insdc:missing"]

    def read(self, columns: Sequence[int]) -> list[Cells]:
        found = super().read(columns)
        for i, column in enumerate(columns):
            if self.header[column] in self._insdc_columns:
                words = pc.utf8_trim_whitespace(found[i])
                found[i] = pc.if_else(pc.is_in(words, pa.array(INSDC_MISSING)), None, words)
        return found

    def _sniff(self) -> Dialect:
        lines = first_lines(self.path).items()
        header = next((line for _, line in lines if _HEADER.match(line)), None)
        header = header or next((line for _, line in lines if not _is_comment(line)), "")
        self._tabs = header.rstrip("\t").count("\t")
        kept = {n: self._fit(line) for n, line in lines if line == header or not _is_comment(line)}
        return sniff(self.path, kept)

    def _data_lines(self, lines: list[str]) -> list[str]:
        return [self._fit(line) for line in lines if not _is_comment(line)]

    def _fit(self, line: str) -> str:
        if not self._tabs:  # saved again with another separator
            return line
        line = line.rstrip("\t")
        return line + "\t" * (self._tabs - line.count("\t"))


def _is_comment(line: str) -> bool:
    return line.lstrip(" ").startswith(("#", '"#'))

"""A table of what is known about each sample, and its columns as numbers or labels."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.inputs.conversion import mostly_distinct
from gpudep.inputs.wording import not_found
from gpudep.io.tables import cells
from gpudep.io.tables.naming import UNNAMED
from gpudep.io.tables.table import Table
from gpudep.runtime.groups import Codes


@dataclass(frozen=True, eq=False)
class Metadata:
    """One row per sample. Cells stay as they were written until a column is asked for."""

    frame: pd.DataFrame
    source: str
    decimal: str = "."
    notes: Sequence[str] = ()
    # Variables of several columns, such as an AnnData's obsm, loaded when they are used.
    matrices: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    label_columns: Collection[str] = ()  # those that the file declares to be labels

    @classmethod
    def of(cls, table: Table, columns: Sequence[int]) -> Metadata:
        frame = pd.concat([c.to_pandas(date_as_object=False) for c in table.read(columns)], axis=1)
        if frame.empty:
            raise ValueError(f"{table.path} has no rows of data")
        frame.columns = pd.Index([table.header[i] for i in columns])
        frame.index = pd.RangeIndex(1, len(frame) + 1)
        source = table.path.name
        return cls(frame, source, table.decimal, table.notes, label_columns=table.label_columns)

    @classmethod
    def of_rows(cls, table: Table) -> Metadata:
        """From a table with a row for each variable and a column for each sample."""
        samples = range(table.first_value or 1, len(table.header))
        names, *columns = table.read([table.key, *samples])
        written = np.array(
            [column.cast(pa.string()).to_numpy() for column in columns], dtype=object
        )
        ids = np.array([table.header[i] for i in samples], dtype=object)
        frame = pd.DataFrame(np.column_stack([ids, written]), index=range(1, len(ids) + 1))
        frame.columns = pd.Index(["sample_id", *cells.names(names)])
        return cls(frame, table.path.name, table.decimal, table.notes)

    @property
    def names(self) -> list[str]:
        return [*map(str, self.frame.columns), *self.matrices]

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs from it in letter case.

        "FILE:COLUMN" is found only in the file of that name.
        """
        return _find(name, self.names, self.source)

    def matching(self, pattern: str) -> list[str]:
        """The columns that a pattern such as "PC*" or "FILE:*" matches, apart from the IDs."""
        pattern = pattern.removeprefix(f"{self.source}:")
        ids = self.frame.index.astype(str)
        return [
            str(name)
            for name, column in self.frame.items()
            if _matches(name, pattern)
            and name not in (*UNNAMED, "FID", "#FID", "IID", "#IID", "SID")
            and not (column.astype(str).str.strip() == ids)[column.notna()].all()
        ]

    def require(self, name: str) -> str:
        """As `find`, but a column that is absent is an error."""
        found = self.find(name)
        if found is None:
            raise ValueError(not_found("column", name, self.names, self.source))
        return found

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column's numbers, with NaN for whatever else it holds."""
        written = self.frame[name].astype("string").fillna("").tolist()
        return cells.numbers(written, self.decimal)[0]

    def column(self, name: str, *, labels: bool | None = None, covariate: bool = False) -> Any:
        """A Series of floats, times or categories, or a DataFrame for several columns.

        ``labels=True`` takes each distinct value as a label, exactly as it is written. By default
        a column is numbers if it holds only numbers, and labels if it holds none; one that looks
        mistyped is refused. In PLINK's files, a phenotype of 0, 1 and 2 is missing where it is 0,
        and a `covariate` is not.
        """
        found = self.require(name)
        labels = labels or found in self.label_columns
        if found in self.matrices:
            matrix = pd.DataFrame(self.matrices[found]())
            return matrix.set_axis(self.frame.index).add_prefix(f"{found}_")
        column = self.frame[found]
        if _is_text(column):
            column = self._from_text(column, labels)
        elif labels or column.dtype.kind in "bO":
            column = self._from_categories(column.astype("category"), labels)
        elif column.dtype.kind in "iuf":
            column = column.astype("float64")
        return column

    def groups(self, name: str, *, declared: bool = False) -> Any:
        """A column of batches or donors. Unless `declared`, near-identical labels are refused."""
        column = self.column(name, labels=True)
        if not declared and column.ndim == 1 and _is_text(self.frame[column.name]):
            self._check_spelling(column)
        return column

    def take(self, rows: Codes) -> Metadata:
        def pick(load: Callable[[], Any]) -> Callable[[], Any]:
            return lambda: np.asarray(load())[rows]

        matrices = {name: pick(load) for name, load in self.matrices.items()}
        return replace(self, frame=self.frame.iloc[rows], matrices=matrices)

    def lined_up(self, rows: Codes, ids: NDArray[Any]) -> Metadata:
        """These rows, under these sample IDs. Row -1 is empty."""
        frame = self.frame.reset_index(drop=True).reindex(rows)
        return replace(self, frame=frame.set_axis(pd.Index(ids)))

    def _from_text(self, column: Any, labels: bool | None) -> Any:
        codes, distinct = pd.factorize(column.astype("string").fillna(""))
        written = cells.names(distinct.tolist())
        values, text = cells.numbers(written, self.decimal)
        if not labels and not text.any():
            return pd.Series(values[codes], index=column.index, name=column.name)
        if not labels and not np.isnan(values).all():
            row = text[codes].argmax()
            raise ValueError(
                f"column {column.name!r} of {self.source} mixes numbers with text, such as "
                f"{written[codes[row]]!r} in row {column.index[row]!r}. Write plain numbers, and "
                f"NA for a missing one. If these are labels, say so with --labels {column.name}"
            )
        # A few dates that repeat name batches, and stay labels.
        varied = not labels and mostly_distinct(text.sum(), text[codes].sum())
        times = cells.times(written) if varied else None
        if times is not None:
            return pd.Series(times[codes], index=column.index, name=column.name)
        words = pd.Categorical(written).take(codes)
        result = self._from_categories(pd.Series(words, column.index, name=column.name), labels)
        if not labels:
            self._check_spelling(result)
        return result

    def _from_categories(self, column: Any, labels: bool | None) -> Any:
        absent = [c for c in column.cat.categories if str(c).lower() in cells.MISSING_LABELS]
        column = column.mask(column.isin(absent)).cat.remove_unused_categories()
        if not labels and mostly_distinct(len(column.cat.categories), column.count()):
            raise ValueError(
                f"column {column.name!r} of {self.source} holds text that is different for most "
                f"samples, such as {column.cat.categories[0]!r}. Write plain numbers, without "
                "units or thousands separators, or dates as 2024-12-31. If these are labels, say "
                f"so with --labels {column.name}"
            )
        return column

    def _check_spelling(self, column: Any) -> None:
        seen: dict[str, str] = {}
        for label in map(str, column.cat.categories):
            plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
            if seen.setdefault(plain, label) != label:
                raise ValueError(
                    f"column {column.name!r} of {self.source} has both {seen[plain]!r} and "
                    f"{label!r}. Spell them alike or, if they are different labels, say so with "
                    f"--labels {column.name}"
                )


def _find(name: str, names: Sequence[str], source: str) -> str | None:
    name = unicodedata.normalize("NFC", name).strip().removeprefix(f"{source}:")
    found = [other for other in names if other == name]
    found = found or [other for other in names if other.casefold() == name.casefold()]
    if len(found) > 1:
        raise ValueError(f"{source} has {len(found)} columns named {name!r}")
    return found[0] if found else None


def _matches(name: object, pattern: str) -> bool:
    return fnmatchcase(str(name).casefold(), pattern.casefold())


def _is_text(column: Any) -> bool:
    return bool(column.dtype == object or isinstance(column.dtype, pd.StringDtype))


def find_columns(table: Table, names: Collection[str], advice: str = "") -> list[int]:
    """Where `Metadata.find` would find these names or patterns, without reading the table."""
    positions = set()
    for name in names:
        found = _find(name, table.header, table.path.name)
        if found is not None:
            positions.add(table.header.index(found))
        elif set(name) & set("*?["):
            positions |= {i for i, other in enumerate(table.header) if _matches(other, name)}
        else:
            raise ValueError(not_found("column", name, table.header, table.path.name) + advice)
    return sorted(positions)

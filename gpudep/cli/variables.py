"""From the column names on a command line to the variables that a test takes."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.inputs.strata import crossed, refuse_continuous
from gpudep.inputs.wording import listing
from gpudep.io import Metadata


@dataclass(frozen=True)
class Variables:
    """The variables by role (x, y, strata, units), over the samples that have them all."""

    frames: dict[str, Any]
    rows: NDArray[np.intp]
    notes: list[str]

    def arguments(self) -> dict[str, Any]:
        """Without indexes, as they are in the data's order. Codes stay categorical."""
        return {
            role: frame.iloc[:, 0].values if frame.shape[1] == 1 else frame.to_numpy()
            for role, frame in self.frames.items()
        }

    def facts(self) -> list[tuple[str, str]]:
        return [(role, _describe(frame, role)) for role, frame in self.frames.items()]


def named_columns(options: Namespace, roles: Sequence[str]) -> list[str]:
    names = [name for role in (*roles, "labels", "strata") for name in getattr(options, role)]
    return [name for name in (*names, options.units) if name is not None]


def read_variables(
    options: Namespace, roles: Sequence[str], table_with: Callable[[str], Metadata]
) -> Variables:
    declared = {table_with(name).find(name) for name in options.labels}
    frames = {}
    notes = []
    for role in roles:
        columns = [
            table.column(name, labels=table.find(name) in declared, covariate=role != "y")
            for name in dict.fromkeys(getattr(options, role))
            for table in [table_with(name)]
        ]
        notes += [column.attrs["note"] for column in columns if "note" in column.attrs]
        frames[role] = pd.concat([column.reset_index(drop=True) for column in columns], axis=1)
        if frames[role].shape[1] > 1 and (labels := _label_columns(frames[role])):
            raise ValueError(
                f"--{role} takes one column of labels or several of numbers, but "
                f"{listing(labels)} holds labels. To adjust for it, use --strata"
            )
    if options.strata:
        frames["strata"] = _strata(options.strata, table_with, declared)
    if options.units is not None:
        table = table_with(options.units)
        groups = table.groups(options.units, declared=table.find(options.units) in declared)
        frames["units"] = pd.DataFrame(groups).reset_index(drop=True)

    complete = np.ones(len(frames[roles[0]]), dtype=bool)
    for frame in frames.values():
        if np.isinf(frame.select_dtypes("number")).any(axis=None):
            raise ValueError(f"{listing(frame.columns)} has an infinite value. Write NA for it")
        missing = frame.isna().any(axis=1).to_numpy()
        if missing.all():
            raise ValueError(f"no sample has a value for {listing(frame.columns)}")
        if lost := int((missing & complete).sum()):
            where = listing(frame.columns[frame.isna().any()])
            notes.append(f"Left out {lost:,} of {len(frame):,} samples, with no value for {where}.")
        complete &= ~missing
    if not complete.any():
        raise ValueError("no sample has a value in every column that was named")
    frames = {role: frame[complete] for role, frame in frames.items()}
    return Variables(frames, np.flatnonzero(complete), notes)


def _strata(names: list[str], table_with: Callable[[str], Metadata], declared: set[Any]) -> Any:
    """A frame whose one column holds each combination of the named ones."""
    columns = []
    for name in names:
        table = table_with(name)
        as_labels = table.find(name) in declared
        groups = pd.DataFrame(table.groups(name, declared=as_labels)).reset_index(drop=True)
        if not as_labels:
            text = groups.iloc[:, 0].astype(str).str.replace(table.decimal, ".")
            advice = f"Cut it into a few groups or, if these are labels, add --labels {name}"
            advice += ". Only a screen can adjust for it, with covariates"
            refuse_continuous(pd.to_numeric(text, errors="coerce"), f"--strata {name}", advice)
        columns.append(groups.astype("category"))
    frame = pd.concat(columns, axis=1)
    return crossed(frame).astype("category").to_frame(" x ".join(map(str, frame.columns)))


def _label_columns(frame: Any) -> list[str]:
    return list(frame.select_dtypes("category").columns)


def _describe(frame: Any, role: str) -> str:
    if frame.shape[1] > 1:
        return f"{listing(frame.columns, 3)}, read jointly as {frame.shape[1]} numbers per sample"
    name, column = frame.columns[0], frame.iloc[:, 0]
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if role in ("strata", "units"):
        return f"{name}: {len(counts):,} groups of {counts.min():,} to {counts.max():,} samples"
    if _label_columns(frame):
        shown = [f"{label} ({count:,})" for label, count in counts.head(6).items()]
        more = ", ..." if len(counts) > 6 else ""
        return f"{name}, read as {len(counts):,} labels: {', '.join(shown)}{more}"
    if column.dtype.kind != "f":
        return f"{name}, read as times from {column.min()} to {column.max()}"
    text = f"{name}, read as numbers from {column.min():.6g} to {column.max():.6g}"
    if 2 < len(counts) <= min(50, len(column) / 3) and (column % 1 == 0).all():
        text += f". If its {len(counts)} values are codes, add --labels {name}"
    return text

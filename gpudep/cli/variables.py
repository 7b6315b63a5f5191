"""From the column names on a command line to the variables that a test takes."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpudep.inputs.strata import crossed, refuse_continuous
from gpudep.inputs.wording import listing
from gpudep.io import Metadata
from gpudep.runtime.groups import Codes


@dataclass(frozen=True)
class Variables:
    """The variables by role (x, y, covariates, strata, units), over the samples that have all."""

    frames: dict[str, Any]
    rows: Codes
    notes: list[str]

    def arguments(self, ids: Any) -> dict[str, Any]:
        """Arrays in the data's order, and a frame of covariates. Labels stay categorical."""
        arguments = {}
        for role, frame in self.frames.items():
            if role == "covariates":
                arguments[role] = frame.set_axis(ids)
            elif frame.shape[1] == 1:
                arguments[role] = frame.iloc[:, 0].values
            else:
                arguments[role] = frame.to_numpy()
        return arguments

    def facts(self) -> list[tuple[str, str]]:
        return [(role, _describe(frame, role)) for role, frame in self.frames.items()]


def named_columns(options: Namespace) -> list[str]:
    """All but the covariates, which may be files or patterns too."""
    units = [options.units] if options.units else []
    return [*options.x, *options.y, *options.labels, *options.strata, *units]


def read_variables(
    options: Namespace, table_with: Callable[[str], Metadata], **names: Sequence[str]
) -> Variables:
    """`names` lists each role's columns. Strata and units are taken from the options."""
    declared = {table_with(name).find(name) for name in options.labels}
    notes = []

    def read(name: str, role: str) -> Any:
        table = table_with(name)
        as_labels = table.find(name) in declared
        if role in ("strata", "units"):
            column = table.groups(name, declared=as_labels)
        else:
            column = table.column(name, labels=as_labels, covariate=role != "y")
        if role == "strata" and not as_labels:
            _refuse_continuous(column, name, table.decimal)
        if "note" in column.attrs:
            notes.append(column.attrs["note"])
        return column.reset_index(drop=True)

    names["strata"] = options.strata
    names["units"] = [options.units] if options.units else []
    frames = {
        role: pd.concat([read(name, role) for name in dict.fromkeys(columns)], axis=1)
        for role, columns in names.items()
        if columns
    }
    for role in {"x", "y"}.intersection(frames):
        labels = _label_columns(frames[role])
        if labels and frames[role].shape[1] > 1:
            raise ValueError(
                f"--{role} takes one column of labels or several of numbers, but "
                f"{listing(labels)} holds labels. To adjust for it, use --strata"
            )
    if options.strata:
        name = " x ".join(map(str, frames["strata"].columns))
        codes = crossed(frames["strata"].astype("category"))
        frames["strata"] = codes.astype("category").to_frame(name)

    rows, left_out = _complete_rows(list(frames.values()))
    frames = {role: frame.iloc[rows] for role, frame in frames.items()}
    return Variables(frames, rows, notes + left_out)


def _complete_rows(frames: list[Any]) -> tuple[Codes, list[str]]:
    """The samples that have a value in every column, and notes on the others."""
    notes = []
    complete = np.ones(len(frames[0]), dtype=bool)
    for frame in frames:
        infinite = np.isinf(frame.select_dtypes("number")).any()
        if infinite.any():
            raise ValueError(
                f"{listing(infinite.index[infinite])} has an infinite value. Write NA for it"
            )
        missing = frame.isna().any(axis=1).to_numpy()
        where = listing(frame.columns[frame.isna().any()])
        if missing.all():
            raise ValueError(f"no sample has a value for {where}")
        lost = np.count_nonzero(missing & complete)
        if lost:
            notes.append(f"Left out {lost:,} of {len(frame):,} samples, with no value for {where}.")
        complete &= ~missing
    if not complete.any():
        raise ValueError("no sample has a value in every column that was named")
    return np.flatnonzero(complete), notes


def _refuse_continuous(groups: Any, name: str, decimal: str) -> None:
    text = pd.DataFrame(groups).iloc[:, 0].astype(str).str.replace(decimal, ".")
    advice = (
        f"Cut it into a few groups or, if these are labels, add --labels {name}. To adjust "
        "for a measurement, use --covariates"
    )
    refuse_continuous(pd.to_numeric(text, errors="coerce"), f"--strata {name}", advice)


def _label_columns(frame: Any) -> list[str]:
    return list(frame.select_dtypes("category").columns)


def _describe(frame: Any, role: str) -> str:
    labels = _label_columns(frame)
    if role == "covariates":
        kinds = {"numbers": frame.columns.drop(labels), "labels": labels}
        return "; ".join(f"{listing(kinds[kind])} as {kind}" for kind in kinds if len(kinds[kind]))
    if frame.shape[1] > 1:
        return f"{listing(frame.columns, 3)}, read jointly as {frame.shape[1]} numbers per sample"
    name = frame.columns[0]
    column = frame.iloc[:, 0]
    counts = column.value_counts().loc[lambda counts: counts > 0]
    if role in ("strata", "units"):
        return f"{name}: {len(counts):,} groups of {counts.min():,} to {counts.max():,} samples"
    if labels:
        shown = [f"{label} ({count:,})" for label, count in counts.head(6).items()]
        more = ", ..." if len(counts) > 6 else ""
        return f"{name}, read as {len(counts):,} labels: {', '.join(shown)}{more}"
    if column.dtype.kind != "f":
        return f"{name}, read as times from {column.min()} to {column.max()}"
    text = f"{name}, read as numbers from {column.min():.6g} to {column.max():.6g}"
    if 2 < len(counts) <= min(50, len(column) / 3) and (column % 1 == 0).all():
        text += f". If its {len(counts)} values are codes, add --labels {name}"
    return text

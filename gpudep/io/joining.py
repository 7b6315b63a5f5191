"""Pair a matrix's samples with the rows of their metadata, by ID."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.inputs.wording import listing, not_found
from gpudep.io import cells
from gpudep.io.metadata import Metadata

ID_NAME = re.compile(r"#?(iid|(sample|cell|subject)?[ _.]?(id|name|barcode)|sample|cell)s?", re.I)


@dataclass(frozen=True, eq=False)
class Match:
    """A column of the metadata, and how many of the IDs along one axis of the data it holds."""

    axis: str
    column: str
    ids: NDArray[Any]
    count: int


def as_ids(values: Any) -> NDArray[Any]:
    """IDs as text, so that 007 stays 007, and a number stored as 7.0 is 7."""
    if values.dtype.kind not in "iuf":
        values = pd.Series(values).astype("string")
    return cells.names(pa.array(values, from_pandas=True))


def find_ids(
    axes: Mapping[str, NDArray[Any]], metadata: Metadata, column: str | None, data_name: str
) -> Match:
    """The axis of the data that holds the samples, and the metadata's column that names them."""
    names = list(metadata.frame.columns)
    positions = list(range(len(names)))
    if column is not None:
        if (found := metadata.find(column)) is None:
            raise ValueError(not_found("column", column, names, metadata.source))
        positions = [names.index(found)]
    candidates = [(names[i], as_ids(metadata.frame.iloc[:, i])) for i in positions]
    matches = [
        Match(axis, name, ids, len(known.intersection(ids)))
        for axis, known in ((axis, set(ids) - {""}) for axis, ids in axes.items())
        for name, ids in candidates
    ]
    best = max(matches, key=lambda match: match.count)
    if not best.count:
        name, ids = max(candidates, key=lambda c: (bool(ID_NAME.fullmatch(c[0])), len(set(c[1]))))
        for known in axes.values():
            _refuse_near_misses(known, ids, data_name, metadata.source)
        seen = " or ".join(listing(known[:3]) for known in axes.values())
        raise ValueError(
            f"no sample ID of {data_name} (such as {seen}) is in {metadata.source}, whose column "
            f"{name!r} starts {listing(ids[:3])}. Samples are paired by ID, never by position"
        )
    rivals = [match for match in matches if 2 * match.count > best.count]
    if len({match.axis for match in rivals}) > 1:
        raise ValueError(
            f"both the rows and the columns of {data_name} match IDs in {metadata.source}. Say "
            "where the features are, with --features-in rows or --features-in columns"
        )
    rivals = [match for match in rivals if ID_NAME.fullmatch(match.column)] or rivals
    if any(not np.array_equal(match.ids, rivals[0].ids) for match in rivals):
        raise ValueError(
            f"the columns {listing(match.column for match in rivals)} of {metadata.source} could "
            "each hold the sample IDs. Name the right one with --id"
        )
    return rivals[0]


def pair_rows(
    sample_ids: NDArray[Any], row_ids: NDArray[Any], data_name: str, source: str
) -> tuple[NDArray[np.intp], NDArray[np.intp], list[str]]:
    """The samples that have a row, in the data's order; their rows; and notes on the rest."""
    samples, rows = pd.Index(sample_ids), pd.Index(row_ids)
    has_row, has_sample = samples.isin(rows) & (samples != ""), rows.isin(samples) & (rows != "")
    for ids, name in ((samples[has_row], data_name), (rows[has_sample], source)):
        if ids.has_duplicates:
            raise ValueError(
                f"{name} has the sample ID {listing(ids[ids.duplicated()].unique())} more than "
                "once, so its samples cannot be paired. Give each sample its own ID"
            )
    _refuse_near_misses(sample_ids[~has_row], row_ids[~has_sample], data_name, source)
    notes = [
        f"Left out {len(ids):,} of {total:,} samples of {name}, not in {other}: {listing(ids, 3)}."
        for ids, total, name, other in (
            (samples[~has_row], len(samples), data_name, source),
            (rows[~has_sample], len(rows), source, data_name),
        )
        if len(ids)
    ]
    order = rows[has_sample].get_indexer(samples[has_row])
    return np.flatnonzero(has_row), np.flatnonzero(has_sample)[order], notes


def _loosely(ids: NDArray[Any]) -> Any:
    """IDs without what Excel, R and Cell Ranger add or drop: zeros, "X", punctuation, "-1"."""
    text = pd.Series(ids, dtype=object).str.casefold()
    text = text.str.replace(r"(?<=[acgt]{8})[-.]1$|(?<=\d)\.0$|^x(?=\d)", "", regex=True)
    return text.str.replace(r"(?<!\d)0+(?=\d)", "", regex=True).str.replace(
        r"[\W_]+", "_", regex=True
    )


def _refuse_near_misses(ours: NDArray[Any], theirs: NDArray[Any], name: str, other: str) -> None:
    """Leaving these out would lose samples that both files have."""
    if not len(ours) or not len(theirs):
        return
    spelling = dict(zip(_loosely(theirs), theirs, strict=True))
    for written, loose in zip(ours, _loosely(ours), strict=True):
        if loose and loose in spelling:
            raise ValueError(
                f"{name} has the sample {written!r} where {other} has {spelling[loose]!r}. IDs "
                "are compared as text: write them alike in both files"
            )

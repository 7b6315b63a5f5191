"""Pair a matrix's samples with the rows of their metadata, by ID."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.inputs.wording import listing
from gpudep.io.plink.samples import PlinkSamples
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables import cells
from gpudep.io.tables.naming import ID_NAME, UNNAMED
from gpudep.runtime.groups import Codes


class Match(NamedTuple):
    """A column of the metadata, and how many of the IDs along one axis of the data it holds."""

    axis: str
    column: str
    ids: NDArray[Any]
    shared: int


def as_ids(values: Any) -> NDArray[Any]:
    """IDs as text, so that 007 stays 007, and a number stored as 7.0 is 7."""
    if values.dtype.kind not in "iuf":
        values = pd.Series(values).astype("string")
    return cells.names(pa.array(values, from_pandas=True))


def find_ids(
    axes: Mapping[str, NDArray[Any]], metadata: Metadata, column: str | None, data_name: str
) -> Match:
    """The axis of the data that holds the samples, and the metadata's column that names them."""
    named = None if column is None else metadata.find(column)
    candidates = _possible_ids(metadata, named)
    matches = []
    for axis, ours in axes.items():
        known = set(ours) - {""}
        matches += [
            Match(axis, name, ids, len(known.intersection(ids))) for name, ids in candidates
        ]
    best = max(matches, key=lambda match: match.shared)
    if not best.shared:
        likeliest = max(matches, key=lambda m: (bool(ID_NAME.fullmatch(m.column)), len(set(m.ids))))
        for ours in axes.values():
            _refuse_near_misses(ours, likeliest.ids, data_name, metadata.source)
        seen = " or ".join(listing(ours[:3]) for ours in axes.values())
        raise ValueError(
            f"no sample ID of {data_name} (such as {seen}) is in {metadata.source}, whose column "
            f"{likeliest.column!r} starts {listing(likeliest.ids[:3])}. Samples are paired by ID, "
            "never by position"
        )
    rivals = [match for match in matches if 2 * match.shared > best.shared]
    if named is None and _family_column(metadata):  # IIDs such as 1 to 4 repeat, and are then few
        people = [match for match in matches if match.column == metadata.find("IID")]
        rivals = [match for match in people if match.shared and match.axis == best.axis] or rivals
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


def _possible_ids(metadata: Metadata, named: str | None) -> list[tuple[Any, NDArray[Any]]]:
    """The name and text of each column that may hold the samples' IDs."""
    frame = metadata.frame
    if named is not None:
        return [(named, as_ids(frame[named]))]
    columns = [(name, as_ids(column)) for name, column in frame.items()]
    family = _family_column(metadata)
    person = metadata.find("IID")
    if not (family and person):
        return columns
    # As PLINK names a sample in one field, when it writes a .traw or a VCF.
    both = as_ids(frame[family]) + "_" + as_ids(frame[person])
    return [(name, ids) for name, ids in columns if name != family] + [("FID_IID", both)]


def refuse_row_numbers(match: Match, data_name: str, source: str) -> None:
    """For data whose IDs have no header. Row numbers would pair the samples by position."""
    count = [str(i) for i in range(len(match.ids) + 1)]
    if match.column in UNNAMED and match.ids.tolist() in (count[1:], count[:-1]):
        raise ValueError(
            f"{data_name} and {source} match only in their row numbers, and samples are never "
            "paired by position. Name the column of IDs sample_id in both files"
        )


def pair(
    ids: NDArray[Any],
    own: Metadata | None,
    files: Sequence[Metadata],
    column: str | None,
    data_name: str,
) -> tuple[Codes, list[Codes], list[str]]:
    """The samples that some file has, their rows in each file (-1 for none), and notes."""
    rows = []
    notes = []
    for file in files:
        match = find_ids({"": ids}, file, column, data_name)
        ours, theirs = _within_families(ids, own, match.ids, file)
        if theirs is not match.ids and set(ours).isdisjoint(theirs):
            raise ValueError(
                f"{data_name} and {file.source} share no pair of FID and IID. They start with "
                f"{listing(ours[:2])} and {listing(theirs[:2])}"
            )
        rows.append(_pair_rows(ours, theirs, data_name, file.source))
        unused = np.setdiff1d(np.arange(len(theirs)), rows[-1])
        notes += _left_out(theirs[unused], len(theirs), file.source, data_name)
    covered = np.any([row >= 0 for row in rows], axis=0)
    places = " or ".join(file.source for file in files)
    notes = [*_left_out(ids[~covered], len(ids), data_name, places), *notes]
    return np.flatnonzero(covered), [row[covered] for row in rows], notes


def _within_families(
    ids: NDArray[Any], own: Metadata | None, row_ids: NDArray[Any], file: Metadata
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both sides' IDs, with PLINK's FID and SID added where both have them and they matter."""
    if not isinstance(own, PlinkSamples):
        return ids, row_ids
    for our_name, their_name in (("family", _family_column(file)), ("SID", file.find("SID"))):
        if our_name not in own.frame or their_name is None:
            continue
        our_part = as_ids(own.frame[our_name])
        their_part = as_ids(file.frame[their_name])
        ours = our_part + " " + ids
        theirs = their_part + " " + row_ids
        repeated = len(set(ids)) < len(ids) or len(set(row_ids)) < len(row_ids)
        # Files without families write 0 for them, or the IID again.
        blank = _is_placeholder(our_part, ids) or _is_placeholder(their_part, row_ids)
        if repeated or not (blank or set(ours).isdisjoint(theirs)):
            ids = ours
            row_ids = theirs
    return ids, row_ids


def _family_column(file: Metadata) -> str | None:
    return file.find("FID") or file.find("#FID")


def _is_placeholder(families: NDArray[Any], ids: NDArray[Any]) -> bool:
    return bool(((families == "0") | (families == ids)).all())


def _pair_rows(
    sample_ids: NDArray[Any], row_ids: NDArray[Any], data_name: str, source: str
) -> Codes:
    """Each sample's row, or -1."""
    samples = pd.Index(sample_ids)
    rows = pd.Index(row_ids)
    has_row = samples.isin(rows) & (samples != "")
    has_sample = rows.isin(samples) & (rows != "")
    for ids, name in ((samples[has_row], data_name), (rows[has_sample], source)):
        if ids.has_duplicates:
            raise ValueError(
                f"{name} has the sample ID {listing(ids[ids.duplicated()].unique())} more than "
                "once, so its samples cannot be paired. Give each sample its own ID"
            )
    _refuse_near_misses(sample_ids[~has_row], row_ids[~has_sample], data_name, source)
    found = np.full(len(samples), -1, dtype=np.intp)
    found[has_row] = np.flatnonzero(has_sample)[rows[has_sample].get_indexer(samples[has_row])]
    return found


def samples_with_rows(
    sample_ids: NDArray[Any], row_ids: NDArray[Any], data_name: str, source: str
) -> tuple[NDArray[np.bool_], list[str]]:
    """A mask of the samples that have a row, and a note on the rest."""
    has_row = _pair_rows(sample_ids, pd.unique(row_ids), data_name, source) >= 0
    return has_row, _left_out(sample_ids[~has_row], len(sample_ids), data_name, source)


def _left_out(ids: NDArray[Any], total: int, name: str, other: str) -> list[str]:
    if not len(ids):
        return []
    return [
        f"Left out {len(ids):,} of {total:,} samples of {name}, not in {other}: {listing(ids, 3)}."
    ]


def _loosely(ids: NDArray[Any]) -> Any:
    """IDs without what Excel, R and Cell Ranger add or drop: zeros, "X", punctuation, "-1"."""
    text = pd.Series(ids, dtype=object).str.casefold()
    text = text.str.replace(r"^\d(\.\d+)?e\+\d\d$", lambda n: f"{float(n[0]):.0f}", regex=True)
    text = text.str.replace(r"(?<=[acgt]{8})[-.]1$|(?<=\d)\.0$|^x(?=\d)", "", regex=True)
    text = text.str.replace(r"(?<!\d)0+(?=\d)", "", regex=True)
    return text.str.replace(r"[\W_]+", "_", regex=True)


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

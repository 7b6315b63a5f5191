"""Which columns of a table are its values, and which way round it is."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.inputs.wording import listing
from gpudep.io.plink.tables import sample_columns
from gpudep.io.programs.counts import COUNTERS
from gpudep.io.samples.files import read_sample_file
from gpudep.io.samples.joining import find_ids, refuse_row_numbers, samples_with_rows
from gpudep.io.samples.metadata import Metadata, find_columns
from gpudep.io.source import Source
from gpudep.io.tables import cells
from gpudep.io.tables.matrix import TableMatrix, doubts
from gpudep.io.tables.naming import ABOUT_FEATURES, UNNAMED, choose_key
from gpudep.io.tables.table import Axis, Table
from gpudep.runtime.groups import Codes


def features_axis(table: Table, features_in: Axis | None) -> Axis | None:
    """Where the features are, as far as the format or the user says."""
    if table.header[0] in COUNTERS:
        raise ValueError(
            f"{table.path} has no header, and starts with STAR's {table.header[0]}. Join the "
            "samples' files into one table, with a column named for each sample"
        )
    if features_in and table.features_in and features_in != table.features_in:
        raise ValueError(f"the format of {table.path} has its features in {table.features_in}")
    return features_in or table.features_in


def with_metadata(
    table: Table, paths: Sequence[Path], id_column: str | None, features_in: Axis | None
) -> tuple[Source, list[Metadata]]:
    """The table, turned so that its samples are the metadata's, and the metadata."""
    header = np.array(table.header, dtype=object)
    key, others = choose_key(table, features_in == "rows")
    if key is None:
        key, *others = others
    # The samples' IDs, by where the features are.
    axes = {"rows": header[others], "columns": table.first_cells(key)}
    if features_in == "columns":  # every ID may count, not only the first rows'
        source = _numeric_part(table, key, False, others)
        axes["columns"] = np.asarray(source.features.sample_ids)
    if features_in is not None:
        axes = {features_in: axes[features_in]}
    files = [read_sample_file(path, axes.values(), genotypes=table.genotypes) for path in paths]
    if features_in == "columns" and table.first_value:
        return source, files
    match = find_ids(axes, files[0], id_column, table.path.name)
    if match.axis == "columns":
        if header[key] in UNNAMED:
            refuse_row_numbers(match, table.path.name, files[0].source)
        return source if features_in else _numeric_part(table, key, False, others), files

    axes = {"rows": axes["rows"]}
    matches = [match, *(find_ids(axes, file, id_column, table.path.name) for file in files[1:])]
    ids = np.concatenate([match.ids for match in matches])
    places = " or ".join(file.source for file in files)
    return _samples_in_header(table, np.union1d(others, [key]).astype(np.intp), ids, places), files


def _samples_in_header(table: Table, columns: Codes, ids: NDArray[Any], places: str) -> Source:
    """Only the columns that these IDs name are parsed: the others often describe the genes."""
    header = np.array(table.header, dtype=object)
    key = table.key
    if not table.first_value:
        spare = columns[~pd.Index(header[columns]).isin(set(ids) - {""})]
        if not spare.size:
            raise ValueError(f"{table.path} needs a first column that names its features")
        key = int(spare[0])
    rest = columns[columns != key]
    samples, left_out = samples_with_rows(header[rest], ids, table.path.name, places)
    return _source(table, key, True, rest[samples].tolist(), left_out)


def self_contained(
    table: Table, id_column: str | None, features_in: Axis | None, variables: Collection[str]
) -> Source:
    """Without a file of metadata, the `variables` are among the table's own columns."""
    name = table.path.name
    if not variables and features_in is None:
        raise ValueError(
            f"nothing tells whether the features of {name} are its rows or its columns. Say "
            'which, with --features-in (features_in="rows" or "columns" in Python)'
        )
    key, others = choose_key(table, features_in == "rows")
    if id_column is not None and features_in != "rows" and not table.first_value:
        (key,) = find_columns(table, [id_column])
        others = [i for i in others if i != key]
    if features_in == "rows" or table.first_value or not variables:
        return _numeric_part(table, key or 0, features_in == "rows", others)
    advice = " If it is in another file, name that with --metadata"
    wanted = {*find_columns(table, variables, advice), *([] if key is None else [key])}
    source = _numeric_part(table, key or 0, False, [i for i in others if i not in wanted])
    return replace(source, samples=sample_columns(table, sorted(wanted)))


def _numeric_part(table: Table, key: int, in_rows: bool, columns: Sequence[int]) -> Source:
    reasons = {"hold text": set(table.text_columns()).intersection(columns)}
    if in_rows:
        about = {i for i in columns if ABOUT_FEATURES.fullmatch(table.header[i])}
        reasons["describe the features"] = about - reasons["hold text"]
    left_out = set().union(*reasons.values())
    if len(left_out) == len(columns):
        raise ValueError(f"{table.path} has no columns of numbers")
    notes = [
        f"Left out the columns of {table.path.name} that {reason}: "
        f"{listing(table.header[i] for i in sorted(found))}."
        for reason, found in reasons.items()
        if found
    ]
    return _source(table, key, in_rows, [i for i in columns if i not in left_out], notes)


def _source(
    table: Table, key: int, in_rows: bool, columns: list[int], notes: Sequence[str]
) -> Source:
    matrix = TableMatrix(table.path, key, in_rows, columns)
    features: Features = matrix
    notes = [*table.notes, *notes, *doubts(matrix)]
    counters = pd.Index(matrix.names).isin(COUNTERS)
    if counters.any():
        features = matrix.select_features(~counters)
        notes.append(f"Left out the counts of unassigned reads: {listing(matrix.names[counters])}.")
    column = partial(_description, table, ~counters) if in_rows else None
    return Source(features, matrix.files, matrix.samples, column, notes)


def _description(table: Table, kept: NDArray[np.bool_], name: str) -> NDArray[Any]:
    (values,) = table.read(find_columns(table, [name]))
    return cells.names(values)[kept]

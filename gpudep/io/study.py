"""A matrix in any supported format, with its samples' metadata lined up beside it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.stored import Stored
from gpudep.inputs.wording import listing, not_found
from gpudep.io.h5ad import AnnDataFile
from gpudep.io.joining import as_ids, find_ids, pair_rows
from gpudep.io.metadata import Metadata, find_columns, read_metadata
from gpudep.io.naming import choose_key, refuse_row_numbers
from gpudep.io.opening import extension, refuse_stream
from gpudep.io.plink.bed import MISSING_PHENOTYPE, Genotypes
from gpudep.io.table_matrix import TableMatrix, doubts
from gpudep.io.tables import PARQUET, Table, open_table
from gpudep.io.tenx import TenxFolder, TenxHDF5

File: TypeAlias = str | os.PathLike[str]
Axis: TypeAlias = Literal["rows", "columns"]

TABLES = (".csv", ".tsv", ".txt", ".tab", *PARQUET)


@dataclass(frozen=True, eq=False)
class Study:
    """Features, and tables of metadata that have one row for each of their samples, in order.

    `notes` says what was left out or assumed, and `files` lists what was read. `raw_counts`
    is true of a 10x matrix of whole numbers, which nothing has adjusted for sequencing depth.
    """

    features: Features
    tables: Sequence[Metadata]
    files: Sequence[Path]
    notes: Sequence[str]
    raw_counts: bool = False

    def table_with(self, name: str) -> Metadata:
        """The metadata file if it has this column, or else the data's own table."""
        for table in self.tables:
            if table.find(name) is not None:
                return table
        if not self.tables:
            raise ValueError(f"column {name!r} needs a table of samples: name it with --metadata")
        names = [other for table in self.tables for other in table.names]
        place = " or ".join(table.source for table in self.tables)
        raise ValueError(not_found("column", name, names, place))

    def column(self, name: str, *, labels: bool | None = None) -> Any:
        """A variable, indexed by sample ID. See `Metadata.column`."""
        return self.table_with(name).column(name, labels=labels)

    def take(self, rows: NDArray[np.intp]) -> Study:
        tables = [table.take(rows) for table in self.tables]
        return replace(self, features=self.features.select_samples(rows), tables=tables)


def read_features(
    path: File, *, features_in: Axis | None = None, layer: str | None = None, use_raw: bool = False
) -> Features:
    """Open a matrix for `gpudep.screen` or `gpudep.pairwise`, without loading it whole.

    `path` is an .h5ad, a 10x folder or .h5, a PLINK .bed, or a CSV, TSV or Parquet table. A table
    needs `features_in`: "rows" or "columns". `layer` and `use_raw` choose an h5ad's matrix.
    """
    return read_study(path, features_in=features_in, layer=layer, use_raw=use_raw).features


def read_study(
    data: File,
    metadata: File | None = None,
    *,
    id_column: str | None = None,
    features_in: Axis | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    variables: Collection[str] = (),
) -> Study:
    """Open a matrix as `read_features` does, and join a table of metadata to it by sample ID.

    The IDs tell which column of the metadata holds them, and whether a table's features are in
    its rows or its columns. Where they cannot, `id_column` and `features_in` do. Samples that
    only one file has are left out, with a note. A table with no separate metadata may hold the
    `variables` among its own columns, which are then not features.
    """
    path = _locate(Path(data))
    if features_in not in (None, "rows", "columns"):
        raise ValueError(f'features_in must be "rows" or "columns", not {features_in!r}')
    if (layer is not None or use_raw) and extension(path) != ".h5ad":
        raise ValueError(f"only an h5ad file has layers and a raw matrix, and {path} is not one")
    extra = None if metadata is None else read_metadata(metadata)
    if path.is_file() and extension(path) in TABLES:
        table = open_table(path)
        if extra is None:
            return _self_contained(table, id_column, features_in, variables)
        study, row_ids = _table_for(table, extra, id_column, features_in)
    else:
        features = _open_matrix(path, layer, use_raw)
        own = [features.metadata()] if isinstance(features, AnnDataFile | Genotypes) else []
        raw_counts = isinstance(features, TenxFolder | TenxHDF5) and features.whole_numbers
        study = Study(features, own, features.files, [], raw_counts)
        if extra is None:
            return study
        if isinstance(features, Genotypes):
            extra = replace(extra, missing_code=MISSING_PHENOTYPE)
        row_ids = find_ids({"": as_ids(features.sample_ids)}, extra, id_column, path.name).ids
    ids = as_ids(study.features.sample_ids)
    samples, rows, notes = pair_rows(ids, row_ids, path.name, extra.source)
    study, extra = study.take(samples), extra.take(rows)
    extra = replace(extra, frame=extra.frame.set_axis(pd.Index(ids[samples])))
    files, notes = [*study.files, Path(metadata or "")], [*study.notes, *extra.notes, *notes]
    return Study(study.features, [extra, *study.tables], files, notes, study.raw_counts)


def _locate(path: Path) -> Path:
    bed = path.with_name(f"{path.name}.bed") if path.name else path
    if not path.exists() and bed.exists():  # PLINK's users name the three files by their prefix
        return bed
    refuse_stream(path)
    return path


def _open_matrix(path: Path, layer: str | None, use_raw: bool) -> Stored:
    suffix = path.suffix.lower()
    if path.is_dir() or extension(path) == ".mtx":
        return TenxFolder(path)
    if suffix == ".h5ad":
        return AnnDataFile(path, layer, use_raw)
    if suffix == ".h5":
        return TenxHDF5(path)
    if suffix == ".bed":
        return Genotypes(path)
    raise ValueError(
        f"the format of {path} is unknown. It should be a 10x folder, or end in .h5ad, .h5, .bed, "
        ".parquet, or .csv, .tsv or .txt with or without .gz"
    )


def _table_for(
    table: Table, metadata: Metadata, id_column: str | None, features_in: Axis | None
) -> tuple[Study, NDArray[Any]]:
    """The table, turned so that its samples are the metadata's, and the metadata's IDs."""
    header = np.array(table.header, dtype=object)
    key, others = choose_key(table, features_in == "rows")
    table.key, others = (0, others[1:]) if key is None else (key, others)
    # The samples' IDs, by where the features are.
    axes = {"rows": header[others], "columns": table.first_cells(table.key)}
    if features_in == "columns":  # every ID may count, not only the first rows'
        study = _numeric_part(table, False, others)
        axes = {"columns": as_ids(study.features.sample_ids)}
        match = find_ids(axes, metadata, id_column, table.path.name)
        refuse_row_numbers(table, match, metadata.source)
        return study, match.ids
    if features_in == "rows":
        del axes["columns"]
    match = find_ids(axes, metadata, id_column, table.path.name)
    if match.axis == "columns":
        refuse_row_numbers(table, match, metadata.source)
        return _numeric_part(table, False, others), match.ids
    # Columns that name no sample are not parsed: they often describe the genes.
    kept = np.union1d(others, [table.key]).astype(np.intp)
    spare = kept[~pd.Index(header[kept]).isin(set(match.ids) - {""})]
    if not spare.size:
        raise ValueError(f"{table.path} needs a first column that names its features")
    rest = kept[kept != spare[0]]
    samples, _, notes = pair_rows(header[rest], match.ids, table.path.name, metadata.source)
    features = TableMatrix(table.path, int(spare[0]), True, rest[samples].tolist())
    left_out = notes[:1] if spare.size > 1 else []  # the metadata's are noted by the join
    notes = [*table.notes, *left_out, *doubts(features)]
    return Study(features, [], features.files, notes), match.ids


def _self_contained(
    table: Table, id_column: str | None, features_in: Axis | None, variables: Collection[str]
) -> Study:
    name = table.path.name
    if not variables and features_in is None:
        raise ValueError(
            f"nothing tells whether the features of {name} are its rows or its columns. Say "
            'which, with --features-in (features_in="rows" or "columns" in Python)'
        )
    key, others = choose_key(table, features_in == "rows")
    if id_column is not None and features_in != "rows":
        (key,) = find_columns(table, [id_column])
        others = [i for i in others if i != key]
    table.key = key or 0
    if features_in == "rows" or not variables:
        return _numeric_part(table, features_in == "rows", others)
    advice = " If it is in another file, name that with --metadata"
    wanted = {*find_columns(table, variables, advice), *([] if key is None else [key])}
    study = _numeric_part(table, False, [i for i in others if i not in wanted])
    return replace(study, tables=[Metadata.of(table, sorted(wanted))])


def _numeric_part(table: Table, in_rows: bool, columns: Sequence[int]) -> Study:
    text = set(table.text_columns()).intersection(columns)
    if len(text) == len(columns):
        raise ValueError(f"{table.path} has no columns of numbers")
    features = TableMatrix(table.path, table.key, in_rows, [i for i in columns if i not in text])
    notes = [*table.notes, *doubts(features)]
    if text:
        names = listing(table.header[i] for i in sorted(text))
        notes.append(f"Left out the columns of {table.path.name} that hold text: {names}.")
    return Study(features, [], features.files, notes)

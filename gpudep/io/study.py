"""A matrix in any supported format, with its samples' metadata lined up beside it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.inputs.wording import listing, not_found
from gpudep.io.formats import is_table, locate, open_matrix, open_table
from gpudep.io.kinship import read_kinship
from gpudep.io.opening import extension
from gpudep.io.plink.samples import PlinkSamples
from gpudep.io.samples.files import merge_column, read_sample_file
from gpudep.io.samples.joining import as_ids, pair
from gpudep.io.samples.metadata import Metadata
from gpudep.io.source import Source
from gpudep.io.tables.orientation import features_axis, self_contained, with_metadata
from gpudep.io.tables.parquet import parts_of
from gpudep.io.tables.table import Axis
from gpudep.runtime.groups import Codes

File: TypeAlias = str | os.PathLike[str]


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
    own_table: bool = False  # whether the last table is the data's own
    kinship: NDArray[Any] | None = None  # (samples, samples)

    def table_with(self, name: str) -> Metadata:
        """The metadata files that have this column, joined, or else the data's own table."""
        found = [table for table in self.tables if table.find(name) is not None]
        if self.own_table and len(found) > 1 and found[-1] is self.tables[-1]:
            found.pop()
        if found:
            return found[0] if len(found) == 1 else merge_column(found, name)
        if not self.tables:
            raise ValueError(f"column {name!r} needs a table of samples: name it with --metadata")
        names = [other for table in self.tables for other in table.names]
        place = " or ".join(table.source for table in self.tables)
        raise ValueError(not_found("column", name, names, place))

    def column(self, name: str, *, labels: bool | None = None, covariate: bool = False) -> Any:
        """A variable, indexed by sample ID. See `Metadata.column`."""
        return self.table_with(name).column(name, labels=labels, covariate=covariate)

    def take(self, rows: Codes) -> Study:
        """The study of the samples at these positions."""
        features = self.features.select_samples(rows)
        if features is self.features:
            return self
        tables = [table.take(rows) for table in self.tables]
        kinship = None if self.kinship is None else self.kinship[np.ix_(rows, rows)]
        return replace(self, features=features, tables=tables, kinship=kinship)

    def with_kinship(self, path: File) -> Study:
        """The study of the samples that a file's matrix of relatedness has, with that matrix."""
        matrix, listed, files = read_kinship(Path(path))
        study, (rows,) = self._shared_with([listed], files)
        return replace(study, kinship=matrix[np.ix_(rows, rows)])

    def with_covariates(self, path: File) -> Study:
        """The study of the samples that one more table has, with that table."""
        if Path(path) in self.files:
            return self
        table = read_sample_file(Path(path), [self._ids], genotypes=self.features.genotypes)
        if isinstance(table, PlinkSamples):
            table = table.as_covariates()
        study, (rows,) = self._shared_with([table], parts_of(Path(path)))
        return replace(study, tables=[table.lined_up(rows, study._ids), *study.tables])

    def beside(self, other: Study) -> tuple[Study, Study]:
        """The two studies on the samples that both have, in this one's order and with its IDs."""
        listed = Metadata(pd.DataFrame({"IID": other._ids}), other.files[0].name)
        study, (rows,) = self._shared_with([listed], other.files)
        other = other.take(rows)
        return study, replace(other, features=other.features.relabelled(sample_ids=study._ids))

    @property
    def _ids(self) -> NDArray[Any]:
        return as_ids(self.features.sample_ids)

    def _shared_with(
        self,
        tables: Sequence[Metadata],
        files: Sequence[Path],
        id_column: str | None = None,
        name: str = "",
    ) -> tuple[Study, list[Codes]]:
        """The study of the samples that some table has too, and their rows in each.

        The tables were read from `files`. Messages call the data `name`, or after its first file.
        """
        own = self.tables[-1] if self.own_table else None
        samples, rows, notes = pair(self._ids, own, tables, id_column, name or self.files[0].name)
        study = replace(self, files=[*self.files, *files], notes=[*self.notes, *notes])
        return study.take(samples), rows

    def where(self, name: str, *values: object) -> Study:
        """The study of the samples that have one of these values in a column."""
        column = self.column(name, labels=True)
        if column.ndim != 1:
            raise ValueError(f"{name!r} has several columns, so it cannot choose samples")
        labels = column.cat.categories.astype(str)
        numbers = pd.to_numeric(labels, errors="coerce")
        chosen = np.zeros(len(labels), dtype=bool)
        for value in map(str, values):
            equal = labels == value
            if not equal.any():  # 1 may be stored as 1.0
                equal = numbers == pd.to_numeric(value, errors="coerce")
            if not equal.any():
                raise ValueError(not_found("value", value, labels, f"column {name!r}"))
            chosen |= equal
        rows = np.flatnonzero(np.isin(column.cat.codes, np.flatnonzero(chosen)))
        note = f"Kept {len(rows):,} of {len(column):,} samples, whose {name} is {listing(values)}."
        return replace(self.take(rows), notes=[*self.notes, note])


def read_features(
    path: File,
    *,
    features_in: Axis | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    feature_names: str | None = None,
    genome: str | None = None,
) -> Features:
    """Open a matrix for `gpudep.screen` or `gpudep.pairwise`, without loading it whole.

    `path` is an .h5ad, a 10x folder or .h5, a PLINK .bed or .pgen, or a text or Parquet table. A
    plain table needs `features_in`: "rows" or "columns". `layer` and `use_raw` choose an h5ad's
    matrix, and `genome` one of a 10x file's. `feature_names` is a column about the features, such
    as the symbols in an h5ad's var, that is to name them.
    """
    return read_study(
        path,
        features_in=features_in,
        layer=layer,
        use_raw=use_raw,
        feature_names=feature_names,
        genome=genome,
    ).features


def read_study(
    data: File,
    metadata: File | Sequence[File] | None = None,
    *,
    id_column: str | None = None,
    features_in: Axis | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    feature_names: str | None = None,
    genome: str | None = None,
    variables: Collection[str] = (),
) -> Study:
    """Open a matrix as `read_features` does, and join one or more tables to it by sample ID.

    The IDs tell where in each table they are, and whether a matrix's features are in its rows or
    its columns. Where they cannot, `id_column` and `features_in` do. Samples that the data or all
    the tables lack are left out, with a note. A table with no separate metadata may hold the
    `variables` among its own columns, which are then not features.
    """
    path = locate(Path(data))
    several = [metadata] if isinstance(metadata, str | os.PathLike) else metadata or []
    paths = list(dict.fromkeys(map(Path, several)))
    if features_in not in (None, "rows", "columns"):
        raise ValueError(f'features_in must be "rows" or "columns", not {features_in!r}')
    if (layer is not None or use_raw) and extension(path) != ".h5ad":
        raise ValueError(f"only an h5ad file has layers and a raw matrix, and {path} is not one")
    if genome is not None and (is_table(path) or extension(path) in (".h5ad", ".bed", ".pgen")):
        raise ValueError(f"only 10x files have genomes to choose from, and {path} is not one")

    files: list[Metadata] = []
    if is_table(path):
        table = open_table(path)
        features_in = features_axis(table, features_in)
        if paths:
            source, files = with_metadata(table, paths, id_column, features_in)
        else:
            source = self_contained(table, id_column, features_in, variables)
    else:
        source = open_matrix(path, layer, use_raw, genome)
        for each in paths:
            ids = as_ids(source.features.sample_ids)
            files.append(read_sample_file(each, [ids], genotypes=source.features.genotypes))
    features = source.features if feature_names is None else _renamed(source, feature_names, path)
    own = [] if source.samples is None else [source.samples]
    notes = [*source.notes, *(note for file in files for note in file.notes)]
    study = Study(features, own, source.files, notes, source.raw_counts, bool(own))
    if not files:
        return study

    if id_column is not None and not any(file.find(id_column) for file in files):
        files[0].require(id_column)
    parts = [part for each in paths for part in parts_of(each)]
    study, rows = study._shared_with(files, parts, id_column, path.name)
    tables = [file.lined_up(row, study._ids) for file, row in zip(files, rows, strict=True)]
    return replace(study, tables=[*tables, *study.tables])


def _renamed(source: Source, column: str, path: Path) -> Features:
    """A feature with no value in the column keeps its name."""
    features = source.features
    if column in features.annotations:
        names = as_ids(features.annotations[column])
    elif source.feature_column is not None:
        names = as_ids(source.feature_column(column))
    else:
        place = f"what {path.name} says about its features"
        raise ValueError(not_found("column", column, features.annotations, place))
    blank = pd.Index(names).isin(["", "NA", "nan"])
    annotations = {"original_name": features.names, **features.annotations}
    return features.relabelled(
        names=np.where(blank, features.names, names), annotations=annotations
    )

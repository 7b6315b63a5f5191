"""Which reader a file needs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from gpudep.io.h5ad import read_h5ad
from gpudep.io.opening import extension, refuse_stream
from gpudep.io.plink.bed import Bed, is_plink_bed
from gpudep.io.plink.pgen import Pgen
from gpudep.io.plink.tables import (
    Raw,
    TransposedRaw,
    WhitespaceTable,
    refuse_convertible,
    sample_columns,
)
from gpudep.io.programs.counts import BiomTable, ExpressionBed, FeatureCounts
from gpudep.io.programs.gct import Gct
from gpudep.io.programs.geo import SeriesMatrix
from gpudep.io.programs.qiime import QiimeMetadata
from gpudep.io.samples.metadata import Metadata
from gpudep.io.source import Source
from gpudep.io.tables.dialect import first_lines
from gpudep.io.tables.parquet import ParquetTable, parts_of
from gpudep.io.tables.table import PARQUET, Table, TextTable
from gpudep.io.tenx import has_matrix, read_tenx

TEXT = (".csv", ".tsv", ".txt", ".tab", ".bed", ".gct", ".raw", ".traw", ".counts")
# Each is recognised by its first lines, whatever the file is called. The first match wins.
PROGRAMS = (
    Gct,
    SeriesMatrix,
    FeatureCounts,
    ExpressionBed,
    BiomTable,
    QiimeMetadata,
    Raw,
    TransposedRaw,
    WhitespaceTable,
)


def locate(path: Path) -> Path:
    """PLINK's users name the three files by their prefix."""
    if path.name and not path.exists():
        filesets = [path.with_name(path.name + suffix) for suffix in (".bed", ".pgen")]
        path = next(filter(Path.exists, filesets), path)
    refuse_stream(path)
    return path


def is_table(path: Path) -> bool:
    if path.is_dir():
        return not has_matrix(path) and (extension(path) in PARQUET or bool(parts_of(path)))
    return extension(path) in (*TEXT, *PARQUET) and not is_plink_bed(path)


def open_table(path: Path, plain: type[TextTable] = TextTable) -> Table:
    """`plain` reads a text file that no program's layout fits."""
    if extension(path) in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV UTF-8")
    refuse_stream(path)
    if path.is_dir() or extension(path) in PARQUET:
        return ParquetTable(path)
    if extension(path) in (".h5ad", ".h5", ".pgen", ".mtx") or is_plink_bed(path):
        raise ValueError(f"{path} is a matrix, where a CSV, TSV or Parquet table is needed")
    lines = list(first_lines(path).values()) or [""]
    for program in PROGRAMS:
        if program.recognises(lines):
            return program(path)
    if extension(path) == ".bed" and lines != [""]:
        raise ValueError(
            f"{path} is neither PLINK's genotypes nor a table whose header starts with #chr, "
            "start, end and the features' name"
        )
    return plain(path)


def open_matrix(path: Path, layer: str | None, use_raw: bool, genome: str | None) -> Source:
    """A file that is not a table."""
    suffix = path.suffix.lower()
    if path.is_dir() or extension(path) == ".mtx" or suffix == ".h5":
        return read_tenx(path, genome)
    if suffix == ".h5ad":
        return read_h5ad(path, layer, use_raw)
    if suffix in (".bed", ".pgen"):
        genotypes = Bed(path) if suffix == ".bed" else Pgen(path)
        return Source(genotypes, genotypes.files, genotypes.samples)
    refuse_convertible(path, extension(path))
    raise ValueError(
        f"the format of {path} is unknown. It should be a 10x or Parquet folder, or end in .h5ad, "
        f".h5, .pgen, .parquet, or {', '.join(TEXT)} with or without .gz"
    )


def read_metadata(
    path: str | os.PathLike[str], *, samples_in: Literal["rows", "columns"] = "rows"
) -> Metadata:
    """Read a CSV, TSV or Parquet table about samples. Rows are numbered from 1.

    With the samples in "columns", their IDs become the column ``sample_id``.
    """
    if samples_in not in ("rows", "columns"):
        raise ValueError(f'samples_in must be "rows" or "columns", not {samples_in!r}')
    table = open_table(Path(path))
    if samples_in == "columns":
        return Metadata.of_rows(table)
    return sample_columns(table, range(len(table.header)))

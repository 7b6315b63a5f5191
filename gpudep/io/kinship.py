"""Matrices of relatedness: PLINK's .rel and .king, GCTA's .grm, or a table labelled both ways."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.features.stored import damage_named
from gpudep.inputs.wording import listing
from gpudep.io.fields import CHUNK_BYTES, split_fields
from gpudep.io.formats import open_table
from gpudep.io.opening import text_chunks
from gpudep.io.plink.listings import read_listing
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables.orientation import self_contained

_NAME = re.compile(r"(.*\.(rel|king|grm))(\.bin|\.gz|\.zst|\.sp)?")
_ENDINGS = ("", ".grm.bin", ".grm.gz", ".grm.sp", ".rel", ".rel.bin", ".king", ".king.bin")


def read_kinship(path: Path) -> tuple[NDArray[Any], Metadata, list[Path]]:
    """The symmetric matrix, a table of its samples' IDs, and the files that they came from."""
    # GCTA's users name the files by their prefix.
    path = next(filter(Path.is_file, (Path(f"{path}{ending}") for ending in _ENDINGS)), path)
    name = _NAME.fullmatch(path.name)
    if name is None:
        matrix, ids = _labelled(path)
        files = [path]
    else:
        files = [path, path.with_name(f"{name[1]}.id")]
        ids = read_listing(files[1], lambda width: ["FID", "IID"][-width:], ["IID"]).to_pandas()
        with damage_named(path, ValueError, IndexError):
            matrix = _unlabelled(path, name[2], len(ids))
    unknown = ~np.isfinite(matrix).all(axis=0)
    if unknown.any():
        raise ValueError(f"{path} lacks values for the samples {listing(ids['IID'][unknown])}")
    return matrix, Metadata(ids, path.name), files


def _labelled(path: Path) -> tuple[NDArray[Any], pd.DataFrame]:
    table = self_contained(open_table(path), None, "rows", ()).features
    rows = pd.Index(table.names)
    columns = pd.Index(np.asarray(table.sample_ids))
    if rows.has_duplicates or sorted(rows) != sorted(columns):
        raise ValueError(
            f"{path} should name each sample once in its header and once in its first column, but "
            f"they start {listing(columns[:3])} and {listing(rows[:3])}"
        )
    matrix = table.block(0, len(rows))[columns.get_indexer(rows)]
    return np.where(np.isnan(matrix), matrix.T, matrix), pd.DataFrame({"IID": rows})


def _unlabelled(path: Path, kind: str, n: int) -> NDArray[Any]:
    """The lower triangle is stored row by row, alone or within a square."""
    lower = np.tri(n, k=-1 if kind == "king" else 0, dtype=bool)  # KING's omits the diagonal
    triangle = np.count_nonzero(lower)
    if path.suffix == ".bin":
        double = path.stat().st_size in (8 * triangle, 8 * n * n)
        values = np.fromfile(path, dtype="<f8" if double else "<f4")
    else:
        values = _numbers(path)
    matrix = np.zeros((n, n), dtype=values.dtype)
    if kind == "grm" and path.suffix != ".bin":
        # A line is a row, a column and a value. Unless the file is sparse, they count from 1,
        # and the number of variants comes before the value.
        is_sparse = path.suffix == ".sp"
        lines = values.reshape(-1, 3) if is_sparse else values.reshape(triangle, 4)
        places = lines[:, :2].astype(np.intp) - (0 if is_sparse else 1)
        matrix[places.max(axis=1), places.min(axis=1)] = lines[:, -1]
    elif len(values) in (triangle, n * n):
        matrix[lower] = values if len(values) == triangle else values[lower.ravel()]
    else:
        raise ValueError(f"{len(values):,} values make no matrix of the {n:,} samples in its .id")
    matrix += np.tril(matrix, -1).T
    if kind == "king":  # a kinship coefficient is half of a relationship
        matrix *= 2
        np.fill_diagonal(matrix, 1)
    return matrix


def _numbers(path: Path) -> NDArray[np.float64]:
    one_to_a_line = str.maketrans("\t ", "\n\n")
    parts = [
        split_fields(chunk.translate(one_to_a_line), ["value"], {"value": pa.float64()})
        for chunk in text_chunks(path, CHUNK_BYTES)
    ]
    return np.asarray(pa.concat_tables(parts)["value"]) if parts else np.empty(0)

"""Cell Ranger's output: a folder in Matrix Market format, or one .h5 file."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features import spool
from gpudep.features.hdf5 import HDF5Matrix
from gpudep.features.matrix import Block, Features
from gpudep.features.stored import Stored, damage_named
from gpudep.inputs.wording import listing
from gpudep.io.opening import open_text, text_chunks
from gpudep.runtime.extras import require

_MATRIX_NAME = re.compile(r"(.*)matrix\.mtx(\.gz)?", re.I)


class TenxFolder(Stored):
    """`path` is the folder, or its matrix.mtx. The three names may share a prefix, as in GEO."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).absolute()
        super().__init__(_three_files(path), path)
        genes, barcodes = (_read_columns(file) for file in self.files[1:])
        _name_genes(self, *genes[:3])
        self.sample_ids, self.n_samples = barcodes[0], len(barcodes[0])
        self.sparse = True
        self.whole_numbers = True
        self._spool = spool.Spool(self._pieces(), self.n_samples)
        self.bytes_per_feature = 1.5 * self._spool.nbytes / self.n_features  # indices widen

    def _read(self, start: int, stop: int) -> Block:
        return self._spool.read(start, stop)

    def _pieces(self) -> Iterator[tuple[int, int, Block]]:
        path = self.files[0]
        with open_text(path) as text:
            header = [text.readline()]
            while header[-1].startswith("%") or header[-1].isspace():
                header.append(text.readline())
        with damage_named(path, ValueError):
            *shape, promised = map(int, header[-1].split())
        if shape != [self.n_features, self.n_samples]:
            raise ValueError(
                f"{path} has shape {tuple(shape)}, but {self.files[1].name} lists "
                f"{self.n_features:,} genes and {self.files[2].name} {self.n_samples:,} cells"
            )
        total = 0
        for chunk in text_chunks(path, spool.PIECE_BYTES // 2, skip=len(header)):
            # SciPy reads only whole files, so each chunk gets a header of its own.
            if not (chunk := chunk.strip()):
                continue
            count = chunk.count("\n") + 1
            total += count
            with damage_named(path, ValueError, OverflowError):
                whole = f"{header[0]}{shape[0]} {shape[1]} {count}\n{chunk}\n"
                entries: Any = scipy.io.mmread(io.BytesIO(whole.encode()))
            values, first = entries.data, int(entries.col.min())
            if values.dtype.kind == "i" and np.abs(values).max() < 2**31:
                values = values.astype(np.int32)
            self.whole_numbers &= _are_counts(values)
            size = int(entries.col.max()) + 1 - first, self.n_features
            yield first, 0, sparse.coo_array((values, (entries.col - first, entries.row)), size)
        if total != promised or not total:
            raise ValueError(
                f"{path} is cut short or empty: it has {total:,} of its {promised:,} entries"
            )


class TenxHDF5(HDF5Matrix):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        h5py = require("h5py", "io")
        with damage_named(Path(path), OSError, KeyError), h5py.File(path, "r") as file:
            groups = [name for name, node in file.items() if isinstance(node, h5py.Group)]
            keys = [name for name in groups if "barcodes" in file[name]]
            if len(keys) != 1:
                raise ValueError(
                    f"{path} should hold one Cell Ranger matrix, but holds "
                    f"{listing(keys) or 'none'}. If it is an AnnData file, name it .h5ad"
                )
            super().__init__(path, keys[0])
            group = file[keys[0]]
            self.whole_numbers = _are_counts(group["data"][: 2**16])
            # Cell Ranger 3 moved the genes into a group of their own.
            newer = ["features/id", "features/name", "features/feature_type"]
            columns = newer if "features" in group else ["genes", "gene_names"]
            _name_genes(self, *(group[name].asstr("utf-8")[:] for name in columns))
            self.sample_ids = group["barcodes"].asstr("utf-8")[:]
        self._arguments = (self.path,)


def _are_counts(values: NDArray[Any]) -> bool:
    return bool((values >= 0).all() and (values == np.rint(values)).all())


def _name_genes(features: Features, ids: NDArray[Any], *more: NDArray[Any]) -> None:
    """From a gene's ID and, where the file has them, its symbol and its type."""
    features.names = more[0] if more else ids
    annotations = {} if np.array_equal(ids, features.names) else {"gene_id": ids}
    if len(more) > 1 and len(set(more[1])) > 1:
        annotations["feature_type"] = more[1]
    features.annotations = annotations


def _three_files(path: Path) -> list[Path]:
    found = [path] if path.is_file() else sorted(path.iterdir())
    matches = [(file, match[1]) for file in found if (match := _MATRIX_NAME.fullmatch(file.name))]
    if len({prefix for _, prefix in matches}) != 1:
        raise ValueError(
            f"{path} should lead to one 10x matrix.mtx or matrix.mtx.gz, but has "
            f"{listing(file.name for file, _ in matches) or 'none'}"
        )
    matrix, prefix = matches[0]
    files = [matrix]
    for stems in (("features", "genes"), ("barcodes",)):
        names = [f"{prefix}{stem}.tsv{end}" for stem in stems for end in (".gz", "")]
        present = [matrix.with_name(name) for name in names if matrix.with_name(name).is_file()]
        if not present:
            raise ValueError(f"{matrix.parent} has {matrix.name} but no {names[0]}")
        files.append(present[0])
    return files


def _read_columns(path: Path) -> list[NDArray[Any]]:
    with open_text(path) as text, damage_named(path, csv.Error):
        lines = (line.strip() for line in text if not line.isspace())
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter="\t")]
    if not rows:
        raise ValueError(f"{path} is empty")
    return [np.array(column, dtype=object) for column in zip(*rows, strict=False)]

"""Cell Ranger's output: a folder in Matrix Market format, or one .h5 file."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features import spool
from gpudep.features.hdf5 import HDF5Matrix, open_hdf5
from gpudep.features.matrix import Features
from gpudep.features.side_by_side import SideBySide
from gpudep.features.stored import Stored, damage_named
from gpudep.inputs.wording import listing, not_found
from gpudep.io.matrix_market import MatrixMarket
from gpudep.io.opening import open_text
from gpudep.io.programs.counts import bed_positions
from gpudep.io.samples.joining import as_ids
from gpudep.io.source import Source

_MATRIX_NAME = re.compile(r"(.*)matrix\.mtx(\.gz)?", re.I)


def read_tenx(path: Path, genome: str | None) -> Source:
    """Cell Ranger 1 and 2 keep a matrix for each genome. Later versions label each gene."""
    openers: dict[str, Callable[[], TenxFolder | TenxHDF5]]
    if path.is_file() and path.suffix.lower() == ".h5":
        groups = _matrix_groups(path)
        openers = {name: partial(TenxHDF5, path, name) for name in groups}
    else:
        openers = {folder.name: partial(TenxFolder, folder) for folder in _matrix_folders(path)}
    if genome in openers:
        openers = {genome: openers[genome]}
    elif genome is not None and len(openers) > 1:
        raise ValueError(not_found("genome", genome, openers, str(path)))
    parts = [opener() for opener in openers.values()]
    if any(
        not np.array_equal(as_ids(p.sample_ids), as_ids(parts[0].sample_ids)) for p in parts[1:]
    ):
        raise ValueError(
            f"{path} has matrices of different cells for {listing(openers)}. Choose one with "
            "--genome"
        )
    features = parts[0] if len(parts) == 1 else SideBySide(parts, "genome", list(openers))
    files = [file for part in parts for file in part.files]
    raw_counts = all(part.whole_numbers for part in parts)
    if genome is None or genome in openers:
        return Source(features, files, raw_counts=raw_counts)
    genomes = parts[0].genomes
    if genome not in genomes:
        raise ValueError(not_found("genome", genome, sorted(set(genomes) - {""}), str(path)))
    return Source(features.select_features(genomes == genome), files, raw_counts=raw_counts)


class TenxFolder(Stored, spool.Spooled):
    """`path` is the folder, or its matrix.mtx. The three names may share a prefix, as in GEO."""

    def __init__(self, path: Path) -> None:
        path = path.absolute()
        super().__init__(_three_files(path), path)
        genes = _read_columns(self.files[1])
        _name_genes(self, *genes[:3])
        if len(genes) >= 6:  # Cell Ranger ARC adds each feature's interval, as BED has it
            with damage_named(self.files[1], ValueError):
                self.annotations = {**self.annotations, **bed_positions(*genes[3:6])}
        self.genomes = np.empty(0, dtype=object)  # only the .h5 files list them
        self.sample_ids = _read_columns(self.files[2])[0]
        self.n_samples = len(self.sample_ids)
        self.sparse = True
        self.whole_numbers = True
        self.bytes_per_feature = 1.5 * self._spool().nbytes / self.n_features  # indices widen

    def _pieces(self) -> spool.Pieces:
        matrix = MatrixMarket(self.files[0])
        if matrix.shape != (self.n_features, self.n_samples):
            raise ValueError(
                f"{matrix.path} has shape {matrix.shape}, but {self.files[1].name} lists "
                f"{self.n_features:,} genes and {self.files[2].name} {self.n_samples:,} cells"
            )
        for genes, cells, values in matrix.entries():
            self.whole_numbers &= _are_counts(values)
            first = int(cells.min())
            size = int(cells.max()) + 1 - first, self.n_features
            yield first, 0, sparse.coo_array((values, (cells - first, genes)), size)


class TenxHDF5(HDF5Matrix):
    def __init__(self, path: Path, key: str) -> None:
        super().__init__(path, key)
        with open_hdf5(path) as file:
            group = file[key]
            self.whole_numbers = _are_counts(group["data"][: 2**16])
            # Cell Ranger 3 moved the genes into a group of their own.
            newer = ["features/id", "features/name", "features/feature_type"]
            columns = newer if "features" in group else ["genes", "gene_names"]
            _name_genes(self, *(group[name].asstr("utf-8")[:] for name in columns))
            self.sample_ids = group["barcodes"].asstr("utf-8")[:]
            self.genomes = np.empty(0, dtype=object)
            if "features/genome" in group:
                self.genomes = group["features/genome"].asstr("utf-8")[:]
            if len(set(self.genomes) - {""}) > 1:
                self.annotations = {**self.annotations, "genome": self.genomes}
        self._only_matrix = len(_matrix_groups(path)) == 1

    def _settings(self) -> list[Any]:
        return [] if self._only_matrix else [self.key]


def _matrix_groups(path: Path) -> list[str]:
    with open_hdf5(path) as file:
        groups = [name for name, node in file.items() if not hasattr(node, "dtype")]
        keys = [name for name in groups if "barcodes" in file[name]]
    if not keys:
        raise ValueError(
            f"{path} holds no Cell Ranger matrix. If it is an AnnData file, name it .h5ad"
        )
    return keys


def has_matrix(folder: Path) -> bool:
    return folder.is_dir() and any(_MATRIX_NAME.fullmatch(file.name) for file in folder.iterdir())


def _matrix_folders(path: Path) -> list[Path]:
    """`path`, or else the folder for each genome in it."""
    if path.is_file() or has_matrix(path):
        return [path]
    folders = list(filter(has_matrix, sorted(path.iterdir())))
    # Folders that list the same genes are samples, or raw and filtered cells.
    gene_ids = [_read_columns(_three_files(folder)[1])[0] for folder in folders]
    first_genes = {ids[0] for ids in gene_ids}
    if len(first_genes) < len(folders):
        raise ValueError(f"{path} holds the matrices {listing(f.name for f in folders)}. Name one")
    return folders or [path]


def _are_counts(values: NDArray[Any]) -> bool:
    whole = values.dtype.kind in "iu" or not (values % 1 > 0).any()
    return whole and not (values < 0).any()


def _name_genes(features: Features, ids: NDArray[Any], *more: NDArray[Any]) -> None:
    """From a gene's ID and, where the file has them, its symbol and its type."""
    features.names = more[0] if more else ids
    annotations = {} if np.array_equal(ids, features.names) else {"gene_id": ids}
    if len(more) > 1 and len(set(more[1])) > 1:
        annotations["feature_type"] = more[1]
    features.annotations = annotations


def _three_files(path: Path) -> list[Path]:
    """The matrix, the genes and the barcodes."""
    found = [path] if path.is_file() else sorted(path.iterdir())
    matrices = [file for file in found if _MATRIX_NAME.fullmatch(file.name)]
    prefixes = {_MATRIX_NAME.sub(r"\1", file.name) for file in matrices}
    if len(prefixes) != 1:
        raise ValueError(
            f"{path} should lead to one 10x matrix.mtx or matrix.mtx.gz, but has "
            f"{listing(file.name for file in matrices) or 'none'}"
        )
    matrix = matrices[0]
    (prefix,) = prefixes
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

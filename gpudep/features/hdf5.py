"""A matrix in an HDF5 file, read a block at a time."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gpudep.features import spool
from gpudep.features.matrix import Block
from gpudep.features.stored import Stored, damage_named


class HDF5Matrix(Stored):
    """A dense, CSR or CSC matrix in AnnData's layout, or a matrix in Cell Ranger's."""

    def __init__(self, path: str | os.PathLike[str], key: str) -> None:
        self.path = Path(path).absolute()
        super().__init__([self.path], self.path, key)
        self._lock = threading.Lock()
        self._spool: spool.Spool | None = None
        with self._open() as file:
            self.key = key if key in file else key.replace("/", ".")  # "raw.X" before anndata 0.7
            node = file[self.key]
            self.sparse = not hasattr(node, "dtype")
            self._layout, (self.n_samples, n_features) = _describe(node)
            if self.sparse:
                self._indptr = node["indptr"][:].astype(np.int64)
                size = node["data"].size * (node["data"].dtype.itemsize + 4)
            else:
                size = node.size * node.dtype.itemsize
        self.names = np.arange(n_features)
        self.bytes_per_feature = size / max(n_features, 1)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import h5py

        with damage_named(self.path, OSError), h5py.File(self.path, "r") as file:
            yield file

    def _read(self, start: int, stop: int) -> Block:
        if self._layout == "csc":
            with self._open() as file:
                return self._compressed(file[self.key], start, stop, self.n_samples).T
        with self._lock:
            if self._spool is None:
                self._spool = spool.Spool(self._pieces())
        return self._spool.read(start, stop)

    def _pieces(self) -> Iterator[tuple[int, int, Block]]:
        row_bytes = self.bytes_per_feature * self.n_features / self.n_samples
        height = max(1, int(spool.PIECE_BYTES / max(row_bytes, 1)))
        with self._open() as file:
            node = file[self.key]
            for start in range(0, self.n_samples, height):
                stop = min(start + height, self.n_samples)
                if self.sparse:
                    yield start, 0, self._compressed(node, start, stop, self.n_features)
                else:
                    yield start, 0, node[start:stop]

    def _compressed(self, node: Any, start: int, stop: int, length: int) -> Block:
        """Lines `start` to `stop` of the compressed axis, as the rows of a CSR matrix."""
        indptr = self._indptr[start : stop + 1]
        data, indices = (node[name][indptr[0] : indptr[-1]] for name in ("data", "indices"))
        # SciPy's loops trust their indices, and would write out of bounds.
        stray = len(indices) and not 0 <= indices.min() <= indices.max() < length
        if stray or (np.diff(indptr) < 0).any() or len(data) != indptr[-1] - indptr[0]:
            raise ValueError(f"{self.path} is damaged: its sparse matrix has impossible indices.")
        if data.dtype == np.float16:  # SciPy has no sparse float16
            data = data.astype(np.float32)
        index = np.int32 if max(len(data), length) < 2**31 else np.int64
        arrays = data, indices.astype(index, copy=False), (indptr - indptr[0]).astype(index)
        return sparse.csr_array(arrays, shape=(stop - start, length))


def _describe(node: Any) -> tuple[str, tuple[int, int]]:
    if hasattr(node, "dtype"):
        return "dense", node.shape
    if "shape" in node:  # Cell Ranger stores genes by cells as CSC, which is cells by genes as CSR
        layout, shape = "csr", node["shape"][:][::-1]
    elif "h5sparse_format" in node.attrs:
        layout, shape = node.attrs["h5sparse_format"], node.attrs["h5sparse_shape"]
    else:
        layout, shape = node.attrs["encoding-type"], node.attrs["shape"]
    layout = layout.decode() if isinstance(layout, bytes) else layout
    return layout.removesuffix("_matrix"), (int(shape[0]), int(shape[1]))

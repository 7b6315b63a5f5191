"""A matrix in an HDF5 file, read a block at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features import spool
from gpudep.features.matrix import Block
from gpudep.features.stored import Stored, damage_named
from gpudep.runtime.extras import require

R_MISSING_INTEGER = -(2**31)  # R's NA, which its writers store as it is


class HDF5Matrix(Stored, spool.Spooled):
    """A dense, CSR or CSC matrix in AnnData's layout, or a matrix in Cell Ranger's."""

    def __init__(self, path: str | os.PathLike[str], key: str) -> None:
        self.path = Path(path).absolute()
        super().__init__([self.path], self.path, key)
        with open_hdf5(self.path) as file:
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

    def _read(self, start: int, stop: int) -> Block:
        if self._layout == "csc":
            with open_hdf5(self.path) as file:
                return self._compressed(file[self.key], start, stop, self.n_samples).T
        return super()._read(start, stop)

    def _pieces(self) -> spool.Pieces:
        row_bytes = self.bytes_per_feature * self.n_features / self.n_samples
        height = max(1, int(spool.PIECE_BYTES / max(row_bytes, 1)))
        with open_hdf5(self.path) as file:
            node = file[self.key]
            for start in range(0, self.n_samples, height):
                stop = min(start + height, self.n_samples)
                if self.sparse:
                    yield start, 0, self._compressed(node, start, stop, self.n_features)
                else:
                    yield start, 0, _without_r_code(node[start:stop])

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
        data = _without_r_code(data)
        index = np.int32 if max(len(data), length) < 2**31 else np.int64
        arrays = data, indices.astype(index, copy=False), (indptr - indptr[0]).astype(index)
        return sparse.csr_array(arrays, shape=(stop - start, length))


def _describe(node: Any) -> tuple[str, tuple[int, int]]:
    if hasattr(node, "dtype"):
        return "dense", node.shape
    # Cell Ranger and R store genes by cells as CSC, which is cells by genes as CSR.
    if "shape" in node:
        shape = node["shape"][:][::-1]
    elif "dims" in node.attrs and "shape" not in node.attrs:
        shape = node.attrs["dims"][::-1]
    else:
        shape = node.attrs["h5sparse_shape" if "h5sparse_shape" in node.attrs else "shape"]
    layout = text_attribute(node, "encoding-type") or text_attribute(node, "h5sparse_format")
    if not layout:
        layout = "csr" if len(node["indptr"]) == shape[0] + 1 else "csc"
    return layout.removesuffix("_matrix"), (int(shape[0]), int(shape[1]))


def text_attribute(node: Any, name: str) -> str:
    """The attribute, or "" if it is absent. R writes it as an array of one string."""
    value = np.ravel(node.attrs.get(name, ""))[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def _without_r_code(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype == np.int32 and values.size and values.min() == R_MISSING_INTEGER:
        return np.where(values == R_MISSING_INTEGER, np.nan, values)
    return values


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    h5py = require("h5py", "io")
    with suppress(ModuleNotFoundError):  # the io extra has it, and most files do not need it
        import_module("hdf5plugin")  # which teaches HDF5 zstd, Blosc and LZ4
    with damage_named(path, OSError, KeyError), h5py.File(path, "r") as file:
        yield file

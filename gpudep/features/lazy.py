"""A matrix that another library reads or computes on request."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features import spool
from gpudep.features.matrix import Block, Deferred
from gpudep.inputs.conversion import is_sparse

LAZY_PACKAGES = ("anndata", "dask", "h5py", "zarr")  # anndata's are its sparse datasets


def is_lazy(matrix: Any) -> bool:
    loaded = isinstance(matrix, np.ndarray) or is_sparse(matrix)
    return not loaded and type(matrix).__module__.partition(".")[0] in LAZY_PACKAGES


class LazyMatrix(spool.Spooled):
    """Copied a slice at a time, when it is first read, into storage that is ordered by feature."""

    def __init__(self, matrix: Any, names: NDArray[Any], sample_ids: NDArray[Any]) -> None:
        self.matrix = matrix
        self.names = names
        self.sample_ids = sample_ids
        self.n_samples = len(sample_ids)
        corner = _loaded(matrix[:256, :256])
        self.sparse = is_sparse(corner)
        self._by_feature = self.sparse and corner.format == "csc"
        # Sparse values take an index each. The corner may be emptier than the rest.
        density = max(corner.nnz / max(np.prod(corner.shape), 1), 0.05) if self.sparse else 1
        self._bytes_per_value = density * (corner.dtype.itemsize + 4 * self.sparse)
        self.bytes_per_feature = self._bytes_per_value * self.n_samples

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (LazyMatrix, self.matrix, self.names, self.sample_ids)

    def _pieces(self) -> spool.Pieces:
        if self._by_feature:
            width = self._width(spool.PIECE_BYTES)
            for start in range(0, self.n_features, width):
                yield 0, start, _loaded(self.matrix[:, start : start + width])
        else:
            height = max(1, int(spool.PIECE_BYTES / self._bytes_per_value / self.n_features))
            for start in range(0, self.n_samples, height):
                yield start, 0, _loaded(self.matrix[start : start + height])


def _loaded(piece: Any) -> Block:
    if hasattr(piece, "compute"):
        piece = piece.compute()
    return piece if sparse.issparse(piece) else np.asarray(piece)

"""Turn one pass over a file into storage that can be read by feature.

Files are often laid out by sample, or as compressed text, so that reading any feature means
reading everything. Each piece that the pass yields is stored feature by feature. A block then
takes one contiguous read from each piece.
"""

from __future__ import annotations

import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features.matrix import Block, Features, join_blocks
from gpudep.inputs.conversion import is_sparse
from gpudep.runtime.caching import cached_property

Pieces: TypeAlias = Iterator[tuple[int, int, Block]]  # first row, first column, matrix

PIECE_BYTES = 2**26  # the size of piece that readers aim for
MEMORY_BYTES = 2**27  # a larger spool moves to a temporary file


@dataclass(frozen=True)
class _Array:
    offset: int  # bytes into the spool
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Piece:
    """Where a piece belongs in the matrix. A sparse one has CSC's `indices` and `indptr`."""

    rows: range
    columns: range
    values: _Array
    indices: _Array | None = None
    indptr: NDArray[Any] | None = None


class Spooled(Features):
    """Features that are copied into a spool when they are first read."""

    _filled: Spool | None = None

    @abstractmethod
    def _pieces(self) -> Pieces: ...

    @cached_property
    def _filling(self) -> threading.Lock:
        return threading.Lock()

    def _spool(self) -> Spool:
        with self._filling:
            if self._filled is None:
                self._filled = Spool(self._pieces(), self.n_samples)
        return self._filled

    def _read(self, start: int, stop: int) -> Block:
        return self._spool().read(start, stop)


class Spool:
    """A matrix put together from pieces.

    Pieces span either all features or all samples. Dense ones come in order. Sparse ones that
    span all features may overlap, and are summed. The temporary file has no name, so it goes away
    however the process ends.
    """

    def __init__(self, pieces: Pieces, n_samples: int = 0) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._pieces = [self._store(*piece) for piece in pieces]
        self.nbytes = self._file.tell()
        self.n_samples = max([n_samples, *(piece.rows.stop for piece in self._pieces)])

    def read(self, start: int, stop: int) -> Block:
        by_feature = self._pieces[-1].columns.start > 0
        pieces = self._pieces
        if by_feature:
            pieces = [p for p in pieces if p.columns.start < stop and start < p.columns.stop]
        parts = [self._load(piece, start, stop) for piece in pieces or self._pieces[:1]]
        block = join_blocks(parts, axis=int(by_feature))
        in_order = [p.rows.stop for p in pieces[:-1]] == [p.rows.start for p in pieces[1:]]
        if by_feature or (in_order and block.shape[0] == self.n_samples):
            return block
        # Sparse pieces overlap or leave gaps, so each stacked row is moved to its sample's.
        rows = np.concatenate([np.arange(p.rows.start, p.rows.stop) for p in pieces])
        arrays = block.data, rows.astype(block.indices.dtype)[block.indices], block.indptr
        return sparse.csc_array(arrays, shape=(self.n_samples, stop - start))

    def _store(self, row: int, column: int, matrix: Block) -> _Piece:
        height, width = matrix.shape
        place = range(row, row + height), range(column, column + width)
        if not is_sparse(matrix):
            return _Piece(*place, self._write(matrix.T))
        matrix = matrix.tocsc()
        indices = matrix.indices.astype(np.min_scalar_type(height))
        return _Piece(*place, self._write(matrix.data), self._write(indices), matrix.indptr)

    def _load(self, piece: _Piece, start: int, stop: int) -> Block:
        height = len(piece.rows)
        start = min(max(start - piece.columns.start, 0), len(piece.columns))
        stop = min(max(stop - piece.columns.start, 0), len(piece.columns))
        if piece.indices is None or piece.indptr is None:
            values = self._fetch(piece.values, start * height, stop * height)
            return values.reshape(stop - start, height).T
        indptr = piece.indptr[start : stop + 1]
        first = int(indptr[0])
        last = int(indptr[-1])
        indices = self._fetch(piece.indices, first, last).astype(np.int32)
        arrays = self._fetch(piece.values, first, last), indices, (indptr - first).astype(np.int32)
        return sparse.csc_array(arrays, shape=(height, stop - start))

    def _write(self, array: NDArray[Any]) -> _Array:
        stored = _Array(self._file.tell(), array.dtype)
        try:
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Could not write a working copy of the data in {tempfile.gettempdir()} "
                f"({error.strerror}). Set TMPDIR to a folder with more room.",
            ) from error
        return stored

    def _fetch(self, stored: _Array, start: int, stop: int) -> NDArray[Any]:
        array = np.empty(stop - start, dtype=stored.dtype)
        with self._lock:
            self._file.seek(stored.offset + start * stored.dtype.itemsize)
            self._file.readinto(array.view(np.uint8).data)
        return array

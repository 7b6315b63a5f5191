"""A samples-by-features matrix that is read a block of features at a time."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpudep.features.packed import Packed
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes

Block: TypeAlias = Any  # a NumPy array or a SciPy CSC matrix: (n_samples, width)


class Features(ABC):
    """A matrix with samples in rows, which may be far larger than memory.

    Blocks may be read any number of times, in any order and from several threads. One that is
    backed by a file pickles as its path and settings, and opens it again when it is first used.

    Attributes
    ----------
    n_samples, n_features
    names
        One name per feature. Duplicates are kept. Unnamed features are numbered from 0.
    sample_ids
        One ID per sample, or None.
    annotations
        Further columns that describe the features, such as ``chromosome`` and ``position``.
    sparse
        Whether blocks are sparse.
    discrete
        Whether the values are arbitrary codes of labels, to be compared only for equality.
    genotypes
        Whether the values are counts or dosages of an allele, from PLINK's files.
    sex
        For each sample 1 (male), 2 (female) or NaN, or None if the file has no such column.
    bytes_per_feature
        The mean size of one feature in a block.
    """

    n_samples: int
    names: NDArray[Any]
    bytes_per_feature: float
    sample_ids: NDArray[Any] | None = None
    annotations: Mapping[str, NDArray[Any]] = MappingProxyType({})
    sparse: bool = False
    discrete: bool = False
    genotypes: bool = False
    sex: NDArray[np.float64] | None = None

    @property
    def n_features(self) -> int:
        return len(self.names)

    def block(self, start: int, stop: int) -> Block:
        """Features ``start`` to ``stop``, with shape (n_samples, width). Do not write to it.

        The dtype is the stored one, except that booleans become uint8 and float16 becomes
        float32. Missing values are NaN. A sparse block is CSC with sorted indices, and holds no
        duplicates or explicit zeros.
        """
        stop = min(stop, self.n_features)
        return _canonical(self._read(min(start, stop), stop))

    def take(self, columns: ArrayLike) -> Block:
        """The features at these positions, in this order, as one block."""
        return _canonical(self._take(np.asarray(columns, dtype=np.intp)))

    def packed(self, columns: ArrayLike) -> Packed | None:
        """The features at these positions at two bits a value, if that is how they are stored."""
        return None

    def select_samples(self, rows: ArrayLike) -> Features:
        """The samples at these positions, in this order, or under this mask. Nothing is read."""
        rows = np.arange(self.n_samples)[np.asarray(rows)]
        if np.array_equal(rows, np.arange(self.n_samples)):
            return self
        return Selection(self, rows=rows)

    def select_features(self, columns: ArrayLike) -> Features:
        """The features at these positions, in this order, or under this mask. Nothing is read."""
        return Selection(self, columns=np.arange(self.n_features)[np.asarray(columns)])

    def relabelled(self, **labels: Any) -> Features:
        """The same values under other `names`, `sample_ids` or `annotations`."""
        return Selection(self, labels=labels)

    def fingerprint(self) -> str:
        """A SHA-256 digest of every value and name. It costs about a second per gigabyte."""
        digest = hashlib.sha256()
        ids = None if self.sample_ids is None else self.sample_ids.tolist()
        digest.update(repr((self.n_samples, self.discrete, self.names.tolist(), ids)).encode())
        self._hash_values(digest)
        return digest.hexdigest()

    @abstractmethod
    def _read(self, start: int, stop: int) -> Block:
        """A dense block, or a CSC block that shares no memory with the caller's data."""

    def _take(self, columns: Codes) -> Block:
        if not len(columns):
            return self._read(0, 0)
        wanted, order = np.unique(columns, return_inverse=True)
        # Near neighbours are read together: a read costs about as much as 256 kB more of one.
        apart = np.diff(wanted) > self._width(2**18)
        apart |= np.diff(wanted // self._width(2**26)) > 0
        parts = []
        for run in np.split(wanted, np.flatnonzero(apart) + 1):
            part = self._read(int(run[0]), int(run[-1]) + 1)
            parts.append(part if part.shape[1] == len(run) else part[:, run - run[0]])
        joined = join_blocks(parts, axis=1)
        return joined if np.array_equal(wanted, columns) else joined[:, order]

    def _hash_values(self, digest: Any) -> None:
        width = self._width(2**25)
        for start in range(0, self.n_features, width):
            block = self.block(start, start + width)
            for part in (block.indptr, block.indices, block.data) if self.sparse else (block,):
                digest.update(part.dtype.str.encode())
                digest.update(np.ascontiguousarray(part).data)

    def _width(self, n_bytes: int) -> int:
        return max(1, int(n_bytes / max(self.bytes_per_feature, 1)))


class Deferred(Features):
    """Stands in for ``build(*arguments)``, which is called when something is first asked of it.

    Features unpickle as this. A Dask worker unpickles on its event loop, where parsing a file
    would stop its heartbeat.
    """

    def __init__(self, build: Callable[..., Features], *arguments: Any) -> None:
        self._build = build
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self._build, *self._arguments)

    @cached_property
    def _built(self) -> Features:
        return self._build(*self._arguments)

    def __getattribute__(self, name: str) -> Any:
        if name in Features.__annotations__:
            return getattr(self._built, name)
        return super().__getattribute__(name)

    def packed(self, columns: ArrayLike) -> Packed | None:
        return self._built.packed(columns)

    def _read(self, start: int, stop: int) -> Block:
        return self._built._read(start, stop)

    def _take(self, columns: Codes) -> Block:
        return self._built._take(columns)

    def _hash_values(self, digest: Any) -> None:
        self._built._hash_values(digest)


class Selection(Features):
    """Some rows and columns of other features. `labels` is as in `relabelled`."""

    def __init__(
        self,
        base: Features,
        rows: Codes | None = None,
        columns: Codes | None = None,
        labels: dict[str, Any] | None = None,
    ) -> None:
        self.base = base
        self.rows = rows
        self.columns = columns
        self._labels = labels
        kept_rows = slice(None) if rows is None else rows
        kept_columns = slice(None) if columns is None else columns
        self.n_samples = base.n_samples if rows is None else len(rows)
        self.names = base.names[kept_columns]
        self.sample_ids = None if base.sample_ids is None else base.sample_ids[kept_rows]
        self.annotations = {key: values[kept_columns] for key, values in base.annotations.items()}
        self.sparse = base.sparse
        self.discrete = base.discrete
        self.genotypes = base.genotypes
        self.sex = None if base.sex is None else base.sex[kept_rows]
        # Whole features are read before their rows are picked.
        self.bytes_per_feature = base.bytes_per_feature
        vars(self).update(labels or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (Selection, self.base, self.rows, self.columns, self._labels)

    def packed(self, columns: ArrayLike) -> Packed | None:
        columns = np.asarray(columns, dtype=np.intp)
        packed = self.base.packed(columns if self.columns is None else self.columns[columns])
        if packed is None or self.rows is None:
            return packed
        rows = self.rows if packed.rows is None else packed.rows[self.rows]
        return Packed(packed.codes, rows) if np.bincount(rows).max() == 1 else None

    def _read(self, start: int, stop: int) -> Block:
        if self.columns is None:
            return self._pick_rows(self.base._read(start, stop))
        return self._take(np.arange(start, stop))

    def _take(self, columns: Codes) -> Block:
        columns = columns if self.columns is None else self.columns[columns]
        return self._pick_rows(self.base._take(columns))

    def _pick_rows(self, block: Block) -> Block:
        if self.rows is None:
            return block
        if not self.sparse and block.flags.f_contiguous:
            return block.T.take(self.rows, axis=1).T  # each feature stays contiguous
        return block[self.rows]

    def _hash_values(self, digest: Any) -> None:
        self.base._hash_values(digest)
        for positions in (self.rows, self.columns):
            digest.update(b"all" if positions is None else positions.astype(np.int64).tobytes())


class InMemory(Features):
    """A dense array or a CSC matrix."""

    def __init__(
        self,
        matrix: Block,
        names: NDArray[Any] | None = None,
        sample_ids: NDArray[Any] | None = None,
        *,
        discrete: bool = False,
    ) -> None:
        self.matrix = matrix
        self.n_samples, n_features = matrix.shape
        self.names = np.arange(n_features) if names is None else names
        self.sample_ids = sample_ids
        self.discrete = discrete
        self.sparse = hasattr(matrix, "indptr")
        size = matrix.data.nbytes + matrix.indices.nbytes if self.sparse else matrix.nbytes
        self.bytes_per_feature = size / max(n_features, 1)

    def _read(self, start: int, stop: int) -> Block:
        if not self.sparse:
            return self.matrix[:, start:stop]
        matrix = self.matrix
        indptr = matrix.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        arrays = matrix.data[stored].copy(), matrix.indices[stored].copy(), indptr - indptr[0]
        return type(matrix)(arrays, shape=(self.n_samples, stop - start))

    def _take(self, columns: Codes) -> Block:
        return self.matrix[:, columns]


def dense(block: Block) -> NDArray[np.float64]:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, dtype=np.float64)


def join_blocks(parts: list[Block], axis: int) -> Block:
    """The blocks concatenated. Dense ones keep each feature contiguous."""
    if len(parts) == 1:
        return parts[0]
    if not hasattr(parts[0], "indptr"):
        return np.concatenate([part.T for part in parts], axis=1 - axis).T
    from scipy import sparse

    return (sparse.hstack if axis else sparse.vstack)(parts, format="csc")


def _canonical(block: Block) -> Block:
    if block.dtype == np.bool_:
        block = block.astype(np.uint8)
    elif block.dtype.kind == "f" and block.dtype.itemsize not in (4, 8):
        block = block.astype(np.float32 if block.dtype.itemsize < 4 else np.float64)
    elif not block.dtype.isnative:
        block = block.astype(block.dtype.newbyteorder("="))
    if hasattr(block, "indptr"):
        block.sum_duplicates()
        if not block.data.all():
            block.eliminate_zeros()
    return block

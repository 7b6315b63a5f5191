"""Arrays, frames and AnnData objects as `Features`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features.hdf5 import HDF5Matrix
from gpudep.features.lazy import LazyMatrix, is_lazy
from gpudep.features.matrix import Features, InMemory, Selection
from gpudep.inputs.containers import familiar, has_index, is_instance
from gpudep.inputs.conversion import as_numpy, as_sample, is_pandas, is_sparse, refuse_distinct_text
from gpudep.inputs.wording import listing, not_found
from gpudep.runtime.arrays import on_cuda, on_its_device
from gpudep.runtime.extras import require


def as_features(data: Any, *, layer: str | None = None, use_raw: bool = False) -> Features:
    """Adapt an array, list, sparse matrix, DataFrame or AnnData that has samples in rows.

    ``layer`` and ``use_raw`` choose an AnnData's matrix. One dimension is one feature. A table
    that holds only labels is coded, and marked ``discrete``.
    """
    features = _adapt(data, layer, use_raw)
    if not features.n_samples or not features.n_features:
        raise ValueError(
            f"features is empty: {features.n_samples} samples by {features.n_features} features."
        )
    return features


def _adapt(data: Any, layer: str | None, use_raw: bool) -> Features:
    if is_instance(data, "anndata", "AnnData"):
        return _from_anndata(data, layer, use_raw)
    if layer is not None or use_raw:
        raise ValueError(f"layer and use_raw need an AnnData, but features is {type(data)}.")
    if isinstance(data, Features):
        return data
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise TypeError("features is a path. Open it first, with gpudep.io.read_features.")
    table = familiar(data, "features")
    if not is_pandas(table):
        return _from_matrix(table)
    features = _from_frame(table.to_frame() if table.ndim == 1 else table)
    if not has_index(data):  # the index is the conversion's, so y is paired by position
        features.sample_ids = None
    return features


def check_matrix_choice(layer: str | None, use_raw: bool, layers: Any, has_raw: bool) -> None:
    """Refuse a layer or a raw matrix that an AnnData does not have."""
    if layer is not None and use_raw:
        raise ValueError("Choose a layer or the raw matrix, not both.")
    if layer is not None and layer not in layers:
        raise ValueError(not_found("layer", layer, layers, "the AnnData"))
    if use_raw and not has_raw:
        raise ValueError("The raw matrix was asked for, but the AnnData has none.")


def _from_anndata(adata: Any, layer: str | None, use_raw: bool) -> Features:
    check_matrix_choice(layer, use_raw, adata.layers, adata.raw is not None)
    holder = adata.raw if use_raw else adata
    names = holder.var_names.to_numpy()
    ids = adata.obs_names.to_numpy()
    if not adata.isbacked or layer is not None:  # anndata holds layers in memory even when backed
        matrix = holder.X if layer is None else adata.layers[layer]
        if matrix is None:
            raise ValueError("The AnnData has no X. Name one of its layers with layer=.")
        if is_lazy(matrix):
            return LazyMatrix(matrix, names, ids)
        return _from_matrix(matrix, names, ids)
    stored = HDF5Matrix(adata.filename, "raw/X" if use_raw else "X")
    rows = columns = None
    if adata.is_view:
        # Asking a backed view for X would load it, and its indices have no public name.
        rows = np.arange(stored.n_samples)[adata._oidx]
        columns = None if use_raw else np.arange(stored.n_features)[adata._vidx]
    return Selection(stored, rows, columns, {"names": names, "sample_ids": ids})


def _holds_objects(dtype: Any) -> bool:
    """Whether only the values can tell if a column is labels, or numbers such as decimals."""
    return bool(dtype == np.object_ or dtype.name.startswith("decimal"))


def _from_frame(frame: Any) -> Features:
    import pandas as pd

    names = frame.columns.to_numpy()
    ids = frame.index.to_numpy()
    if any(map(_holds_objects, set(frame.dtypes))):
        frame = frame.convert_dtypes()
        for position in np.flatnonzero(list(map(_holds_objects, frame.dtypes))).tolist():
            column = as_sample(frame.iloc[:, position], f"feature {names[position]!r}")
            if not column.labels and column.values.shape[1] == 1:
                frame.isetitem(position, column.values[:, 0])
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(d, pd.SparseDtype) and d.fill_value == 0 for d in dtypes):
        return _from_matrix(frame.sparse.to_coo(), names, ids)
    labels = np.array([dtype.kind not in "biufc" for dtype in frame.dtypes], dtype=bool)
    if labels.any():
        labels &= frame.notna().any().to_numpy()  # an empty column is neither labels nor numbers
    if not labels.any():
        if all(isinstance(d, np.dtype) and d.kind in "biufc" for d in dtypes):
            values = frame.to_numpy(dtype=np.result_type(np.bool_, *dtypes))
        else:
            values = frame.astype("Float64").to_numpy(dtype=np.float64, na_value=np.nan)
        return _from_matrix(values, names, ids)
    times = [name for name, dtype in frame.dtypes.items() if dtype.kind in "mM"]
    if times:
        raise TypeError(f"features has times in {listing(times)}. Convert them to numbers.")
    if any(dtype.kind in "iufc" for dtype in frame.loc[:, frame.notna().any().to_numpy()].dtypes):
        raise ValueError(
            f"features mixes numbers with labels. The labels are in {listing(names[labels])}. "
            "Drop those columns, or screen them apart."
        )
    return _Labels(_label_codes(frame), names, ids, discrete=True)


def _label_codes(frame: Any) -> NDArray[np.float32]:
    import pandas as pd

    codes = np.empty(frame.shape, dtype=np.float32, order="F")
    for position, (name, column) in enumerate(frame.items()):
        appearances, distinct = pd.factorize(column)
        ranks = np.argsort(np.argsort(np.asarray(distinct, dtype=str)))
        codes[:, position] = np.append(ranks, np.nan)[appearances]  # a missing one is -1
        if not isinstance(column.dtype, pd.CategoricalDtype):
            refuse_distinct_text(f"feature {name!r}", distinct, column.count())
    return codes


class _Labels(InMemory):
    """Labels, numbered in the order of their text.

    Where there are many, neighbouring codes share coordinates. Numbered as they appear, those would
    follow the order of the rows, and so seem to depend on any y by which the rows are sorted.
    """

    def _hash_values(self, digest: Any) -> None:
        """Stored checkpoints numbered the labels as they appear."""
        codes = np.empty_like(self.matrix)
        for position, column in enumerate(self.matrix.T):
            codes[:, position] = require("pandas", "screen").factorize(column)[0]
        codes[codes < 0] = np.nan
        InMemory(codes)._hash_values(digest)


def _from_matrix(
    data: Any, names: NDArray[Any] | None = None, ids: NDArray[Any] | None = None
) -> Features:
    if on_cuda(data):  # features are sorted and described on the host
        with on_its_device(data):
            data = (data.tocsc() if is_sparse(data) else data).get()
    if is_sparse(data):
        matrix: Any = sparse.csc_array(data.reshape(-1, 1) if data.ndim == 1 else data)
    elif isinstance(data, np.ma.MaskedArray):
        matrix = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    else:
        matrix = as_numpy(data, "features")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise ValueError(f"features must have shape (samples, features), but has {matrix.shape}.")
    if matrix.dtype.kind in "OUST":
        table = _from_frame(require("pandas", "screen").DataFrame(matrix, columns=names))
        table.sample_ids = ids
        return table
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"features must hold real numbers or labels, but holds {matrix.dtype}.")
    return InMemory(matrix, names, ids)

"""Other libraries' containers, as the NumPy, SciPy and pandas objects that conversion reads."""

import sys
from typing import Any

import array_api_compat
import numpy as np


def is_instance(data: object, package: str, *kinds: str) -> bool:
    """`isinstance`, without importing a package that the caller does not use."""
    module = sys.modules.get(package)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def is_distance_matrix(data: object) -> bool:
    return is_instance(data, "skbio", "DistanceMatrix")


def has_index(data: Any) -> bool:
    """Whether the caller has named the samples, by an index, a coordinate or IDs."""
    if is_instance(data, "xarray", "DataArray", "Dataset"):
        return next(iter(data.dims), None) in data.indexes
    return is_instance(data, "pandas", "Series", "DataFrame") or is_distance_matrix(data)


def familiar(data: Any, name: str) -> Any:
    """Tensors as arrays or sparse matrices, and tables and their columns as pandas objects."""
    if isinstance(data, np.ndarray) or array_api_compat.is_jax_array(data):
        return _widened(data)
    if array_api_compat.is_torch_array(data):
        return _from_torch(data)
    if is_distance_matrix(data):
        return data.to_data_frame()
    if is_instance(data, "xarray", "DataArray", "Dataset"):
        if len(data.dims) > 1 + is_instance(data, "xarray", "DataArray"):
            raise ValueError(f"{name} has too many dimensions: {tuple(data.dims)}")
        data = data.reset_coords(drop=True)  # pandas would take them for more columns
    if hasattr(type(data), "to_pandas"):
        data = data.to_pandas()
    elif is_instance(data, "pandas", "Index"):
        data = data.to_series()
    elif is_instance(data, "pandas", "Categorical"):
        data = sys.modules["pandas"].Series(data)
    return _spread_vectors(data, name) if has_index(data) else data


def _widened(array: Any) -> Any:
    """NumPy takes the narrow numbers of ml_dtypes, such as bfloat16, for raw bytes."""
    narrow = array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32)
    return np.asarray(array).astype(np.float32) if narrow else array


def _from_torch(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    if tensor.layout == sys.modules["torch"].strided:
        return tensor.numpy(force=True)
    entries = tensor.to_sparse_coo().coalesce()
    if entries.sparse_dim() != 2 or entries.dense_dim():
        return entries.to_dense().numpy(force=True)
    from scipy.sparse import coo_array

    values = entries.values().numpy(force=True)
    rows, columns = entries.indices().numpy()
    return coo_array((values, (rows, columns)), shape=tuple(tensor.shape))


def _spread_vectors(table: Any, name: str) -> Any:
    """One column that holds a vector per sample, as embeddings are stored, becomes a frame."""
    column = table.iloc[:, 0] if table.shape[1:] == (1,) else table
    if column.ndim == 2 or column.dtype.kind != "O":
        return table
    present = column.notna()
    if not present.any() or not isinstance(column.iloc[present.argmax()], list | np.ndarray):
        return table
    vectors = column[present].tolist()
    shapes = sorted(set(map(np.shape, vectors)))
    if len(shapes) > 1 or len(shapes[0]) != 1:
        raise ValueError(f"{name} must hold vectors of one length, not {shapes[:3]}")
    rows = sys.modules["pandas"].DataFrame(np.array(vectors), index=np.flatnonzero(present))
    return rows.reindex(range(len(column))).set_axis(column.index)

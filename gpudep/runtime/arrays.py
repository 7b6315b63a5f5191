"""The array operations that the array API standard lacks, and moves between libraries."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # the standard has no static type
Namespace: TypeAlias = Any


def namespace(array: Array) -> Namespace:
    """The array-API namespace of `array`. NumPy 2 is its own."""
    return np if isinstance(array, np.ndarray) else array_api_compat.array_namespace(array)


def device_of(array: Array) -> Any:
    return array_api_compat.device(array)


def on_cuda(array: object) -> bool:
    """Whether `array` is a CuPy array or a cupyx sparse matrix."""
    return type(array).__module__.partition(".")[0] in ("cupy", "cupyx")


def stored_values(array: Array) -> Array:
    """The dense array within a cupyx sparse matrix, whose own `device` raises, or else `array`."""
    return array.data if hasattr(array, "tocsr") else array


def on_its_device(array: Array) -> AbstractContextManager[Any]:
    """Make the GPU that holds `array` the current one, where CuPy computes and allocates."""
    if not on_cuda(array):
        return nullcontext()
    stored = stored_values(array)
    entered: AbstractContextManager[Any] = namespace(stored).cuda.Device(stored.device.id)
    return entered


def stays_in_its_library(array: object) -> bool:
    """Whether work on `array` runs in its own library. Any other input is read into NumPy.

    Lazy libraries, such as Dask and JAX, cannot write in place, and PyTorch has no arithmetic on
    the unsigned integers that hold ranks.
    """
    return (
        array_api_compat.is_array_api_obj(array)
        and namespace(array) is not np
        and not array_api_compat.is_lazy_array(array)
        and not array_api_compat.is_torch_array(array)
    )


def to_numpy(array: Array) -> NDArray[Any]:
    """`array` on the host, copied only if it lives elsewhere."""
    if on_cuda(array):
        with on_its_device(array):
            return np.asarray(array.get())
    return np.asarray(array)


def beside(values: Any, other: Array, dtype: Any = None) -> Array:
    """`values` as an array in the library and on the device of `other`."""
    return namespace(other).asarray(values, dtype=dtype, device=device_of(other))


def submatrix(matrix: Array, rows: Array, columns: Array) -> Array:
    """`matrix[rows][:, columns]`, for index vectors with the same leading batch axes."""
    xp = namespace(matrix)
    if xp is np and rows.ndim == 1:
        return matrix.take(rows, axis=0).take(columns, axis=1)
    if xp is np and rows.shape[-1] * columns.shape[-1] > 1 << 12:
        # Whole rows, then columns within cached rows: three times faster than one gather.
        taken = np.empty((*rows.shape, columns.shape[-1]), dtype=matrix.dtype)
        for b in np.ndindex(rows.shape[:-1]):
            matrix.take(rows[b], axis=0).take(columns[b], axis=1, out=taken[b], mode="clip")
        return taken
    return matrix[rows[..., :, None], columns[..., None, :]]


def lookup(table: Array, index: Array) -> Array:
    """`table[index]` for a vector and an index of any shape."""
    xp = namespace(table)
    return xp.reshape(xp.take(table, xp.reshape(index, (-1,))), index.shape)


def inverse(order: Array) -> Array:
    """The inverse of each permutation along the last axis."""
    xp = namespace(order)
    if xp is not np and not on_cuda(order):
        return xp.astype(xp.argsort(order, axis=-1), order.dtype)
    rows = xp.reshape(order, (-1, order.shape[-1]))
    inverted = xp.empty(rows.shape, dtype=order.dtype)
    row_numbers = 0 if len(rows) == 1 else xp.arange(len(rows))[:, None]  # a scalar is faster
    inverted[row_numbers, rows] = xp.arange(order.shape[-1])
    return xp.reshape(inverted, order.shape)


def sum_by_bin(bins: Array, weights: Array, size: int) -> Array:
    """The float64 sum of `weights` in each of `size` bins. Both arrays have one shape."""
    xp = namespace(bins)
    bins = xp.reshape(bins, (-1,))
    weights = xp.reshape(weights, (-1,))
    if xp is np:
        return np.bincount(bins, weights, size)
    if on_cuda(bins):
        return _sum_in_fixed_point(bins, weights, size)
    order = xp.argsort(bins)
    running = xp.cumulative_sum(xp.take(weights, order), dtype=xp.float64, include_initial=True)
    edges = xp.arange(size + 1, dtype=bins.dtype, device=device_of(bins))
    at_edges = xp.take(running, xp.searchsorted(xp.take(bins, order), edges))
    return at_edges[1:] - at_edges[:-1]


def _sum_in_fixed_point(bins: Array, weights: Array, size: int) -> Array:
    """CuPy's bincount synchronises, and its float atomics add in a different order each time."""
    xp = namespace(bins)
    spare_bits = weights.size.bit_length()
    sums = xp.zeros(size, dtype=xp.float64)
    if weights.size == 0:
        return sums
    # Multiples of one power of two add exactly. A second pass takes what the first rounded off.
    exponent = xp.frexp(xp.abs(weights).sum(dtype=xp.float64))[1] - 52
    for _ in range(2):
        step = xp.ldexp(xp.float64(1), xp.maximum(exponent, -1022))
        rounded = xp.rint(weights / step) * step
        part = xp.zeros(size, dtype=xp.float64)
        xp.add.at(part, bins, rounded)
        sums += part
        weights = weights - rounded
        exponent = exponent + spare_bits - 52
    return sums


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where the denominator is not positive."""
    xp = namespace(denominator)
    return numerator / xp.where(denominator > 0, denominator, xp.inf)


def diagonal(matrix: Array) -> Array:
    xp = namespace(matrix)
    index = xp.arange(matrix.shape[0], device=device_of(matrix))
    return matrix[index, index]


def set_diagonal(matrix: Array, entries: Array | float) -> None:
    """In place, for a square matrix in row-major memory."""
    namespace(matrix).reshape(matrix, (-1,))[:: matrix.shape[0] + 1] = entries


def without_diagonal(matrix: Array) -> Array:
    """Square matrices with zeros on their diagonals."""
    xp = namespace(matrix)
    same = xp.eye(matrix.shape[-1], dtype=xp.bool, device=device_of(matrix))
    return xp.where(same, beside(0, matrix, matrix.dtype), matrix)


def contiguous(array: Array) -> Array:
    """`array` in row-major memory, for the libraries whose arrays the loops read directly."""
    xp = namespace(array)
    return xp.ascontiguousarray(array) if xp is np or on_cuda(array) else array


def joined(parts: Sequence[Array], axis: int = 0) -> Array:
    """The concatenation of `parts`, without a copy when there is one."""
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(list(parts), axis=axis)

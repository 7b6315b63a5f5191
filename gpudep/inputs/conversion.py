"""From whatever a user passes to a float64 matrix with samples in rows and NaN for missing."""

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.containers import familiar, has_index, is_instance
from gpudep.runtime.arrays import (
    Array,
    beside,
    inverse,
    namespace,
    on_cuda,
    on_its_device,
    stays_in_its_library,
    to_numpy,
)
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve

EXACT_INTEGERS = 2**53
FEW_LABELS = 10
QUANTITY = re.compile(r"\W*\d")  # how a number, a price or a date starts


@dataclass(frozen=True)
class Sample:
    """One variable. Labels are one column of codes, numbered in order of first appearance."""

    name: str
    values: Array  # (n, p) float64
    labels: bool = False
    kept: NDArray[np.bool_] | None = None  # which of the given rows remain, if some were dropped
    given_rows: Codes | None = None  # where the caller has each row, if not in place
    square: bool = False  # a precomputed (n, n) matrix
    holds_distances: bool = False  # by its type or its form, so that it cannot be a kernel

    def row_name(self, row: int) -> str:
        """A row as the caller knows it, for an error message."""
        return f"row {row if self.given_rows is None else self.given_rows[row]} of {self.name}"


def is_pandas(data: object) -> bool:
    return is_instance(data, "pandas", "Series", "DataFrame")


def is_sparse(data: object) -> bool:
    return hasattr(data, "tocsr") and hasattr(data, "nnz")


def mostly_distinct(labels: int, samples: int) -> bool:
    """Whether there are too many labels for them to group the samples."""
    return labels > max(FEW_LABELS, samples / 2)


def refuse_distinct_text(name: str, labels: Any, samples: int) -> None:
    """Refuse quantities that were left as text. As labels they would give 0 without a word."""
    if not mostly_distinct(len(labels), samples):
        return
    written = [text for text in map(str, labels) if QUANTITY.match(text)]
    if 2 * len(written) > len(labels):
        raise ValueError(
            f"{name} holds text that is different for most samples, such as {written[0]!r}. "
            "Convert it to numbers or dates or, if these are labels, to a pandas Categorical"
        )


def as_sample(data: Any, name: str, *, discrete: bool = False) -> Sample:
    """Convert `data` where it lives. With `discrete`, each distinct row is a label."""
    with on_its_device(data):
        return _converted(familiar(data, name), name, discrete)


def _converted(data: Any, name: str, discrete: bool) -> Sample:
    if is_sparse(data):
        reserve(
            16.0 * np.prod(data.shape, dtype=float),
            data,
            f"{name}, a sparse matrix of shape {data.shape},",
            "Pass fewer columns, such as principal components, or test each with gpudep.screen.",
        )
        data = data.toarray()
    if is_pandas(data):
        return _from_frame(data.to_frame() if data.ndim == 1 else data, name, discrete)
    if stays_in_its_library(data):
        xp = namespace(data)
        if not discrete and (xp.isdtype(data.dtype, "real floating") or _is_small_integer(data)):
            return Sample(name, xp.astype(_as_matrix(data, name), xp.float64, copy=False))
        sample = as_sample(to_numpy(data), name, discrete=discrete)
        return Sample(name, beside(sample.values, data), sample.labels)
    return _from_numpy(_as_matrix(as_numpy(data, name), name), name, discrete)


def _is_small_integer(array: Array) -> bool:
    xp = namespace(array)
    return on_cuda(array) and xp.isdtype(array.dtype, "integral") and array.dtype.itemsize < 8


def as_numpy(data: Any, name: str) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    try:
        array = to_numpy(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length: {error}") from None
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(f"{name} must be an array of samples, not a {type(data).__name__}")
    # NumPy turns the numbers and NaNs in a list of strings into text.
    as_text = array.dtype.kind in "US" and not isinstance(data, np.ndarray)
    return np.asarray(data, dtype=object) if as_text else array


def columns_of(data: Any, name: str) -> list[tuple[Any, Any]]:
    """The key and values of each column of a dict, a table or an array, which numbers them from 0.

    A column has an index only if the caller gave it one.
    """
    if isinstance(data, Mapping):
        return list(data.items())
    table = familiar(data, name)
    if is_pandas(table):
        frame = table.to_frame() if table.ndim == 1 else table
        return [(key, column if has_index(data) else column.array) for key, column in frame.items()]
    array = as_numpy(table, name)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (n,) or (n, p), not {array.shape}")
    if not len(array):
        raise ValueError(f"{name} is empty. Pass None for no {name}")
    return list(enumerate(np.atleast_2d(array.T)))


def _as_matrix(array: Array, name: str) -> Array:
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} must have shape (n,) or (n, p), with samples in rows, not {tuple(array.shape)}"
        )
    return array[:, None] if array.ndim == 1 else array


def _from_frame(frame: Any, name: str, discrete: bool) -> Sample:
    if all(isinstance(kind, np.dtype) and kind.kind == "f" for kind in frame.dtypes):
        return _from_numpy(_as_matrix(frame.to_numpy(), name), name, discrete)
    columns = []
    for _, column in frame.items():
        if hasattr(column, "cat"):
            codes = column.cat.codes.to_numpy()
            columns.append(_labels(name, np.where(codes < 0, np.nan, codes)[:, None]))
            continue
        if column.dtype.kind == "M":  # drops a time zone
            column = column - column.min()
        plain = isinstance(column.dtype, np.dtype)
        values = column.to_numpy() if plain else column.to_numpy(dtype=object, na_value=None)
        if column.dtype.kind == "b" and frame.shape[1] > 1:
            values = values.astype(float)
        columns.append(_from_numpy(values[:, None], name, discrete))
    matrix = np.hstack([column.values for column in columns])
    labelled = [title for title, column in zip(frame, columns, strict=True) if column.labels]
    if discrete or len(labelled) == len(columns) == 1:
        return _labels(name, matrix)
    if labelled:
        numeric = [title for title in frame if title not in labelled]
        found = f"mixes labels {labelled} and numbers {numeric[:10]}" if numeric else None
        raise ValueError(_several_labels(name, found or f"has several label columns {labelled}"))
    return Sample(name, matrix)


def _several_labels(name: str, found: str) -> str:
    return (
        f"{name} {found}. Pass one column of labels, encode the labels as numbers, or declare "
        'each distinct row a label with metric="discrete"'
    )


def _from_numpy(array: NDArray[Any], name: str, discrete: bool) -> Sample:
    kind = array.dtype.kind
    if kind == "O":
        return _from_objects(array, name, discrete)
    if kind == "V":
        raise TypeError(f"{name} is a structured array: pass a DataFrame or a plain array")
    if kind in "UST" and array.shape[1] > 1 and not discrete:
        raise ValueError(_several_labels(name, f"has {array.shape[1]} columns of text"))
    if kind in "UST" or (discrete and kind in "iu"):
        labels, codes = np.unique(array, return_inverse=True)
        if not discrete:
            refuse_distinct_text(name, labels, len(array))
        return _labels(name, codes.reshape(array.shape))
    if kind in "mM":
        absent = np.isnat(array)
        ticks = array.astype(np.int64)
        origin = ticks[~absent].min() if not absent.all() else 0
        array = np.where(absent, np.nan, ticks - origin)
    elif kind == "c":
        array = np.hstack([array.real, array.imag])
    elif kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > EXACT_INTEGERS:
        array = (array - array.min(axis=0)).astype(np.uint64)  # keeps the differences exact
    values = np.asarray(array, dtype=np.float64)
    if discrete or (kind == "b" and array.shape[1] == 1):
        return _labels(name, values)
    return Sample(name, values)


def _is_missing(value: object) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _seconds(moments: list[Any], name: str) -> list[float]:
    """Dates, times of day or durations, as seconds from the first."""
    day = datetime.date.min
    moments = [
        datetime.datetime.combine(day, m) if isinstance(m, datetime.time) else m for m in moments
    ]
    try:
        return [(moment - moments[0]) / datetime.timedelta(seconds=1) for moment in moments]
    except TypeError as error:
        raise ValueError(f"{name} mixes several kinds of time: {error}") from None


def _quantities(values: list[Any], name: str, columns: int) -> list[Any]:
    """Times as numbers, and integers too large for float64 from an origin among them."""
    kinds = set(map(type, values))
    if all(issubclass(kind, datetime.date | datetime.time | datetime.timedelta) for kind in kinds):
        return _seconds(values, name)
    if {kind.__name__ for kind in kinds} == {"Period"}:
        return _seconds([period.start_time for period in values], name)
    whole = columns == 1 and all(issubclass(kind, Integral) for kind in kinds)
    if whole and max(abs(int(value)) for value in values) > EXACT_INTEGERS:
        return [int(value) - int(values[0]) for value in values]
    return values


def _from_objects(array: NDArray[Any], name: str, discrete: bool) -> Sample:
    numbering: dict[object, int] = {}
    try:
        flat = [numbering.setdefault(value, len(numbering)) for value in array.ravel().tolist()]
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers or labels: {error}") from None
    codes = np.array(flat, dtype=np.intp).reshape(array.shape)
    absent = np.array([_is_missing(value) for value in numbering], dtype=bool)
    present = [value for value, gone in zip(numbering, absent, strict=True) if not gone]
    present = present if discrete else _quantities(present, name, array.shape[1])
    numbers = [value for value in present if isinstance(value, Real | Decimal | np.bool_)]
    if len(numbers) == len(present) and not discrete:
        table = np.full(len(numbering), np.nan)
        table[~absent] = [float(value) for value in numbers]
        flags = array.shape[1] == 1 and all(isinstance(v, bool | np.bool_) for v in numbers)
        return _labels(name, table[codes]) if flags else Sample(name, table[codes])
    if numbers and not discrete:
        text = next(value for value in present if not isinstance(value, Real | Decimal))
        raise ValueError(
            f"{name} mixes numbers and text, such as {numbers[0]!r} and {text!r}. Write missing "
            'values as NaN, or declare the values labels with metric="discrete"'
        )
    if array.shape[1] > 1 and not discrete:
        raise ValueError(_several_labels(name, f"has {array.shape[1]} columns of text"))
    if not discrete:
        refuse_distinct_text(name, present, int(np.sum(~absent[codes])))
    return _labels(name, np.where(absent[codes], np.nan, codes))


def distinct_rows(matrix: NDArray[Any]) -> tuple[Codes, Codes]:
    """Where each distinct row first appears, in that order, and each row's place in that list."""
    rows = np.ascontiguousarray(matrix + 0.0)  # -0.0 becomes 0.0
    codes = np.unique(rows[:, 0], return_inverse=True)[1] if rows.shape[1] == 1 else _codes(rows)
    first = np.full(codes.max(initial=-1) + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    order = np.argsort(first)
    return first[order], np.argsort(order)[codes]


def _codes(rows: NDArray[np.float64]) -> Codes:
    """Equal rows get one code. `np.unique` would make three copies of them."""
    keys = rows.view(f"V{rows.shape[1] * 8}")[:, 0]
    order = np.argsort(keys)
    differs = np.zeros(len(rows), dtype=bool)  # from the row before it in that order
    for band in blocks(len(rows) - 1, rows, item_bytes=2 * keys.itemsize, in_cache=True):
        differs[1:][band] = keys[order[1:][band]] != keys[order[band]]
    return np.asarray(np.cumsum(differs)[inverse(order)])


def _labels(name: str, matrix: NDArray[Any]) -> Sample:
    codes = np.where(np.isfinite(matrix).all(axis=1), distinct_rows(matrix)[1], np.nan)
    return Sample(name, codes[:, None], labels=True)

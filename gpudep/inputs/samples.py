"""Variables measured on the same samples: aligned, of one length, and complete."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_sample
from gpudep.inputs.options import check_choice
from gpudep.runtime.arrays import Array, beside, namespace, on_its_device, to_numpy


def aligned(data: Any, name: str, index: Any, index_name: str, *, square: bool = False) -> Any:
    """The rows (and columns, if `square`) in the order of `index`, if they have an index too."""
    if not has_index(data) or len(data := familiar(data, name)) != len(index):
        return data
    if square and data.ndim == 2 and data.columns.is_unique and data.index.is_unique:
        same_labels = data.shape[1] == len(data) and data.columns.isin(data.index).all()
        data = data[data.index] if same_labels else data
    if data.index.equals(index):
        return data
    unique = index.is_unique and data.index.is_unique
    order = data.index.get_indexer(index) if unique else None
    if order is None or (order < 0).any():
        cause = "repeat labels" if order is None else f"differ, as at {index[order.argmin()]!r}"
        raise ValueError(
            f"the rows of {name} cannot be matched with those of {index_name}: their "
            f"indexes {cause}. Give them one index, or pair by position with .to_numpy()"
        )
    return (
        data.iloc[order, order] if square and data.shape[1:] == (len(data),) else data.iloc[order]
    )


def complete_samples(
    variables: Mapping[str, Any],
    *,
    nan_policy: str,
    discrete: Collection[str] = (),
    square: Collection[str] = (),
) -> dict[str, Sample]:
    """Convert the variables that are not None, and drop or refuse incomplete samples.

    Those named in `discrete` are labels, and those in `square` are n x n matrices.
    """
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    leader = next((name for name, data in variables.items() if has_index(data)), None)
    index = None if leader is None else familiar(variables[leader], leader).index
    samples = {}
    for name, data in variables.items():
        if data is None:
            continue
        if leader is not None:
            data = aligned(data, name, index, leader, square=name in square)
        samples[name] = as_sample(data, name, discrete=name in discrete)
        if name in square:
            check_square(samples[name].values, name)
    _check_lengths(samples, variables)

    missing = []
    for name, sample in samples.items():
        with on_its_device(sample.values):
            missing.append(_missing_rows(sample, name in square, nan_policy))
    if not any(rows.size for rows in missing):
        return samples
    n = next(iter(samples.values())).values.shape[0]
    kept = ~np.isin(np.arange(n), np.concatenate(missing))
    return {
        name: replace(samples_at(sample, np.flatnonzero(kept), name in square), kept=kept)
        for name, sample in samples.items()
    }


def check_square(matrix: Array, name: str) -> None:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{name} must be a square matrix to be precomputed, but has shape "
            f"{tuple(matrix.shape)}. For one matrix and one sample, pass a pair such as "
            '("precomputed", "euclidean")'
        )


def _check_lengths(samples: Mapping[str, Sample], variables: Mapping[str, Any]) -> None:
    def shape(name: str) -> tuple[int, ...]:
        given = familiar(variables[name], name)
        return tuple(given.shape if hasattr(given, "shape") else np.shape(given))

    first, *others = samples
    for name in others:
        if samples[name].values.shape[0] != samples[first].values.shape[0]:
            raise ValueError(
                f"{first} and {name} must have the same number of samples (rows), but have "
                f"shapes {shape(first)} and {shape(name)}"
            )


def _missing_rows(sample: Sample, square: bool, nan_policy: str) -> Any:
    xp = namespace(sample.values)
    finite = xp.isfinite(sample.values)
    if bool(xp.all(finite)):
        return np.empty(0, dtype=np.intp)
    rows = np.flatnonzero(~to_numpy(xp.all(finite, axis=1)))
    if square:  # a missing sample blanks its own row, and one entry of every other
        blank = np.flatnonzero(to_numpy(xp.count_nonzero(finite, axis=1)) <= 1)
        rows = blank if blank.size else rows
    if nan_policy == "raise":
        more = f" and {rows.size - 1} more" if rows.size > 1 else ""
        raise ValueError(
            f"{sample.name} has a missing or infinite value in row {rows[0]}{more} (counting "
            'from 0). Pass nan_policy="omit" to drop such samples'
        )
    return rows


def samples_at(sample: Sample, positions: Any, square: bool) -> Sample:
    """Some rows, and their columns too if `square`. Labels are numbered afresh."""
    with on_its_device(sample.values):
        xp, rows = namespace(sample.values), beside(positions, sample.values)
        values = xp.take(sample.values, rows, axis=0)
        if sample.labels:
            return as_sample(values, sample.name, discrete=True)
        return replace(sample, values=xp.take(values, rows, axis=1) if square else values)

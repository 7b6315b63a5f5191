"""Variables measured on the same samples: aligned, of one length, and complete."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.containers import familiar, has_index, is_distance_matrix
from gpudep.inputs.conversion import Sample, as_sample
from gpudep.inputs.options import check_choice
from gpudep.runtime.arrays import beside, namespace, on_its_device, to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve

ONE_MATRIX = 'For one matrix and one sample, pass a pair such as ("precomputed", "euclidean")'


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
    samples = matched_samples(variables, discrete=discrete, square=square)
    present = [present_rows(sample, nan_policy) for sample in samples.values()]
    kept = np.all(present, axis=0)
    if kept.all():
        return samples
    rows = np.flatnonzero(kept)
    return {name: replace(samples_at(sample, rows), kept=kept) for name, sample in samples.items()}


def matched_samples(
    variables: Mapping[str, Any], *, discrete: Collection[str] = (), square: Collection[str] = ()
) -> dict[str, Sample]:
    """Convert the variables that are not None, in the order of the first that names its rows."""
    given = {name: data for name, data in variables.items() if data is not None}
    condensed = [name for name in square if _is_condensed(given[name])]
    leader = next((name for name in given if has_index(given[name]) and name not in condensed), "")
    index = familiar(given[leader], leader).index if leader else None
    samples = {}
    for name, data in given.items():
        holds_distances = is_distance_matrix(data)
        if holds_distances and name not in square:
            raise ValueError(
                f'{name} is a DistanceMatrix: its metric is "precomputed". {ONE_MATRIX}'
            )
        if leader and name not in condensed:
            data = aligned(data, name, index, leader, square=name in square)
        sample = as_sample(data, name, discrete=name in discrete)
        if name in condensed:
            sample = _square_form(sample)
        elif name in square:
            sample = replace(sample, square=True, holds_distances=holds_distances)
            _check_square(sample)
        samples[name] = sample
    _check_lengths(samples, given)
    return samples


def aligned(data: Any, name: str, index: Any, index_name: str, *, square: bool = False) -> Any:
    """The rows (and columns, if `square`) in the order of `index`, if they have an index too."""
    if not has_index(data):
        return data
    data = familiar(data, name)
    if len(data) != len(index):
        return data
    square = square and data.shape[1:] == (len(data),)
    if square and data.index.is_unique and set(data.columns) == set(data.index):
        data = data[data.index]
    if data.index.equals(index):
        return data
    if index.is_unique and data.index.is_unique:
        order = data.index.get_indexer(index)
        if (order >= 0).all():
            return data.iloc[order, order] if square else data.iloc[order]
        cause = f"differ, as at {index[order.argmin()]!r}"
    else:
        cause = "repeat labels"
    raise ValueError(
        f"the rows of {name} cannot be matched with those of {index_name}: their "
        f"indexes {cause}. Give them one index, or pair by position with .to_numpy()"
    )


def _is_condensed(data: Any) -> bool:
    """Whether `data` can be the n (n - 1) / 2 distances that SciPy's `pdist` returns."""
    if is_distance_matrix(data) or np.ndim(data) != 1:
        return False
    (size,) = np.shape(data)
    n = math.isqrt(2 * size) + 1
    return bool(size > 1 and n * (n - 1) // 2 == size)


def _square_form(condensed: Sample) -> Sample:
    from scipy.spatial.distance import squareform

    name = condensed.name
    values = condensed.values
    if condensed.labels or values.shape[1] > 1:
        raise ValueError(f"{name} must hold distances to be precomputed. {ONE_MATRIX}")
    reserve(16.0 * values.shape[0], values, f"the square form of {name}", "Use fewer samples.")
    with on_its_device(values):
        matrix = beside(squareform(to_numpy(values)[:, 0]), values)
    return Sample(name, matrix, square=True, holds_distances=True)


def _check_square(sample: Sample) -> None:
    rows, columns = sample.values.shape
    if rows != columns:
        raise ValueError(
            f"{sample.name} must be a square matrix, or a condensed one from pdist, to be "
            f"precomputed, but has shape {(rows, columns)}. {ONE_MATRIX}"
        )


def _check_lengths(samples: Mapping[str, Sample], given: Mapping[str, Any]) -> None:
    def shape(name: str) -> tuple[int, ...]:
        if samples[name].square:
            return tuple(samples[name].values.shape)
        return tuple(np.shape(familiar(given[name], name)))

    first, *others = samples
    for name in others:
        if samples[name].values.shape[0] != samples[first].values.shape[0]:
            # A column of 10, 15, 21, ... numbers passes for a condensed matrix.
            advice = f". {ONE_MATRIX}" if samples[name].square and samples[first].square else ""
            raise ValueError(
                f"{first} and {name} must have the same number of samples (rows), but have "
                f"shapes {shape(first)} and {shape(name)}{advice}"
            )


def present_rows(sample: Sample, nan_policy: str) -> NDArray[np.bool_]:
    """(n,): whether each sample is complete. Unless `nan_policy` is "omit", all must be."""
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    xp = namespace(sample.values)
    with on_its_device(sample.values):
        finite = xp.isfinite(sample.values)
        if bool(xp.all(finite)):
            return np.ones(finite.shape[0], dtype=bool)
        counts = to_numpy(xp.count_nonzero(finite, axis=1))
    missing = counts < finite.shape[1]
    if sample.square and (counts <= 1).any():
        missing = counts <= 1  # a missing sample blanks its own row, and one entry of every other
    if nan_policy == "raise":
        more = f" and {missing.sum() - 1} more" if missing.sum() > 1 else ""
        raise ValueError(
            f"{sample.name} has a missing or infinite value in row {missing.argmax()}{more} "
            '(counting from 0). Pass nan_policy="omit" to drop such samples'
        )
    return np.asarray(~missing)


def samples_at(sample: Sample, positions: Codes) -> Sample:
    """Some rows, and a matrix's columns too. Labels are numbered afresh."""
    if np.array_equal(positions, np.arange(sample.values.shape[0])):
        return sample
    xp = namespace(sample.values)
    with on_its_device(sample.values):
        rows = beside(positions, sample.values)
        values = xp.take(sample.values, rows, axis=0)
        if sample.labels:
            values = as_sample(values, sample.name, discrete=True).values
        if sample.square:
            values = xp.take(values, rows, axis=1)
    given_rows = positions if sample.given_rows is None else sample.given_rows[positions]
    return replace(sample, values=values, given_rows=given_rows)

"""Several samples of one variable, stacked into one."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpudep.inputs.containers import familiar
from gpudep.inputs.conversion import as_numpy, as_sample, is_pandas, is_sparse
from gpudep.inputs.wording import listing
from gpudep.runtime.arrays import on_its_device
from gpudep.runtime.devices import home


def pooled(parts: Mapping[str, Any], *, discrete: bool = False) -> Any:
    """The parts' rows in turn, stacked before conversion so that labels and dates mean the same."""
    parts = {name: familiar(part, name) for name, part in parts.items()}
    samples = [as_sample(part, name, discrete=discrete) for name, part in parts.items()]
    first = samples[0]
    given = list(parts.values())
    for sample in samples:
        if sample.labels != first.labels:
            text, numbers = (sample, first) if sample.labels else (first, sample)
            raise ValueError(f"{text.name} holds labels, but {numbers.name} holds numbers")
        if sample.values.shape[1] != first.values.shape[1]:
            raise ValueError(
                f"{first.name} and {sample.name} must have the same number of columns, but have "
                f"shapes {tuple(first.values.shape)} and {tuple(sample.values.shape)}"
            )
    place = home(given)
    if all(map(is_pandas, given)):
        whole = _stacked_frames(parts)
    elif place.xp is not np or any(map(is_sparse, given)):
        dense = [place.put(_array(part)) for part in given]
        with on_its_device(dense[0]):
            return place.xp.concat([_as_rows(part, place.xp) for part in dense])
    else:
        whole = np.concatenate([_as_rows(as_numpy(p, name), np) for name, p in parts.items()])
    if discrete or first.labels == as_sample(whole, " with ".join(parts)).labels:
        return whole
    if first.labels:
        return sys.modules["pandas"].Categorical(np.ravel(whole))  # categories that are numbers
    raise ValueError(f"{listing(parts)} cannot be stacked as they are: give them one type")


def _array(part: Any) -> Any:
    if is_sparse(part):
        with on_its_device(part):
            return part.toarray()
    return part if hasattr(part, "device") else np.asarray(part)


def _as_rows(array: Any, xp: Any) -> Any:
    return xp.expand_dims(array, axis=1) if array.ndim == 1 else array


def _stacked_frames(parts: Mapping[str, Any]) -> Any:
    """Columns are matched by name, unless each frame has only one."""
    (first_name, first), *_ = parts.items()
    frames = []
    for name, frame in parts.items():
        if frame.ndim == 2 and frame.shape[1] == 1:
            frame = frame.iloc[:, 0]
        elif frame.ndim == 2 and set(frame.columns) != set(first.columns):
            odd = frame.columns.symmetric_difference(first.columns)
            raise ValueError(
                f"{first_name} and {name} must have the same columns, but only one has "
                f"{listing(odd)}. To match them by position, pass .to_numpy()"
            )
        frames.append(frame)
    return sys.modules["pandas"].concat(frames, ignore_index=True)

"""The `strata` keyword: one column of labels, or several that are crossed."""

import sys
from typing import Any

import numpy as np

from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import FEW_LABELS, as_numpy, as_sample, columns_of, is_pandas
from gpudep.inputs.samples import aligned
from gpudep.runtime.arrays import to_numpy

MOST_LEVELS = 20  # of numbers with fractions, such as doses, before they count as a measurement
ADVICE = (
    "Cut it into a few groups, or pass it as a pandas Categorical if these are labels. "
    "To adjust for a measurement, pass it as covariates to dcor, hsic, ksample or screen"
)


def crossed(strata: Any) -> Any:
    """(n,) codes, one for each combination of the columns' values, and NaN where one is missing.

    `strata` is a column, a table, a 2-D array, or a list or dict of columns. The codes keep the
    index of a pandas object, and None stays None.
    """
    if strata is None:
        return None
    columns = _columns(strata)
    leader = next((name for name in columns if has_index(columns[name])), None)
    index = None if leader is None else familiar(columns[leader], leader).index
    codes = []
    for name, column in columns.items():
        refuse_continuous(familiar(column, name), name)
        if leader is not None:
            column = aligned(column, name, index, leader)
        codes.append(to_numpy(as_sample(column, name, discrete=True).values))
    lengths = [len(column) for column in codes]
    if len(set(lengths)) > 1:
        raise ValueError(f"the columns of strata must have one length, not {lengths}")
    combined = as_sample(np.hstack(codes), "strata", discrete=True).values[:, 0]
    return combined if index is None else sys.modules["pandas"].Series(combined, index=index)


def _columns(strata: Any) -> dict[str, Any]:
    """The columns, under the names that errors give them."""
    nested = isinstance(strata, list | tuple) and len(strata) > 0 and np.ndim(strata[0]) == 1
    if nested and len(strata) < len(strata[0]):  # or else they are the rows of a table
        strata = dict(enumerate(strata))
    columns = columns_of(strata, "strata")
    if not columns:
        raise ValueError("strata has no columns. Pass None for no strata")
    keys, values = zip(*columns, strict=True)
    if keys == (0,):
        return {"strata": values[0]}
    if len(set(keys)) < len(keys):
        keys = tuple(range(len(keys)))
    return {f"strata[{key!r}]": column for key, column in zip(keys, values, strict=True)}


def refuse_continuous(column: Any, name: str, advice: str = ADVICE) -> None:
    """Refuse numbers that measure something: they would leave little or nothing to permute."""
    if hasattr(column, "cat"):
        return
    values = as_numpy(column.dropna() if is_pandas(column) else column, name).reshape(-1)
    if values.dtype == object:
        values = np.array([value for value in values if isinstance(value, int | float)], float)
    if values.dtype.kind not in "fiumM":
        return
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    fractions = values.dtype.kind == "f" and (distinct % 1 != 0).any()
    alone = np.count_nonzero(counts == 1)
    mostly_alone = alone > max(FEW_LABELS, counts.sum() / 2)
    if mostly_alone or (fractions and len(distinct) > MOST_LEVELS):
        raise ValueError(
            f"{name} looks continuous, with {len(distinct):,} different values in "
            f"{counts.sum():,} samples, and strata must be groups. {advice}"
        )

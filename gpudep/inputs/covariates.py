"""The `covariates` keyword: numbers and labels, as the columns of a design matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_numpy, as_sample, is_pandas, mostly_distinct
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve


@dataclass(frozen=True)
class Covariates:
    """Standardised numbers, and an indicator of each label but the first."""

    columns: NDArray[np.float64]  # (n, p)
    names: list[str]  # for each column, the covariate that it comes from

    def at(self, rows: Codes) -> "Covariates":
        return Covariates(self.columns[rows], self.names)

    def means(self, units: Codes) -> "Covariates":
        """One row for each unit."""
        sums = [np.bincount(units, column) for column in self.columns.T]
        return Covariates(np.transpose(sums / np.bincount(units)), self.names)


def covariate_columns(covariates: Any) -> list[tuple[str, Any]]:
    """The name and values of each column of a table, an array or a dict."""
    if not isinstance(covariates, Mapping):
        indexed = has_index(covariates)
        covariates = familiar(covariates, "covariates")
        if not is_pandas(covariates):
            array = as_numpy(covariates, "covariates")
            if array.ndim not in (1, 2):
                raise ValueError(f"covariates must have shape (n,) or (n, p), not {array.shape}")
            if not len(array):
                raise ValueError("covariates is empty. Pass None for no covariates")
            columns = array.reshape(len(array), -1).T
            covariates = {f"covariate {number}": column for number, column in enumerate(columns)}
        elif covariates.ndim == 1:
            covariates = {covariates.name or "covariate": covariates}
        if not indexed:  # any index is the conversion's
            return [(str(name), getattr(c, "array", c)) for name, c in covariates.items()]
    return [(str(name), column) for name, column in covariates.items()]


def covariate_samples(covariates: Any) -> list[Sample]:
    """One sample for each column, on the host. Missing values are NaN."""
    samples = [as_sample(column, name) for name, column in covariate_columns(covariates)]
    return [Sample(sample.name, to_numpy(sample.values), sample.labels) for sample in samples]


def design_matrix(samples: list[Sample]) -> Covariates | None:
    """Of complete samples, whose labels are numbered from 0."""
    columns = []
    names = []
    for sample in samples:
        values = sample.values
        if sample.labels:
            count = int(values.max()) + 1
            if mostly_distinct(count, len(values)):
                raise ValueError(
                    f"the covariate {sample.name!r} has {count:,} labels in {len(values):,} "
                    "samples, which is too many. Is it an ID, or a number that was read as text?"
                )
            what = f"the covariate {sample.name!r}, with {count:,} labels,"
            reserve(32.0 * count * len(values), values, what, "Pass it as strata.")
            values = (values == np.arange(min(count - 1, 1), count)).astype(np.float64)
        else:
            values = values - np.median(values, axis=0)
            values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
        columns.append(values)
        names += [sample.name] * values.shape[1]
    return Covariates(np.hstack(columns), names) if columns else None

"""The `covariates` keyword: numbers and labels, as the columns of a design matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.conversion import (
    Sample,
    as_sample,
    columns_of,
    mostly_distinct,
)
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import Codes, means_by_group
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
        return Covariates(means_by_group(self.columns.T, units).T, self.names)


def covariate_columns(covariates: Any) -> list[tuple[str, Any]]:
    """The name and values of each column of a table, an array or a dict."""
    return [
        (f"covariate {key}" if isinstance(key, int) else str(key), column)
        for key, column in columns_of(covariates, "covariates")
    ]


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

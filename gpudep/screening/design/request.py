"""From the arguments of a screen to features and y on the same complete samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpudep.features.adapters import as_features
from gpudep.features.filters import Filters, apply_filters
from gpudep.features.matrix import Features
from gpudep.geometry.measure import Measure
from gpudep.inference.registry import named_test
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_sample, is_pandas
from gpudep.inputs.covariates import covariate_samples, design_matrix
from gpudep.inputs.samples import aligned, present_rows, samples_at
from gpudep.inputs.strata import crossed
from gpudep.nulls.resampling import check_design, label_codes
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.screening.design.naming import group_members, label_names, looked_up, positive_label
from gpudep.screening.design.study import Origin, Study


@dataclass(frozen=True)
class Request:
    """The keywords of a screen that say what is tested."""

    test: str = "dcor"
    metric: Any = "euclidean"
    covariates: Any = None
    strata: Any = None
    units: Any = None
    groups: Any = None
    filters: Filters | None = None
    layer: str | None = None
    use_raw: bool = False
    standardise: bool = True  # several named columns of y


def study_of(data: Any, y: Any, request: Request) -> Study:
    """Samples that lack y, a stratum, a unit or a covariate are dropped."""
    test = named_test(request.test)
    measures = test.measures(request.metric)
    if any(measure.precomputed for measure in measures):
        raise ValueError('a screen takes values, so metric cannot be "precomputed"')
    source = as_features(data, layer=request.layer, use_raw=request.use_raw)
    given, ids = _aligned(_looked_up(data, source, y, request), source)
    samples = {name: _converted(name, value, source, measures[1]) for name, value in given.items()}
    rows = _complete_rows(samples, test.fewest_samples)

    def complete(name: str) -> list[Sample]:
        return [samples_at(column, rows) for column in samples.get(name, [])]

    (whole_y,) = samples["y"]
    phenotype = samples_at(whole_y, rows)
    names = label_names(given["y"], whole_y.values, rows) if phenotype.labels else None
    if request.standardise and is_pandas(given["y"]) and phenotype.values.shape[1] > 1:
        phenotype = _standardised(phenotype)
    strata = label_codes(*complete("strata")) if "strata" in given else None
    units = label_codes(*complete("units")) if "units" in given else None
    check_design(phenotype, strata, units)

    features = source.select_samples(rows)
    kept = apply_filters(features, request.filters)
    return Study(
        features=kept.features,
        y=phenotype,
        test=request.test,
        measures=measures,
        strata=strata,
        units=units,
        covariates=design_matrix(complete("covariates")),
        groups=None if request.groups is None else group_members(request.groups, features, kept),
        label_names=names,
        positive_label=positive_label(given["y"], names),
        origin=Origin(source, ids, kept.columns, kept.removed),
        rows=rows,
    )


def _looked_up(data: Any, features: Features, y: Any, request: Request) -> dict[str, Any]:
    """The variables that were given, by keyword."""
    if y is None:
        raise TypeError("y must be an array of samples, not None")
    asked = {"y": y} | {name: getattr(request, name) for name in ("strata", "units", "covariates")}
    given = {
        name: looked_up(data, features, value, name)
        for name, value in asked.items()
        if value is not None
    }
    if "strata" in given:
        given["strata"] = crossed(given["strata"])
    covariates = given.get("covariates")
    if isinstance(covariates, Mapping) and any(map(has_index, covariates.values())):
        given["covariates"] = require("pandas", "screen").DataFrame(covariates)
    return given


def _aligned(given: dict[str, Any], features: Features) -> tuple[dict[str, Any], Any]:
    """The variables in the order of the first that names the samples, and those IDs or None."""
    leader = next((name for name in given if has_index(given[name])), None)
    if features.sample_ids is not None:
        leader = "features"
        ids = require("pandas", "screen").Index(features.sample_ids)
    elif leader is not None:
        ids = familiar(given[leader], leader).index
    else:
        return given, None
    return {name: aligned(value, name, ids, leader) for name, value in given.items()}, ids


def _converted(name: str, value: Any, features: Features, y_measure: Measure) -> list[Sample]:
    """One keyword's samples, on the host. Only the covariates have more than one."""
    if name == "covariates":
        columns = covariate_samples(value)
    elif name == "y":
        columns = [_as_y(value, y_measure)]
    else:
        columns = [as_sample(value, name, discrete=True)]
    for column in columns:
        if column.values.shape[0] != features.n_samples:
            raise ValueError(
                f"features and {name} must have the same number of samples (rows), but have "
                f"shapes {(features.n_samples, features.n_features)} and "
                f"{tuple(np.shape(value) or column.values.shape)}"
            )
    return [replace(column, values=to_numpy(column.values)) for column in columns]


def _as_y(value: Any, measure: Measure) -> Sample:
    """`as_sample`, with advice that does not turn the features into labels too."""
    try:
        return as_sample(value, "y", discrete=measure.discrete)
    except ValueError as error:
        advice = str(error).replace('metric="discrete"', 'metric=("euclidean", "discrete")')
        raise ValueError(advice) from None


def _complete_rows(samples: dict[str, list[Sample]], fewest: int) -> Codes:
    columns = [column for name in samples for column in samples[name]]
    present = np.array([present_rows(column, "omit") for column in columns])
    rows = np.flatnonzero(present.all(axis=0))
    if len(rows) < fewest:
        counts = present.sum(axis=1)
        sparsest = f". {columns[counts.argmin()].name!r} has {counts.min()} values"
        raise ValueError(
            f"this test needs at least {fewest} samples with a value of "
            f"{' and '.join(samples)}, not {len(rows)}{sparsest if len(columns) > 1 else ''}"
        )
    return rows


def _standardised(y: Sample) -> Sample:
    centred = y.values - y.values.mean(axis=0)
    largest = np.abs(centred).max(axis=0)
    scaled = centred / np.where(np.ptp(y.values, axis=0) > 0, largest, np.inf)
    return replace(y, values=scaled / np.maximum(scaled.std(axis=0), np.finfo(float).tiny))

"""From the arguments of a screen to features and a phenotype on the same complete samples."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.filters import Filters, apply_filters
from gpudep.features.matrix import Features
from gpudep.geometry.measure import Measure
from gpudep.inference.registry import named_test
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_sample, is_pandas
from gpudep.inputs.covariates import Covariates, covariate_samples, design_matrix
from gpudep.inputs.samples import aligned, present_rows, samples_at
from gpudep.inputs.strata import crossed
from gpudep.nulls.resampling import check_design, label_codes
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes, first_members, renumbered
from gpudep.screening.design.naming import group_members, label_names, looked_up, positive_label


class Items(NamedTuple):
    """What is permuted: the samples, or the units if there are any."""

    y: Sample
    strata: Codes | None  # None if there is only one
    covariates: Covariates | None  # a unit has the means of its samples


@dataclass(frozen=True)
class Study:
    """Everything that decides a screen's table. It lives on the host, and pickles."""

    features: Features
    y: Sample
    test: str
    measures: tuple[Measure, ...]  # for the features, and for y
    strata: Codes | None = None  # of each sample
    units: Codes | None = None
    covariates: Covariates | None = None
    groups: Mapping[Any, Codes] | None = None  # each set's features
    label_names: NDArray[Any] | None = None  # of y's codes
    positive_label: int = 1  # of two, the code whose mean the effect starts from
    rows: Codes | None = None  # where the caller has each sample
    source: Features | None = None  # the caller's, with all samples and before the filters
    columns: Codes | slice = field(default_factory=lambda: slice(None))  # of it, that are tested
    ids: Any = None  # of its samples, as a pandas Index, if any argument names them
    filtered: Mapping[str, int] = field(default_factory=dict)  # features, by the filter's name
    seed: Seed = (0, 0)

    @property
    def names(self) -> Any:
        """One for each test."""
        return self.features.names if self.groups is None else list(self.groups)

    @property
    def genome(self) -> Features:
        """All features on the study's samples, whichever the filters chose to test."""
        assert self.source is not None and self.rows is not None
        return self.source.select_samples(self.rows)

    @property
    def discrete(self) -> bool:
        return self.features.discrete or self.measures[0].discrete

    @property
    def numeric(self) -> bool:
        """Whether each test is of one feature that holds numbers."""
        return self.groups is None and not self.discrete

    @property
    def has_effect(self) -> bool:
        named = self.label_names is not None if self.y.labels else self.y.values.shape[1] == 1
        return self.numeric and named

    @cached_property
    def items(self) -> Items:
        strata = self.strata if self.strata is not None and self.strata.any() else None
        if self.units is None:
            return Items(self.y, strata, self.covariates)
        first = first_members(self.units)
        return Items(
            replace(self.y, values=self.y.values[first]),
            None if strata is None else strata[first],
            self.covariates and self.covariates.means(self.units),
        )

    def on_samples(self, rows: Codes) -> "Study":
        """Strata and units are numbered afresh, but labels keep their codes."""

        def at(codes: Codes | None) -> Codes | None:
            return None if codes is None else renumbered(codes[rows])

        return replace(
            self,
            features=self.features.select_samples(rows),
            y=replace(self.y, values=self.y.values[rows]),
            strata=at(self.strata),
            units=at(self.units),
            covariates=self.covariates and self.covariates.at(rows),
            rows=rows if self.rows is None else self.rows[rows],
        )

    def fingerprint(self) -> str:
        """A digest of the data. Stored checkpoints hold it, so it must not change."""
        digest = hashlib.sha256(self.features.fingerprint().encode())
        chosen = [
            getattr(choice, "__qualname__", choice)
            for measure in self.measures
            for choice in (measure.metric, measure.kernel)
        ]
        digest.update(repr((self.test, chosen, self.y.labels, list(self.groups or ()))).encode())
        for array in (self.y.values, self.strata, self.units, *(self.groups or {}).values()):
            digest.update(b"none" if array is None else b"%d:" % array.size + array.tobytes())
        if self.covariates is not None:
            digest.update(self.covariates.columns.tobytes())
        return digest.hexdigest()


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


def measures_for(test: str, metric: Any) -> tuple[Measure, ...]:
    both = named_test(test).measures(metric)
    if any(measure.precomputed for measure in both):
        raise ValueError('a screen takes values, so metric cannot be "precomputed"')
    return both


def _as_y(value: Any, measure: Measure) -> Sample:
    """`as_sample`, with advice that does not turn the features into labels too."""
    try:
        return as_sample(value, "y", discrete=measure.discrete)
    except ValueError as error:
        advice = str(error).replace('metric="discrete"', 'metric=("euclidean", "discrete")')
        raise ValueError(advice) from None


def _standardised(y: Sample) -> Sample:
    centred = y.values - y.values.mean(axis=0)
    largest = np.abs(centred).max(axis=0)
    scaled = centred / np.where(np.ptp(y.values, axis=0) > 0, largest, np.inf)
    return replace(y, values=scaled / np.maximum(scaled.std(axis=0), np.finfo(float).tiny))


def _given(data: Any, features: Features, y: Any, request: Request) -> tuple[dict[str, Any], Any]:
    """The variables by keyword, in the features' order, and the samples' IDs if there are any."""
    pd = require("pandas", "screen")
    if y is None:
        raise TypeError("y must be an array of samples, not None")
    given = {"y": y} | {name: getattr(request, name) for name in ("strata", "units", "covariates")}
    given = {k: looked_up(data, features, v, k) for k, v in given.items() if v is not None}
    if "strata" in given:
        given["strata"] = crossed(given["strata"])
    covariates = given.get("covariates")
    if isinstance(covariates, Mapping) and any(map(has_index, covariates.values())):
        given["covariates"] = pd.DataFrame(covariates)

    leader = next((name for name in given if has_index(given[name])), None)
    if features.sample_ids is not None:
        leader = "features"
        ids = pd.Index(features.sample_ids)
    elif leader is not None:
        ids = familiar(given[leader], leader).index
    else:
        return given, None
    return {name: aligned(value, name, ids, leader) for name, value in given.items()}, ids


def _converted(
    given: dict[str, Any], features: Features, measure: Measure
) -> dict[str, list[Sample]]:
    """Each keyword's samples, on the host. Only the covariates have more than one."""
    samples = {}
    for name, value in given.items():
        if name == "covariates":
            columns = covariate_samples(value)
        elif name == "y":
            columns = [_as_y(value, measure)]
        else:
            columns = [as_sample(value, name, discrete=True)]
        for column in columns:
            if column.values.shape[0] != features.n_samples:
                raise ValueError(
                    f"features and {name} must have the same number of samples (rows), but have "
                    f"shapes {(features.n_samples, features.n_features)} and "
                    f"{tuple(np.shape(value) or column.values.shape)}"
                )
        samples[name] = [replace(column, values=to_numpy(column.values)) for column in columns]
    return samples


def study_of(data: Any, y: Any, request: Request) -> Study:
    """Samples that lack y, a stratum, a unit or a covariate are dropped."""
    measures = measures_for(request.test, request.metric)
    source = as_features(data, layer=request.layer, use_raw=request.use_raw)
    given, ids = _given(data, source, y, request)
    samples = _converted(given, source, measures[1])
    columns = [column for name in samples for column in samples[name]]
    present = np.array([present_rows(column, "omit") for column in columns])
    rows = np.flatnonzero(np.all(present, axis=0))
    fewest = named_test(request.test).fewest_samples
    if len(rows) < fewest:
        counts = present.sum(axis=1)
        sparsest = f". {columns[counts.argmin()].name!r} has {counts.min()} values"
        raise ValueError(
            f"this test needs at least {fewest} samples with a value of "
            f"{' and '.join(samples)}, not {len(rows)}{sparsest if len(columns) > 1 else ''}"
        )

    kept = {name: [samples_at(column, rows) for column in samples[name]] for name in samples}
    phenotype = kept["y"][0]
    names = label_names(given["y"], samples["y"][0].values, rows) if phenotype.labels else None
    if request.standardise and is_pandas(given["y"]) and phenotype.values.shape[1] > 1:
        phenotype = _standardised(phenotype)
    strata = label_codes(kept["strata"][0]) if "strata" in kept else None
    units = label_codes(kept["units"][0]) if "units" in kept else None
    check_design(phenotype, strata, units)

    features = source.select_samples(rows)
    kept_features = apply_filters(features, request.filters)
    tested, tested_columns, filtered = kept_features
    groups = None
    if request.groups is not None:
        groups = group_members(request.groups, features, kept_features)
    return Study(
        features=tested,
        y=phenotype,
        test=request.test,
        measures=measures,
        strata=strata,
        units=units,
        covariates=design_matrix(kept.get("covariates", [])),
        groups=groups,
        label_names=names,
        positive_label=positive_label(given["y"], names),
        rows=rows,
        source=source,
        columns=tested_columns,
        ids=ids,
        filtered=filtered,
    )

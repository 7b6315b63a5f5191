"""From the arguments of a screen to features and a phenotype on the same complete samples."""

import fnmatch
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.filters import Filters, apply_filters
from gpudep.features.matrix import Features
from gpudep.features.names import NameIndex
from gpudep.features.tallies import log_depth
from gpudep.geometry.measure import Measure
from gpudep.inference.registry import named_test
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_sample, distinct_rows, is_pandas
from gpudep.inputs.covariates import Covariates, covariate_samples, design_matrix
from gpudep.inputs.samples import aligned, samples_at
from gpudep.inputs.strata import crossed
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.resampling import Codes, check_design, label_codes
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import on_cuda, to_numpy
from gpudep.runtime.extras import require

DEPTH = "depth"  # as a covariate: the logarithm of each sample's total count
CASES = ("true", "case", "cases", "affected", "yes")  # of two labels, the one an effect is for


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
    ids: Any = None  # of its samples, as a pandas Index, if any argument names them
    filtered: Mapping[str, int] = field(default_factory=dict)  # features, by the filter's name
    seed: Seed = (0, 0)

    @property
    def names(self) -> Any:
        """One for each test."""
        return self.features.names if self.groups is None else list(self.groups)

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

    def on_samples(self, rows: Codes) -> "Study":
        """Strata and units are numbered afresh, but labels keep their codes."""

        def at(codes: Codes | None) -> Codes | None:
            return None if codes is None else np.unique(codes[rows], return_inverse=True)[1]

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


def _names_in(value: Any, n: int) -> list[str] | None:
    """The column names that `value` gives, or None if it holds data."""
    if isinstance(value, str):
        return [value]
    short = isinstance(value, list | tuple) and 0 < len(value) != n
    return list(value) if short and all(isinstance(name, str) for name in value) else None


def _named(data: Any, features: Features, value: Any, keyword: str) -> Any:
    """`value`, or what it names: an AnnData's columns, by patterns too, its embedding, or depth."""
    names = _names_in(value, features.n_samples)
    if names is None:
        return value
    pd = require("pandas", "screen")
    annotated = hasattr(data, "obsm")
    ids = features.sample_ids
    obs = (
        data.obs
        if annotated
        else pd.DataFrame(index=range(features.n_samples) if ids is None else ids)
    )
    embeddings = data.obsm if annotated and keyword in ("y", "covariates") else {}
    columns: dict[Any, Any] = {}
    for name in names:
        matches = [name] if name in obs else [c for c in obs if fnmatch.fnmatchcase(str(c), name)]
        if matches:
            columns |= {match: obs[match] for match in matches}
        elif name in embeddings and keyword == "y" and len(names) == 1:
            return np.asarray(embeddings[name]) if is_pandas(embeddings[name]) else embeddings[name]
        elif name in embeddings:
            columns |= {f"{name} {i}": c for i, c in enumerate(np.asarray(embeddings[name]).T, 1)}
        elif name == DEPTH and keyword == "covariates":
            columns[name] = log_depth(features)
        elif annotated:
            place = "the AnnData's obs or obsm" if len(embeddings) else "the AnnData's obs"
            raise ValueError(not_found("column", name, [*obs, *embeddings], place))
        elif isinstance(value, str) or keyword == "covariates":
            raise TypeError(f"{keyword} can be a column's name only when features is an AnnData")
        else:
            return value
    return pd.DataFrame(columns, index=obs.index) if annotated else columns


def _members(groups: Any, features: Features) -> dict[Any, Codes]:
    """Each set's positions. Names that the features lack are left out, as pathway lists need."""
    lists = {name: [m] if isinstance(m, str) else list(m) for name, m in groups.items()}
    index = NameIndex(features, (member for members in lists.values() for member in members))
    found = {name: index.positions(members) for name, members in lists.items()}
    if not any(map(len, found.values())):
        raise ValueError(f"groups names none of the features, which are {listing(features.names)}")
    return found


def _labelled_members(groups: Any, features: Features, kept: Features) -> dict[Any, Codes]:
    """The same from a label for each of `features`, as positions among the `kept` ones."""
    pd = require("pandas", "screen")
    if isinstance(groups, str) or np.shape(groups) != (features.n_features,):
        raise ValueError(
            "groups must map each set's name to the names of its features, or hold one "
            f"label for each of the {features.n_features:,} features"
        )
    labels = np.asarray(aligned(groups, "groups", pd.Index(features.names), "the features"))
    codes, names = pd.factorize(labels)
    if kept is not features:
        codes = codes[kept.columns]  # type: ignore[attr-defined]
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}


def _label_names(y: Any, codes: NDArray[Any], rows: Codes) -> NDArray[Any] | None:
    """The labels as the caller wrote them, in order of first appearance in `rows`."""
    given = np.asarray(to_numpy(y) if on_cuda(y) else y, dtype=object)
    if given.size != len(codes):
        return None
    return np.asarray(given.reshape(-1)[rows[distinct_rows(codes[rows])[0]]])


def _positive_label(y: Any, names: NDArray[Any] | None) -> int:
    """Of two labels: True or "case", or else the later category, or the later in sorted order."""
    if names is None or len(names) != 2:
        return 1
    column = y.squeeze(axis=1) if is_pandas(y) and y.ndim == 2 else y
    categories = list(getattr(getattr(column, "dtype", None), "categories", ()))
    numbers = all(isinstance(name, int | float) for name in names)

    def rank(code: int) -> tuple[bool, Any]:
        name = names[code]
        order = categories.index(name) if categories else name if numbers else str(name)
        return str(name).casefold() in CASES, order

    return max((0, 1), key=rank)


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


def study_of(data: Any, y: Any, request: Request) -> Study:
    """Samples that lack y, a stratum, a unit or a covariate are dropped."""
    pd = require("pandas", "screen")
    both = measures_for(request.test, request.metric)
    features = as_features(data, layer=request.layer, use_raw=request.use_raw)
    if y is None:
        raise TypeError("y must be an array of samples, not None")
    given = {
        "y": y,
        "strata": request.strata,
        "units": request.units,
        "covariates": request.covariates,
    }
    given = {k: _named(data, features, v, k) for k, v in given.items() if v is not None}
    if "strata" in given:
        given["strata"] = crossed(given["strata"])
    if isinstance(given.get("covariates"), Mapping) and any(
        map(has_index, given["covariates"].values())
    ):
        given["covariates"] = pd.DataFrame(given["covariates"])

    index, leader = features.sample_ids, "features"
    if index is None:
        leader = next((name for name in given if has_index(given[name])), "")
        index = familiar(given[leader], leader).index if leader else None
    if index is not None:
        given = {
            name: aligned(value, name, pd.Index(index), leader) for name, value in given.items()
        }
    samples = {"y": [_as_y(given["y"], both[1])]}
    for name in ("strata", "units"):
        if name in given:
            samples[name] = [as_sample(given[name], name, discrete=True)]
    if "covariates" in given:
        samples["covariates"] = covariate_samples(given["covariates"])

    complete = np.ones(features.n_samples, dtype=bool)
    for name, columns in samples.items():
        columns[:] = [replace(column, values=to_numpy(column.values)) for column in columns]
        for column in columns:
            if len(column.values) != features.n_samples:
                shapes = (
                    (features.n_samples, features.n_features),
                    np.shape(given[name]) or column.values.shape,
                )
                raise ValueError(
                    f"features and {name} must have the same number of samples (rows), but have "
                    "shapes {} and {}".format(*shapes)
                )
            complete &= np.isfinite(column.values).all(axis=1)
    rows = np.flatnonzero(complete)
    fewest = named_test(request.test).fewest_samples
    if len(rows) < fewest:
        raise ValueError(
            f"this test needs at least {fewest} samples with a value of "
            f"{' and '.join(samples)}, not {len(rows)}"
        )

    kept = {
        name: [samples_at(column, rows) for column in columns] for name, columns in samples.items()
    }
    (phenotype,) = kept["y"]
    names = _label_names(given["y"], samples["y"][0].values, rows) if phenotype.labels else None
    if request.standardise and is_pandas(given["y"]) and phenotype.values.shape[1] > 1:
        phenotype = _standardised(phenotype)
    strata, units = (label_codes(*kept.get(name, [None])) for name in ("strata", "units"))
    check_design(phenotype, strata, units)

    source = features
    features = source.select_samples(rows)
    tested, filtered = apply_filters(features, request.filters)
    groups = request.groups
    if isinstance(groups, Mapping):
        groups = _members(groups, tested)
    elif groups is not None:
        groups = _labelled_members(groups, features, tested)
    return Study(
        features=tested,
        y=phenotype,
        test=request.test,
        measures=both,
        strata=strata,
        units=units,
        covariates=design_matrix(kept.get("covariates", [])),
        groups=groups,
        label_names=names,
        positive_label=_positive_label(given["y"], names),
        rows=rows,
        source=source,
        ids=None if index is None else pd.Index(index),
        filtered=filtered,
    )

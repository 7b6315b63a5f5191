"""From the arguments of a screen to features and a phenotype on the same complete samples."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.matrix import Features
from gpudep.geometry.measure import Measure, measures
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import Sample, as_sample, distinct_rows
from gpudep.inputs.options import check_choice
from gpudep.inputs.samples import aligned, samples_at
from gpudep.inputs.wording import listing, not_found
from gpudep.nulls.resampling import Codes, label_codes, shuffled_strata
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import on_cuda, to_numpy
from gpudep.runtime.extras import require

FEWEST_SAMPLES = {"dcor": 4, "hsic": 4, "mgc": 5}


@dataclass(frozen=True)
class Study:
    """Everything that decides a screen's table. It lives on the host, and pickles."""

    features: Features
    y: Sample
    test: str
    measures: tuple[Measure, ...]  # for the features, and for y
    strata: Codes | None = None  # of each sample
    units: Codes | None = None
    groups: Mapping[Any, Codes] | None = None  # each set's features
    label_names: NDArray[Any] | None = None  # of y's codes
    seed: Seed = (0, 0)

    @property
    def names(self) -> Any:
        """One for each test."""
        return self.features.names if self.groups is None else list(self.groups)

    @property
    def numeric(self) -> bool:
        """Whether each test is of one feature that holds numbers."""
        return self.groups is None and not (self.features.discrete or self.measures[0].discrete)

    @property
    def has_direction(self) -> bool:
        named = self.label_names is not None if self.y.labels else self.y.values.shape[1] == 1
        return self.numeric and named

    def fingerprint(self) -> str:
        """A digest of all but the seed."""
        digest = hashlib.sha256(self.features.fingerprint().encode())
        chosen = [
            getattr(choice, "__qualname__", choice)
            for measure in self.measures
            for choice in (measure.metric, measure.kernel)
        ]
        digest.update(repr((self.test, chosen, self.y.labels, list(self.groups or ()))).encode())
        for array in (self.y.values, self.strata, self.units, *(self.groups or {}).values()):
            digest.update(b"none" if array is None else b"%d:" % array.size + array.tobytes())
        return digest.hexdigest()


def measures_for(test: str, metric: Any) -> tuple[Measure, ...]:
    check_choice("test", test, FEWEST_SAMPLES)
    both = measures(metric, "gaussian" if test == "hsic" else None, for_ranks=test == "mgc")
    if any(measure.precomputed for measure in both):
        raise ValueError('a screen takes values, so metric cannot be "precomputed"')
    return both


def _named(data: Any, value: Any, name: str) -> Any:
    """`value`, or the AnnData columns or embedding that it names."""
    if not hasattr(data, "obsm"):
        if isinstance(value, str):
            raise TypeError(f"{name} can be a column's name only when features is an AnnData")
        return value
    if isinstance(value, str):
        if value in data.obs:
            return data.obs[value]
        if name == "y" and value in data.obsm:
            return data.obsm[value]
        choices = [*data.obs, *(data.obsm if name == "y" else ())]
        raise ValueError(not_found("column", value, choices, "the AnnData's obs or obsm"))
    several = isinstance(value, list | tuple) and 0 < len(value) != data.n_obs
    if several and all(isinstance(column, str) for column in value):
        for column in value:
            if column not in data.obs:
                raise ValueError(not_found("column", column, data.obs, "the AnnData's obs"))
        return data.obs[list(value)]
    return value


def _members(groups: Any, features: Features) -> dict[Any, Codes]:
    """Each set's positions. Names that the features lack are left out, as pathway lists need."""
    pd = require("pandas", "screen")
    index = pd.Index(features.names)
    if not isinstance(groups, Mapping):
        if isinstance(groups, str) or np.shape(groups) != (len(index),):
            raise ValueError(
                "groups must map each set's name to the names of its features, or hold one "
                f"label for each of the {len(index):,} features"
            )
        labels = np.asarray(aligned(groups, "groups", index, "the features"))
        codes, names = pd.factorize(labels)
        return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}
    members = {}
    for name, listed in groups.items():
        found = index.get_indexer_for([listed] if isinstance(listed, str) else list(listed))
        members[name] = np.unique(found[found >= 0])
    if not any(map(len, members.values())):
        raise ValueError(f"groups names none of the features, which are {listing(index)}")
    return members


def _label_names(y: Any, codes: NDArray[Any]) -> NDArray[Any] | None:
    given = np.asarray(to_numpy(y) if on_cuda(y) else y, dtype=object)
    if given.size != len(codes):
        return None
    present, first = np.unique(codes, return_index=True)
    return np.asarray(given.reshape(-1)[first[np.isfinite(present)]])


def _sample(value: Any, name: str, *, discrete: bool) -> Sample:
    """`as_sample`, with advice that does not turn the features into labels too."""
    try:
        return as_sample(value, name, discrete=discrete)
    except ValueError as error:
        advice = str(error).replace('metric="discrete"', 'metric=("euclidean", "discrete")')
        raise ValueError(advice) from None


def study_of(
    data: Any,
    variables: Mapping[str, Any],
    *,
    test: str,
    metric: Any,
    groups: Any,
    layer: str | None,
    use_raw: bool,
) -> Study:
    """`variables` holds y, strata and units. Samples that lack one of them are dropped."""
    both = measures_for(test, metric)
    features = as_features(data, layer=layer, use_raw=use_raw)
    if variables["y"] is None:
        raise TypeError("y must be an array of samples, not None")
    given = {k: _named(data, v, k) for k, v in variables.items() if v is not None}

    pd = require("pandas", "screen")
    leader = next((name for name in given if has_index(given[name])), None)
    samples = {}
    for name, value in given.items():
        if features.sample_ids is not None:
            value = aligned(value, name, pd.Index(features.sample_ids), "features")
        elif leader is not None:
            value = aligned(value, name, familiar(given[leader], leader).index, leader)
        sample = _sample(value, name, discrete=name != "y" or both[1].discrete)
        if sample.values.shape[0] != features.n_samples:
            raise ValueError(
                f"features and {name} must have the same number of samples (rows), but have shapes "
                f"{(features.n_samples, features.n_features)} and {tuple(np.shape(value))}"
            )
        given[name], samples[name] = value, replace(sample, values=to_numpy(sample.values))

    complete = np.all([np.isfinite(s.values).all(axis=1) for s in samples.values()], axis=0)
    if complete.sum() < FEWEST_SAMPLES[test]:
        raise ValueError(
            f"this test needs at least {FEWEST_SAMPLES[test]} samples with a value of "
            f"{' and '.join(samples)}, not {complete.sum()}"
        )
    y, label_names = samples["y"], None
    if y.labels and (names := _label_names(given["y"], y.values[:, 0])) is not None:
        first = distinct_rows(y.values[complete])[0]
        present = np.unique(y.values[np.isfinite(y.values)])
        label_names = names[np.searchsorted(present, y.values[complete][first, 0])]
    kept = {name: samples_at(sample, np.flatnonzero(complete)) for name, sample in samples.items()}
    strata, units = label_codes(kept.get("strata")), label_codes(kept.get("units"))
    shuffled_strata(kept["y"], strata, units)  # refuses a design that cannot be permuted
    members = None if groups is None else _members(groups, features)
    features = features.select_samples(complete)
    return Study(features, kept["y"], test, both, strata, units, members, label_names)

"""What a screen tests: features, y and the design, on the same complete samples."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.geometry.measure import Measure
from gpudep.geometry.thinning import kept_rows
from gpudep.inputs.conversion import Sample
from gpudep.inputs.covariates import Covariates
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, first_members, renumbered


class Items(NamedTuple):
    """What is permuted: the samples, or the units if there are any."""

    y: Sample
    strata: Codes | None  # None if there is only one. A phenotype's may be finer
    covariates: Covariates | None  # a unit has the means of its samples


class Origin(NamedTuple):
    """The caller's features, with all samples and before the filters."""

    features: Features
    ids: Any  # of their samples, as a pandas Index, if any argument names them
    tested: Codes  # the features that the filters kept
    filtered: Mapping[str, int]  # how many they removed, by the filter's name


@dataclass(frozen=True)
class Study:
    """Everything that decides a screen's table. It lives on the host, and pickles."""

    features: Features
    y: Sample
    test: str
    measures: tuple[Measure, ...]  # for the features, and for y
    strata: Codes | None  # of each sample
    units: Codes | None
    covariates: Covariates | None
    groups: Mapping[Any, Codes] | None  # each set's features
    label_names: NDArray[Any] | None  # of y's codes
    positive_label: int  # of two, the code whose mean the effect starts from
    origin: Origin
    rows: Codes  # where the origin has each sample, in ascending order
    seed: Seed = (0, 0)

    @property
    def names(self) -> Any:
        """One for each test."""
        return self.features.names if self.groups is None else list(self.groups)

    @property
    def genome(self) -> Features:
        """All features on the study's samples, whichever the filters chose to test."""
        return self.origin.features.select_samples(self.rows)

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
            rows=self.rows[rows],
        )

    def thinned(self) -> "Study":
        """Without the samples that would let a unit's size say something of its y."""
        if self.units is None:
            return self
        return self.on_samples(kept_rows(self.units, self.y, self.strata))

    def with_covariates(self, columns: NDArray[np.float64], name: str) -> "Study":
        """With (samples, p) more of them."""
        names = [name] * columns.shape[1]
        if self.covariates is not None:
            columns = np.hstack([self.covariates.columns, columns])
            names = self.covariates.names + names
        return replace(self, covariates=Covariates(columns, names))

    def rows_in(self, whole: "Study") -> Codes:
        """Where a study that has all of these samples has them."""
        return np.searchsorted(whole.rows, self.rows)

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

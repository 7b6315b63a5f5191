"""One feature or set at a time, for any test and metric."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.adjustment import KEPT_SHARE, MOST_COORDINATES, without_extremes
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.embedding import embed
from gpudep.geometry.strata import shifted
from gpudep.geometry.units import between_units
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import as_sample
from gpudep.nulls.permutation import Permutable
from gpudep.nulls.resampling import Shuffles
from gpudep.runtime.arrays import Array
from gpudep.runtime.caching import cached_property
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes, means_by_group
from gpudep.screening.design.parts import Part, items_of, thinned
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.design.study import Study
from gpudep.screening.engine.embedded import Dense
from gpudep.screening.engine.records import Counts
from gpudep.statistics.mgc.many_features import AgainstY

KEPT_SHUFFLES = 4096
KEPT_BYTES = 64 << 20


@dataclass(frozen=True)
class Side:
    """y on the samples that a feature has."""

    study: Study
    place: Place

    @cached_property
    def strata(self) -> Codes | None:
        return items_of(self.study)[1]

    @cached_property
    def y(self) -> Dissimilarity:
        y = items_of(self.study)[0]
        measure = self.study.measures[1]
        return measure.of(
            shifted(replace(y, values=self.place.put(y.values)), measure, self.strata)
        )

    @cached_property
    def shuffles(self) -> Shuffles:
        return Shuffles.of(self.y.n, self.study.seed, self.y.points, self.strata)

    @cached_property
    def first_shuffles(self) -> Array:
        """(B, n) int32, for the features to take in turn."""
        return self.shuffles.batch(slice(0, min(KEPT_SHUFFLES, KEPT_BYTES // (4 * self.y.n) + 1)))

    @cached_property
    def against_y(self) -> AgainstY:
        return AgainstY(self.y, self.strata)


@dataclass(frozen=True)
class Single:
    part: Part
    test: int
    values: NDArray[np.float64]  # (n, features), before any thinning
    whole: Side  # for complete features

    @cached_property
    def side(self) -> Side:
        """Missing values change the units' sizes, so they are thinned afresh."""
        present = np.flatnonzero(np.isfinite(self.values).all(axis=1))
        if len(present) == len(self.values):
            return self.whole
        study = replace(self.part.given, rows=None).on_samples(present)
        return replace(self.whole, study=thinned(study) if len(present) else study)

    @property
    def rows(self) -> Codes:
        """The samples in use."""
        assert self.side.study.rows is not None
        return self.side.study.rows

    @property
    def n_items(self) -> int:
        units = self.side.study.units
        return len(self.rows if units is None else np.unique(units))

    @cached_property
    def x(self) -> Dissimilarity:
        """Between the samples."""
        study = self.side.study
        name = f"{'feature' if study.groups is None else 'group'} {str(study.names[self.test])!r}"
        sample = as_sample(self.values[self.rows], name, discrete=study.discrete)
        sample = replace(sample, values=self.side.place.put(sample.values))
        strata = None if self.side.strata is None else study.strata
        return study.measures[0].of(shifted(sample, study.measures[0], strata))

    @property
    def items(self) -> Dissimilarity:
        """Between what is permuted: the samples, or the units."""
        study = self.side.study
        if study.units is None:
            return self.x
        return between_units(self.x, study.units, for_ranks=named_test(study.test).uses_ranks)

    def counts(self) -> Counts:
        values = self.values[self.rows]
        median = np.sort(values, axis=0)[(len(values) - 1) // 2 :][:1]
        varied = np.count_nonzero((values != median).any(axis=1))
        return Counts(self.n_items, len(values), np.count_nonzero(values.any(axis=1)), varied)

    def statistic(self, resamples: int) -> Permutable:
        """About `resamples` permutations will follow."""
        side = self.side
        test = named_test(side.study.test)
        return test.statistic(self.items, side.y, strata=side.strata, resamples=resamples)

    def embedded(self, y: Phenotype) -> Dense:
        place = self.side.place
        units = self.part.given.units
        xp = place.xp
        values = self.values[self.rows, :1] - np.median(self.values[self.rows, 0])
        unit = float(np.abs(values).max()) or 1.0
        linear = np.hstack([0 * values, values, without_extremes(values)]) / unit
        points: Array = xp.concat(
            [place.put(linear), embed(self.x, MOST_COORDINATES, KEPT_SHARE)], axis=1
        )
        items = self.rows
        if units is not None:
            known = np.unique(units[self.part.study.rows])  # those that y was embedded on
            own, codes = np.unique(units[self.rows], return_inverse=True)
            means = means_by_group(points.T, codes)
            items = np.flatnonzero(np.isin(known, own))
            points = means.T[place.put(np.flatnonzero(np.isin(own, known)))]
        coordinates = xp.zeros((1, points.shape[1], y.strata.shape[0]), dtype=xp.float64)
        present = xp.zeros((1, y.strata.shape[0]), dtype=xp.bool)
        coordinates[0][:, place.put(items)] = points.T
        present[0][place.put(items)] = True
        return Dense(coordinates, present, xp.full(1, unit), y)

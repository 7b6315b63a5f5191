"""One feature or set at a time, for any test and metric."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.adjustment import without_extremes
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.embedding import embed
from gpudep.geometry.strata import shifted
from gpudep.geometry.units import between_units
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import as_sample
from gpudep.nulls.permutation import Permutable
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, means_by_group
from gpudep.screening.design.parts import Part
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.engine.embedded import Dense
from gpudep.screening.engine.prepared_y import PreparedY
from gpudep.screening.engine.records import SampleCounts


@dataclass(frozen=True)
class Single:
    part: Part
    test: int
    values: NDArray[np.float64]  # (n, features), before any thinning
    whole_y: PreparedY  # for complete features

    @cached_property
    def y(self) -> PreparedY:
        """On the samples that x has. Missing values change units' sizes, which thin afresh."""
        present = np.flatnonzero(np.isfinite(self.values).all(axis=1))
        if len(present) == len(self.values):
            return self.whole_y
        study = self.part.given.on_samples(present)
        return replace(self.whole_y, study=study.thinned() if len(present) else study)

    @cached_property
    def rows(self) -> Codes:
        """The samples in use."""
        return self.y.study.rows_in(self.part.given)

    @cached_property
    def x(self) -> Dissimilarity:
        """Between the samples."""
        study = self.y.study
        name = f"{'feature' if study.groups is None else 'group'} {str(study.names[self.test])!r}"
        sample = as_sample(self.values[self.rows], name, discrete=study.discrete)
        sample = replace(sample, values=self.y.place.put(sample.values))
        strata = None if self.y.strata is None else study.strata
        return study.measures[0].of(shifted(sample, study.measures[0], strata))

    @property
    def items(self) -> Dissimilarity:
        """Between the items."""
        study = self.y.study
        if study.units is None:
            return self.x
        return between_units(self.x, study.units, for_ranks=named_test(study.test).uses_ranks)

    def counts(self) -> SampleCounts:
        values = self.values[self.rows]
        units = self.y.study.units
        median = np.sort(values, axis=0)[(len(values) - 1) // 2 :][:1]  # no row if there is none
        return SampleCounts(
            items=len(values if units is None else np.unique(units)),
            n=len(values),
            nonzero=np.count_nonzero(values.any(axis=1)),
            varied=np.count_nonzero((values != median).any(axis=1)),
        )

    def statistic(self, resamples: int) -> Permutable:
        """About `resamples` permutations will follow."""
        y = self.y
        test = named_test(y.study.test)
        return test.statistic(self.items, y.dissimilarity, strata=y.strata, resamples=resamples)

    def embedded(self, y: Phenotype) -> Dense:
        """On all of y's items, of which x may lack some."""
        put = self.y.place.put
        xp = self.y.place.xp
        values = self.values[self.rows, :1] - np.median(self.values[self.rows, 0])
        value_unit = float(np.abs(values).max()) or 1.0
        before_phi = np.hstack([0 * values, values, without_extremes(values)]) / value_unit
        phi = embed(self.x)
        points = xp.concat([put(before_phi), phi], axis=1).T  # (R, samples)
        items = self.rows
        units = self.part.given.units
        if units is not None:
            y_units = np.unique(units[self.part.study.rows_in(self.part.given)])
            x_units, codes = np.unique(units[self.rows], return_inverse=True)
            _, items, shared = np.intersect1d(y_units, x_units, return_indices=True)
            points = means_by_group(points, codes)[:, put(shared)]
        coordinates = xp.zeros((points.shape[0], y.strata.shape[0]), dtype=xp.float64)
        coordinates[:, put(items)] = points
        present = put(np.isin(np.arange(y.strata.shape[0]), items))
        return Dense(coordinates[None], present[None], xp.full(1, value_unit), y)

"""Which route a screen takes, and what that needs of y. Each process works it out once."""

from dataclasses import dataclass

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.geometry.metrics import ALIASES
from gpudep.inputs.samples import samples_at
from gpudep.nulls.resampling import Codes, first_members, shuffled_strata
from gpudep.nulls.tables.binning import Classes, classes_of
from gpudep.primitives.chain_sums import Phenotype
from gpudep.runtime.arrays import Array
from gpudep.runtime.caching import cached_property
from gpudep.screening.study import Study
from gpudep.statistics.chains import phenotype_of
from gpudep.statistics.kernel_chains import Axes, axes_of
from gpudep.statistics.limited_sums import LeadingAxes
from gpudep.statistics.ramps import Knots, knots_of
from gpudep.statistics.unit_chains import MOST_UNITS, Units

NORMS = ("euclidean", "cityblock", "chebyshev")  # which agree on one column
MOST_FOR_A_MATRIX = 4096  # labels, or samples if y's distances have to be stored
FEWEST_FOR_AXES = 256  # distinct values of y. With fewer, all pairs are cheap
NEGATIVE_TYPE = ("euclidean", "sqeuclidean", "cityblock")  # squared distances between some points
FAR = 1e5  # times the usual distance from the median


def _has_far_samples(y: Array) -> bool:
    """Whether a sample lies so far out that U-centring would cost the others their digits."""
    reach = np.abs(y - np.median(y, axis=0)).max(axis=1)
    reach = np.sort(reach[reach > 0])
    return len(reach) > 1 and bool(reach[-1] / FAR > reach[(len(reach) - 2) // 2])


@dataclass(frozen=True)
class Plan:
    study: Study

    @cached_property
    def chained(self) -> bool:
        """Whether blocks of features can share their permutations, or each goes by itself."""
        study, (n, columns) = self.study, self.study.y.values.shape
        x, y = (
            ALIASES.get(m.metric, m.metric) if isinstance(m.metric, str) else ""
            for m in study.measures
        )
        if study.test == "mgc" or not study.numeric or x not in NORMS:
            return False
        line = columns == 1 and y in NORMS
        if study.units is not None:
            storable, line = 0 < study.units.max() < MOST_UNITS, False
        elif study.y.labels:
            storable = study.y.values.max() < MOST_FOR_A_MATRIX
        else:  # the other metrics depend on which samples a feature has
            whole = columns > 1 and y not in ("", "seuclidean", "mahalanobis")
            storable = line or (whole and n <= MOST_FOR_A_MATRIX)
        if not storable:
            return False
        if study.units is not None and not self.units.firm():
            return False
        if study.test == "hsic":
            plain = study.y.labels or line or y == "euclidean"
            return study.units is not None or (plain and self.axes is not None)
        if study.y.labels:
            return True
        return not _has_far_samples(self.y.line[self.y.codes, None] if line else study.y.values)

    @property
    def complete_only(self) -> bool:
        """Whether a feature's missing values change the units' sizes or y's bandwidth."""
        study = self.study
        banded = study.test == "hsic" and not study.y.labels and self.measured.distinct.values.n > 2
        return banded or study.units is not None

    @cached_property
    def measured(self) -> Dissimilarity:
        """y on the items that are shuffled: samples, or units."""
        y, units = self.study.y, self.study.units
        return self.study.measures[1].of(
            y if units is None else samples_at(y, first_members(units))
        )

    @cached_property
    def strata(self) -> Codes | None:
        """Of those items."""
        return shuffled_strata(self.study.y, self.study.strata, self.study.units)

    @cached_property
    def y(self) -> Phenotype:
        return phenotype_of(self.measured)

    @cached_property
    def signed(self) -> Phenotype:
        """y as it gives a feature's direction."""
        as_dcor = self.chained and self.study.test == "dcor" and self.study.units is None
        return self.y if as_dcor else phenotype_of(Measure().of(self.study.y), clip=False)

    @cached_property
    def compared(self) -> Phenotype:
        """Two numbers, such as cases and controls coded 0 and 1, are as good as labels."""
        return self.y._replace(line=self.y.line[:0]) if len(self.y.line) == 2 else self.y

    @cached_property
    def rough(self) -> Knots | LeadingAxes | None:
        """A cheaper y, for Dcor without units."""
        if self.study.test != "dcor" or self.study.units is not None:
            return None
        if len(self.y.matrix) > FEWEST_FOR_AXES and self.measured.metric in NEGATIVE_TYPE:
            return LeadingAxes.of(self.y, self.classes.sizes, self.classes.axes, self.strata)
        return knots_of(self.y, self.strata) if len(self.y.line) > 2 else None

    @cached_property
    def axes(self) -> Axes | None:
        return axes_of(self.measured)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.measured, self.study.units)

    @cached_property
    def classes(self) -> Classes:
        return classes_of(self.compared, gaussian=self.study.test == "hsic")

"""A screen's tests, in parts that share their samples and their adjusted phenotype."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from gpudep.geometry.covariates.adjustment import adjusted
from gpudep.geometry.group_sums import FilledCells
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, first_members, or_one_group
from gpudep.screening.design.phenotype import Phenotype, phenotype_of
from gpudep.screening.design.sex import (
    MALE,
    MT,
    OTHER,
    X,
    Y,
    kinds_of_tests,
    sexes,
    with_sex_as_strata,
)
from gpudep.screening.design.study import Study

ROUNDING = 1e-6  # of a logarithm


@dataclass(frozen=True, eq=False)
class Part:
    given: Study
    study: Study  # the same, with its units thinned
    tests: Codes  # positions in the table
    phenotype: Phenotype
    is_adjusted: bool  # for covariates or kinship, so that the statistic is the embedded one
    notes: tuple[str, ...] = ()
    effect_scale: float = 1.0  # for a haploid chromosome, and for what whitening takes of an effect

    @property
    def y(self) -> Sample:
        return self.study.items.y

    @property
    def has_two_of_more_labels(self) -> bool:
        """Whether these samples have only two of y's labels, as the males may for Y."""
        names = self.study.label_names
        return names is not None and len(names) > 2 and self.y.values.max() == 1

    @cached_property
    def least_log_p(self) -> float:
        """One over the number of ways to arrange y that a statistic can tell apart."""
        strata = or_one_group(self.study.items.strata, len(self.y.values))
        _, values = distinct_rows(self.y.values)
        cells = FilledCells.of(values, strata)
        least = gammaln(cells.counts + 1).sum() - gammaln(np.bincount(strata) + 1).sum()
        if self.y.labels or values.max() == 1:
            # Labels with the same counts in every stratum can trade names. Irrational weights
            # give only those the same sum.
            profiles = np.bincount(cells.values, cells.counts * np.sqrt(cells.groups + np.pi))
            least += gammaln(np.unique_counts(profiles).counts + 1).sum()
        return min(float(least), 0.0)


def part_of(given: Study, tests: Codes) -> Part:
    study = given.thinned()
    y, strata, covariates = study.items
    fewest = named_test(study.test).fewest_samples
    if study.units is not None and len(y.values) < fewest:
        raise ValueError(f"this test needs at least {fewest} units, not {len(y.values)}")
    points, regression, notes = adjusted(y, study.measures[1], strata, covariates)
    given_strata = 1 if strata is None else int(strata.max()) + 1
    is_adjusted = regression.terms > given_strata
    return Part(given, study, tests, phenotype_of(y, points, regression), is_adjusted, notes)


def parts_of(study: Study, *, by_sex: bool) -> list[Part]:
    """A part with all samples and, for genotypes `by_sex`, one each for X, Y and the mitochondria.

    A test that cannot be told from sex is in no part.
    """
    kinds = kinds_of_tests(study) if by_sex else np.full(len(study.names), OTHER)
    whole = part_of(study, np.flatnonzero(kinds == OTHER))
    # PLINK stores a lone allele as two, and reports its effect on Y and MT for one.
    one_copy = 0.5 if study.y.labels else 2.0
    parts = [replace(whole, tests=np.flatnonzero(kinds == MT), effect_scale=one_copy)]
    notes = list(whole.notes)
    if np.isin(kinds, (X, Y)).any():
        sex, of_sex = sexes(study.genome)
        notes += ["On X, the sexes are compared apart, and Y is tested in males.", *of_sex]
    designs = (X, "X", _within_sexes, 1.0), (Y, "Y", _in_males, one_copy)
    for kind, name, design, scale in designs:
        if kind not in kinds:
            continue
        try:
            part = part_of(design(study, sex), np.flatnonzero(kinds == kind))
            if part.least_log_p > -ROUNDING:
                raise ValueError("y does not vary among samples of one sex")
            parts.append(replace(part, notes=(), effect_scale=scale))
        except ValueError as error:
            notes.append(f"{name} was not tested. After allowing for sex, {error}.")
    return [replace(whole, notes=tuple(notes)), *(part for part in parts if len(part.tests))]


def _within_sexes(study: Study, sex: Codes) -> Study:
    """Sex as strata or, where a unit holds both sexes, as a covariate."""
    if study.units is None or (sex == sex[first_members(study.units)][study.units]).all():
        return with_sex_as_strata(study, sex)
    if not named_test(study.test).is_dcor:
        raise ValueError(f'test="{study.test}" cannot compare units that hold both sexes')
    return study.with_covariates((sex == MALE)[:, None].astype(np.float64), "sex")


def _in_males(study: Study, sex: Codes) -> Study:
    males = np.flatnonzero(sex == MALE)
    fewest = named_test(study.test).fewest_samples
    if len(males) < fewest:
        raise ValueError(f"this test needs at least {fewest} males, not {len(males)}")
    return study.on_samples(males)

"""A screen's tests, in parts that share their samples and their adjusted phenotype."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from gpudep.features.regions import chromosomes
from gpudep.geometry.adjustment import adjusted
from gpudep.geometry.thinning import kept_rows
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.nulls.resampling import Codes, first_members
from gpudep.runtime.caching import cached_property
from gpudep.screening.phenotype import Phenotype, phenotype_of
from gpudep.screening.sex import MALE, sexes
from gpudep.screening.study import Study


@dataclass(frozen=True, eq=False)
class Part:
    """The items are what is permuted: the samples, or the units if there are any."""

    given: Study
    study: Study  # with its units thinned. Its `rows` are among those of `given`
    tests: Codes  # positions in the table
    y: Sample  # of the items
    strata: Codes | None  # of the items, as the caller gave them. None if there is one
    phenotype: Phenotype
    is_adjusted: bool  # for covariates or kinship, so that the statistic is the embedded one
    notes: tuple[str, ...] = ()
    copies: float = 1.0  # of an allele, for each that a feature's value counts
    kept_effect: float = 1.0  # the share of an effect that is left in a whitened y

    @cached_property
    def least_log_p(self) -> float:
        """One over the number of ways to arrange y that a statistic can tell apart."""
        strata = np.zeros(len(self.y.values), dtype=np.intp) if self.strata is None else self.strata
        values = distinct_rows(self.y.values)[1]
        cells, counts = np.unique(strata * (values.max() + 1) + values, return_counts=True)
        least = gammaln(counts + 1).sum() - gammaln(np.bincount(strata) + 1).sum()
        if self.y.labels or values.max() == 1:
            # Labels with the same counts in every stratum can trade names.
            stratum, label = np.divmod(cells, values.max() + 1)
            profiles = np.bincount(label, counts * np.sqrt(stratum + np.pi))
            least += gammaln(np.unique(profiles, return_counts=True)[1] + 1).sum()
        return min(float(least), 0.0)


def thinned(study: Study) -> Study:
    """Without the samples that would let a unit's size say something of its y."""
    if study.units is None:
        return study
    return study.on_samples(kept_rows(study.units, study.y, study.strata))


def items_of(study: Study) -> tuple[Sample, Codes | None]:
    """y and the strata, for each sample or unit."""
    first = slice(None) if study.units is None else first_members(study.units)
    strata = study.strata[first] if study.strata is not None and study.strata.any() else None
    return replace(study.y, values=study.y.values[first]), strata


def part_of(given: Study, tests: Codes) -> Part:
    study = thinned(replace(given, rows=np.arange(given.features.n_samples)))
    y, strata = items_of(study)
    covariates = study.covariates
    if study.units is not None:
        fewest = named_test(study.test).fewest_samples
        if len(y.values) < fewest:
            raise ValueError(f"this test needs at least {fewest} units, not {len(y.values)}")
        covariates = covariates and covariates.means(study.units)
    embedded = adjusted(y, study.measures[1], strata, covariates)
    is_adjusted = embedded.regression.basis.size > 0 or embedded.regression.strata.max() > (
        0 if strata is None else strata.max()
    )
    return Part(
        given, study, tests, y, strata, phenotype_of(y, embedded), bool(is_adjusted), embedded.notes
    )


def parts_of(study: Study, *, by_sex: bool) -> list[Part]:
    """One part, and for genotypes `by_sex` one each for X, Y and the mitochondria."""
    features = study.features
    tests = np.arange(len(study.names))
    located = features.genotypes and "chromosome" in features.annotations
    if not (by_sex and located and study.groups is None):
        return [part_of(study, tests)]
    codes, names = chromosomes(features)
    on = {
        name: np.isin(codes, np.flatnonzero(np.array(names) == name)) for name in ("X", "Y", "MT")
    }
    others = ~(on["X"] | on["Y"] | on["MT"])
    whole = part_of(study, tests[others])
    parts = [whole, replace(whole, tests=tests[on["MT"]], copies=0.5)]
    if on["X"].any() or on["Y"].any():
        sex, note = sexes(features, tests[on["X"]], tests[on["Y"]])
        within_sex = _within(study, sex, tests[on["X"]]) or replace(whole, tests=tests[on["X"]])
        males = np.flatnonzero(sex == MALE)
        in_males = _on_males(study, males, tests[on["Y"]]) or replace(
            within_sex, tests=tests[on["Y"]]
        )
        parts += [within_sex, replace(in_males, copies=0.5)]
        whole = replace(whole, notes=(*whole.notes, note))
    return [whole] + [part for part in parts[1:] if len(part.tests)]


def _within(study: Study, sex: Codes, tests: Codes) -> Part | None:
    """Sex as strata: a male's one allele is stored as two, so even the spread differs."""
    if (sex == sex[0]).all():
        return None
    strata = sex if study.strata is None else 3 * study.strata + sex
    part = part_of(replace(study, strata=np.unique(strata, return_inverse=True)[1]), tests)
    return replace(part, notes=())


def _on_males(study: Study, males: Codes, tests: Codes) -> Part | None:
    """None if the males are too few for the design. Y is then tested within each sex."""
    try:
        return (
            replace(part_of(study.on_samples(males), tests), notes=())
            if len(males) >= 5 and len(tests)
            else None
        )
    except ValueError:
        return None

"""Which tests are on the sex chromosomes, and each sample's sex."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.regions import chromosomes
from gpudep.runtime.groups import Codes, cross, evenly_spaced, or_one_group
from gpudep.screening.design.study import Study

UNKNOWN, MALE, FEMALE = range(3)  # PLINK's codes
OTHER, MT, Y, X = range(4)  # the kinds of SNPs and of tests
MOST_VALUES = 1 << 22  # that are read
FEWEST_SNPS = 256  # that are read, however many samples there are
# Heterozygous calls, as a share of what a diploid sample would have. PLINK's --check-sex takes
# the same limit for males, F = 0.8.
HAPLOID = 0.2
ENOUGH_HETEROZYGOTES = 8  # expected of a female. She then looks male once in 300 times


def kinds_of(features: Features) -> Codes:
    """For each feature OTHER, MT, Y or X."""
    if not (features.genotypes and "chromosome" in features.annotations):
        return np.full(features.n_features, OTHER)
    codes, names = chromosomes(features)
    return np.array([{"MT": MT, "Y": Y, "X": X}.get(name, OTHER) for name in names])[codes]


def kinds_of_tests(study: Study) -> Codes:
    """A set of several kinds goes with X if it has a SNP on X or Y, and else with the others."""
    kinds = kinds_of(study.genome)
    if not kinds.any():
        return np.full(len(study.names), OTHER)
    # In a zebrafish, say, 24 is not Y. Testing it within each sex loses nothing.
    for kind, if_diploid in ((Y, X), (MT, OTHER)):
        heterozygous, expected = _heterozygotes(study.genome, np.flatnonzero(kinds == kind))
        if heterozygous.sum() > 0.5 * expected.sum():
            kinds[kinds == kind] = if_diploid
    kinds = kinds[study.origin.tested]
    if study.groups is None:
        return kinds

    def of_set(members: Codes) -> int:
        held = set(kinds[members].tolist())
        if len(held) == 1:
            return int(held.pop())
        return X if held & {X, Y} else OTHER

    return np.array([of_set(members) for members in study.groups.values()])


def sexes(genome: Features) -> tuple[Codes, list[str]]:
    """(n,) codes, from the file or else from the genotypes, and notes on those."""
    given = np.zeros(genome.n_samples) if genome.sex is None else np.nan_to_num(genome.sex)
    sex = given.astype(np.intp)
    lacking = sex == UNKNOWN
    if not lacking.any():
        return sex, []
    notes = [f"The sex of {lacking.sum():,} samples was taken from their genotypes."]
    kinds = kinds_of(genome)
    heterozygous, expected = _heterozygotes(genome, np.flatnonzero(kinds == X))
    male = heterozygous < HAPLOID * expected
    if np.median(expected) < ENOUGH_HETEROZYGOTES:
        on_y = np.isfinite(_genotypes(genome, np.flatnonzero(kinds == Y)))
        called = on_y.sum(axis=1) > 0.5 * on_y.shape[1]
        if called.any() and not (called.all() and expected.any()):
            male = called
        else:
            notes.append("X has too few SNPs to be sure of it, so hits there may come from sex.")
    sex[lacking] = np.where(male, MALE, FEMALE)[lacking]
    return sex, notes


def with_sex_as_strata(study: Study, sex: Codes) -> Study:
    """A male's one allele is stored as two, so even the spread differs between the sexes."""
    return replace(study, strata=cross(or_one_group(study.strata, len(sex)), sex))


def _genotypes(genome: Features, columns: Codes) -> NDArray[np.float32]:
    count = max(MOST_VALUES // genome.n_samples, FEWEST_SNPS)
    return np.asarray(genome.take(evenly_spaced(columns, count)), dtype=np.float32)


def _heterozygotes(genome: Features, columns: Codes) -> tuple[Codes, NDArray[np.float64]]:
    """(n,) each sample's heterozygous calls, and their number under Hardy and Weinberg's law."""
    genotypes = _genotypes(genome, columns)
    called = np.isfinite(genotypes)
    frequency = np.nansum(genotypes, axis=0) / np.maximum(2 * called.sum(axis=0), 1)
    observed = np.count_nonzero(np.abs(genotypes - 1) < 0.5, axis=1)
    return observed, called @ (2 * frequency * (1 - frequency))

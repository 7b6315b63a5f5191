"""The `kinship` keyword: when relatedness is allowed for, and from which SNPs."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpudep.features.matrix import Features
from gpudep.features.regions import chromosomes
from gpudep.geometry.covariates.regression import Matrix
from gpudep.inference.registry import named_test
from gpudep.inputs.options import check_choice
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part
from gpudep.screening.design.study import Study
from gpudep.screening.kinship.matrix import (
    Floats,
    common_snps,
    given_matrix,
    is_one_locus,
    standardised,
    summed_products,
)
from gpudep.screening.kinship.mixed_model import MOST_COMPONENTS
from gpudep.screening.kinship.relatives import Relatives

Kinship = Floats | str | None  # a checked matrix, "auto" or none

PROBES = 8192  # SNPs that show whether there is inflation
FEWEST_SNPS = 200
HARMLESS = 0.03  # inflation up to this keeps the rate at 0.001 within 1.2x
STANDARD_ERRORS = 2.5
LOOKS = 4  # at the probes so far, which spare an ordinary screen about half of them
SNPS_PER_SAMPLE = 50  # noise in the matrix then leaves an inflation below h / 50
MOST_SNPS = 100_000
MOST_SAMPLES = 8_000  # for a matrix. Three of them then take 0.8 GB
COMPONENT_SNPS = 32_768
COMPONENT_PRODUCTS = 4  # each reads those SNPs
MOST_CHROMOSOMES = 32  # more, such as scaffolds, are joined
SEGMENTS = 12
NOT_AUTOSOMAL = -2  # as a stretch's number, it is no stretch's neighbour


def kinship_of(asked: Any, study: Study) -> Kinship:
    if isinstance(asked, str):
        check_choice("kinship", asked, ("auto", "default"))
        return "auto" if asked == "auto" or study.features.genotypes else None
    if asked is not None and not named_test(study.test).is_dcor:
        raise ValueError(f'test="{study.test}" cannot allow for kinship. Use test="dcor" or "hsic"')
    return None if asked is None else given_matrix(asked, study)


def identity(kinship: Kinship) -> str | None:
    """For a checkpoint."""
    return hashlib.sha256(kinship.data).hexdigest() if isinstance(kinship, np.ndarray) else kinship


def with_kinship(parts: list[Part], kinship: Kinship) -> tuple[list[Part], list[str]]:
    """The parts with y whitened, and notes. The first part has all samples."""
    if kinship is None:
        return parts, []
    if isinstance(kinship, str):
        return _if_inflated(parts)
    fits = [Relatives(part, parts[0].given).whitened(kinship) for part in parts]
    note = f"Allowed for the kinship matrix, under which y's heritability is {fits[0][1]:.2f}."
    return [part for part, _ in fits], [note]


def _if_inflated(parts: list[Part]) -> tuple[list[Part], list[str]]:
    study = parts[0].given
    genome = study.genome
    stretches, flank = _stretches(genome)
    autosomal = np.flatnonzero(stretches != NOT_AUTOSOMAL)
    probes = common_snps(genome, autosomal, PROBES)
    if len(probes) < FEWEST_SNPS or is_one_locus(genome, probes):
        needed = f"{FEWEST_SNPS} common SNPs from more than one locus"
        return parts, [f"Relatedness was not checked: that takes {needed}."]
    inflation = _inflation(Relatives(parts[0], study), probes)
    if inflation <= 1 + max(HARMLESS, STANDARD_ERRORS * np.sqrt(2 / len(probes))):
        return parts, []
    found = f"A spread of {len(probes):,} SNPs showed an inflation of {inflation:.2f}"
    if not named_test(study.test).is_dcor:
        advice = f'which test="{study.test}" cannot allow for. "dcor" and "hsic" can'
        return parts, [f"{found}. Hits may come from relatedness or ancestry, {advice}."]
    if genome.n_samples > MOST_SAMPLES:
        snps = common_snps(genome, autosomal, COMPONENT_SNPS)
        note = (
            f"{found}. The samples are too many for a kinship matrix, so {MOST_COMPONENTS} leading "
            "components were used as covariates. They allow for ancestry, but not for families."
        )
        return _with_leading_components(parts, genome, snps), [note]

    count = np.clip(SNPS_PER_SAMPLE * genome.n_samples, PROBES, MOST_SNPS)
    snps = common_snps(genome, autosomal, int(count))
    fits = list(_leaving_out(parts, genome, snps, stretches, flank))
    note = (
        f"{found}, so relatedness was allowed for, from {len(snps):,} SNPs without the tested "
        f"{'stretch of the genome' if flank else 'chromosome'}. "
        f"y's heritability is {np.median([heritability for _, heritability in fits]):.2f}."
    )
    return [replace(parts[0], tests=parts[0].tests[:0]), *(part for part, _ in fits)], [note]


def _inflation(relatives: Relatives, probes: Codes) -> float:
    """The probes' mean score, or that of some of them once it is plainly harmless."""
    means = []
    for look in range(LOOKS):
        means.append(relatives.inflation(probes[look::LOOKS]))
        standard_error = np.sqrt(2 * LOOKS / len(probes) / len(means))
        if np.mean(means) + 2 * standard_error < 1 + 2 * HARMLESS:
            break
    return float(np.mean(means))


def _stretches(genome: Features) -> tuple[Codes, int]:
    """Each SNP's chromosome or segment, and how many on either side are left out with it."""
    codes = np.zeros(genome.n_features, dtype=np.intp)
    autosomal = np.ones(genome.n_features, dtype=bool)
    if "chromosome" in genome.annotations:
        codes, names = chromosomes(genome)
        autosomal = ~np.isin(names, ("X", "Y", "XY", "MT"))[codes]
    sizes = np.bincount(codes[autosomal], minlength=codes.max() + 1)
    total = max(sizes.sum(), 1)
    # With most SNPs on one chromosome, too few would be left. A segment is linked to the next.
    segmented = sizes.max() > 2 / 3 * total
    if segmented:
        codes = (np.cumsum(autosomal) - 1) * SEGMENTS // total
    elif np.count_nonzero(sizes) > MOST_CHROMOSOMES:
        codes = ((np.cumsum(sizes) - sizes) * MOST_CHROMOSOMES // total)[codes]
    return np.where(autosomal, codes, NOT_AUTOSOMAL), int(segmented)


def _leaving_out(
    parts: list[Part], genome: Features, snps: Codes, stretches: Codes, flank: int
) -> Iterator[tuple[Part, float]]:
    """A part for each stretch. A SNP that is in the matrix would explain its own effect away."""
    study = parts[0].given
    of_tests = stretches[study.columns]
    if study.groups is not None:
        firsts = [members[0] if len(members) else 0 for members in study.groups.values()]
        of_tests = of_tests[firsts]
    total = summed_products(genome, snps)
    for stretch in np.unique(of_tests):
        matrix = total - summed_products(genome, snps[np.abs(stretches[snps] - stretch) <= flank])
        for part in parts:
            tests = part.tests[of_tests[part.tests] == stretch]
            if len(tests):
                yield Relatives(replace(part, tests=tests), study).whitened(matrix)


def _with_leading_components(parts: list[Part], genome: Features, snps: Codes) -> list[Part]:
    def times(columns: Matrix) -> Any:
        return sum(block @ (block.T @ columns) for block in standardised(genome, snps))

    whole = Relatives(parts[0], parts[0].given)
    leading = whole.spectrum(times, products=COMPONENT_PRODUCTS).vectors[:, :MOST_COMPONENTS]
    components = whole.on_samples(leading)
    return [Relatives(part, whole.study).with_components(components).part for part in parts]

"""The `kinship` keyword: when relatedness is allowed for, and from which SNPs."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpudep.features.matrix import Features
from gpudep.geometry.covariates.regression import Matrix
from gpudep.inference.registry import named_test
from gpudep.inputs.options import check_choice
from gpudep.planning.kinship import (
    ADJUSTMENTS,
    FEWEST_PROBES,
    MOST_COMPONENTS,
    PROBES,
    KinshipFacts,
    plainly_harmless,
)
from gpudep.planning.rules import choose
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part
from gpudep.screening.design.study import Study
from gpudep.screening.kinship.matrix import given_matrix
from gpudep.screening.kinship.relatives import Relatives, Whitened
from gpudep.screening.kinship.snps import (
    Floats,
    Stretches,
    common_snps,
    is_one_locus,
    standardised,
    summed_products,
)

Kinship = Floats | str | None  # a checked matrix, "auto" or none

LOOKS = 4  # at the probes so far, which spare an ordinary screen about half of them
SNPS_PER_SAMPLE = 50  # noise in the matrix then leaves an inflation below h / 50
MOST_SNPS = 100_000  # in a matrix
COMPONENT_SNPS = 32_768
COMPONENT_PRODUCTS = 4  # each reads those SNPs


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
    heritability = fits[0].heritability
    note = f"Allowed for the kinship matrix, under which y's heritability is {heritability:.2f}."
    return [fit.part for fit in fits], [note]


def _if_inflated(parts: list[Part]) -> tuple[list[Part], list[str]]:
    study = parts[0].given
    genome = study.genome
    stretches = Stretches.of(genome)
    probes = common_snps(genome, stretches.autosomal, PROBES)
    inflation = None
    if len(probes) >= FEWEST_PROBES and not is_one_locus(genome, probes):
        inflation = _inflation(Relatives(parts[0], study), probes)
    facts = KinshipFacts(genome.n_samples, len(probes), inflation, named_test(study.test).is_dcor)
    adjustment = choose(ADJUSTMENTS, facts).name

    if adjustment == "not checked":
        needed = f"{FEWEST_PROBES} common SNPs from more than one locus"
        return parts, [f"Relatedness was not checked: that takes {needed}."]
    if adjustment == "not needed":
        return parts, []
    found = f"A spread of {len(probes):,} SNPs showed an inflation of {inflation:.2f}"
    if adjustment == "not possible":
        advice = f'which test="{study.test}" cannot allow for. "dcor" and "hsic" can'
        return parts, [f"{found}. Hits may come from relatedness or ancestry, {advice}."]
    if adjustment == "leading components":
        snps = common_snps(genome, stretches.autosomal, COMPONENT_SNPS)
        note = (
            f"{found}. The samples are too many for a kinship matrix, so {MOST_COMPONENTS} leading "
            "components were used as covariates. They allow for ancestry, but not for families."
        )
        return _with_leading_components(parts, genome, snps), [note]

    count = np.clip(SNPS_PER_SAMPLE * genome.n_samples, PROBES, MOST_SNPS)
    snps = common_snps(genome, stretches.autosomal, int(count))
    fits = list(_leaving_out(parts, genome, snps, stretches))
    note = (
        f"{found}, so relatedness was allowed for, from {len(snps):,} SNPs without the tested "
        f"{'stretch of the genome' if stretches.flank else 'chromosome'}. "
        f"y's heritability is {np.median([fit.heritability for fit in fits]):.2f}."
    )
    whole = replace(parts[0], tests=parts[0].tests[:0])  # it only describes the design now
    return [whole, *(fit.part for fit in fits)], [note]


def _inflation(relatives: Relatives, probes: Codes) -> float:
    """The probes' mean score, or that of some of them once it is plainly harmless."""
    means = []
    for look in range(LOOKS):
        means.append(relatives.inflation(probes[look::LOOKS]))
        seen = len(probes) * len(means) / LOOKS
        if plainly_harmless(float(np.mean(means)), seen):
            break
    return float(np.mean(means))


def _leaving_out(
    parts: list[Part], genome: Features, snps: Codes, stretches: Stretches
) -> Iterator[Whitened]:
    """A part for each stretch. A SNP that is in the matrix would explain its own effect away."""
    study = parts[0].given
    of_tests = stretches.codes[study.origin.tested]
    if study.groups is not None:  # a set goes with its first SNP
        firsts = [members[0] if len(members) else 0 for members in study.groups.values()]
        of_tests = of_tests[firsts]
    total = summed_products(genome, snps)
    for stretch in np.unique(of_tests):
        matrix = total - summed_products(genome, stretches.near(stretch, snps))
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
    return [Relatives(part, whole.study).with_components(components) for part in parts]

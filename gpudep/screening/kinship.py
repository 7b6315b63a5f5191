"""The `kinship` keyword: when relatedness is allowed for, and from which SNPs."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from gpudep.features.matrix import Features
from gpudep.features.regions import chromosomes
from gpudep.geometry.adjustment import Adjusted, Matrix, Regression
from gpudep.inference.registry import named_test
from gpudep.inputs.covariates import Covariates
from gpudep.inputs.options import check_choice
from gpudep.nulls.resampling import Codes
from gpudep.screening.kinship_matrix import (
    Floats,
    common_snps,
    given_matrix,
    is_one_locus,
    spread_of,
    standardised,
    summed_products,
)
from gpudep.screening.kinship_model import MOST_COMPONENTS, Product, Spectrum
from gpudep.screening.parts import Part, part_of
from gpudep.screening.phenotype import phenotype_of
from gpudep.screening.study import Study

Kinship = Floats | str | None  # a checked matrix, "auto" or none

PROBES = 8192  # SNPs that show whether there is inflation
FEWEST_SNPS = 200
LARGEST_SCORE = 9  # times the null's mean, so that a few true hits are not inflation
HARMLESS = 0.03  # inflation up to this keeps the rate at 0.001 within 1.2x
STANDARD_ERRORS = 2.5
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
    fits = [_whitened(part, parts[0].given, kinship) for part in parts]
    note = f"Allowed for the kinship matrix, under which y's heritability is {fits[0][1]:.2f}."
    return [part for part, _ in fits], [note]


def _if_inflated(parts: list[Part]) -> tuple[list[Part], list[str]]:
    study = parts[0].given
    assert study.source is not None and study.rows is not None
    genome = study.source.select_samples(study.rows)  # whichever SNPs the filters chose to test
    stretches, flank = _stretches(genome)
    autosomal = np.flatnonzero(stretches != NOT_AUTOSOMAL)
    probes = common_snps(genome, autosomal, PROBES)
    if len(probes) < FEWEST_SNPS or is_one_locus(genome, probes):
        needed = f"{FEWEST_SNPS} common SNPs from more than one locus"
        return parts, [f"Relatedness was not checked: that takes {needed}."]
    inflation = _inflation(parts[0], genome, probes)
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
    of_tests = stretches
    if study.features.n_features < genome.n_features:
        of_tests = stretches[study.features.columns]  # type: ignore[attr-defined]
    if study.groups is not None:
        firsts = [members[0] if len(members) else 0 for members in study.groups.values()]
        of_tests = of_tests[firsts]
    total = summed_products(genome, snps)
    for stretch in np.unique(of_tests):
        matrix = total - summed_products(genome, snps[np.abs(stretches[snps] - stretch) <= flank])
        for part in parts:
            tests = part.tests[of_tests[part.tests] == stretch]
            if len(tests):
                yield _whitened(replace(part, tests=tests), study, matrix)


def _regression(part: Part) -> Regression:
    y = part.phenotype
    return Regression(y.strata.astype(np.intp), y.columns[:, y.basis])


def _item_means(part: Part, study: Study) -> Any:
    """The sparse (items, samples) matrix that takes the study's samples to a part's items."""
    assert study.rows is not None and part.given.rows is not None
    samples = np.searchsorted(study.rows, part.given.rows[part.study.rows])
    items = np.arange(len(samples)) if part.study.units is None else part.study.units
    weights = 1 / np.bincount(items)[items]
    return sparse.csr_array((weights, (items, samples)), shape=(items.max() + 1, len(study.rows)))


def _inflation(part: Part, genome: Features, probes: Codes) -> float:
    """The mean of the SNPs' additive scores against y's embedding, which is 1 under the null."""
    y = part.phenotype
    points = y.columns[:, y.embedding]
    if not points.any():
        return 1.0
    scaled = points * np.sqrt(y.degrees) / np.linalg.norm(points)
    means = _item_means(part, part.given)
    strata = sparse.csr_array((y.sizes[y.strata] ** -0.5, (y.strata, np.arange(len(y.strata)))))
    to_strata = (strata @ means).astype(np.float32)
    columns = (means.T @ np.hstack([scaled, y.columns[:, y.basis]])).astype(np.float32)
    scores = []
    for snps in standardised(genome, probes):
        items = snps if part.study.units is None else means @ snps
        total = np.einsum("ij,ij->j", items, items)
        squares = (columns.T @ snps) ** 2
        left = (
            total - squares[points.shape[1] :].sum(axis=0) - ((to_strata @ snps) ** 2).sum(axis=0)
        )
        varies = left > 1e-3 * total
        scores += (squares[: points.shape[1]].sum(axis=0)[varies] / left[varies]).tolist()
    return float(np.minimum(scores or 1, LARGEST_SCORE).mean())


def _with_covariates(part: Part, study: Study, components: Matrix) -> Part:
    """With more covariates, given for the study's samples. They get splines and strata too."""
    assert study.rows is not None and part.given.rows is not None
    columns = components[np.searchsorted(study.rows, part.given.rows)]
    names = ["ancestry"] * columns.shape[1]
    own = part.given.covariates
    if own is not None:
        columns = np.hstack([own.columns, columns])
        names = own.names + names
    wider = part_of(replace(part.given, covariates=Covariates(columns, names)), part.tests)
    return replace(part, study=wider.study, phenotype=wider.phenotype, is_adjusted=True)


def _components(part: Part, study: Study, vectors: Matrix) -> Matrix:
    """Values of the items, for each of their samples."""
    return np.asarray((_item_means(part, study) > 0).T @ vectors)


def _on_items(part: Part, study: Study, times: Product) -> Product:
    means = _item_means(part, study)
    return lambda columns: means @ times((means.T @ columns).astype(np.float32))


def _with_leading_components(parts: list[Part], genome: Features, snps: Codes) -> list[Part]:
    def times(columns: Matrix) -> Any:
        return sum(block @ (block.T @ columns) for block in standardised(genome, snps))

    whole = parts[0]
    study = whole.given
    nothing = np.empty((len(whole.y.values), 0))
    product = _on_items(whole, study, times)
    spectrum = Spectrum.of(product, _regression(whole), nothing, COMPONENT_PRODUCTS)
    components = _components(whole, study, spectrum.vectors[:, :MOST_COMPONENTS])
    return [_with_covariates(part, study, components) for part in parts]


def _whitened(part: Part, study: Study, matrix: Floats) -> tuple[Part, float]:
    """The part under the mixed model, and y's heritability."""
    times = _on_items(part, study, matrix.__matmul__)
    nothing = np.empty((len(part.y.values), 0))
    # They must not depend on y, so they have a spectrum of their own.
    components = Spectrum.of(times, _regression(part), nothing, 6).outlying_components()
    if components.size:
        part = _with_covariates(part, study, _components(part, study, components))
    y = part.phenotype
    regression = _regression(part)
    points = y.columns[:, y.embedding]
    features = regression.residuals(_item_means(part, study) @ _typical_features(part, study))
    wanted = np.hstack([points, y.columns[:, y.weighted_basis.stop :], features])
    spectrum = Spectrum.of(times, regression, wanted)
    heritability, kept_effect = spectrum.leading_fit(y.columns[:, y.linear], features)
    phenotype = phenotype_of(part.y, Adjusted(points, regression), spectrum.whitened)
    skew_factor = spectrum.skew_factor(phenotype.columns[:, phenotype.embedding])
    phenotype = replace(phenotype, skew_factor=skew_factor)
    return replace(
        part, phenotype=phenotype, is_adjusted=True, kept_effect=kept_effect
    ), heritability


def _typical_features(part: Part, study: Study) -> Matrix:
    """(samples, 4) random sums of some tested features, which share their covariance."""
    some = spread_of(part.tests if study.groups is None else part.tests[:0], 256)
    rng = np.random.default_rng(0)
    sums = np.zeros((study.features.n_samples, 4))
    for block in standardised(study.features, some):
        sums += block @ rng.normal(size=(block.shape[1], 4))
    return sums

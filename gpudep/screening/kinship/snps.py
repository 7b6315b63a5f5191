"""The SNPs that kinship is estimated from, and the stretches of the genome that they lie in."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.regions import chromosomes
from gpudep.features.tallies import tally
from gpudep.runtime.groups import Codes, evenly_spaced
from gpudep.runtime.threads import spans

Floats = NDArray[np.float32]  # kinship is never known to more digits

RAREST = 0.01  # allele frequency. Rarer SNPs add more noise than knowledge of kinship
FEWEST_CALLED = 0.8
# Values in a block of SNPs. They are fixed, so that every machine rounds alike.
CACHED_VALUES = 1 << 20
PRODUCT_VALUES = 1 << 24
LOCUS = 5_000_000  # base pairs, over which linkage may reach
LINKED = 0.05  # the mean r² of neighbours
MOST_CHROMOSOMES = 32  # more, such as scaffolds, are joined
SEGMENTS = 12  # of a genome that is mostly one chromosome
NOT_AUTOSOMAL = -2  # as a stretch's number, it is no stretch's neighbour


class Stretches(NamedTuple):
    """Chromosomes or segments. One that is tested is left out of the kinship matrix."""

    codes: Codes  # of each SNP
    flank: int  # how many on either side are left out with it

    @classmethod
    def of(cls, genome: Features) -> "Stretches":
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
        return cls(np.where(autosomal, codes, NOT_AUTOSOMAL), int(segmented))

    @property
    def autosomal(self) -> Codes:
        return np.flatnonzero(self.codes != NOT_AUTOSOMAL)

    def near(self, stretch: int, snps: Codes) -> Codes:
        """Those of the SNPs that are left out with a stretch."""
        return snps[np.abs(self.codes[snps] - stretch) <= self.flank]


def common_snps(features: Features, columns: Codes, count: int) -> Codes:
    """A spread of about `count` of the columns, if so many are common and well called."""

    def common(some: Codes) -> Codes:
        counts = tally(features, some)
        if counts.beyond_alleles.any():
            name = features.names[counts.beyond_alleles.argmax()]
            raise ValueError(
                f'kinship="auto" needs genotypes from 0 to 2, and feature {str(name)!r} has other '
                "values. Code missing calls as NaN, or pass a kinship matrix"
            )
        called = counts.present[some]
        frequency = counts.total[some] / np.maximum(2 * called, 1)
        is_common = np.minimum(frequency, 1 - frequency) >= RAREST
        return some[is_common & (called >= FEWEST_CALLED * features.n_samples)]

    found = common(evenly_spaced(columns, count))
    if len(found) < 0.75 * count and count < len(columns):  # look at as many more as that takes
        found = common(evenly_spaced(columns, count**2 // max(len(found), 1)))
    return evenly_spaced(found, count)


def standardised(features: Features, columns: Codes, size: int = CACHED_VALUES) -> Iterator[Floats]:
    """(samples, some columns) blocks, with variance 1 or 0. A missing value is the mean."""
    for span in spans(len(columns), size // features.n_samples):
        block = features.take(columns[span])
        values = block.toarray() if features.sparse else block
        values = values.astype(np.result_type(values, np.float32))
        missing = ~np.isfinite(values)
        np.copyto(values, 0, where=missing)
        called = np.maximum(len(values) - missing.sum(axis=0), 1).astype(np.float32)
        values -= values.sum(axis=0) / called
        np.copyto(values, 0, where=missing)
        deviations = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        values /= np.where(deviations > 0, deviations, np.inf)
        yield values.astype(np.float32, copy=False)


def is_one_locus(features: Features, snps: Codes) -> bool:
    """Whether the SNPs are so closely linked that one true effect looks like inflation."""
    if not {"chromosome", "position"} <= set(features.annotations):
        return False
    names = features.annotations["chromosome"][snps]
    if (names != names[0]).any() or np.ptp(features.annotations["position"][snps]) > LOCUS:
        return False
    (block,) = standardised(features, snps[:128], 128 * features.n_samples)
    correlations = np.mean(block[:, 1:] * block[:, :-1], axis=0)
    return bool(np.mean(correlations**2) > LINKED)


def summed_products(features: Features, columns: Codes) -> Floats:
    """ZZᵀ, which over the number of SNPs is the genetic relationship matrix (Yang et al., 2011)."""
    total = np.zeros((features.n_samples, features.n_samples), dtype=np.float32)
    for snps in standardised(features, columns, PRODUCT_VALUES):
        total += snps @ snps.T
    return total

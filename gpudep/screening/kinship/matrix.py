"""The kinship matrix: the caller's, checked, or one made of standardised SNPs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.features.matrix import Features
from gpudep.features.tallies import tally
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import as_numpy
from gpudep.inputs.wording import listing
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spans
from gpudep.screening.design.study import Study

Floats = NDArray[np.float32]  # kinship is never known to more digits

ASYMMETRY = 1e-3  # of the diagonal: what rounding in a text file may leave
RAREST = 0.01  # allele frequency. Rarer SNPs add more noise than knowledge of kinship
FEWEST_CALLED = 0.8
# Values in a block of SNPs. They are fixed, so that every machine rounds alike.
CACHED_VALUES = 1 << 20
PRODUCT_VALUES = 1 << 24
LOCUS = 5_000_000  # base pairs, over which linkage may reach
LINKED = 0.05  # the mean r² of neighbours


def given_matrix(kinship: Any, study: Study) -> Floats:
    """The caller's matrix, on the study's samples."""
    assert study.source is not None and study.rows is not None
    n = study.source.n_samples
    rows = study.rows
    kinship = familiar(kinship, "kinship")
    by_id = has_index(kinship) and study.ids is not None
    shape = np.shape(kinship)
    if len(shape) != 2 or shape[0] != shape[1] or (shape[0] != n and not by_id):
        raise ValueError(
            f'kinship must be "auto", None or a matrix of shape ({n}, {n}), but has shape {shape}'
        )
    reserve(16.0 * len(rows) ** 2, rows, "the kinship matrix", "Use leading components instead.")
    if has_index(kinship) and kinship.index.is_unique and set(kinship) == set(kinship.index):
        kinship = kinship[kinship.index]
    if by_id:
        rows = _rows_by_id(kinship.index, study.ids, rows)
    is_sparse = sparse.issparse(kinship)
    whole: Any = kinship.tocsr() if is_sparse else as_numpy(kinship, "kinship")
    if whole.dtype.kind not in "biuf" and not has_index(kinship):
        raise TypeError(f"kinship must hold numbers, not {whole.dtype}")
    matrix = whole[np.ix_(rows, rows)]
    matrix = matrix.toarray() if is_sparse else to_numpy(matrix)
    return _checked(matrix.astype(np.float64, copy=False), study.rows)


def _rows_by_id(listed: Any, ids: Any, rows: Codes) -> Codes:
    if listed.equals(ids):
        return rows
    if not listed.is_unique:
        raise ValueError("kinship repeats IDs. Pair it by position with .to_numpy()")
    found = listed.get_indexer(ids[rows])
    if (found < 0).any():
        lacking = ids[rows][found < 0].tolist()
        raise ValueError(
            f"kinship lacks {len(lacking):,} of the samples: {listing(lacking)}. Index it by the "
            "samples' IDs, or pair it by position with .to_numpy()"
        )
    return np.asarray(found)


def _checked(matrix: NDArray[np.float64], rows: Codes) -> Floats:
    finite = np.isfinite(matrix).all(axis=1)
    if not finite.all():
        raise ValueError(f"kinship has a missing or infinite value in row {rows[finite.argmin()]}")
    scale = matrix.diagonal().mean()
    if scale <= max(matrix.mean(), 0):
        raise ValueError(
            "kinship must be largest on its diagonal, where each sample meets itself. Is it a "
            "matrix of distances, or was the diagonal left out?"
        )
    scaled: Floats = np.divide(matrix, scale, out=matrix).astype(np.float32)
    if np.abs(scaled - scaled.T).max() > ASYMMETRY:
        raise ValueError("kinship must be symmetric, with both of its triangles filled in")
    return scaled


def spread_of(columns: Codes, count: int) -> Codes:
    """At most `count` of the columns, evenly spaced."""
    count = min(count, len(columns))
    return columns[np.arange(count) * len(columns) // max(count, 1)]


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

    found = common(spread_of(columns, count))
    if len(found) < 0.75 * count and count < len(columns):
        found = common(spread_of(columns, count**2 // max(len(found), 1)))
    return spread_of(found, count)


def standardised(features: Features, columns: Codes, size: int = CACHED_VALUES) -> Iterator[Floats]:
    """(samples, some columns) blocks, with variance 1 or 0. A missing value is the mean."""
    for span in spans(len(columns), size // features.n_samples):
        block = features.take(columns[span])
        values = block.toarray() if features.sparse else block
        values = values.astype(np.result_type(values, np.float32))
        missing = ~np.isfinite(values)
        np.copyto(values, 0, where=missing)
        values -= values.sum(axis=0) / np.maximum(len(values) - missing.sum(axis=0), 1).astype("f4")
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

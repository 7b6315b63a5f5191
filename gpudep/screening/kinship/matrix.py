"""The caller's kinship matrix, checked and matched to the samples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.conversion import as_numpy
from gpudep.inputs.wording import listing
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.screening.design.study import Study
from gpudep.screening.kinship.snps import Floats

ASYMMETRY = 1e-3  # of the diagonal: what rounding in a text file may leave


def given_matrix(kinship: Any, study: Study) -> Floats:
    """The caller's matrix, on the study's samples."""
    n = study.origin.features.n_samples
    rows = study.rows
    kinship = familiar(kinship, "kinship")
    by_id = has_index(kinship) and study.origin.ids is not None
    shape = np.shape(kinship)
    if len(shape) != 2 or shape[0] != shape[1] or (shape[0] != n and not by_id):
        raise ValueError(
            f'kinship must be "auto", None or a matrix of shape ({n}, {n}), but has shape {shape}'
        )
    reserve(16.0 * len(rows) ** 2, rows, "the kinship matrix", "Use leading components instead.")
    if has_index(kinship) and kinship.index.is_unique and set(kinship) == set(kinship.index):
        kinship = kinship[kinship.index]
    if by_id:
        rows = _rows_by_id(kinship.index, study.origin.ids, rows)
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

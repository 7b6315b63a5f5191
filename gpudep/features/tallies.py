"""Counts and sums of each feature's values, in one pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Block, Features
from gpudep.features.packed import Packed
from gpudep.primitives.levels import genotype_counts
from gpudep.runtime import threads
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.runs import owners


class Tally(NamedTuple):
    """One entry per feature, which is 0 for those that were not read."""

    present: NDArray[np.int64]  # samples with a value
    nonzero: NDArray[np.int64]
    total: NDArray[np.float64]
    beyond_alleles: NDArray[np.bool_]  # whether a value is below 0 or above 2


def tally(features: Features, columns: Codes) -> Tally:
    size = features.n_features
    result = Tally(
        np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size), np.zeros(size, bool)
    )

    def count(block: Codes) -> None:
        packed = features.packed(block)
        if packed is not None:
            part = _of_packed(packed, features.n_samples)
        elif features.sparse:
            part = _of_sparse(features.take(block))
        else:
            part = _of_dense(features.take(block))
        for whole, values in zip(result, part, strict=True):
            whole[block] = values

    if len(columns):
        threads.spread(count, _in_blocks(features, columns), "Filtering")
    return result


def log_depth(features: Features) -> NDArray[np.float64]:
    """The logarithm of 1 plus each sample's total count."""
    totals = np.zeros(features.n_samples)
    for columns in _in_blocks(features, np.arange(features.n_features)):
        block = features.block(columns[0], columns[-1] + 1)
        counts = block.data if features.sparse else block
        if features.discrete or (counts < 0).any():
            raise ValueError("depth is a sum of counts, but the features are negative or labels")
        if features.sparse:
            totals += np.bincount(block.indices, np.nan_to_num(counts), features.n_samples)
        else:
            totals += np.nansum(block, axis=1, dtype=np.float64)
    return np.log1p(totals)


def _in_blocks(features: Features, columns: Codes) -> list[Codes]:
    # Packed calls take a sixteenth of their unpacked size, so blocks may be a few caches large.
    spans = blocks(len(columns), columns, item_bytes=features.bytes_per_feature / 4, in_cache=True)
    return [columns[span] for span in spans]


def _of_packed(packed: Packed, n_samples: int) -> Tally:
    none, one, two, _ = genotype_counts(packed.codes, packed.selected(n_samples)).T
    return Tally(none + one + two, one + two, one + 2.0 * two, np.zeros(len(one), dtype=bool))


def _of_dense(block: Block) -> Tally:
    missing = np.isnan(block)
    n_missing = missing.sum(axis=0)
    return Tally(
        present=len(block) - n_missing,
        nonzero=np.count_nonzero(block, axis=0) - n_missing,
        total=block.sum(axis=0, dtype=np.float64, where=~missing),
        beyond_alleles=((block < 0) | (block > 2)).any(axis=0),
    )


def _of_sparse(block: Block) -> Tally:
    n_samples, width = block.shape
    stored = np.diff(block.indptr)
    column = owners(block.indptr)  # of each stored value
    missing = np.isnan(block.data)
    n_missing = np.bincount(column[missing], minlength=width)
    beyond = (block.data < 0) | (block.data > 2)
    return Tally(
        present=n_samples - n_missing,
        nonzero=stored - n_missing,
        total=np.bincount(column, np.where(missing, 0, block.data), width).astype(np.float64),
        beyond_alleles=np.bincount(column[beyond], minlength=width) > 0,
    )

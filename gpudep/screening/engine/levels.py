"""From a block of features, however it is stored, to their levels on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpudep.features.matrix import Block, Features
from gpudep.features.packed import Packed, as_packed
from gpudep.geometry.strata import shift_to_medians
from gpudep.primitives.levels import Levels, genotype_counts, genotype_rows
from gpudep.runtime.arrays import Array, namespace, to_numpy
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes, members_of
from gpudep.runtime.memory import card_bytes
from gpudep.runtime.runs import owners, run_starts
from gpudep.runtime.threads import spans
from gpudep.screening.engine.records import SampleCounts

# Values in one piece. The sizes are fixed, so that every split of the work rounds alike.
SORTED_VALUES = 1 << 19
PACKED_VALUES = 1 << 22
CARD_BYTES = 512 << 20  # a GPU takes that many for each such share of its memory
LEVEL_COUNTS = (1, 5)  # the most in each kind of regrouped piece, apart from the last


class Piece(NamedTuple):
    """Some of a block's features, sorted into levels."""

    positions: Codes  # in the block
    levels: Levels
    n: Codes  # samples with a value
    nonzero: Codes

    def counts(self) -> SampleCounts:
        return SampleCounts(self.n, self.n, self.nonzero, to_numpy(self.levels.listed()))


def sorted_features(
    features: Features, columns: Codes, strata: Codes | None, place: Place
) -> Iterator[Piece]:
    """The features in pieces, each numeric one shifted to the medians of the `strata`."""
    if not len(columns):
        return
    n = features.n_samples
    factor = min(card_bytes() // CARD_BYTES + 1, 128) if place.is_cuda else 1
    packed = features.packed(columns)
    if packed is None:
        block = features.take(columns)
        packed = None if features.sparse else as_packed(block)
    if packed is not None:
        for span in spans(len(columns), factor * PACKED_VALUES // n):
            yield _of_genotypes(packed, span, n, place)
    elif features.sparse:
        widths = _padded_widths(block, strata)
        for alike in members_of(widths):
            width = widths[alike[0]]
            for span in spans(len(alike), factor * SORTED_VALUES // width):
                yield _of_sparse(block[:, alike[span]], alike[span], width, strata, place)
    else:
        for span in spans(len(columns), factor * SORTED_VALUES // n):
            values = place.put(np.ascontiguousarray(block[:, span].T))
            yield _of_values(np.arange(span.start, span.stop), values, n, strata=strata)


def _padded_widths(block: Block, strata: Codes | None) -> Codes:
    """(F,): a power of 4 above a feature's stored values, or n unless its medians are surely 0.

    Features of one width are sorted as the rows of one matrix.
    """
    n, count = block.shape
    stored = np.diff(block.indptr)
    widths = 4 ** np.ceil(np.log2(np.maximum(stored + 1, 16)) / 2).astype(np.intp)
    crowded = 2 * stored >= n
    if strata is not None:
        sizes = np.bincount(strata)
        filled = sparse.csr_array(
            (np.ones(block.nnz), block.indices, block.indptr), (count, n)
        ) @ sparse.csr_array((np.ones(n), strata, np.arange(n + 1)))  # (F, S) stored values
        crowded[owners(filled.indptr)[2 * filled.data >= sizes[filled.indices]]] = True
    return np.asarray(np.where(crowded, n, np.minimum(widths, n // 2 + 1)))


def _of_sparse(
    block: Block, positions: Codes, width: int, strata: Codes | None, place: Place
) -> Piece:
    """Each feature's stored values are padded with zeros to the `width`."""
    xp = place.xp
    n = block.shape[0]
    if width == n:
        values = place.put(np.ascontiguousarray(block.toarray().T))
        return _of_values(positions, values, n, strata=strata)
    stored = xp.arange(width) < place.put(np.diff(block.indptr))[:, None]
    values = xp.zeros(stored.shape, dtype=xp.float64)
    rows = xp.zeros(stored.shape, dtype=xp.int32)
    values[stored] = place.put(block.data)
    rows[stored] = place.put(block.indices)
    return _of_values(positions, values, n, rows=rows)


def _of_values(
    positions: Codes, values: Array, n: int, rows: Array | None = None, strata: Codes | None = None
) -> Piece:
    xp = namespace(values)
    values = xp.astype(values, xp.float64, copy=False)
    missing = xp.count_nonzero(~xp.isfinite(values), axis=1)
    nonzero = xp.count_nonzero(values, axis=1) - missing
    levels = levels_of(values, n, rows=rows, strata=strata)
    return Piece(positions, levels, n - to_numpy(missing), to_numpy(nonzero))


def levels_of(
    values: Array, n: int, *, rows: Array | None = None, strata: Codes | None = None
) -> Levels:
    """Of (F, n) float64 values or, with their `rows`, of fewer values whose median is 0."""
    xp = namespace(values)
    width = values.shape[1]
    if strata is not None:
        values = shift_to_medians(xp.where(xp.isfinite(values), values, xp.nan).T, strata).T
    finite = xp.isfinite(values)
    present = xp.count_nonzero(finite, axis=1)
    values = xp.where(finite, values, xp.inf)  # sorts last, and faster than NaN
    values[present == 0] = 0  # every feature has a baseline
    present = xp.where(present == 0, width, present)
    order = xp.argsort(values, axis=1, stable=False)
    ordered = xp.take_along_axis(values, order, axis=1)
    if rows is None:
        ordered -= xp.take_along_axis(ordered, (present[:, None] - 1) // 2, axis=1)
        rows = xp.astype(order, xp.int32)
    else:
        rows = xp.take_along_axis(rows, order, axis=1)

    absent = xp.arange(width) >= present[:, None]
    is_first = ~absent  # of its level
    is_first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    level_values = ordered[is_first]
    firsts = xp.nonzero(is_first[~absent])[0]
    counts = xp.diff(xp.concat([firsts, xp.sum(present, keepdims=True)]))
    is_baseline = level_values == 0
    counts[is_baseline] += n - width
    return Levels(
        values=level_values,
        counts=counts,
        starts=run_starts(xp.count_nonzero(is_first, axis=1)),
        rows=rows[~absent & (ordered != 0)],
        row_starts=run_starts(xp.where(is_baseline, 0, counts)),
        missing=rows[absent],
        missing_starts=run_starts(width - present),
    )


def _of_genotypes(packed: Packed, span: slice, n: int, place: Place) -> Piece:
    """Hard calls need no sorting, only counting."""
    xp = place.xp
    placed_rows = place.put(packed.selected(n))
    codes = place.put(packed.codes[span])
    counts = genotype_counts(codes, placed_rows)  # (F, 4): 0, 1 and 2 copies, and missing
    is_call = xp.arange(4) < 3
    present = n - counts[:, 3]
    below_median = xp.cumulative_sum(counts[:, :3], axis=1) < (present[:, None] + 1) // 2
    median = xp.count_nonzero(below_median, axis=1)
    values = xp.astype(xp.arange(4) - median[:, None], xp.float64)
    listed = xp.where(is_call & (values != 0), counts, 0)
    is_level = (listed > 0) | (values == 0)
    levels = Levels(
        values=values[is_level],
        counts=counts[is_level],
        starts=run_starts(xp.count_nonzero(is_level, axis=1)),
        rows=genotype_rows(codes, placed_rows, listed),
        row_starts=run_starts(listed[is_level]),
        missing=genotype_rows(codes, placed_rows, xp.where(is_call, 0, counts)),
        missing_starts=run_starts(counts[:, 3]),
    )
    positions = np.arange(span.start, span.stop)
    return Piece(positions, levels, to_numpy(present), to_numpy(present - counts[:, 0]))


def regrouped(pieces: list[Piece]) -> list[Piece]:
    """The same features in a few pieces, each with about one number of levels.

    A piece costs a pass over y, and its features cost as much as the one with the most levels.
    """
    levels = Levels.joined([piece.levels for piece in pieces])
    positions = np.concatenate([piece.positions for piece in pieces])
    n = np.concatenate([piece.n for piece in pieces])
    nonzero = np.concatenate([piece.nonzero for piece in pieces])
    kinds = np.searchsorted(LEVEL_COUNTS, np.diff(to_numpy(levels.starts)))
    return [
        Piece(positions[alike], levels.take(alike), n[alike], nonzero[alike])
        for alike in members_of(kinds)
    ]

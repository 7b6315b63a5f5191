"""From a block of features, however it is stored, to their levels on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpudep.features.matrix import Block, Features
from gpudep.features.packed import Packed, as_packed
from gpudep.geometry import bandwidth
from gpudep.geometry.strata import shift_to_medians
from gpudep.primitives.level_correlations import DISTANCE, Compared
from gpudep.primitives.levels import Levels, genotype_counts, genotype_rows, median_distances
from gpudep.runtime.arrays import Array, beside, namespace, sum_by_bin, to_numpy
from gpudep.runtime.devices import Place
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import card_bytes
from gpudep.runtime.runs import owners, run_starts, runs_at
from gpudep.runtime.threads import spans

# Values that are sorted at once. The sizes are fixed, so that every split of the work rounds alike.
SORTED_VALUES = 1 << 19
PACKED_VALUES = 1 << 22
CARD_BYTES = 512 << 20  # a GPU takes that many for each such share of its memory
LEVEL_COUNTS = (1, 5)  # the most in each kind of piece, apart from the last
LABEL_BANDWIDTH = 0.01  # at which the Gaussian kernel of whole numbers is that of labels


class Sorted(NamedTuple):
    """Some of a block's features."""

    positions: Codes  # in the block
    levels: Levels
    n: Codes  # samples with a value
    nonzero: Codes


def sorted_features(
    features: Features, columns: Codes, strata: Codes | None, place: Place
) -> Iterator[Sorted]:
    """The features in pieces, each numeric one shifted to the medians of the `strata`."""
    if not len(columns):
        return
    n = features.n_samples
    factor = min(card_bytes() // CARD_BYTES + 1, 128) if place.is_cuda else 1
    probe = features.packed([])
    if probe is not None and (probe.rows is None or len(np.unique(probe.rows)) == n):
        packed = features.packed(columns)
    else:
        unbroken = columns[-1] - columns[0] < len(columns)
        block = features.block(columns[0], columns[-1] + 1) if unbroken else features.take(columns)
        packed = None if features.sparse else as_packed(block)
    if packed is not None:
        for span in spans(len(columns), factor * PACKED_VALUES // n):
            yield _of_genotypes(packed, span, n, place)
        return

    widths = _padded_widths(block, strata) if features.sparse else np.full(len(columns), n)
    for width in np.unique(widths):
        alike = np.flatnonzero(widths == width)
        for span in spans(len(alike), factor * SORTED_VALUES // width):
            positions = alike[span]
            if width < n:
                values, rows = _padded(block, positions, width, place)
            else:
                some = block[:, positions].toarray() if features.sparse else block[:, span]
                values = place.put(np.ascontiguousarray(some.T))
                rows = None
            values = place.xp.astype(values, place.xp.float64)
            missing = place.xp.count_nonzero(~place.xp.isfinite(values), axis=1)
            nonzero = place.xp.count_nonzero(values, axis=1) - missing
            levels = levels_of(values, n, rows=rows, strata=strata if rows is None else None)
            yield Sorted(positions, levels, n - to_numpy(missing), to_numpy(nonzero))


def _padded_widths(block: Block, strata: Codes | None) -> Codes:
    """A power of 4 above each feature's stored values, or n unless its medians are surely 0."""
    n, count = block.shape
    stored = np.diff(block.indptr)
    widths = 4 ** np.ceil(np.log2(np.maximum(stored + 1, 16)) / 2).astype(np.intp)
    crowded = 2 * stored >= n
    if strata is not None:
        sizes = np.bincount(strata)
        cells = np.repeat(np.arange(count) * len(sizes), stored) + strata[block.indices]
        if count * len(sizes) <= 4 * len(cells):
            filled = np.bincount(cells)
            cells = np.arange(len(filled))
        else:  # most cells are empty
            cells, filled = np.unique(cells, return_counts=True)
        feature, stratum = np.divmod(cells, len(sizes))
        crowded[feature[2 * filled >= sizes[stratum]]] = True
    return np.asarray(np.where(crowded, n, np.minimum(widths, n // 2 + 1)))


def _padded(block: Block, positions: Codes, width: int, place: Place) -> tuple[Array, Array]:
    """(F, width) values and their rows: a sparse feature's stored values, and then zeros."""
    xp = place.xp
    some = block[:, positions]
    stored = xp.arange(width) < place.put(np.diff(some.indptr))[:, None]
    values = xp.zeros(stored.shape, dtype=xp.float64)
    rows = xp.zeros(stored.shape, dtype=xp.int32)
    values[stored] = place.put(some.data)
    rows[stored] = place.put(some.indices)
    return values, rows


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
    is_first = ~absent
    is_first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    level_values = ordered[is_first]
    starts = run_starts(xp.count_nonzero(is_first, axis=1))
    places = xp.nonzero(is_first[~absent])[0]
    counts = xp.diff(xp.concat([places, xp.sum(present, keepdims=True)]))
    baseline = level_values == 0
    counts[baseline] += n - width
    row_starts = run_starts(xp.where(baseline, 0, counts))
    listed = rows[~absent & (ordered != 0)]
    return Levels(
        level_values, counts, starts, listed, row_starts, rows[absent], run_starts(width - present)
    )


def _of_genotypes(packed: Packed, span: slice, n: int, place: Place) -> Sorted:
    xp = place.xp
    rows = np.full(4 * packed.codes.shape[1], -1, dtype=np.int32)
    rows[slice(n) if packed.rows is None else packed.rows] = np.arange(n)
    codes = place.put(packed.codes[span])
    placed_rows = place.put(rows)
    tallies = genotype_counts(codes, placed_rows)  # (F, 4): 0, 1 and 2 copies, and missing
    counts = tallies[:, :3]
    present = n - tallies[:, 3]
    median = xp.count_nonzero(
        xp.cumulative_sum(counts, axis=1) < (present[:, None] + 1) // 2, axis=1
    )
    values = xp.astype(xp.arange(4) - median[:, None], xp.float64)
    called = xp.arange(4) < 3
    listed = xp.where(called & (values != 0), tallies, 0)
    is_level = (listed > 0) | (values == 0)
    levels = Levels(
        values[is_level],
        tallies[is_level],
        run_starts(xp.count_nonzero(is_level, axis=1)),
        genotype_rows(codes, placed_rows, listed),
        run_starts(listed[is_level]),
        genotype_rows(codes, placed_rows, xp.where(called, 0, tallies)),
        run_starts(tallies[:, 3]),
    )
    positions = np.arange(span.start, span.stop)
    return Sorted(positions, levels, to_numpy(present), to_numpy(present - counts[:, 0]))


def features_at(x: Compared, chosen: Codes) -> Compared:
    """Some features, in ascending order."""
    if len(chosen) == x.bandwidths.shape[0]:
        return x
    old = x.levels
    features = beside(chosen, x.values)
    level, starts = runs_at(old.starts, features)
    listed, row_starts = runs_at(old.row_starts, level)
    missing, missing_starts = runs_at(old.missing_starts, features)
    levels = Levels(
        old.values[level],
        old.counts[level],
        starts,
        old.rows[listed],
        row_starts,
        old.missing[missing],
        missing_starts,
    )
    return Compared(x.values[level], levels, x.bandwidths[features])


def regrouped(pieces: list[Sorted]) -> list[Sorted]:
    """The same features in a few pieces, each with about one number of levels.

    A piece costs a pass over y, and its features cost as much as the one with the most levels.
    """
    xp = namespace(pieces[0].levels.values)
    fields = {}
    for name in Levels._fields:
        parts = [getattr(piece.levels, name) for piece in pieces]
        if name.endswith("starts"):
            fields[name] = run_starts(xp.concat([xp.diff(part) for part in parts]))
        else:
            fields[name] = xp.concat(parts)
    levels = Levels(**fields)
    whole = Compared(levels.values, levels, levels.starts[1:])
    positions = np.concatenate([piece.positions for piece in pieces])
    n = np.concatenate([piece.n for piece in pieces])
    nonzero = np.concatenate([piece.nonzero for piece in pieces])
    kinds = np.searchsorted(LEVEL_COUNTS, np.diff(to_numpy(levels.starts)))
    alike = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    return [Sorted(positions[f], features_at(whole, f).levels, n[f], nonzero[f]) for f in alike]


def inlying_values(x: Levels) -> Array:
    """(L,) values, with a lone sample at either end moved in to the next. Dcor is the same."""
    values = x.values.copy()
    for end, inward in ((x.starts[:-1], 1), (x.starts[1:] - 1, -1)):
        lone = end[(x.counts[end] == 1) & (x.values[end] != 0)]
        values[lone] = x.values[lone + inward]
    return values


def compared(x: Levels, n: int, *, kernel: bool, labels: bool, clip: bool = True) -> Compared:
    """With values of order 1, and with the median bandwidths if there is a `kernel`."""
    xp = namespace(x.values)
    feature = owners(x.starts)
    ones = xp.ones(x.starts.shape[0] - 1, dtype=xp.float64)
    if labels:
        ranks = xp.arange(feature.shape[0]) - xp.nonzero(x.values == 0)[0][feature]
        return Compared(xp.astype(ranks, xp.float64), x, LABEL_BANDWIDTH * ones)
    inliers = inlying_values(x)
    values = (inliers if clip and not kernel else x.values) / value_units(x, inliers)[feature]
    return Compared(values, x, _bandwidths(x, values, n) if kernel else DISTANCE * ones)


def value_units(x: Levels, inliers: Array) -> Array:
    """(F,): a power of two near each feature's range, which divides without rounding."""
    xp = namespace(inliers)
    first, last = x.starts[:-1], x.starts[1:] - 1
    inner = inliers[last] - inliers[first]
    extent = xp.where(inner > 0, inner, x.values[last] - x.values[first])
    exponents = xp.frexp(xp.where(extent > 0, extent, 1.0))[1]
    return xp.ldexp(xp.ones_like(extent), exponents - 1)  # a GPU's `**` is not exact


def _bandwidths(x: Levels, values: Array, n: int) -> Array:
    """As `geometry.bandwidth.median_distance` gives them, sampled pairs included."""
    xp = namespace(values)
    present = n - xp.diff(x.missing_starts)
    medians = median_distances(values, x.starts, x.counts, x.counts, present)
    if n <= bandwidth.ALL_PAIRS_UP_TO:
        return xp.where(medians > 0, medians, 1.0)

    # Each listed sample's place among those that its feature has.
    level = owners(x.row_starts)
    feature = owners(x.starts)[level]
    missing = xp.sort(owners(x.missing_starts) * n + x.missing)
    earlier = xp.searchsorted(missing, feature * n + x.rows) - x.missing_starts[feature]
    place = x.rows - earlier
    sizes, size_of = np.unique(to_numpy(present), return_inverse=True)
    sides = np.zeros((len(sizes), n), dtype=np.uint8)
    for row in np.flatnonzero(sizes > bandwidth.ALL_PAIRS_UP_TO):
        sides[row, bandwidth.sampled_points(sizes[row]).reshape(2, -1)] = [[1], [2]]
    side = beside(sides, values)[beside(size_of, values)[feature], place]

    def by_level(marked: Array, total: int) -> Array:
        weights = xp.astype(marked, xp.float64)
        counts = sum_by_bin(level, weights, values.shape[0])
        counts[x.values == 0] = total - sum_by_bin(feature, weights, present.shape[0])
        return xp.astype(counts, xp.int64)

    left = by_level(side == 1, bandwidth.SAMPLED_POINTS)
    right = by_level(side == 2, bandwidth.SAMPLED_POINTS)
    sampled = median_distances(values, x.starts, left, right, xp.zeros_like(present))
    first = by_level(place == 0, 1)
    from_first = median_distances(values, x.starts, first, x.counts, x.counts[first > 0])
    large = present > bandwidth.ALL_PAIRS_UP_TO
    medians = xp.where(large, xp.where(sampled > 0, sampled, from_first), medians)
    return xp.where(medians > 0, medians, 1.0)

"""Distance covariances of many features with one y, under shared permutations.

U-centring removes any term that depends on one sample alone. So |x_i - x_j| can give way to
-2 min(w_i, w_j), where w is the distance from the feature's median, for two samples on the same
side of it, and to 0 for all other pairs. Samples at the median, such as a gene's zeros, drop out.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, submatrix
from gpudep.runtime.threads import spans

RAMP_STEPS = 256  # the positions from one knot to the next


class Chains(NamedTuple):
    """Features as two arms each, above and below the median, from their far ends inward.

    An arm is a run of levels, and a level is a run of samples that have one value.
    """

    rows: Array  # int32: the samples of every level
    levels: Array  # int64: where each level starts in `rows`, and where the last ends
    heights: Array  # float64: each level's w
    arms: Array  # (2 features + 1,) int64: each arm's first level
    absent: Array  # int32: the samples that features lack, ascending within each
    absences: Array  # (features + 1,) int64: where each feature starts in `absent`

    def of_features(self, part: slice) -> "Chains":
        arms = self.arms[2 * part.start : 2 * part.stop + 1]
        return self._replace(arms=arms, absences=self.absences[part.start : part.stop + 1])


class Phenotype(NamedTuple):
    """y as k distinct values. With neither `line` nor `matrix`, they are labels."""

    codes: Array  # (n,) int32
    line: Array  # (k,) float64 ascending, or empty
    matrix: Array  # (k, k) float64 distances, or empty
    points: Array  # (k, 8 r) whose squared distances are `matrix`, or empty. They only save time


class Ramps(NamedTuple):
    """A numeric y as positions among a few knots. Ramp c rises from 0 at knot c to 1 at c + 1."""

    positions: Array  # (n,) int32, with knot c at c * RAMP_STEPS
    widths: Array  # (ramps,) float64: from each knot to the next


class Factors(NamedTuple):
    """For each feature, a matrix with a column per level, and a vector with an entry per axis."""

    values: Array  # float64: the matrices, row after row
    starts: Array  # (features + 1,) int64
    pulls: Array  # (features, axes) float64


def _distances(y: Phenotype, codes: Array) -> Array:
    if y.matrix.shape[0]:
        return submatrix(y.matrix, codes, codes)
    xp = namespace(codes)
    if y.line.shape[0]:
        values = lookup(y.line, codes)
        return xp.abs(values[:, :, None] - values[:, None, :])
    return xp.astype(codes[:, :, None] != codes[:, None, :], xp.float64)


def _absent(x: Chains, feature: int) -> Array:
    return x.absent[int(x.absences[feature]) : int(x.absences[feature + 1])]


def _partners(index: Array, x: Chains, feature: int, levels: Array) -> Array:
    """(B, samples): those whose y the samples of these levels take."""
    xp, absent = namespace(index), _absent(x, feature)
    partners = xp.take(index, x.rows[int(levels[0]) : int(levels[-1])], axis=1)
    while bool(xp.any(lacking := xp.any(partners[..., None] == absent, axis=-1))):
        partners = xp.where(lacking, xp.take_along_axis(index, partners, axis=1), partners)
    return partners


def _by_sample(by_level: Array, levels: Array) -> Array:
    """Each level's entry on the last axis, once for each of its samples."""
    xp = namespace(levels)  # CuPy 14.0 cannot `repeat` by an array of counts
    items = xp.arange(int(levels[0]), int(levels[-1]), device=device_of(levels))
    return xp.take(by_level, xp.searchsorted(levels, items, side="right") - 1, axis=-1)


def _arms(index: Array, x: Chains, feature: int) -> Iterator[tuple[slice, Array, Array]]:
    """For each arm and a few resamples at a time: those, min(w_i, w_j), and the partners."""
    xp = namespace(index)
    for arm in (2 * feature, 2 * feature + 1):
        first, last = int(x.arms[arm]), int(x.arms[arm + 1])
        if first == last:
            continue
        levels = x.levels[first : last + 1]
        w = _by_sample(x.heights[first:last], levels)
        for part in spans(index.shape[0], (1 << 22) // w.shape[0] ** 2):
            yield part, xp.minimum(w[:, None], w), _partners(index[part, :], x, feature, levels)


@primitive
def chain_sums(index: Array, x: Chains, y: Phenotype, effects: Array, chosen: Array) -> Array:
    """(chosen, B) sums over each arm's pairs i < j of min(w_i, w_j) (e_i + e_j - b_ij).

    b is y's distance and e is `effects[feature, code]`; one row of `effects` serves all features.
    Sample i takes the y of sample `index[b, i]`. If the feature lacks that one, `index[b]` is
    followed on to the next that it has, which permutes the feature's own samples uniformly.
    """
    xp, device = namespace(index), device_of(index)
    sums = xp.zeros((chosen.shape[0], index.shape[0]), dtype=xp.float64, device=device)
    for slot in range(chosen.shape[0]):
        feature = int(chosen[slot])
        for part, weights, partners in _arms(index, x, feature):
            codes = lookup(y.codes, partners)
            e = lookup(effects[feature % effects.shape[0], :], codes)
            terms = e[:, :, None] + e[:, None, :] - _distances(y, codes)
            sums[slot, part] += xp.sum(terms * xp.triu(weights, k=1), axis=(1, 2))
    return sums


@primitive
def ramp_sums(index: Array, x: Chains, y: Ramps, chosen: Array) -> Array:
    """`chain_sums` for the mean b if y were rounded at random to a knot, less Σ w_i b_ii / 2.

    That is at most the chain sum for y itself: it lacks only what varies between two knots.
    """
    xp, device = namespace(index), device_of(index)
    sums = xp.zeros((chosen.shape[0], index.shape[0]), dtype=xp.float64, device=device)
    knots = xp.arange(y.widths.shape[0], dtype=xp.float64, device=device)
    ramps = xp.clip(xp.astype(y.positions, xp.float64)[:, None] / RAMP_STEPS - knots, 0.0, 1.0)
    b = (ramps * y.widths) @ (1 - ramps).T
    b, samples = b + b.T, xp.arange(b.shape[0], dtype=xp.int32, device=device)
    for slot in range(chosen.shape[0]):
        absent = _absent(x, int(chosen[slot]))
        present = xp.astype(xp.all(samples[:, None] != absent, axis=1), xp.float64)
        rows, n = b @ present, b.shape[0] - absent.shape[0]
        e = (rows - rows @ present / max(2 * n - 2, 1)) / max(n - 2, 1)
        for part, weights, partners in _arms(index, x, int(chosen[slot])):
            own, between = lookup(e, partners), submatrix(b, partners, partners)
            terms = (own[:, :, None] + own[:, None, :]) * xp.triu(weights, k=1)
            sums[slot, part] += xp.sum(terms - between * weights / 2, axis=(1, 2))
    return sums


@primitive
def factor_sums(
    index: Array, x: Chains, factors: Factors, codes: Array, axes: Array, chosen: Array
) -> Array:
    """(chosen, B): the squares of U = F G but for its last row, plus that row times `pulls`.

    A sample's column of F is its level's, and its row of G is `axes[codes[partner]]`, with the
    partners of `chain_sums`. The number of axes is a multiple of 8.
    """
    xp, device = namespace(index), device_of(index)
    sums = xp.zeros((chosen.shape[0], index.shape[0]), dtype=xp.float64, device=device)
    for slot in range(chosen.shape[0]):
        feature = int(chosen[slot])
        levels = x.levels[int(x.arms[2 * feature]) : int(x.arms[2 * feature + 2]) + 1]
        own = factors.values[int(factors.starts[feature]) : int(factors.starts[feature + 1])]
        if not own.shape[0]:
            continue
        own = _by_sample(xp.reshape(own, (-1, levels.shape[0] - 1)), levels)
        for part in spans(index.shape[0], (1 << 22) // (own.shape[1] * axes.shape[1])):
            taken = lookup(codes, _partners(index[part, :], x, feature, levels))
            rows = xp.take(axes, xp.reshape(taken, (-1,)), axis=0)
            u = own @ xp.reshape(rows, (*taken.shape, axes.shape[1]))
            squares = xp.sum(u[:, :-1, :] ** 2, axis=(1, 2))
            sums[slot, part] = squares + u[:, -1, :] @ factors.pulls[feature, :]
    return sums

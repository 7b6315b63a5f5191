"""Distance covariances of many features with one y, under shared permutations.

U-centring removes any term that depends on one sample alone. So |x_i - x_j| can give way to
-2 min(w_i, w_j), where w is the distance from the feature's median, for two samples on the same
side of it, and to 0 for all other pairs. Samples at the median, such as a gene's zeros, drop out.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.runtime.arrays import Array, device_of, lookup, namespace, submatrix
from gpudep.runtime.threads import spans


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


class Phenotype(NamedTuple):
    """y as k distinct values. With neither `line` nor `matrix`, they are labels."""

    codes: Array  # (n,) int32
    line: Array  # (k,) float64 ascending, or empty
    matrix: Array  # (k, k) float64 distances, or empty


def _distances(y: Phenotype, codes: Array) -> Array:
    if y.matrix.shape[0]:
        return submatrix(y.matrix, codes, codes)
    xp = namespace(codes)
    if y.line.shape[0]:
        values = lookup(y.line, codes)
        return xp.abs(values[:, :, None] - values[:, None, :])
    return xp.astype(codes[:, :, None] != codes[:, None, :], xp.float64)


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
        absent = x.absent[int(x.absences[feature]) : int(x.absences[feature + 1])]
        own = effects[feature % effects.shape[0], :]
        for arm in (2 * feature, 2 * feature + 1):
            first, last = int(x.arms[arm]), int(x.arms[arm + 1])
            if first == last:
                continue
            levels = x.levels[first : last + 1]
            rows = x.rows[int(levels[0]) : int(levels[-1])]
            w = xp.repeat(x.heights[first:last], levels[1:] - levels[:-1])
            weights = xp.triu(xp.minimum(w[:, None], w), k=1)
            for part in spans(index.shape[0], (1 << 22) // rows.shape[0] ** 2):
                partners = xp.take(index[part, :], rows, axis=1)
                while bool(xp.any(lacking := xp.any(partners[..., None] == absent, axis=-1))):
                    onward = xp.take_along_axis(index[part, :], partners, axis=1)
                    partners = xp.where(lacking, onward, partners)
                codes = lookup(y.codes, partners)
                e = lookup(own, codes)
                terms = e[:, :, None] + e[:, None, :] - _distances(y, codes)
                sums[slot, part] += xp.sum(terms * weights, axis=(1, 2))
    return sums

"""Coordinates whose squared distances are a variable's dissimilarities.

A centred dissimilarity matrix is -ΦΦᵀ, up to a factor, so Dcov is ‖ΦᵀΨ‖² less its diagonal. Labels
are one-hot. Anything else gets the leading coordinates of classical scaling, from landmarks where
there are many distinct values (Nyström's method; de Silva and Tenenbaum, 2004).
"""

import numpy as np

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.primitives.shuffle import fixed_order, mix
from gpudep.runtime.arrays import Array, beside, contiguous, joined, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import first_members, indicators

MOST_COORDINATES = 64
KEPT_SHARE = 0.9999
LANDMARKS = 256
OUTLYING = 32  # of the landmarks. A sample beyond all of them would look like the nearest one
MOST_LABELS = 256  # that get a coordinate each. More share them, with random signs
SAMPLED_ROWS = 8192  # that decide the principal axes
FAR = 10  # times the median distance, from a sample to its nearest neighbour
NEGLIGIBLE = 1e-10  # an eigenvalue, as a share of the largest


def embed(
    variable: Dissimilarity,
    most: int = MOST_COORDINATES,
    kept_share: float = KEPT_SHARE,
    count: int = LANDMARKS,
    seed: int = 0,
) -> Array:
    """(n, rank): at most `most` coordinates, as in `principal_axes`. Labels are not truncated.

    `count` is the number of landmarks, and `seed` chooses them.
    """
    xp = namespace(variable.points)
    if variable.metric == "discrete":
        return one_hot(xp.astype(variable.points[:, 0], xp.int64))
    stand_ins, landmarks = _without_far_samples(variable, _landmarks(variable, count, seed))
    among = variable.between(landmarks, landmarks)
    means = xp.mean(among, axis=0)
    double_centred = means[:, None] + means - xp.mean(means) - among
    sizes, axes = xp.linalg.eigh(double_centred)
    # A metric that is not of negative type has negative eigenvalues, and no coordinates for them.
    kept = sizes > NEGLIGIBLE * xp.max(xp.abs(sizes))
    projection = xp.take(axes, xp.nonzero(kept)[0], axis=1) / xp.sqrt(2 * sizes[kept])
    projection = projection - xp.mean(projection, axis=0)

    def coordinates(chosen: Array, onto: Array) -> Array:
        return (means - variable.between(chosen, landmarks)) @ onto

    # The landmarks' principal axes are not the sample's, so the projection is turned onto those.
    some = stand_ins[beside(fixed_order(variable.n, seed)[:SAMPLED_ROWS], stand_ins)]
    sampled = coordinates(some, projection)
    projection = projection @ principal_axes(sampled - xp.mean(sampled, axis=0), most, kept_share)
    bands = blocks(variable.n, stand_ins, item_bytes=32 * count)
    return joined([coordinates(stand_ins[band], projection) for band in bands])


def one_hot(codes: Array) -> Array:
    """(n, labels) indicators of codes from 0. Two labels need only one."""
    xp = namespace(codes)
    count = int(xp.max(codes)) + 1
    if count <= MOST_LABELS:
        columns = indicators(codes, count)
        return contiguous(columns[:, 1:]) if count == 2 else columns
    signs = 1.0 - 2.0 * (mix(codes) & 1)
    return signs[:, None] * (codes[:, None] % MOST_LABELS == xp.arange(MOST_LABELS))


def principal_axes(centred: Array, most: int, kept_share: float) -> Array:
    """(columns, rank): the fewest axes that hold `kept_share` of the kernel's squared norm.

    That share bounds what is lost of the statistic's variance under the null.
    """
    xp = namespace(centred)
    if centred.shape[1] == 0:
        return xp.zeros((0, 1), dtype=xp.float64)
    sizes, axes = xp.linalg.eigh(centred.T @ centred)
    held = np.cumsum(to_numpy(sizes)[::-1] ** 2)
    rank = min(most, 1 + int(np.count_nonzero(held < kept_share * held[-1])))
    return xp.flip(axes, axis=1)[:, :rank]


def _landmarks(variable: Dissimilarity, count: int, seed: int) -> Array:
    """One sample of each distinct value if they are few, or else scattered and outlying ones."""
    xp = namespace(variable.points)
    first = first_members(to_numpy(variable.distinct.codes))
    candidates = beside(first[fixed_order(len(first), seed)], variable.points)
    if len(first) <= count:
        return candidates
    outlying = count * OUTLYING // LANDMARKS
    scattered = candidates[: count - outlying]
    others = candidates[count - outlying :]
    bands = blocks(others.shape[0], others, item_bytes=32 * count)
    remoteness = joined([xp.min(variable.between(others[b], scattered), axis=1) for b in bands])
    return xp.concat([scattered, others[xp.argsort(remoteness)[-outlying:]]])


def _without_far_samples(variable: Dissimilarity, landmarks: Array) -> tuple[Array, Array]:
    """The sample that stands in for each one, and the landmarks that remain.

    Unbiased Dcor is blind to how far out a lone sample lies, but that would take up the leading
    coordinates. Its nearest landmark stands in for it.
    """
    stand_ins = np.arange(variable.n)
    chosen = to_numpy(landmarks)
    among = to_numpy(variable.between(landmarks, landmarks))
    among = np.where(np.eye(len(chosen), dtype=bool), np.inf, among)
    distinct = variable.distinct
    lone = to_numpy(distinct.counts[distinct.codes[landmarks]]) == 1
    # Unbiased distances between units can be negative.
    far = lone & (among.min(axis=1) > FAR * np.median(np.abs(among)))
    remaining = chosen[~far]
    stand_ins[chosen[far]] = remaining[among[np.ix_(far, ~far)].argmin(axis=1)]
    return beside(stand_ins, landmarks), beside(remaining, landmarks)

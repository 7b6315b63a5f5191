"""What is left of two variables once covariates are allowed for, in a single test.

1. Subtract its fitted mean from each numeric column.
2. Embed each variable.
3. Regress both embeddings on one basis.

A misfit moves the test only as far as x and y share it. So the basis takes every term that either
needs (double selection; Belloni, Chernozhukov and Hansen, 2014).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpudep.geometry.bandwidth import median_distance
from gpudep.geometry.covariates.basis import INDEX_DEGREE, MEAN_PENALTY, NOTHING_LEFT, Basis
from gpudep.geometry.covariates.candidates import legendre, quantiles
from gpudep.geometry.covariates.fitted_strata import split_gains
from gpudep.geometry.covariates.regression import Matrix, Regression, refuse_determined
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.embedding import MOST_LABELS, embed, one_hot, principal_axes
from gpudep.geometry.measure import Measure
from gpudep.geometry.strata import METRICS_OF_DIFFERENCES, is_quantity
from gpudep.primitives.distances import NORMS
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, contiguous, namespace, to_numpy
from gpudep.runtime.groups import Codes, centred_within, first_members

# Of each embedding. See `principal_axes`.
MOST_COORDINATES = 32
KEPT_SHARE = 0.998
LANDMARKS_PER_COLUMN = 32
BANDWIDTH_SAMPLES = 256  # whose median distance is that of the residuals
# The last regression takes doubtful terms too. Below 4 it takes so many by chance that small
# samples lose the level.
EMBEDDING_PENALTY = 4.0
CHOICE_DEGREES = 0.5  # of freedom, that a term costs for being chosen. It sets the level at n = 200
NARROWER = 0.7  # a mean is subtracted only if it leaves this share of the interquartile range


@dataclass(frozen=True)
class Residuals:
    """Two embeddings after the regression."""

    x: Array  # (n, q)
    y: Array  # (n, r)
    fitted: Array  # (n, q + r), each variable on the scale of its residuals
    kept: Array  # (n,) the share of each sample's variance that its residual keeps
    terms: int


def conditioned(
    variables: list[Dissimilarity], measures: tuple[Measure, ...], z: Array, strata: Codes
) -> Residuals:
    """The three steps, for (n, p) covariates."""
    xp = namespace(z)
    basis = Basis(contiguous(z.T), strata)
    centred_z = centred_within(contiguous(z.T), strata)
    variables = _less_means(variables, measures, basis, centred_z)
    embeddings = [_centred(coordinates(d, d.distinct.checksum()), strata) for d in variables]
    _offer_jumps_and_bends(embeddings, basis, centred_z)
    fits = basis.fit(embeddings, EMBEDDING_PENALTY, indices=2)

    residuals = []
    scaled_fits = []
    for name, values, fitted in zip("xy", embeddings, fits, strict=True):
        left = (values - fitted).T
        refuse_determined(left, values.T, name)
        residuals.append(left)
        scaled_fits.append(fitted / (float(xp.linalg.vector_norm(left)) or 1))
    kept = _kept_variance(basis.regression)
    kept *= 1 - CHOICE_DEGREES * (len(basis.chosen) - z.shape[1]) / float(xp.sum(kept))
    x, y = residuals
    return Residuals(x, y, xp.concat(scaled_fits).T, kept, len(basis.chosen))


def _kept_variance(regression: Regression) -> Array:
    """(n,) the share of each sample's variance that its residual keeps."""
    return namespace(regression.basis).maximum(1 - regression.leverages(), 1e-6)


def coordinates(variable: Dissimilarity, seed: int = 0) -> Array:
    """(n, q), whose squared distances are about the dissimilarities, up to row effects."""
    if variable.metric != "discrete":
        landmarks = LANDMARKS_PER_COLUMN * min(variable.points.shape[1], 4)
        return embed(variable, MOST_COORDINATES, KEPT_SHARE, landmarks, seed)
    xp = namespace(variable.points)
    labels = variable.distinct
    if labels.values.n <= MOST_LABELS:
        points = one_hot(xp.astype(variable.points[:, 0], xp.int64))
    else:
        # Labels share coordinates. Their order of appearance, which is much the same in x and y,
        # must not say which. A label of one sample is like no other, and needs none.
        shuffled = beside(fixed_order(labels.values.n, seed), labels.codes)
        recurs = xp.astype(xp.take(labels.counts, labels.codes) > 1, xp.float64)
        points = one_hot(xp.take(shuffled, labels.codes)) * recurs[:, None]
    # Indicators are 1 apart if there is one, and 2 if there are several.
    gap = float(variable.through_kernel(np.float64(1)))
    return points * math.sqrt(gap / min(points.shape[1], 2))


def _centred(points: Array, strata: Codes) -> Array:
    """(k, n) from (n, k). What is constant within the strata becomes exactly 0."""
    first = first_members(strata)[strata] if strata.any() else strata[:1]
    moved = points - namespace(points).take(points, beside(first, points), axis=0)
    return centred_within(contiguous(moved.T), strata)


def _less_means(
    variables: list[Dissimilarity], measures: tuple[Measure, ...], basis: Basis, z: Array
) -> list[Dissimilarity]:
    """Labels, codes such as 0/1 and precomputed matrices stay as they are."""
    numeric = [
        k
        for k, variable in enumerate(variables)
        if variable.metric in NORMS
        and measures[k].metric in METRICS_OF_DIFFERENCES
        and to_numpy(is_quantity(variable.points)).any()
    ]
    if not numeric:
        return variables
    xp = namespace(z)
    columns = [_centred(variables[k].points, basis.regression.strata) for k in numeric]
    _offer_jumps_and_bends(columns, basis, z)
    means = basis.fit(columns, MEAN_PENALTY, robust=True)
    spread = xp.sqrt(_kept_variance(basis.regression))
    variables = list(variables)
    for k, values, fitted in zip(numeric, columns, means, strict=True):
        points = variables[k].points
        refuse_determined((values - fitted).T, values.T, "xy"[k])
        # Studentised, or samples of high leverage would have small residuals in both x and y.
        studentised = (values - fitted) / spread
        narrows = _typical_size(studentised) < NARROWER * _typical_size(values)
        subtracted = is_quantity(points) & beside(narrows, points)
        if xp.any(subtracted):
            points = xp.where(subtracted, studentised.T, points)
            variables[k] = _with_points(variables[k], points, measures[k])
    return variables


def _with_points(variable: Dissimilarity, points: Array, measure: Measure) -> Dissimilarity:
    """A median bandwidth is found again."""
    variable = replace(variable, points=points)
    if not variable.kernel or measure.bandwidth is not None:
        return variable
    sampled = variable.take(beside(fixed_order(variable.n)[:BANDWIDTH_SAMPLES], points))
    return replace(variable, bandwidth=median_distance(sampled))


def _typical_size(rows: Array) -> Matrix:
    """(k,) the interquartile ranges."""
    lower, upper = quantiles(rows, (0.25, 0.75))
    return np.asarray(upper - lower)


def _offer_jumps_and_bends(variables: list[Array], basis: Basis, z: Array) -> None:
    """Polynomials fit these badly, so each variable's residuals suggest one of each.

    z is (p, n), and centred within the strata.
    """
    xp = namespace(z)
    sampled = to_numpy(basis.sampled(z))
    offered = []
    for values in variables:
        residuals = to_numpy(basis.sampled(values - basis.regression.fitted(values)))
        leading = principal_axes(residuals.T, 1, 1.0)[:, 0] @ residuals
        column, threshold = _largest_jump(sampled, leading)
        offered.append(xp.astype(z[column, :] > threshold, xp.float64))
        offered += legendre(beside(_most_curved(sampled, leading), z) @ z, INDEX_DEGREE)
    basis.offer([[candidate] for candidate in offered])


def _largest_jump(z: Matrix, residuals: Matrix) -> tuple[int, float]:
    """The row of (p, n) covariates, and its threshold, as in a regression tree."""
    orders = np.argsort(z, axis=1)
    ordered = np.take_along_axis(z, orders, axis=1)
    gains = split_gains(residuals[orders] - residuals.mean(), len(residuals) // 50 + 1)
    gains *= np.diff(ordered) > 0
    row, last = np.unravel_index(np.argmax(gains), gains.shape)
    return int(row), float(ordered[row, last : last + 2].mean())


def _most_curved(z: Matrix, residuals: Matrix) -> Matrix:
    """(p,) the first principal Hessian direction (Li, 1992), of centred covariates."""
    sizes, axes = np.linalg.eigh(z @ z.T)
    whitening = axes / np.sqrt(np.where(sizes > NOTHING_LEFT * sizes[-1], sizes, np.inf))
    bends, directions = np.linalg.eigh(whitening.T @ ((z * residuals) @ z.T) @ whitening)
    return np.asarray(whitening @ directions[:, np.argmax(np.abs(bends))])


def shared_misfit(residuals: Residuals, z: Array, strata: Codes) -> float:
    """A z-score for whether x's residual goes with y's at a neighbour, as it does with y's own.

    A function of the covariates that the basis missed is shared by neighbours. True dependence is
    not. Neighbours follow each other in a k-d tree of the covariates.
    """
    from scipy.spatial import cKDTree  # on first use, since it takes a while to load

    xp = namespace(z)
    columns = to_numpy(z)
    tree = cKDTree(columns / (columns.std(axis=0) + 1e-300), leafsize=4, compact_nodes=False)
    order = beside(tree.indices[np.argsort(strata[tree.indices], kind="stable")], z)
    x = xp.take(residuals.x @ (residuals.x.T @ residuals.y), order, axis=0)
    y = xp.take(residuals.y, order, axis=0)
    terms = xp.vecdot(x[1:, :], y[:-1, :]) + xp.vecdot(x[:-1, :], y[1:, :])
    return float(xp.sum(terms)) / (float(xp.linalg.vector_norm(terms)) or 1)

"""The leading eigenfunctions of a centred matrix, as coordinates Φ for which it is about -ΦΦᵀ.

As in Nyström's method, each coordinate is a combination of the dissimilarities to some landmarks.
`geometry.embedding` takes the combinations from the landmarks' own matrix. That is quick, but it
shrinks the small eigenvalues, which carry non-linear dependence. Here they are fitted to the matrix
of a larger, weighted sample (the Rayleigh-Ritz method), so that each keeps its weight in Dcor.
"""

from dataclasses import dataclass

import numpy as np

from gpudep.primitives.shuffle import fixed_order
from gpudep.primitives.tiles import stored
from gpudep.runtime.arrays import Array, beside, diagonal, joined, namespace, set_diagonal, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.statistics.dcor.centred import pilot_effects
from gpudep.statistics.dcor.spectrum import weighted_draw
from gpudep.statistics.dcor.variable import Variable

FEWEST_COORDINATES = 64
MOST_COORDINATES = 256
LANDMARKS_EACH = 3  # for each coordinate
DRAWS = 4096
WEAKENING = 0.6  # fitted, so that quadratic dependence in 10 to 20 columns keeps its weight
NEGLIGIBLE = 1e-9  # an eigenvalue, as a share of the largest
ROUNDING = 1e-24  # of a sum of squares


@dataclass(frozen=True)
class Eigenfunctions:
    """Coordinates are computed when they are needed, so memory does not grow with n."""

    variable: Variable
    landmarks: Array  # among the distinct values
    combinations: Array  # (landmarks, rank)
    sizes: Array  # (rank,) the eigenvalues over n
    held: float  # their share of the centred matrix's sum of squares

    @classmethod
    def of(cls, x: Variable) -> "Eigenfunctions":
        xp = namespace(x.counts)
        rank = coordinates_for(x)

        # 1. Draw a weighted sample, and landmarks among it.
        remoteness = pilot_effects(x) if x.m > DRAWS else x.counts
        seed = x.checksum()
        drawn, weights = weighted_draw(x, remoteness, DRAWS, seed)
        shares = weights / xp.sum(weights)
        matrix = stored(x.values.take(drawn), weights)  # (draws, draws)
        row_means = to_numpy(matrix @ shares)
        marks = _landmarks(to_numpy(shares), row_means, LANDMARKS_EACH * rank, seed)
        marks = beside(marks, drawn)
        landmarks = xp.take(drawn, marks)
        basis, combinations = _orthonormal(xp.take(matrix, marks, axis=1), shares)

        # 2. Centre the sample's matrix, and find its eigenvectors within the basis.
        uncentred_squares = _squares(matrix, shares)
        ties = xp.take(x.counts, drawn) - 1  # other samples with the same value
        exact_lengths = -_centre_draws(matrix, weights, ties)  # squared, of each draw's coordinates
        squares = _squares(matrix, shares)
        if squares <= ROUNDING * uncentred_squares or basis.shape[1] == 0:
            nothing = xp.zeros_like(shares[:1])
            return cls(x, landmarks[:1], nothing[:, None], nothing, 1.0)
        weighted = basis * shares[:, None]
        projected = -weighted.T @ (matrix @ weighted)
        axes = _scaled_axes(projected, rank)  # (functions, rank)
        held = float(xp.sum(xp.sum(axes**2, axis=0) ** 2)) / squares

        # 3. The missing diagonal lowers every eigenvalue. As in principal-axis factoring, what the
        # coordinates give for it stands in.
        lengths = xp.sum((basis @ axes) ** 2, axis=1)
        missing = lengths * (1 - ties / weights)
        axes = _scaled_axes(projected + weighted.T @ (missing[:, None] * weighted), rank)
        sizes = xp.sum(axes**2, axis=0)

        # 4. What the coordinates leave out is noise in each landmark's dissimilarities. It weakens
        # an eigenfunction as if its eigenvalue were lower, in proportion to noise over landmarks.
        if landmarks.shape[0] < x.m and float(xp.min(sizes)) > 0:
            left_out = to_numpy(exact_lengths - lengths).clip(0)
            noise = np.quantile(left_out, 0.5, weights=to_numpy(shares), method="inverted_cdf")
            axes = axes * xp.sqrt(1 + WEAKENING * float(noise) / landmarks.shape[0] / sizes)
        return cls(x, landmarks, combinations @ axes, xp.sum(axes**2, axis=0), held)

    @property
    def rank(self) -> int:
        return int(self.sizes.shape[0])

    def at(self, samples: Array) -> Array:
        """(samples, rank) coordinates, up to a constant in each column."""
        values = self.variable.values
        codes = self.variable.codes_of(samples)
        codes = namespace(codes).astype(codes, self.landmarks.dtype)
        bands = blocks(codes.shape[0], codes, item_bytes=8 * self.landmarks.shape[0], in_cache=True)
        return joined(
            [values.between(codes[band], self.landmarks) @ self.combinations for band in bands]
        )


def coordinates_for(x: Variable) -> int:
    """Half as many again as the linear and quadratic functions of the columns, within limits."""
    if x.kind == "labels":
        return MOST_COORDINATES
    columns = int(x.values.points.shape[1])
    return min(max(3 * columns * (columns + 3) // 4, FEWEST_COORDINATES), MOST_COORDINATES)


def _landmarks(shares: Array, remoteness: Array, count: int, seed: int) -> Array:
    """Among the draws: the most central, any that are common or far out, and a scatter."""
    beyond = remoteness - remoteness.min()
    masses = shares + shares * beyond / ((shares @ beyond) or 1.0)  # they sum to 2
    order = fixed_order(len(shares), seed)
    is_light = masses[order] * count < 1
    order = order[np.argsort(is_light, kind="stable")]
    # Rounded, so that the device cannot decide a tie.
    centre = np.argmin(np.round(remoteness / (np.abs(remoteness).max() or 1.0), 12))
    return np.array([centre, *order[order != centre][: count - 1]])


def _orthonormal(to_landmarks: Array, shares: Array) -> tuple[Array, Array]:
    """Centred functions of unit variance at the draws, and the combinations that give them.

    They are built from differences to the first landmark, which stay bounded however far out a
    sample lies.
    """
    xp = namespace(shares)
    functions = to_landmarks[:, 1:] - to_landmarks[:, :1]
    functions -= shares @ functions
    if functions.shape[1] == 0:
        return functions, functions
    spreads = xp.sqrt(shares @ functions**2)
    spreads = xp.where(spreads > 0, spreads, xp.ones_like(spreads))
    scaled = functions * xp.sqrt(shares)[:, None] / spreads
    variances, axes = xp.linalg.eigh(scaled.T @ scaled)
    kept = xp.nonzero(variances > NEGLIGIBLE * variances[-1])[0]
    axes = xp.take(axes, kept, axis=1) / xp.sqrt(xp.take(variances, kept)) / spreads[:, None]
    return functions @ axes, xp.concat([-xp.sum(axes, axis=0, keepdims=True), axes])


def _scaled_axes(matrix: Array, most: int) -> Array:
    """The leading eigenvectors, times the roots of their eigenvalues.

    A metric that is not of negative type has negative eigenvalues too, and no coordinates for them.
    """
    xp = namespace(matrix)
    sizes, axes = xp.linalg.eigh(matrix)
    positive = int(xp.count_nonzero(sizes > NEGLIGIBLE * xp.max(xp.abs(sizes))))
    rank = max(min(most, positive), 1)
    return axes[:, -rank:] * xp.sqrt(xp.clip(sizes[-rank:], min=0.0))


def _squares(matrix: Array, shares: Array) -> float:
    """The weighted mean of the squared entries."""
    xp = namespace(shares)
    bands = blocks(shares.shape[0], shares, item_bytes=16 * shares.shape[0], in_cache=True)
    return sum(float(xp.vecdot(matrix[band, :] ** 2 @ shares, shares[band])) for band in bands)


def _centre_draws(matrix: Array, weights: Array, ties: Array) -> Array:
    """In place, subtract the row effects that zero each row's sum over the other samples.

    Column j stands for `weights[j]` samples, but on the diagonal for the `ties[j]` others that have
    the same value. The diagonal is scaled to that, and returned as it was.
    """
    xp = namespace(weights)
    absent = weights - ties
    row_sums = matrix @ weights - absent * diagonal(matrix)
    divisors = xp.clip(xp.sum(weights) - 2 * absent, min=1.0)
    total = xp.sum(weights * row_sums / divisors) / (1 + xp.sum(weights / divisors))
    effects = (row_sums - total) / divisors
    matrix -= effects
    matrix -= effects[:, None]
    own = diagonal(matrix)
    set_diagonal(matrix, own * ties / weights)
    return own

"""Unbiased Dcor of many features of one column, from their levels.

A feature is compared by the distance between its values or, given a bandwidth, by the Gaussian
kernel. Either is written as a kernel K that is 0 at the baseline. For distances it is
(|u| + |v| - |u - v|) / 2. Centring removes the difference, and only listed samples cost anything.

With strata, the centred matrices have the inner product

    Σ K_ij L_ij - 2 Σ_it k_it l_it / d_it + Σ_st k_st l_st / e_st,

where k_it sums row i of K over stratum t, and k_st sums the block between two strata. No sum
includes the diagonal. d and e are `row_divisors` and `block_divisors`.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.levels import Levels, level_of_samples
from gpudep.runtime.arrays import Array, beside, namespace, without_diagonal
from gpudep.runtime.groups import indicators
from gpudep.runtime.runs import runs_at

DISTANCE, LABELS = 0.0, -1.0  # in place of a bandwidth
# A centred matrix that keeps less than this share of its squared norm has lost too many digits.
CANCELLED = 1e-4
UNEXPLAINED = 1e-14  # what a Gaussian kernel's factor may leave of its diagonal


class Compared(NamedTuple):
    """Levels, and how their values are compared."""

    values: Array  # (L,) in place of the levels' own
    levels: Levels
    bandwidths: Array  # (F,) or DISTANCE. y may also have LABELS

    def take(self, chosen: Array) -> "Compared":
        """Some features, by their ascending positions on the host."""
        if len(chosen) == self.levels.n_features:
            return self
        features = beside(chosen, self.values)
        level, _ = runs_at(self.levels.starts, features)
        return Compared(self.values[level], self.levels.take(chosen), self.bandwidths[features])


def kernel_between(x: Compared, feature: int) -> Array:
    """(levels, levels) of one feature."""
    xp = namespace(x.values)
    u = x.values[int(x.levels.starts[feature]) : int(x.levels.starts[feature + 1])]
    bandwidth = float(x.bandwidths[feature])
    apart = xp.abs(u[:, None] - u)
    if bandwidth == DISTANCE:
        return (xp.abs(u[:, None]) + xp.abs(u) - apart) / 2
    if bandwidth == LABELS:
        return xp.astype(apart == 0, xp.float64)
    to_baseline = xp.exp(-0.5 * (u / bandwidth) ** 2)
    return xp.exp(-0.5 * (apart / bandwidth) ** 2) - to_baseline[:, None] - to_baseline + 1


def centred_inner(a: Array, b: Array, members: Array) -> Array:
    """The formula above, for (..., n, n) matrices and (n, strata) indicators of the strata."""
    xp = namespace(a)
    a, b = without_diagonal(a), without_diagonal(b)
    sizes = xp.sum(members, axis=0)
    own = xp.eye(sizes.shape[0], dtype=xp.bool)
    # With these, the own block of a stratum of two vanishes, as that of three does by itself.
    own_rows = xp.where(sizes > 2, sizes - 2, 2.0)
    own_block = xp.where(sizes > 2, (sizes - 1) * (sizes - 2), xp.inf)
    row_divisors = xp.where(members > 0, own_rows, xp.maximum(sizes, 1.0))
    block_divisors = xp.where(own, own_block, xp.maximum(sizes[:, None] * sizes, 1.0))
    rows_a = a @ members
    rows_b = b @ members
    rows = xp.sum(rows_a * rows_b / row_divisors, axis=(-2, -1))
    blocks = xp.sum((members.T @ rows_a) * (members.T @ rows_b) / block_divisors, axis=(-2, -1))
    return xp.sum(a * b, axis=(-2, -1)) - 2 * rows + blocks


def centred_norm(a: Array, members: Array) -> Array:
    """The centred matrices' norms, or NaN where rounding has taken them."""
    xp = namespace(a)
    square = centred_inner(a, a, members)
    sound = square >= CANCELLED * xp.sum(without_diagonal(a) ** 2, axis=(-2, -1))
    return xp.sqrt(xp.where(sound, square, xp.nan))


def among_present(index: Array, present: Array) -> Array:
    """(B, n) permutations of the present samples: each follows its cycle to the next of them."""
    xp = namespace(index)
    partner = index
    while True:
        astray = present & ~present[partner]
        if not bool(xp.any(astray)):
            return partner
        partner = xp.where(astray, xp.take_along_axis(index, partner, axis=1), partner)


def _matrix(x: Compared, feature: int, level: Array) -> Array:
    return kernel_between(x, feature)[level[:, None], level]


@primitive
def level_correlations(
    x: Compared, y: Compared, strata: Array, n_strata: int, index: Array
) -> Array:
    """(F, B): Dcor when sample i takes the y of sample `index[b, i]`, or NaN if digits are lost.

    y has one feature, or one for each of x's. Each of x's uses the samples that it has. y has
    labels, or is compared as all of x is: by distances or by kernels.
    """
    xp = namespace(index)
    n = index.shape[1]
    found = xp.zeros((x.bandwidths.shape[0], index.shape[0]), dtype=xp.float64)
    for feature in range(found.shape[0]):
        own_y = min(feature, y.bandwidths.shape[0] - 1)
        x_level = level_of_samples(x.levels, feature, n)
        y_level = level_of_samples(y.levels, own_y, n)
        present = x_level >= 0
        members = indicators(strata[present], n_strata)
        a = _matrix(x, feature, x_level[present])
        norms = centred_norm(a, members) * centred_norm(
            _matrix(y, own_y, y_level[present]), members
        )
        if norms != 0:
            for b, partner in enumerate(xp.unstack(among_present(index, present))):
                permuted = _matrix(y, own_y, y_level[partner[present]])
                found[feature, b] = centred_inner(a, permuted, members) / norms
    return found


@primitive
def matrix_correlations(x: Compared, y: Array, strata: Array, n_strata: int, index: Array) -> Array:
    """(F, B): the same for complete features and a centred (n, n) kernel y whose norm is 1."""
    xp = namespace(index)
    n = index.shape[1]
    members = indicators(strata, n_strata)
    found = xp.zeros((x.bandwidths.shape[0], index.shape[0]), dtype=xp.float64)
    for feature in range(found.shape[0]):
        a = without_diagonal(_matrix(x, feature, level_of_samples(x.levels, feature, n)))
        norm = centred_norm(a, members)
        if norm != 0:
            for b, partner in enumerate(xp.unstack(index)):
                found[feature, b] = xp.sum(a * y[partner[:, None], partner]) / norm
    return found


@primitive
def unit_sums(x: Compared, units: Array, n_units: int) -> Array:
    """(F, units, units): complete features' kernels, summed over pairs of different samples."""
    xp = namespace(units)
    members = indicators(units, n_units)
    sums = xp.empty((x.bandwidths.shape[0], n_units, n_units), dtype=xp.float64)
    for feature in range(sums.shape[0]):
        a = _matrix(x, feature, level_of_samples(x.levels, feature, units.shape[0]))
        sums[feature, ...] = members.T @ without_diagonal(a) @ members
    return sums

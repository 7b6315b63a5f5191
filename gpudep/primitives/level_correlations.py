"""Unbiased Dcor of many features of one column, from their levels.

A feature is compared by the distance between its values or, given a bandwidth, by the Gaussian
kernel. Either is written as a kernel K that is 0 at the baseline. For distances it is
(|u| + |v| - |u - v|) / 2. Centring removes the difference, and only listed samples cost anything.

With strata, the centred matrices have the inner product

    Σ K_ij L_ij - 2 Σ_it k_it l_it / d_it + Σ_st k_st l_st / e_st,

where k_it sums row i of K over stratum t, and k_st sums the block between two strata. No sum
includes the diagonal. Between two strata, d is the size of t and e the product of both sizes.
Within one of m samples, d is m - 2 and e is (m - 1)(m - 2), as in U-centring.
"""

from typing import NamedTuple

from gpudep.primitives.dispatch import primitive
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array, beside, namespace, without_diagonal
from gpudep.runtime.groups import indicators
from gpudep.runtime.runs import owners, runs_at

# In place of a bandwidth.
DISTANCE = 0.0
LABELS = -1.0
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


def _kernel(x: Compared, feature: int, level: Array) -> Array:
    """(n, n), of samples at these levels of one feature."""
    xp = namespace(x.values)
    u = x.values[x.levels.starts[feature] + level]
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
    a = without_diagonal(a)
    b = without_diagonal(b)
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


@primitive
def level_correlations(
    x: Compared, y: Compared, strata: Array, n_strata: int, index: Array
) -> Array:
    """(F, B): Dcor when sample i takes the y of sample `index[b, i]`, or NaN if digits are lost.

    y has one feature, or one for each of x's. Each of x's uses the samples that it has. y has
    labels, or is compared as all of x is: by distances or by kernels.
    """
    xp = namespace(index)
    x_levels = x.levels.of_samples(index.shape[1])
    y_levels = y.levels.of_samples(index.shape[1])
    found = xp.zeros((x.levels.n_features, index.shape[0]), dtype=xp.float64)
    for feature, x_level in enumerate(xp.unstack(x_levels)):
        own_y = min(feature, y.levels.n_features - 1)
        lacks = owners(x.levels.missing_starts) == feature
        present = xp.all(xp.arange(index.shape[1])[:, None] != x.levels.missing[lacks], axis=1)
        members = indicators(strata[present], n_strata)
        x_kernel = _kernel(x, feature, x_level[present])
        y_kernel = _kernel(y, own_y, y_levels[own_y, :][present])
        norms = centred_norm(x_kernel, members) * centred_norm(y_kernel, members)
        if norms != 0:
            for b, partner in enumerate(xp.unstack(among_present(index, present))):
                permuted = _kernel(y, own_y, y_levels[own_y, :][partner[present]])
                found[feature, b] = centred_inner(x_kernel, permuted, members) / norms
    return found


@primitive
def matrix_correlations(x: Compared, y: Array, strata: Array, n_strata: int, index: Array) -> Array:
    """(F, B): the same for complete features and a centred (n, n) kernel y whose norm is 1."""
    xp = namespace(index)
    members = indicators(strata, n_strata)
    found = xp.zeros((x.levels.n_features, index.shape[0]), dtype=xp.float64)
    for feature, level in enumerate(xp.unstack(x.levels.of_samples(index.shape[1]))):
        a = without_diagonal(_kernel(x, feature, level))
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
    levels = xp.unstack(x.levels.of_samples(units.shape[0]))
    kernels = (without_diagonal(_kernel(x, feature, level)) for feature, level in enumerate(levels))
    return xp.stack([members.T @ kernel @ members for kernel in kernels])

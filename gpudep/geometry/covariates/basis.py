"""Least squares on functions of the covariates, which are chosen by cross-validation.

The candidates are polynomials in each covariate, their products, and polynomials in whatever has
been fitted so far, as in projection pursuit. They are added one at a time while the generalised
cross-validation score falls, as in MARS (Friedman, 1991). The choice needs only their Gram matrix,
which is small and stays on the host.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import combinations_with_replacement, islice, pairwise
from operator import mul
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.embedding import principal_axes
from gpudep.geometry.strata import is_quantity
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, joined, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes, centred_within, renumbered
from gpudep.runtime.memory import reserve

Matrix = NDArray[np.float64]
Product: TypeAlias = list[Array]  # a candidate, as its (n,) factors

KNOTS = (0, 0.02, 0.2, 0.5, 0.8, 0.98, 1)  # quantiles, between which `evened` spreads values alike
SAMPLED_ROWS = 4096  # that decide those quantiles
MOST_POLYNOMIALS = 100
HIGHEST_DEGREE = 24
MOST_SLOPES = 128
SLOPED_STRATUM = 10  # samples, from which a stratum may have slopes of its own
MOST_MULTIPLIED = 12  # covariates whose plain products are candidates
SAMPLES_PER_TERM = 3  # the basis stops growing at one term for so many degrees of freedom
COLLINEAR = 1e-9  # what is left of a candidate, as a share of its sum of squares
TIED = 1e-6  # between candidates this close the first is taken, so that rounding does not decide
FEWEST_CHOOSING = 10_000
INDEX_DEGREE = 6
HUBER = 2.5  # residuals pull a mean no harder than this many times their 90th percentile


def quantiles(rows: Array, shares: tuple[float, ...]) -> Matrix:
    """(shares, k) of (k, n) values, on the host. Many samples are stood for by a fixed few."""
    sampled = to_numpy(rows[:, :: 1 + rows.shape[1] // SAMPLED_ROWS])
    # Interpolated, so that an eigenvector's sign, which differs between devices, only mirrors them.
    return np.asarray(np.quantile(sampled, shares, axis=1))


def evened(values: Array) -> Array:
    """(n,) values spread about evenly from -1 to 1, by a smooth stand-in for their ranks."""
    xp = namespace(values)
    knots = quantiles(values[None, :], KNOTS)[:, 0]
    knots[[0, -1]] = float(xp.min(values)), float(xp.max(values))
    total = xp.zeros_like(values)
    for low, high in pairwise(np.unique(knots).tolist()):
        total += xp.tanh((values - (low + high) / 2) / (high - low))
    total -= xp.min(total)
    return total * (2 / (float(xp.max(total)) or 1)) - 1


def legendre(values: Array, degree: int) -> list[Array]:
    """Polynomials of degree 1 and up in the evened values, which are nearly uncorrelated."""
    u = evened(values)
    polynomials = [1.0, u]  # by Bonnet's recursion
    for k in range(1, degree):
        rising = (2 * k + 1) / (k + 1) * u * polynomials[k]
        polynomials.append(rising - k / (k + 1) * polynomials[k - 1])
    return polynomials[1:]


@lru_cache(maxsize=32)
def smoothest_products(highest: tuple[int, ...]) -> list[dict[int, int]]:
    """The degree of each covariate in each product, given each one's highest degree.

    A product's roughness is that of its degrees, times the number of covariates for each further
    factor. So a few covariates get fine interactions, and many get only coarse ones.
    """
    terms: list[tuple[int, dict[int, int]]] = [(1, {})]
    for column, limit in enumerate(highest):
        terms += [
            (roughness * degree * len(highest), degrees | {column: degree})
            for roughness, degrees in terms
            for degree in range(1, limit + 1)
        ]
        terms = sorted(terms, key=lambda term: term[0])[: MOST_POLYNOMIALS + 1]
    return [degrees for _, degrees in terms[1:]]


def candidates(z: Array, strata: Codes) -> list[Product]:
    """Of (p, n) covariates. The first p are the covariates themselves."""
    p, n = z.shape
    curved = to_numpy(is_quantity(z.T))
    highest = np.where(curved, min(HIGHEST_DEGREE, math.isqrt(n // 2)), 1)
    products = smoothest_products(tuple(highest.tolist()))
    multiplied = np.argsort(~curved, kind="stable")[:MOST_MULTIPLIED].tolist()
    polynomials = [
        legendre(z[column, :], max(degrees.get(column, 1) for degrees in products))
        for column in range(p)
    ]
    found = [[z[column, :]] for column in range(p)]
    found += [[z[i, :], z[j, :]] for i, j in combinations_with_replacement(multiplied, 2)]
    found += [[polynomials[i][k - 1] for i, k in degrees.items()] for degrees in products]
    # Each batch may have its own slopes, whether it is a stratum or one label among many.
    labels = [z[i, :] for i in range(p) if not curved[i] and i not in multiplied]
    batches = _indicators(strata, z) + labels
    slopes = ([z[i, :], batch] for i in multiplied for batch in batches)
    return found + list(islice(slopes, MOST_SLOPES))


def _indicators(strata: Codes, like: Array) -> list[Array]:
    """Of the largest strata, if there are several."""
    sizes = np.bincount(strata)
    large = np.flatnonzero((sizes >= SLOPED_STRATUM) & (sizes < len(strata)))
    largest = large[np.argsort(-sizes[large], kind="stable")][:MOST_SLOPES]
    return [beside(1.0 * (strata == stratum), like) for stratum in largest]


def forward_selection(
    gram: Matrix, products: Matrix, squares: Matrix, owners: Matrix, taken: list[int], cost: float
) -> Iterator[int]:
    """The candidates that follow those `taken`, while one lowers some variable's score.

    `products` (candidates, k) and `squares` (k,) are of k columns, and `owners` (k, variables)
    says whose they are. A term must explain the share `cost` of what is left of a variable.
    """
    squares = squares @ owners
    rounding = COLLINEAR * squares + np.finfo(float).tiny
    left = np.diag(gram).copy()  # each candidate's sum of squares beyond the terms
    floor = COLLINEAR * left + COLLINEAR**2
    factor = np.zeros_like(gram)  # of Cholesky, a row for each term
    for step in range(len(gram)):
        if step < len(taken):
            term = taken[step]
        else:
            gains = (products**2 @ owners) / np.where(left > floor, left, np.inf)[:, None]
            shares = np.max(gains / np.maximum(squares, rounding), axis=1)
            term = int(np.argmax(shares >= shares.max() * (1 - TIED)))
            if shares[term] <= cost:
                return
            yield term
        if left[term] > floor[term]:
            length = math.sqrt(left[term])
            factor[step] = (gram[term] - factor[:step, term] @ factor[:step]) / length
            explained = products[term] / length
            products = products - factor[step][:, None] * explained
            squares = squares - explained**2 @ owners
            left -= factor[step] ** 2


class Basis:
    """The candidates, and the terms chosen so far. Variables are (k, n), centred within strata."""

    def __init__(self, z: Array, strata: Codes) -> None:
        p, n = z.shape
        reserve(8.0 * n * (3 * p + 400), z, "the functions of the covariates", "Use fewer samples.")
        self.strata = strata
        self.linear = p  # the first terms are the covariates themselves
        # A part of a large sample is enough to choose the terms. The fit uses all of it.
        choosing = np.sort(fixed_order(n)[: max(FEWEST_CHOOSING, n // 6)])
        self.choosing = beside(choosing, z)
        self.choosing_strata = renumbered(strata[choosing])
        self.freedom = len(choosing) - int(self.choosing_strata.max()) - 1
        self.most_terms = p + (self.freedom - p) // SAMPLES_PER_TERM
        self.candidates: list[Product] = []
        self.sampled: list[Array] = []  # blocks of the candidates, at the choosing samples
        self.gram = np.empty((0, 0))
        self.chosen: list[int] = []
        self.terms = z[:0, :]
        self.offer(candidates(z, strata))
        self._take(list(range(p)))

    def offer(self, products: list[Product]) -> None:
        xp = namespace(self.terms)
        self.candidates += products
        rows = [reduce(mul, (xp.take(f, self.choosing) for f in factors)) for factors in products]
        self.sampled.append(centred_within(xp.stack(rows), self.choosing_strata))
        crossed = self._with_candidates(self.sampled[-1])
        self.gram = np.block([[self.gram, crossed[: len(self.gram)]], [crossed.T]])

    def _with_candidates(self, sampled: Array) -> Matrix:
        return np.vstack([to_numpy(block @ sampled.T) for block in self.sampled])

    def choose(self, values: Array, sizes: list[int], penalty: float) -> None:
        """Add terms for variables that have `sizes` rows of `values`.

        The score is the residual sum of squares over (1 - penalty * terms / 2n)².
        """
        xp = namespace(values)
        sampled = centred_within(xp.take(values, self.choosing, axis=1), self.choosing_strata)
        wanted = forward_selection(
            self.gram,
            self._with_candidates(sampled),
            to_numpy(xp.vecdot(sampled, sampled)),
            np.repeat(np.eye(len(sizes)), sizes, axis=0),
            self.chosen,
            penalty / max(self.freedom - len(self.chosen), 1),
        )
        self._take(list(islice(wanted, max(self.most_terms - len(self.chosen), 0))))

    def _take(self, new: list[int]) -> None:
        if not new:
            return
        xp = namespace(self.terms)
        self.chosen += new
        rows = xp.stack([reduce(mul, self.candidates[term]) for term in new])
        self.terms = xp.concat([self.terms, centred_within(rows, self.strata)])
        gram = to_numpy(self.terms @ self.terms.T)
        lengths = np.sqrt(np.where(np.diag(gram) > COLLINEAR**2, np.diag(gram), np.inf))
        sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        kept = sizes > COLLINEAR
        # (terms, rank): the weights that make the terms orthonormal
        self.whitening = beside(axes[:, kept] / np.outer(lengths, np.sqrt(sizes[kept])), rows)

    def fitted(self, values: Array) -> Array:
        return ((values @ self.terms.T) @ self.whitening @ self.whitening.T) @ self.terms

    def kept_variance(self) -> Array:
        """(n,) the share of each sample's variance that its residual keeps: 1 less its leverage."""
        xp = namespace(self.terms)
        bands = blocks(
            len(self.strata), self.terms, item_bytes=16 * len(self.chosen), in_cache=True
        )
        orthonormal = (self.terms[:, band].T @ self.whitening for band in bands)
        leverages = joined([xp.vecdot(rows, rows) for rows in orthonormal])
        beyond_means = beside(1 - 1 / np.bincount(self.strata)[self.strata], leverages)
        return xp.maximum(beyond_means - leverages, 1e-6)


def grow_and_fit(
    variables: list[Array], basis: Basis, penalty: float, indices: int, robust: bool = False
) -> list[Array]:
    """Grow the basis for (k, n) variables, and return their fitted values.

    Curves in the leading `indices` of the fitted values become candidates: first those of the terms
    at hand, and then those of the better fit.
    """
    xp = namespace(variables[0])
    sizes = [values.shape[0] for values in variables]
    parts = [
        slice(stop - size, stop)
        for size, stop in zip(sizes, np.cumsum(sizes).tolist(), strict=True)
    ]
    observed = xp.concat(variables)
    values = observed
    fitted = basis.fitted(values)
    for _ in range(2):
        curves = []
        for part in parts:
            leading = principal_axes(fitted[part, :].T, indices, 1.0).T @ fitted[part, :]
            for k in range(leading.shape[0]):
                curves += legendre(leading[k, :], INDEX_DEGREE)
        basis.offer([[curve] for curve in curves])
        if robust:
            values = _winsorised(observed, fitted, basis.strata)
        basis.choose(values, sizes, penalty)
        fitted = basis.fitted(values)
    return [fitted[part, :] for part in parts]


def _winsorised(values: Array, fitted: Array, strata: Codes) -> Array:
    """One step of Huber's regression, so that an outlier does not move every residual."""
    xp = namespace(values)
    residuals = values - fitted
    limits = beside(HUBER * quantiles(xp.abs(residuals), (0.9,)).T, values)
    return centred_within(fitted + xp.clip(residuals, -limits, limits), strata)

"""Functions of the covariates that a regression may take as terms.

They are polynomials in each covariate, their products, and slopes of a batch's own.
"""

import math
from functools import lru_cache
from itertools import combinations_with_replacement, islice, pairwise
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from gpudep.geometry.covariates.regression import Matrix
from gpudep.geometry.strata import is_quantity
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.groups import Codes

Product: TypeAlias = list[Array]  # a candidate, as its (n,) factors

KNOTS = (0, 0.02, 0.2, 0.5, 0.8, 0.98, 1)  # quantiles, between which `evened` spreads values alike
SAMPLED_ROWS = 4096  # that decide those quantiles
MOST_POLYNOMIALS = 100  # and their products
HIGHEST_DEGREE = 24
MOST_SLOPES = 128  # of single batches
SLOPED_STRATUM = 10  # samples, from which a stratum may have slopes of its own
MOST_MULTIPLIED = 12  # covariates whose plain products are candidates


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
    terms: list[tuple[int, dict[int, int]]] = [(1, {})]  # each one's roughness and degrees
    for column, limit in enumerate(highest):
        terms += [
            (roughness * degree * len(highest), degrees | {column: degree})
            for roughness, degrees in terms
            for degree in range(1, limit + 1)
        ]
        terms = sorted(terms, key=itemgetter(0))[: MOST_POLYNOMIALS + 1]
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

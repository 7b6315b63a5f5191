"""The terms of a regression on covariates, chosen by cross-validation.

The `candidates` are joined by polynomials in whatever has been fitted so far, as in projection
pursuit. They are added one at a time while the generalised cross-validation score falls, as in MARS
(Friedman, 1991). The choice needs only their Gram matrix, which is small and stays on the host.
"""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import mul

import numpy as np

from gpudep.geometry.covariates.candidates import Product, candidates, legendre, quantiles
from gpudep.geometry.covariates.regression import Matrix, Regression
from gpudep.geometry.embedding import principal_axes
from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.arrays import Array, beside, joined, namespace, to_numpy
from gpudep.runtime.groups import Codes, centred_within, renumbered
from gpudep.runtime.memory import reserve

SAMPLES_PER_TERM = 3  # the basis stops growing at one term for so many degrees of freedom
NOTHING_LEFT = 1e-9  # of a candidate or a variable, as a share of its sum of squares
TIED = 1e-6  # between candidates this close the first is taken, so that rounding does not decide
FEWEST_CHOOSING = 10_000  # samples that choose the terms. The fit uses all
INDEX_DEGREE = 6  # of the polynomials in a fitted value
HUBER = 2.5  # residuals pull a mean no harder than this many times their 90th percentile
# A fitted mean is subtracted, noise and all, so it takes only clear terms.
MEAN_PENALTY = 8.0


class Basis:
    """The candidates, and the regression on those chosen so far.

    Covariates are (p, n), and they are the first terms. Variables are (k, n), and centred within
    the strata.
    """

    def __init__(self, z: Array, strata: Codes) -> None:
        p, n = z.shape
        reserve(8.0 * n * (3 * p + 400), z, "the functions of the covariates", "Use fewer samples.")
        self.regression = Regression(strata, z[:0, :].T)
        choosing = np.sort(fixed_order(n)[: max(FEWEST_CHOOSING, n // 6)])
        self._choosing = beside(choosing, z)
        self._choosing_strata = renumbered(strata[choosing])
        self._degrees = len(choosing) - int(self._choosing_strata.max()) - 1
        self._most_terms = p + (self._degrees - p) // SAMPLES_PER_TERM
        self.candidates: list[Product] = []
        self.chosen: list[int] = []  # of the candidates
        self._sampled: list[Array] = []  # blocks of the candidates, at the choosing samples
        self._gram = np.empty((0, 0))  # of those
        self.offer(candidates(z, strata))
        self._take(list(range(p)))

    def sampled(self, values: Array) -> Array:
        """(..., n) values at the samples that choose the terms."""
        return namespace(values).take(values, self._choosing, axis=-1)

    def offer(self, products: list[Product]) -> None:
        self.candidates += products
        rows = [reduce(mul, map(self.sampled, factors)) for factors in products]
        block = centred_within(namespace(rows[0]).stack(rows), self._choosing_strata)
        self._sampled.append(block)
        crossed = self._with_candidates(block)
        self._gram = np.block([[self._gram, crossed[: len(self._gram)]], [crossed.T]])

    def _with_candidates(self, sampled: Array) -> Matrix:
        """(candidates, k) inner products."""
        return np.vstack([to_numpy(block @ sampled.T) for block in self._sampled])

    def choose(self, values: Array, sizes: list[int], penalty: float) -> None:
        """Add terms for variables that have `sizes` rows of `values`.

        The score is the residual sum of squares over (1 - penalty * terms / 2n)².
        """
        sampled = centred_within(self.sampled(values), self._choosing_strata)
        wanted = forward_selection(
            self._gram,
            self._with_candidates(sampled),
            to_numpy(namespace(values).vecdot(sampled, sampled)),
            np.repeat(np.eye(len(sizes)), sizes, axis=0),
            self.chosen,
            penalty / max(self._degrees - len(self.chosen), 1),
        )
        self._take(list(islice(wanted, max(self._most_terms - len(self.chosen), 0))))

    def _take(self, new: list[int]) -> None:
        if new:
            self.chosen += new
            rows = [reduce(mul, self.candidates[term]) for term in new]
            columns = namespace(rows[0]).stack(rows).T
            self.regression, _ = self.regression.with_columns(columns)

    def fit(
        self, variables: list[Array], penalty: float, indices: int = 1, robust: bool = False
    ) -> list[Array]:
        """Add the terms that the variables need, and return their fitted values.

        Polynomials in the leading `indices` of the fitted values become candidates: first those of
        the terms at hand, and then those of the better fit.
        """
        sizes = [values.shape[0] for values in variables]
        fitted = [self.regression.fitted(values) for values in variables]
        for _ in range(2):
            self.offer([[curve] for fit in fitted for curve in _index_curves(fit, indices)])
            targets = variables
            if robust:
                targets = list(map(self._winsorised, variables, fitted))
            self.choose(joined(targets), sizes, penalty)
            fitted = [self.regression.fitted(values) for values in targets]
        return fitted

    def _winsorised(self, values: Array, fitted: Array) -> Array:
        """One step of Huber's regression, so that an outlier does not move every residual."""
        xp = namespace(values)
        residuals = values - fitted
        limits = beside(HUBER * quantiles(xp.abs(residuals), (0.9,)).T, values)
        return centred_within(fitted + xp.clip(residuals, -limits, limits), self.regression.strata)


def _index_curves(fitted: Array, count: int) -> Iterator[Array]:
    """(n,) polynomials in the leading principal components of (k, n) values."""
    indices = principal_axes(fitted.T, count, 1.0).T @ fitted
    for k in range(indices.shape[0]):
        yield from legendre(indices[k, :], INDEX_DEGREE)


def forward_selection(
    gram: Matrix, products: Matrix, squares: Matrix, owners: Matrix, taken: list[int], cost: float
) -> Iterator[int]:
    """The candidates that follow those `taken`, while one lowers some variable's score.

    `products` (candidates, k) and `squares` (k,) are of k columns, and `owners` (k, variables)
    says whose they are. A term must explain the share `cost` of what is left of a variable.
    """
    squares = squares @ owners
    rounding = NOTHING_LEFT * squares + np.finfo(float).tiny
    left = np.diag(gram).copy()  # each candidate's sum of squares beyond the terms
    floor = NOTHING_LEFT * left + NOTHING_LEFT**2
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

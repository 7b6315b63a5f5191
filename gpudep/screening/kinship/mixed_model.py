"""The mixed model of each column of y's embedding, and the whitening that it implies.

A column ψ has the covariance σ²Σ, where Σ = h K + (1 - h) I for a kinship K and a heritability h.
The entries of Σ^(-1/2) ψ are uncorrelated, so the usual null holds for any feature, be it a rare
variant or a heterozygote effect, and they can be permuted (Abney, 2015).

K is only ever multiplied by a few columns. Its eigenvectors are approximated within the space that
repeated products span (block Lanczos), which is all that a smooth function of K needs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpudep.geometry.covariates.regression import COLLINEAR, Matrix, Regression
from gpudep.planning.kinship import MOST_COMPONENTS

TimesKinship = Callable[[Matrix], Matrix]  # K times (n, columns)

RANDOM_COLUMNS = (12, 32)  # fewest and most. They stand in for all directions
RANDOM_VALUES = 16_000  # in them, which leaves an error of about 1% in the inflation
PRODUCTS = 10  # with K, each of which widens the space
SPANNED = 1e-5  # what is left of a product, as a share of its length: above float32's rounding
HERITABILITIES = np.linspace(0, 0.98, 50)  # that are tried
OUTLYING = 10  # an eigenvalue, over the lower quartile of those along which genotypes vary
SAMPLES_PER_COMPONENT = 25


def _orthonormal(columns: Matrix, least: float) -> Matrix:
    """The principal axes along which the columns are longer than `least`."""
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(axes[:, lengths > least])


def _unit_columns(columns: Matrix) -> Matrix:
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, np.inf))


@dataclass(frozen=True)
class Spectrum:
    """Of K among a regression's residuals."""

    values: Matrix  # (k,) eigenvalues, descending, with a mean of 1 over all directions
    vectors: Matrix  # (n, k)
    shares: Matrix  # (k,) of all directions, for which each stands (Ubaru et al., 2017)

    @classmethod
    def of(
        cls, times: TimesKinship, regression: Regression, wanted: Matrix, products: int = PRODUCTS
    ) -> "Spectrum":
        """Exact enough for the leading eigenvalues, and for functions of K times `wanted`."""
        count = np.clip(RANDOM_VALUES // len(wanted), *RANDOM_COLUMNS)
        # Components that came from one draw would hold too much of it to be measured by it.
        noise = np.random.default_rng(wanted.shape).normal(size=(len(wanted), count))
        noise = regression.column_residuals(noise)
        block = _orthonormal(_unit_columns(np.hstack([wanted, noise])), COLLINEAR)
        basis = images = np.empty((len(wanted), 0))
        for _ in range(products):
            image = regression.column_residuals(times(block))
            basis = np.hstack([basis, block])
            images = np.hstack([images, image])
            block = _orthonormal(image - basis @ (basis.T @ image), SPANNED * np.linalg.norm(image))
            if not block.shape[1]:
                break
        values, rotation = np.linalg.eigh(basis.T @ images)
        values = values[::-1].clip(0)  # an estimate such as KING's has negative ones
        vectors = basis @ rotation[:, ::-1]
        shares = np.sum((vectors.T @ noise) ** 2, axis=1) / np.sum(noise**2)
        return cls(values / (shares @ values or 1), vectors, shares)

    def outlying_components(self) -> Matrix:
        """The few directions, such as ancestry, that hold a large part of every SNP's variance.

        Whitening leaves one random draw along each, which all SNPs would share.
        """
        above = np.cumsum(self.shares * self.values)
        quartile = self.values[np.argmax(above >= 0.75 * above[-1])]
        count = np.count_nonzero(self.values > OUTLYING * quartile)
        most = min(MOST_COMPONENTS, len(self.vectors) // SAMPLES_PER_COMPONENT)
        return self.vectors[:, : min(count, most)]

    def heritabilities(self, columns: Matrix) -> Matrix:
        """Of each column, by restricted maximum likelihood."""
        variances = 1 + HERITABILITIES[:, None] * (self.values - 1)  # the eigenvalues of each Σ
        residual = (1 / variances) @ (self.vectors.T @ columns) ** 2
        deviance = np.log(residual) + (np.log(variances) @ self.shares)[:, None]
        return np.asarray(HERITABILITIES[np.argmin(deviance, axis=0)])

    def whitened(self, columns: Matrix) -> Matrix:
        """Each principal axis under its own heritability, and with the length that it had."""
        axes = _orthonormal(columns, COLLINEAR * np.linalg.norm(columns))
        variances = 1 + self.heritabilities(axes) * (self.values[:, None] - 1)
        white = self.vectors @ _unit_columns(self.vectors.T @ axes / np.sqrt(variances))
        return np.asarray(white @ (axes.T @ columns))

    def skew_factor(self, white: Matrix) -> float:
        """A rare variant's third cumulant, over what it is under permutation of `white`.

        Relatives share rare alleles, and whitening leaves some correlation of ψ² with their ψ.
        """
        axis = np.linalg.svd(white, full_matrices=False).U[:, 0]
        shared = (self.values - 1) * (axis @ self.vectors) @ (axis**2 @ self.vectors)
        cubes = np.sum(axis**3)
        least = len(white) ** -0.5  # a skewness of 1. Below it, the ratio is mostly noise
        return float(1 + 3 * max(shared * np.sign(cubes), 0) / max(abs(cubes), least))

    def leading_fit(self, columns: Matrix, features: Matrix) -> tuple[float, float]:
        """The leading axis's heritability, and the share of an effect that whitening leaves.

        That share is xᵀΣ^(-1/2)x / xᵀx, which is about the same for all features x, as is the
        factor of GRAMMAR-Gamma (Svishcheva et al., 2012).
        """
        axis = _orthonormal(columns, 0)[:, :1]
        squares = np.sum((self.vectors.T @ features) ** 2, axis=1)
        if not axis.size or not squares.any():
            return 0.0, 1.0
        (heritability,) = self.heritabilities(axis)
        factors = (1 + heritability * (self.values - 1)) ** -0.5
        factors /= np.linalg.norm(factors * (self.vectors.T @ axis[:, 0]))
        return float(heritability), float(factors @ squares / squares.sum())

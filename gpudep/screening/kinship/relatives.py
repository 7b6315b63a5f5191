"""What kinship does to one part of a screen: the check for inflation, and the adjustments."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpudep.geometry.covariates.regression import Matrix
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, evenly_spaced
from gpudep.screening.design.parts import Part, part_of
from gpudep.screening.design.phenotype import phenotype_of
from gpudep.screening.design.study import Study
from gpudep.screening.kinship.mixed_model import PRODUCTS, Spectrum, TimesKinship
from gpudep.screening.kinship.snps import Floats, standardised

LARGEST_SCORE = 9  # times the null's mean, so that a few true hits are not inflation
COLLINEAR = 1e-3  # what the covariates leave of a SNP's sum of squares, in float32
OUTLIER_PRODUCTS = 6  # eigenvalues that stand far out need fewer than `PRODUCTS`
TYPICAL_FEATURES = 256
TYPICAL_SUMS = 4


class Whitened(NamedTuple):
    part: Part  # under the mixed model
    heritability: float  # of y


@dataclass(frozen=True)
class Relatives:
    """Kinship is between the study's samples. A part's items may be some of those, or units."""

    part: Part
    study: Study

    @cached_property
    def _means(self) -> Any:
        """The sparse (items, samples) matrix that averages each item's samples."""
        samples = self.part.study.rows_in(self.study)
        units = self.part.study.units
        items = np.arange(len(samples)) if units is None else units
        shape = items.max() + 1, self.study.features.n_samples
        return sparse.csr_array((1 / np.bincount(items)[items], (items, samples)), shape=shape)

    def on_samples(self, of_items: Matrix) -> Matrix:
        """Each sample gets its item's row, or 0 if it is in none."""
        return np.asarray((self._means > 0).T @ of_items)

    def inflation(self, probes: Codes) -> float:
        """The mean of some SNPs' additive scores against y's embedding, which is 1 by chance."""
        y = self.part.phenotype
        points = y.points
        if not points.any():
            return 1.0
        # These three take the study's samples to y's scaled columns, the covariates and the strata.
        scaled = points * np.sqrt(y.regression.degrees) / np.linalg.norm(points)
        to_y = (self._means.T @ scaled).T.astype(np.float32)
        to_basis = (self._means.T @ y.regression.basis).T.astype(np.float32)
        strata = sparse.csr_array((y.sizes[y.strata] ** -0.5, (y.strata, np.arange(len(points)))))
        to_strata = (strata @ self._means).astype(np.float32)
        scores = []
        for snps in standardised(self.study.genome, probes):
            total = _squares(snps if self.study.units is None else self._means @ snps)
            left = total - _squares(to_basis @ snps) - _squares(to_strata @ snps)
            varies = left > COLLINEAR * total
            scores += (_squares(to_y @ snps)[varies] / left[varies]).tolist()
        return float(np.minimum(scores or 1, LARGEST_SCORE).mean())

    def spectrum(
        self, times: TimesKinship, wanted: Matrix | None = None, products: int = PRODUCTS
    ) -> Spectrum:
        def on_items(columns: Matrix) -> Any:
            return self._means @ times((self._means.T @ columns).astype(np.float32))

        wanted = np.empty((self._means.shape[0], 0)) if wanted is None else wanted
        return Spectrum.of(on_items, self.part.phenotype.regression, wanted, products)

    def with_components(self, components: Matrix) -> Part:
        """(samples, p) more covariates. As any others, they allow for y's spread too."""
        part = self.part
        if not components.size:
            return part
        study = part.given.with_covariates(components[part.given.rows_in(self.study)], "ancestry")
        return replace(part, phenotype=part_of(study, part.tests).phenotype, is_adjusted=True)

    def whitened(self, matrix: Floats) -> Whitened:
        # Components must not depend on y, so they have a spectrum of their own.
        outlying = self.spectrum(matrix.__matmul__, products=OUTLIER_PRODUCTS).outlying_components()
        part = self.with_components(self.on_samples(outlying))
        return Relatives(part, self.study)._under_mixed_model(matrix)

    def _under_mixed_model(self, matrix: Floats) -> Whitened:
        part = self.part
        y = part.phenotype
        linear = y.columns[:, y.linear]
        features = y.regression.column_residuals(self._means @ self._typical_features())
        wanted = np.hstack([y.points, linear, y.columns[:, [y.inliers]], features])
        spectrum = self.spectrum(matrix.__matmul__, wanted)
        heritability, kept_effect = spectrum.leading_fit(linear, features)

        white = phenotype_of(part.y, y.points, y.regression, spectrum.whitened)
        white = replace(white, skew_factor=spectrum.skew_factor(white.points))
        scale = part.effect_scale / kept_effect
        part = replace(part, phenotype=white, is_adjusted=True, effect_scale=scale)
        return Whitened(part, heritability)

    def _typical_features(self) -> Matrix:
        """(samples, a few) random sums of tested features, which share their covariance."""
        rng = np.random.default_rng(0)
        sums = np.zeros((self.study.features.n_samples, TYPICAL_SUMS))
        if self.study.numeric:
            some = evenly_spaced(self.part.tests, TYPICAL_FEATURES)
            for block in standardised(self.study.features, some):
                sums += block @ rng.normal(size=(block.shape[1], TYPICAL_SUMS))
        return sums


def _squares(columns: Any) -> Any:
    return np.einsum("ij,ij->j", columns, columns)

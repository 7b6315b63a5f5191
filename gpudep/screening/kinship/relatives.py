"""What kinship does to one part of a screen: the check for inflation, and the adjustments."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpudep.geometry.covariates.regression import Matrix
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.screening.design.parts import Part, part_of, with_covariates
from gpudep.screening.design.phenotype import phenotype_of
from gpudep.screening.design.study import Study
from gpudep.screening.kinship.matrix import Floats, spread_of, standardised
from gpudep.screening.kinship.mixed_model import PRODUCTS, Product, Spectrum

LARGEST_SCORE = 9  # times the null's mean, so that a few true hits are not inflation
COLLINEAR = 1e-3  # what the covariates leave of a SNP's sum of squares, in float32
OUTLIER_PRODUCTS = 6
TYPICAL_FEATURES = 256
TYPICAL_SUMS = 4


@dataclass(frozen=True)
class Relatives:
    """Kinship is between the study's samples. A part's items may be some of those, or units."""

    part: Part
    study: Study

    @cached_property
    def _samples(self) -> Codes:
        """The part's, before any thinning, among the study's."""
        assert self.study.rows is not None and self.part.given.rows is not None
        return np.searchsorted(self.study.rows, self.part.given.rows)

    @cached_property
    def _means(self) -> Any:
        """The sparse (items, samples) matrix that averages each item's samples."""
        samples = self._samples[self.part.study.rows]
        units = self.part.study.units
        items = np.arange(len(samples)) if units is None else units
        shape = items.max() + 1, self.study.features.n_samples
        return sparse.csr_array((1 / np.bincount(items)[items], (items, samples)), shape=shape)

    def on_samples(self, of_items: Matrix) -> Matrix:
        return np.asarray((self._means > 0).T @ of_items)

    def inflation(self, probes: Codes) -> float:
        """The mean of some SNPs' additive scores against y's embedding, which is 1 by chance."""
        y = self.part.phenotype
        points = y.columns[:, y.embedding]
        if not points.any():
            return 1.0
        # These three take the study's samples to y's scaled columns, the covariates and the strata.
        scaled = points * np.sqrt(y.degrees) / np.linalg.norm(points)
        to_y = (self._means.T @ scaled).T.astype(np.float32)
        to_basis = (self._means.T @ y.columns[:, y.basis]).T.astype(np.float32)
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
        self, times: Product, wanted: Matrix | None = None, products: int = PRODUCTS
    ) -> Spectrum:
        def on_items(columns: Matrix) -> Any:
            return self._means @ times((self._means.T @ columns).astype(np.float32))

        wanted = np.empty((self._means.shape[0], 0)) if wanted is None else wanted
        return Spectrum.of(on_items, self.part.phenotype.regression, wanted, products)

    def with_components(self, components: Matrix) -> "Relatives":
        """(samples, p) more covariates. As any others, they allow for y's spread too."""
        if not components.size:
            return self
        part = self.part
        study = with_covariates(part.given, components[self._samples], "ancestry")
        phenotype = part_of(study, part.tests).phenotype
        return replace(self, part=replace(part, phenotype=phenotype, is_adjusted=True))

    def whitened(self, matrix: Floats) -> tuple[Part, float]:
        """The part under the mixed model, and y's heritability."""
        # Components must not depend on y, so they have a spectrum of their own.
        outlying = self.spectrum(matrix.__matmul__, products=OUTLIER_PRODUCTS).outlying_components()
        return self.with_components(self.on_samples(outlying))._whitened(matrix)

    def _whitened(self, matrix: Floats) -> tuple[Part, float]:
        part = self.part
        y = part.phenotype
        points = y.columns[:, y.embedding]
        linear = y.columns[:, y.linear]
        features = y.regression.column_residuals(self._means @ self._typical_features())
        wanted = np.hstack([points, linear, y.columns[:, [y.inliers]], features])
        spectrum = self.spectrum(matrix.__matmul__, wanted)
        heritability, kept_effect = spectrum.leading_fit(linear, features)

        white = phenotype_of(part.y, points, y.regression, spectrum.whitened)
        white = replace(white, skew_factor=spectrum.skew_factor(white.columns[:, white.embedding]))
        scale = part.effect_scale / kept_effect
        return replace(part, phenotype=white, is_adjusted=True, effect_scale=scale), heritability

    def _typical_features(self) -> Matrix:
        """(samples, a few) random sums of tested features, which share their covariance."""
        rng = np.random.default_rng(0)
        sums = np.zeros((self.study.features.n_samples, TYPICAL_SUMS))
        if self.study.numeric:
            some = spread_of(self.part.tests, TYPICAL_FEATURES)
            for block in standardised(self.study.features, some):
                sums += block @ rng.normal(size=(block.shape[1], TYPICAL_SUMS))
        return sums


def _squares(columns: Any) -> Any:
    return np.einsum("ij,ij->j", columns, columns)

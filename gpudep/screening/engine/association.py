"""The test of embedded features against an embedded y.

The statistic is T = ‖ΦᵀΨ‖² less its diagonal. Under permutation within strata ΦᵀΨ is about normal,
so T is a weighted sum of chi-squares. The weights are the eigenvalues of its covariance, taken as
the Kronecker product of the feature's scatter and y's covariance where the feature varies.
Q is the basis of the covariates, and W holds the variance of y in each item's stratum.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri_exp

from gpudep.nulls.tails import log_tails
from gpudep.nulls.tails.cumulants import AXES, Cumulants, checked
from gpudep.nulls.tails.formula import log_mixture_tails
from gpudep.planning.tails import LARGE_P
from gpudep.runtime.arrays import Array, beside, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes
from gpudep.screening.engine.embedded import DIAGONAL, PHI, ROUNDING, Embedded

Vector = NDArray[np.float64]

TIE_BREAK = 1e-8  # far above rounding, and far below any real difference of eigenvalues
NEARLY_DIAGONAL = 1.001  # a matrix's norm over that of its diagonal
MOST_FOR_EIGENVALUES = 16  # coordinates of y


def _trace(matrices: Array) -> Array:
    return namespace(matrices).linalg.trace(matrices)


def _principal_axes(scatter: Array) -> Array:
    """(F, r, r) eigenvectors in columns, the principal one first.

    Labels of equal size have tied eigenvalues, among whose axes rounding would choose. Stretching
    each coordinate by a slightly different factor chooses instead, alike on every machine.
    """
    xp = namespace(scatter)
    stretch = 1 + TIE_BREAK * xp.arange(scatter.shape[1], dtype=xp.float64)
    _, axes = xp.linalg.eigh(scatter * stretch[:, None] * stretch)
    return xp.flip(axes, axis=2)


def _more_skewed(log_p: Vector, normal: Vector, factor: float) -> Vector:
    """Exact tails, had the third cumulant been `factor` times as large.

    In Bernstein's form of a tail, 1 / z² is linear in that cumulant. The `normal` tail has none.
    """
    z = ndtri_exp(log_p).clip(max=0)  # a skewed score has one tail, and a normal one has two
    from_skew = np.maximum(1 - (z / ndtri_exp(normal - np.log(2))) ** 2, 0)
    return np.asarray(np.maximum(log_p, log_ndtr(z / np.sqrt(1 + (factor - 1) * from_skew))))


@dataclass(frozen=True)
class Association:
    x: Embedded

    @cached_property
    def value(self) -> Array:
        """(F,): T."""
        product = self.x.moments.product
        y = self.x.y
        squares = namespace(product).sum(product[:, PHI, y.embedding] ** 2, axis=(1, 2))
        return squares - product[:, DIAGONAL, y.diagonal]

    @cached_property
    def _scatter(self) -> Array:
        """(F, r, r): the weighted scatter of Φ's residuals, from its products with Q and WQ."""
        moments = self.x.moments
        y = self.x.y
        # (Φ - QF)ᵀW(Φ - QF), where F = QᵀΦ, is ΦᵀWΦ less `half` and its transpose.
        fitted = moments.product[:, PHI, y.basis]
        weighted = moments.product[:, PHI, y.weighted_basis]
        half = fitted @ (weighted - fitted @ (y.basis_gram / 2)).mT
        scatter = moments.scatter - half - half.mT
        left = (_trace(scatter) > ROUNDING * _trace(moments.scatter)) & (self._free_mean > 0)
        return scatter * left[:, None, None]

    @cached_property
    def _free_mean(self) -> Array:
        """(F,): T's mean under permutation of all samples, with no second regression."""
        return self.x.moments.traces @ self.x.y.weights

    @cached_property
    def variances(self) -> Array:
        """(F, S): the trace of y's covariance on the samples that each feature has."""
        moments = self.x.moments
        y = self.x.y
        xp = namespace(y.weights)
        if moments.absent_sums is None:
            return xp.broadcast_to(y.weights, moments.counts.shape)
        squares = y.weights * (y.sizes - 1) - moments.absent_sums[:, :, -1]
        of_mean = ratio(xp.sum(moments.absent_sums[:, :, :-1] ** 2, axis=2), moments.counts)
        variances = ratio(squares - of_mean, moments.counts - 1)
        return xp.where(variances > ROUNDING * y.weights, variances, 0.0)

    @cached_property
    def _kept_variance(self) -> Array:
        """(F,): what missing values do to T's mean, as a factor."""
        xp = namespace(self._free_mean)
        return ratio(xp.sum(self.x.moments.traces * self.variances, axis=1), self._free_mean)

    @cached_property
    def mean(self) -> Array:
        """(F,): of T under the null."""
        return _trace(self._scatter) * self._kept_variance * self.x.y.variance_factor

    def statistic(self) -> Vector:
        """The correlation of the two adjusted kernels, less its mean under the null."""
        y = self.x.y
        xp = namespace(y.weights)
        y_norm = y.gram_norm * self._kept_variance
        mean_weight = ratio(self._free_mean, xp.sum(self.x.moments.traces, axis=1))
        x_norm = ratio(xp.linalg.matrix_norm(self._scatter), mean_weight)
        used = xp.sum(self.x.moments.counts, axis=1) / y.points.shape[0]
        return to_numpy(ratio(self.value - self.mean, x_norm * y_norm * used)).clip(-1, 1)

    def _y_eigenvalues(self) -> Array:
        """(F or 1, q): of y's covariance, averaged over the strata where each feature varies."""
        y = self.x.y
        xp = namespace(y.weights)
        n_strata, rank, _ = y.covariances.shape
        if n_strata == 1:
            return ratio(xp.linalg.eigvalsh(y.covariances), y.weights[:, None])
        shares = ratio(self.x.moments.traces, self._free_mean[:, None])  # (F, S)
        flat = xp.reshape(y.covariances, (n_strata, -1))
        # Where it is nearly diagonal or large, its diagonal stands in, scaled to the same norm.
        diagonal = shares @ flat[:, :: rank + 1]
        if n_strata < rank**2:  # the same squared norms, by the cheaper product
            squares = xp.vecdot(shares @ (flat @ flat.T), shares)
        else:
            squares = xp.sum((shares @ flat) ** 2, axis=1)
        scale = xp.sqrt(ratio(squares, xp.vecdot(diagonal, diagonal)))
        eigenvalues = diagonal * scale[:, None]
        if rank <= MOST_FOR_EIGENVALUES:
            oblique = scale > NEARLY_DIAGONAL
            matrices = xp.reshape(shares[oblique] @ flat, (-1, rank, rank))
            eigenvalues[oblique] = xp.linalg.eigvalsh(matrices)
        return eigenvalues

    @cached_property
    def weights(self) -> Array:
        """(F, r q): of the chi-squares."""
        xp = namespace(self._scatter)
        scale = self._kept_variance * self.x.y.variance_factor
        of_x = xp.maximum(xp.linalg.eigvalsh(self._scatter), 0.0) * scale[:, None]
        of_y = xp.maximum(self._y_eigenvalues(), 0.0)
        return xp.reshape(of_x[:, :, None] * of_y[:, None, :], (of_x.shape[0], -1))

    def log_pvalues(self, seeds: Codes) -> tuple[Vector, NDArray[np.bool_]]:
        """(F,) log p-values, and which came from an exact tail, as `planning.tails` says."""
        y = self.x.y
        formula = log_mixture_tails(self.value - self.mean, self.weights)
        log_p = formula.copy()
        by_tail = np.zeros(len(log_p), dtype=bool)
        small = np.flatnonzero(log_p < np.log(LARGE_P))
        if not len(small):
            return log_p, by_tail
        features = beside(small, y.weights)
        axes = _principal_axes(self.x.moments.scatter[features])
        log_p[small], by_tail[small] = self._checked(formula[small], features, axes)

        doubtful = np.flatnonzero(by_tail)
        axes = to_numpy(axes)[by_tail[small]]
        for block in blocks(len(doubtful), axes, item_bytes=8 * y.points.shape[0] * axes.shape[1]):
            some = doubtful[block]
            log_p[some] = self._exact_tails(some, axes[block], log_p[some], seeds[some])
        if y.skew_factor > 1:
            log_p[doubtful] = _more_skewed(log_p[doubtful], formula[doubtful], y.skew_factor)
        return log_p, by_tail

    def _checked(self, log_p: Vector, features: Array, axes: Array) -> tuple[Array, Array]:
        """Some features' log p-values, corrected for skew, and which of them are in doubt."""
        y = self.x.y
        x_sums = to_numpy(self.x.power_sums(features, axes[:, :, :AXES]))
        cumulants = Cumulants.of(x_sums, y.for_tails.power_sums, to_numpy(y.sizes))
        largest = to_numpy(namespace(axes).max(self.weights[features], axis=1))
        excess = ratio(to_numpy((self.value - self.mean)[features]), largest)
        return checked(log_p, cumulants, excess, to_numpy(self._kept_variance[features]), largest)

    def _exact_tails(self, chosen: Codes, axes: Vector, guess: Vector, seeds: Codes) -> Array:
        y = self.x.y
        entries = self.x.entries(chosen)
        rotated = np.empty_like(entries.coordinates)
        for start, stop, own in zip(entries.starts[:-1], entries.starts[1:], axes, strict=True):
            rotated[start:stop] = entries.coordinates[start:stop] @ own
        # Regression changes T's variance, which permutation alone would not (Zhou et al., 2018).
        factor = to_numpy(ratio(self._free_mean, _trace(self._scatter) * y.variance_factor))[chosen]
        return log_tails(
            replace(entries, coordinates=rotated),
            y.for_tails.points,
            y.for_tails.diagonal,
            y.regression.strata,
            factor=factor if y.variance_factor > 1 else np.ones(len(chosen)),
            guess=guess,
            seeds=seeds,
            ceiling=to_numpy(self.value)[chosen] if y.for_tails.retied else None,
        )

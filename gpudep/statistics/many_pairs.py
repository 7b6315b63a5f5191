"""Distance correlations between many variables of one column, as one matrix product.

Each variable's U-centred matrix is a vector with an entry for each two samples, and the
correlations are the cosines between those vectors. The entries are taken a diagonal at a time, so
that they are differences of two slices.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.centring import row_effects
from gpudep.geometry.covariates.adjustment import without_extremes
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, joined, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Place

SHARES = 8  # of the diagonals. Their sums are added in order, whatever the number of threads
ROUNDING = 4 * sys.float_info.epsilon  # of a row's sum, for each of its terms


class _SideBySide:
    """The centred matrices of F variables that have one kind of kernel, or none.

    They are centred all at once. One by one, that would take far longer than the product.
    """

    def __init__(self, variables: Sequence[Dissimilarity], place: Place) -> None:
        points = np.hstack([d.points for d in variables])  # (n, F)
        # A column may hold one value, rounded in several ways.
        points *= np.abs(points).max(axis=0) > np.array([d.tolerance for d in variables])
        labels = np.array([d.metric == "discrete" for d in variables])
        if variables[0].kernel is None:  # an outlier would cost the other samples their digits
            inliers = without_extremes(points)
            points = np.where(labels, points, ratio(inliers, np.ptp(inliers, axis=0)))
        self.points = place.put(points)
        # Labels are whole numbers, and any two of them are 1 apart.
        self.largest_distances = place.put(np.where(labels, 1.0, np.inf))
        bandwidths = place.put(np.array([d.bandwidth for d in variables]))
        self.measure = replace(variables[0], bandwidth=bandwidths)

        row_sums = place.xp.zeros_like(self.points)
        for lag in range(1, len(points)):
            entries = self._dissimilarities(lag)
            row_sums[lag:, :] += entries
            row_sums[:-lag, :] += entries
        self.effects = row_effects(row_sums, place.xp.sum(row_sums, axis=0), len(points))

    def _dissimilarities(self, lag: int) -> Array:
        """(n - lag, F) between the samples that are `lag` apart."""
        xp = namespace(self.points)
        gaps = xp.abs(self.points[lag:, :] - self.points[:-lag, :])
        return self.measure.through_kernel(xp.minimum(gaps, self.largest_distances))

    def centred(self, lag: int) -> Array:
        entries = self._dissimilarities(lag)
        entries -= self.effects[lag:, :]
        entries -= self.effects[:-lag, :]
        return entries

    def norms(self, squares: Array) -> Array:
        """(F,) from the centred entries' sums of squares, or 0 if rounding explains those."""
        xp = namespace(squares)
        n = self.points.shape[0]
        noise = n * (n * ROUNDING) ** 2 * xp.sum(self.effects**2, axis=0)
        return xp.sqrt(xp.where(squares > noise, squares, 0.0))


def correlations(
    first: Sequence[Dissimilarity], second: Sequence[Dissimilarity], place: Place
) -> NDArray[np.float64]:
    """The unbiased Dcor of each of `first` with each of `second`, which may be the same list.

    They are on the host, and the product is taken at `place`.
    """
    xp = place.xp
    x = _SideBySide(first, place)
    y = x if second is first else _SideBySide(second, place)
    lags = range(1, first[0].n)
    batches = blocks(len(lags), x.points, item_bytes=32 * len(lags) * max(len(first), len(second)))

    def sums(share: list[slice]) -> tuple[Array, Array, Array]:
        products = x_squares = y_squares = 0.0
        for batch in share:
            threads.stop_if_failed()
            a = joined([x.centred(lag) for lag in lags[batch]])
            b = a if y is x else joined([y.centred(lag) for lag in lags[batch]])
            products += a.T @ b
            x_squares += xp.sum(a * a, axis=0)
            y_squares += xp.sum(b * b, axis=0)
        return products, x_squares, y_squares

    shares = [batches[start::SHARES] for start in range(SHARES)]
    with threads.serial_blas():
        by_share = threads.spread(sums, shares, "pairs of samples")
    products, x_squares, y_squares = map(sum, zip(*by_share, strict=True))
    cosines = ratio(products, x.norms(x_squares)[:, None] * y.norms(y_squares))
    return np.asarray(np.clip(to_numpy(cosines), -1.0, 1.0))

"""Distance correlations between many variables of one column, as one matrix product.

Each variable's U-centred matrix is a vector with an entry for each two samples, and the
correlations are the cosines between those vectors. The entries are taken a diagonal at a time, so
that they are differences of two slices.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, joined, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Place
from gpudep.statistics.dcor.centred import centre
from gpudep.statistics.dcor.variable import Variable

SHARES = 8  # of the diagonals. Their sums are added in order, whatever the number of threads


class _SideBySide:
    """The centred matrices of F variables that have one kind of kernel, or none."""

    def __init__(self, variables: Sequence[Dissimilarity], place: Place) -> None:
        with threads.on_idle_cores():
            centred = threads.spread(lambda d: centre(Variable.of(d, False), False), variables)
        measures = [one.variable.samples for one in centred]
        effects = [one.variable.per_sample(one.effects) for one in centred]
        self.norms = np.array([one.norm for one in centred])
        self.points = place.put(np.hstack([d.points for d in measures]))  # (n, F)
        self.effects = place.put(np.column_stack(effects))  # (n, F)
        # Labels are whole numbers, and any two of them are 1 apart.
        labels = np.array([d.metric == "discrete" for d in measures])
        self.largest_distances = place.put(np.where(labels, 1.0, np.inf))
        bandwidths = place.put(np.array([d.bandwidth for d in measures]))
        self.measure = replace(measures[0], bandwidth=bandwidths)

    def diagonal(self, lag: int) -> Array:
        """(n - lag, F) the entries between the samples that are `lag` apart."""
        xp = namespace(self.points)
        gaps = xp.abs(self.points[lag:, :] - self.points[:-lag, :])
        entries = self.measure.through_kernel(xp.minimum(gaps, self.largest_distances))
        entries -= self.effects[lag:, :]
        entries -= self.effects[:-lag, :]
        return entries


def correlations(
    first: Sequence[Dissimilarity], second: Sequence[Dissimilarity], place: Place
) -> NDArray[np.float64]:
    """The unbiased Dcor of each of `first` with each of `second`, which may be the same list.

    They are on the host, and the product is taken at `place`.
    """
    x = _SideBySide(first, place)
    y = x if second is first else _SideBySide(second, place)
    n = first[0].n
    lag_bytes = 32 * n * max(len(first), len(second))

    def products(lags: range) -> Array:
        total = 0.0
        for span in blocks(len(lags), x.points, item_bytes=lag_bytes):
            threads.stop_if_failed()
            a = joined([x.diagonal(lag) for lag in lags[span]])
            b = a if y is x else joined([y.diagonal(lag) for lag in lags[span]])
            total += a.T @ b
        return total

    shares = [range(start, n, SHARES) for start in range(1, SHARES + 1)]
    with threads.serial_blas():
        below_diagonal = sum(threads.spread(products, shares, "pairs of samples"))
    cosines = ratio(2 * to_numpy(below_diagonal), np.outer(x.norms, y.norms))
    return np.asarray(np.clip(cosines, -1.0, 1.0))

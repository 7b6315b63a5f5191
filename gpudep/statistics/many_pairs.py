"""Distance correlations between many variables at once, as one matrix product.

Each variable's U-centred dissimilarities are a vector with an entry per pair of samples, and the
correlations are the cosines between those vectors. Pairs are taken a diagonal at a time, so that
their entries are differences of two slices.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, diagonal, joined, namespace, on_cuda, to_numpy
from gpudep.runtime.memory import batch_bytes

SHARES = 8  # of the diagonals. Their sums are added in order, whatever the number of threads
ROUNDING = 1e-14  # of a centred entry, as a share of its effects


def worthwhile(first: Sequence[Dissimilarity], second: Sequence[Dissimilarity]) -> bool:
    """Whether the product is cheaper than a screen for each of `first`."""
    n = first[0].n
    pairs = len(first) * len(second)
    together = n * n * (1e-11 * pairs + 3e-9 * (len(first) + len(second)))
    apart = 2e-3 * len(first) + pairs * (4e-6 + 9e-8 * n) * (1 if first[0].kernel is None else 10)
    return together < apart * (50 if on_cuda(first[0].points) else 1)


class _Stack:
    """Variables of one column and one kind of measure, side by side."""

    def __init__(self, variables: Sequence[Dissimilarity]) -> None:
        self.xp = xp = namespace(variables[0].points)
        self.points = xp.concat([variable.points for variable in variables], axis=1)
        widths = beside([variable.bandwidth for variable in variables], self.points)
        self.measure = replace(variables[0], bandwidth=widths)
        self.n = variables[0].n
        if self.measure.kernel is None and self.measure.metric != "discrete":
            # U-centring is blind to how far out the last point lies, and sums are not.
            ordered = xp.sort(self.points, axis=0)
            self.points = xp.minimum(xp.maximum(self.points, ordered[1, :]), ordered[-2, :])
        sums = xp.zeros_like(self.points)
        for lag in range(1, self.n):
            entries = self._diagonal(lag)
            sums[lag:, :] += entries
            sums[:-lag, :] += entries
        self.effects = (sums - xp.sum(sums, axis=0) / (2 * (self.n - 1))) / (self.n - 2)

    def _diagonal(self, lag: int) -> Array:
        gaps = self.points[lag:, :] - self.points[:-lag, :]
        if self.measure.metric == "discrete":
            return self.measure.through_kernel(self.xp.astype(gaps != 0, self.xp.float64))
        return self.measure.through_kernel(self.xp.abs(gaps))

    def centred(self, lags: range) -> Array:
        """(pairs of samples, variables) for the pairs that are `lags` apart."""
        parts = [self._diagonal(lag) for lag in lags]
        for lag, part in zip(lags, parts, strict=True):
            part -= self.effects[lag:, :]
            part -= self.effects[:-lag, :]
        return joined(parts)

    def norms(self, squares: Array) -> Array:
        """The vectors' lengths, and infinity for those that are zero up to rounding."""
        xp = self.xp
        noise = self.n * ROUNDING**2 * xp.sum(self.effects**2, axis=0)
        return xp.where(squares > noise, xp.sqrt(squares), xp.full_like(squares, np.inf))


def correlations(
    first: Sequence[Dissimilarity],
    second: Sequence[Dissimilarity],
    advance: Callable[[float], None],
) -> NDArray[np.float64]:
    """The unbiased Dcor of each of `first` with each of `second`. Progress adds up to 1."""
    x = _Stack(first)
    y = x if second is first else _Stack(second)
    xp = x.xp
    n = x.n
    entries = batch_bytes(x.points) // 64 if on_cuda(x.points) else 1 << 20
    step = max(1, entries // (n * max(len(first), len(second))))
    batches = [range(lag, min(lag + step, n)) for lag in range(1, n, step)]

    def sums(lags: range) -> list[Array]:
        a = x.centred(lags)
        b = a if y is x else y.centred(lags)
        advance(a.shape[0] / (n * (n - 1) / 2))
        return [a.T @ b, *(xp.sum(side * side, axis=0) for side in (a, b) if y is not x)]

    def total(parts: list[list[Array]]) -> list[Array]:
        for part in parts[1:]:
            for kept, more in zip(parts[0], part, strict=True):
                kept += more
        return parts[0]

    def share(start: int) -> list[Array]:
        kept = sums(batches[start])
        for lags in batches[start + SHARES :: SHARES]:
            total([kept, *threads.spread(sums, [lags])])  # spread notices an interrupt
        return kept

    with threads.serial_blas():
        products, *squares = total(threads.spread(share, range(min(SHARES, len(batches)))))
    squares = squares or [diagonal(products)] * 2
    cosines = products / (x.norms(squares[0])[:, None] * y.norms(squares[1]))
    return np.asarray(np.clip(to_numpy(cosines), -1.0, 1.0))

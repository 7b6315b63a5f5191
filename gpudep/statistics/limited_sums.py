"""Compares chain sums through cheap limits, and works them out only where those cannot tell.

Dcov is the squared length of a sum of vectors, one for each sample. A rough sum keeps a few of
their coordinates. The remainder is the squared length of a sum of short vectors, and a margin in
the form of Bernstein's inequality covers it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.primitives.chain_sums import Chains, Phenotype
from gpudep.runtime.arrays import Array
from gpudep.statistics.chains import distance_sums
from gpudep.statistics.shared_sums import ROUNDING, SharedSums

SURPRISE = 16.0  # minus the log chance that the margin allows. Its variances are upper limits


def strays(sizes: Array, variances: Array, longest: Array, most: Array, squares: float) -> Array:
    """How far the remainder can pass its mean, for each of (m, 1) numbers of samples.

    In each of some directions, a sample's vector has this variance and at most this length, and
    is 0 for all but `most` samples. `squares` is the sum of the squares of all its variances.
    """
    farthest = np.sqrt(2 * SURPRISE * sizes * variances) + longest * SURPRISE / 3
    farthest = np.minimum(farthest, longest * np.minimum(sizes, most))
    return farthest.max(axis=1) ** 2 + 2 * np.sqrt(SURPRISE * squares) * sizes[:, 0]


def over_levels(x: Chains, n: int, by_size: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each feature's sum over levels of the drop in height times `by_size[samples so far]`.

    It is raised for missing samples, since the others may be where the variance is.
    """
    depths = np.diff(x.arms)
    starts = np.repeat(x.levels[x.arms[:-1]], depths)
    rises = by_size[x.levels[1:] - starts] - by_size[x.levels[:-1] - starts]
    owners = np.repeat(np.arange(len(depths)) // 2, depths)
    sums = np.bincount(owners, x.heights * rises, len(depths) // 2)
    return np.asarray(sums * n / (n - np.diff(x.absences)).clip(1))


Rough = Callable[[Array, Array], Array]  # from resamples and features to rough sums


def stratified(
    sums: SharedSums, rough: Rough, trial: Array, mean: Array, stray: Array
) -> tuple[Array, Array]:
    """What strata add to every remainder, as one resample shows, and the margin around that."""
    everyone = np.arange(len(stray))
    found = (sums.function(trial, *sums.arguments, everyone) - rough(trial, everyone))[:, 0].clip(0)
    # Two squared lengths differ by twice the length times the difference of two strays.
    return found, mean + np.sqrt(8 * found * stray)


@dataclass(frozen=True, kw_only=True)
class LimitedSums(SharedSums):
    """Chain sums on the host, each of which is its rough sum plus from `low` to `high`."""

    rough: Rough
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    blur: float = 0.0  # the error in the coordinates that are kept, over the length of the rest

    def limits(self, index: Array, chosen: Array) -> tuple[Array, Array]:
        """(chosen, B) lower and upper limits to the sums."""
        rough, low, high = (
            self.rough(index, chosen),
            self.low[chosen, None],
            self.high[chosen, None],
        )
        slack = self.blur * np.sqrt((high - low) * (np.abs(rough) + 32 * high))
        # A rough sum also pairs each arm's outermost sample with itself, at a height of up to 1.
        slack += ROUNDING * (self.weight[chosen, None] + 2)
        return rough + low - slack, rough + high + slack

    def reaches(self, index: Array, chosen: Array, least: Array) -> NDArray[np.bool_]:
        reaches, might = (limit >= least[chosen, None] for limit in self.limits(index, chosen))
        close = might & ~reaches
        for b in np.flatnonzero(close.any(axis=0)).tolist():
            rows = np.flatnonzero(close[:, b])
            reaches[rows, b] = super().reaches(index[b : b + 1], chosen[rows], least)[:, 0]
        return np.asarray(reaches)


class LeadingAxes(NamedTuple):
    """A y of several columns, roughly: its first principal coordinates."""

    y: Phenotype
    strays: NDArray[np.float64]
    stratified: bool

    @classmethod
    def of(cls, y: Phenotype, sizes: Array, axes: Array, strata: Array | None) -> "LeadingAxes":
        """From the largest eigenvalues of minus y's centred distances, and their functions."""
        n, points = len(y.codes), axes.T * np.sqrt(sizes / 2)
        lengths, shares = np.square(points).sum(axis=1), np.bincount(y.codes) / n
        matrix = lengths[:, None] + lengths - 2 * points @ points.T
        rows = (rest := (y.matrix - matrix) / 2) @ shares
        rest -= rows[:, None] + rows - rows @ shares
        longest, squares = np.sqrt(np.abs(rest.diagonal()).max()), shares @ rest**2 @ shares
        counts = np.arange(n // 2 + 1)[:, None]
        if strata is not None:  # all of the variance may be in the smallest
            counts = np.minimum(n, counts * n // np.unique_counts(strata).counts.min())
        margins = strays(counts, min(sizes[-1] / 2, np.sqrt(squares)), longest, n, squares)
        points = np.pad(points, ((0, 0), (0, -len(sizes) % 8)))
        return cls(
            y._replace(matrix=matrix, points=np.ascontiguousarray(points)),
            margins,
            strata is not None,
        )

    def limited(self, sums: SharedSums, trial: Array) -> LimitedSums:
        x = sums.arguments[0]
        few, stray = distance_sums(x, self.y), over_levels(x, trial.shape[1], self.strays)

        def rough(index: Array, chosen: Array) -> Array:
            return few.function(index, *few.arguments, chosen)

        found, swing = stratified(sums, rough, trial, 0, stray) if self.stratified else (0, 0)
        low, high = found - swing - stray, found + swing + stray
        return LimitedSums(**vars(sums), rough=rough, low=low, high=high)

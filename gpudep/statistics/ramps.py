"""Compares chain sums for a numeric y by a cheap lower limit, and in full only where it is close.

Dcov is a squared length, with a coordinate for each point on y's line. `ramp_sums` keeps the mean
coordinate between each two knots. The remainder is the squared length of a sum of short vectors,
one for each sample, and a margin in the form of Bernstein's inequality covers it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.primitives.chain_sums import RAMP_STEPS, Chains, Phenotype, Ramps, ramp_sums
from gpudep.runtime.arrays import Array
from gpudep.statistics.shared_sums import ROUNDING, SharedSums

RAMPS = 28
SURPRISE = 16.0  # minus the log chance that the margin allows. Its variances are upper limits
WIDTH_SHARE = 0.25  # of the knots, which divide y's range evenly


class Knots(NamedTuple):
    ramps: Ramps
    means: NDArray[np.float64]  # for each number of samples, a limit to the remainder's mean
    strays: NDArray[np.float64]  # and to how far beyond that it can be
    crowding: NDArray[np.float32] | None  # (n, ramps): a sample's stratum's variance, over y's


def knots_of(y: Phenotype, strata: Array | None) -> Knots:
    """Knots at y's values, so that each ramp has about the same product of width and samples."""
    n, counts, gaps = len(y.codes), np.bincount(y.codes), np.diff(y.line)
    shares = np.sqrt(gaps * (counts[1:] + counts[:-1]))
    shares = (1 - WIDTH_SHARE) * shares / shares.sum() + WIDTH_SHARE * gaps / gaps.sum()
    along, marks = np.append(0, np.cumsum(shares)), np.linspace(0, 1, RAMPS + 1)
    nearest = np.rint(np.interp(marks, along, np.arange(len(along)))).astype(np.intp)
    knots = y.line if len(y.line) <= RAMPS + 1 else y.line[np.unique(nearest)]
    widths, places = np.diff(knots), np.interp(y.line, knots, np.arange(len(knots)))[y.codes]
    ramp = np.minimum(places.astype(np.intp), len(widths) - 1)
    squares = widths[ramp] * (places - ramp) * (1 + ramp - places)  # of the short vectors' lengths

    sizes, variance = np.arange(n // 2 + 1)[:, None], np.bincount(ramp, squares) / n
    longest, variances = np.zeros(len(widths)), sizes * variance
    np.maximum.at(longest, ramp, np.sqrt(squares))
    farthest = np.sqrt(2 * SURPRISE * variances) + longest * SURPRISE / 3
    farthest = np.minimum(farthest, longest * np.minimum(sizes, np.bincount(ramp)))
    strays = farthest.max(axis=1) ** 2 + 2 * np.sqrt(SURPRISE * np.square(variances).sum(axis=1))
    crowding = None
    if strata is not None:
        cells = sparse.coo_array((squares, (strata, ramp))).toarray() / (variance.max() or 1.0)
        crowding = (cells / np.bincount(strata)[:, None].clip(1)).astype(np.float32)[strata]
    ramps = Ramps(np.rint(places * RAMP_STEPS).astype(np.int32), widths)
    return Knots(ramps, variances.sum(axis=1), strays, crowding)


def _over_levels(x: Chains, by_size: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each feature's sum over levels of the drop in height times `by_size[samples so far]`."""
    depths = np.diff(x.arms)
    starts = np.repeat(x.levels[x.arms[:-1]], depths)
    rises = by_size[x.levels[1:] - starts] - by_size[x.levels[:-1] - starts]
    owners = np.repeat(np.arange(len(depths)) // 2, depths)
    return np.bincount(owners, x.heights * rises, len(depths) // 2)


def _crowding(x: Chains, by_sample: NDArray[np.float32]) -> NDArray[np.float64]:
    """How much the strata of each feature's samples raise the variance of the worst ramp."""
    heights = np.repeat(x.heights.astype(np.float32), np.diff(x.levels))
    shape = len(x.arms) // 2, len(by_sample)
    weights = sparse.csr_array((heights, x.rows, x.levels[x.arms[::2]]), shape)
    return np.asarray((weights @ by_sample).max(axis=1) / weights.sum(axis=1).clip(1), float)


@dataclass(frozen=True, kw_only=True)
class RampedSums(SharedSums):
    """Chain sums on the host, each of which is its ramp sum plus from `low` to `high`."""

    ramps: Ramps
    low: NDArray[np.float64]
    high: NDArray[np.float64]

    @classmethod
    def of(cls, sums: SharedSums, knots: Knots, trial: Array) -> "RampedSums":
        """`trial` is any one resample. It shows the remainder that strata put in them all."""
        x, n = sums.arguments[0], trial.shape[1]
        scale = n / (n - np.diff(x.absences)).clip(1)
        if knots.crowding is not None:
            scale *= _crowding(x, knots.crowding).clip(1)
        mean, stray = (scale * _over_levels(x, each) for each in (knots.means, knots.strays))
        low, high = np.zeros(len(mean)), mean + stray
        if knots.crowding is not None:
            everyone = np.arange(len(mean))
            found = sums.function(trial, *sums.arguments, everyone)[:, 0]
            found = (found - ramp_sums(trial, x, knots.ramps, everyone)[:, 0]).clip(0)
            swing = 1.7 * np.sqrt(found * stray)  # a squared length varies with its root
            low, high = (found - mean - swing).clip(0), np.maximum(found, mean) + stray + swing
        fields = vars(sums) | {"seconds": sums.seconds / 16, "grain": 64}
        return cls(**fields, ramps=knots.ramps, low=low, high=high)

    def limits(self, index: Array, chosen: Array) -> tuple[Array, Array]:
        """(chosen, B) lower and upper limits to the sums."""
        rough = ramp_sums(index, self.arguments[0], self.ramps, chosen)
        low, high = self.low[chosen, None], self.high[chosen, None]
        # y's positions are rounded, which also moves a squared length in proportion to its root.
        slack = np.sqrt((high - low) * (np.abs(rough) + RAMPS * high)) * (4 / RAMP_STEPS)
        slack += ROUNDING * self.weight[chosen, None]
        return rough + low - slack, rough + high + slack

    def reaches(self, index: Array, chosen: Array, least: Array) -> NDArray[np.bool_]:
        reaches, might = (limit >= least[chosen, None] for limit in self.limits(index, chosen))
        close = might & ~reaches
        for b in np.flatnonzero(close.any(axis=0)).tolist():
            rows = np.flatnonzero(close[:, b])
            reaches[rows, b] = super().reaches(index[b : b + 1], chosen[rows], least)[:, 0]
        return np.asarray(reaches)

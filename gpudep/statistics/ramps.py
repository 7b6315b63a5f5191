"""Rough chain sums for a numeric y, which keep one coordinate between each two knots."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpudep.primitives.chain_sums import RAMP_STEPS, Chains, Phenotype, Ramps, ramp_sums
from gpudep.runtime.arrays import Array
from gpudep.statistics.limited_sums import LimitedSums, over_levels, stratified, strays
from gpudep.statistics.shared_sums import SharedSums

RAMPS = 28
WIDTH_SHARE = 0.25  # of the knots, which divide y's range evenly


class Knots(NamedTuple):
    ramps: Ramps
    means: NDArray[np.float64]  # for each number of samples, a limit to the remainder's mean
    strays: NDArray[np.float64]  # and to how far beyond that it can be
    crowding: NDArray[np.float32] | None  # (n, ramps): a sample's stratum's variance, over y's
    blur: float

    def limited(self, sums: SharedSums, trial: Array) -> LimitedSums:
        x, n = sums.arguments[0], trial.shape[1]

        def rough(index: Array, chosen: Array) -> Array:
            return ramp_sums(index, x, self.ramps, chosen)

        scale = 1 if self.crowding is None else _crowding(x, self.crowding).clip(1)
        mean, stray = (scale * over_levels(x, n, each) for each in (self.means, self.strays))
        found, swing = (
            (0, mean) if self.crowding is None else stratified(sums, rough, trial, mean, stray)
        )
        low, high = (found - swing).clip(0), found + swing + stray
        fields: dict[str, Any] = vars(sums) | {"seconds": sums.seconds / 16, "grain": 64}
        return LimitedSums(**fields, rough=rough, low=low, high=high, blur=self.blur)


def knots_of(y: Phenotype, strata: Array | None) -> Knots:
    """Knots at y's values, so that each ramp has about the same product of width and samples."""
    n, counts, gaps = len(y.codes), np.bincount(y.codes), np.diff(y.line)
    shares = np.sqrt(gaps * (counts[1:] + counts[:-1]))
    shares = (1 - WIDTH_SHARE) * shares / shares.sum() + WIDTH_SHARE * gaps / gaps.sum()
    along, marks = np.append(0, np.cumsum(shares)), np.linspace(0, 1, RAMPS + 1)
    nearest = np.rint(np.interp(marks, along, np.arange(len(along)))).astype(np.intp)
    knots = y.line if len(y.line) <= RAMPS + 1 else y.line[np.unique(nearest)]
    widths = np.diff(knots)
    places = np.asarray(np.interp(y.line, knots, np.arange(len(knots))))[y.codes]
    ramp = np.minimum(places.astype(np.intp), len(widths) - 1)
    squares = widths[ramp] * (places - ramp) * (1 + ramp - places)  # of the short vectors' lengths

    sizes, variance = np.arange(n // 2 + 1)[:, None], np.bincount(ramp, squares) / n
    longest = np.zeros(len(widths))
    np.maximum.at(longest, ramp, np.sqrt(squares))
    margins = strays(sizes, variance, longest, np.bincount(ramp), float(variance @ variance))
    crowding = None
    if strata is not None:
        cells = sparse.coo_array((squares, (strata, ramp))).toarray() / (variance.max() or 1.0)
        crowding = (cells / np.bincount(strata)[:, None].clip(1)).astype(np.float32)[strata]
    ramps = Ramps(np.rint(places * RAMP_STEPS).astype(np.int32), widths)
    # Beside a knot a short vector is shortest, and rounding its position matters most.
    errors = np.bincount(ramp, widths[ramp] * (places - ramps.positions / RAMP_STEPS) ** 2) / n
    blur = max(4 / RAMP_STEPS, 2 * np.sqrt(errors.max() / (variance.max() or 1.0)))
    return Knots(ramps, sizes[:, 0] * variance.sum(), margins, crowding, blur)


def _crowding(x: Chains, by_sample: NDArray[np.float32]) -> NDArray[np.float64]:
    """How much the strata of each feature's samples raise the variance of the worst ramp."""
    heights = np.repeat(x.heights.astype(np.float32), np.diff(x.levels))
    shape = len(x.arms) // 2, len(by_sample)
    weights = sparse.csr_array((heights, x.rows, x.levels[x.arms[::2]]), shape)
    return np.asarray((weights @ by_sample).max(axis=1) / weights.sum(axis=1).clip(1), float)

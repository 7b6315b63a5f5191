"""Counting the permutations of y under which each test's statistic reaches its observed value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES, TIE
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.level_correlations import walked
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, beside, namespace, ratio, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.screening.design.phenotype import Phenotype
from gpudep.screening.engine.embedded import Embedded
from gpudep.screening.engine.records import Records

# (tests, (B, n) permutations) to their (tests, B) statistics, which are at most 1 in size.
Statistics = Callable[[Codes, Array], NDArray[np.float64]]

FIRST_BATCH = 32
FLOAT32_ERROR = 1e-5  # of a statistic: about a hundred units in the last place of 1


def count_exceedances(
    records: Records, statistics: Statistics, shuffles: Shuffles, stop: int, resample_bytes: int = 0
) -> None:
    """Go on to resample number `stop`, closing each test at its last needed exceedance."""
    identity = beside(np.arange(shuffles.n, dtype=np.int32)[None, :], shuffles.like)
    least = np.full(len(records), np.nan)
    waiting = np.flatnonzero(records["open"])
    if len(waiting):
        least[waiting] = statistics(waiting, identity)[:, 0] - TIE
    while True:
        waiting = np.flatnonzero(records["open"] & (records["resamples"] < stop))
        if not waiting.size:
            break
        threads.stop_if_failed()
        done = int(records["resamples"][waiting].min())
        tests = waiting[records["resamples"][waiting] == done]
        size = min(stop - done, max(FIRST_BATCH, done // 2))
        each = 8 * (shuffles.n + len(tests)) + resample_bytes
        batch = blocks(
            size, shuffles.like, item_bytes=each, item_seconds=1e-8 * len(tests) * shuffles.n
        )[0]
        reaches = (
            statistics(tests, shuffles.batch(slice(done, done + batch.stop))) >= least[tests, None]
        )
        count(records, tests, reaches)


def count(records: Records, tests: Codes, reaches: NDArray[np.bool_]) -> None:
    """Add (tests, B) further resamples, and whether each reached the observed value."""
    running = records["reached"][tests, None] + np.cumsum(reaches, axis=1)
    closed = running[:, -1] >= ENOUGH_EXCEEDANCES
    last = np.argmax(running >= ENOUGH_EXCEEDANCES, axis=1)
    records["resamples"][tests] += np.where(closed, last + 1, reaches.shape[1])
    records["reached"][tests] = np.minimum(running[:, -1], ENOUGH_EXCEEDANCES)
    records["open"][tests] = ~closed


@dataclass(frozen=True)
class Regressed:
    """The embedded statistic when y's residuals are permuted, and then regressed again.

    Regressing Φ once does the same as regressing every permuted Ψ.
    """

    coordinates: Array  # (F, 1 + r, n): the diagonal and Φ, as residuals, with Φ's norm 1
    present: Array  # (F, n)
    y: Phenotype

    @classmethod
    def of(cls, x: Embedded, chosen: Codes) -> "Regressed":
        y = x.y
        entries = x.entries(chosen)
        xp = namespace(y.columns)
        n = y.columns.shape[0]
        feature = entries.spread(np.arange(len(chosen)))
        values = np.zeros((len(chosen), 1 + entries.coordinates.shape[1], n))
        values[feature, :, entries.rows] = np.c_[entries.diagonal, entries.coordinates]
        present = np.ones((len(chosen), n), dtype=bool)
        present[feature, entries.rows] = ~entries.absent
        basis = y.columns[:, y.basis]
        placed = beside(values, basis)
        means = sums_by_group(placed, y.strata, y.sizes.shape[0]) / y.sizes
        residuals = placed - means[..., y.strata] - placed @ basis @ basis.T
        norms = xp.sum(residuals[:, 1:] ** 2, axis=(1, 2))
        norms *= norms > TIE * xp.sum(placed[:, 1:] ** 2, axis=(1, 2))
        residuals[:, 0] = ratio(residuals[:, 0], norms[:, None])
        residuals[:, 1:] = ratio(residuals[:, 1:], xp.sqrt(norms)[:, None, None])
        return cls(residuals, beside(present, basis), y)

    def __call__(self, tests: Codes, index: Array) -> NDArray[np.float64]:
        xp = namespace(index)
        found = np.empty((len(tests), index.shape[0]))
        complete = to_numpy(xp.all(self.present, axis=1))[tests]
        found[complete] = self._under(tests[complete], index)
        for row in np.flatnonzero(~complete):
            present = self.present[int(tests[row])]
            own = xp.where(present, walked(index, present), xp.arange(index.shape[1]))
            found[row] = self._under(tests[row : row + 1], own)
        return found

    @cached_property
    def _observed(self) -> NDArray[np.float64]:
        count, n = self.present.shape
        return self._in(np.float64, np.arange(count), beside(np.arange(n)[None, :], self.present))

    def _under(self, tests: Codes, index: Array) -> NDArray[np.float64]:
        """In float32, and again in float64 wherever that could change a count."""
        found = self._in(np.float32, tests, index)
        close = found > self._observed[tests] - FLOAT32_ERROR
        rows = np.flatnonzero(close.any(axis=1))
        if len(rows):
            columns = np.flatnonzero(close.any(axis=0))
            again = index[beside(columns, index)]
            found[np.ix_(rows, columns)] = self._in(np.float64, tests[rows], again)
        return found

    def _in(self, dtype: type, tests: Codes, index: Array) -> NDArray[np.float64]:
        xp = namespace(index)
        y = self.y
        resamples, n = index.shape
        columns = xp.astype(y.columns[:, : y.basis.stop], dtype, copy=False)
        points = columns[:, y.embedding]
        x = xp.astype(self.coordinates[beside(tests, index)], dtype, copy=False)
        permuted = xp.reshape(points[index.T], (n, -1))  # (n, B q)

        def squares(rows: Array) -> Array:
            product = xp.reshape(
                xp.reshape(rows, (-1, n)) @ permuted, (*rows.shape[:-1], resamples, points.shape[1])
            )
            return xp.sum(product**2, axis=(-3, -1))

        value = squares(x[:, 1:]) - x[:, 0] @ columns[:, y.diagonal][index.T]
        left = xp.sum(points**2) - squares(columns[:, y.basis].T)
        return to_numpy(ratio(value, left)).astype(np.float64)

"""Counting the permutations of y under which each test's statistic reaches its observed value."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES, TIE, Permutable
from gpudep.nulls.resampling import PermutationScheme
from gpudep.runtime import threads
from gpudep.runtime.arrays import Array, to_numpy
from gpudep.runtime.blocks import SHORTEST_SECONDS, blocks
from gpudep.runtime.groups import Codes
from gpudep.screening.engine.records import Records

FIRST_BATCH = 32  # resamples, which close a third of the null tests
SECONDS_PER_ITEM = 1e-10  # to read a permutation


class Statistics(NamedTuple):
    """Of F tests. They are at most 1 in size."""

    observed: NDArray[np.float64]  # (F,), with NaN for a test that is not to be permuted here
    permuted: Callable[[Codes, Array], Array]  # from some tests and (B, n) shuffles, to (tests, B)
    resample_seconds: float  # of one test. These two only size the batches
    resample_bytes: int  # of all


def count_exceedances(
    records: Records, rows: Codes, statistics: Statistics, shuffles: PermutationScheme, stop: int
) -> None:
    """Go on to resample number `stop`, closing each test at its last needed exceedance."""
    known = ~np.isnan(statistics.observed)
    each = statistics.resample_bytes + 8 * (shuffles.n + len(rows))
    while True:
        threads.stop_if_failed()
        resamples = np.where(records["open"][rows] & known, records["resamples"][rows], stop)
        done = int(resamples.min())
        if done >= stop:
            return
        tests = np.flatnonzero(resamples == done)
        # Draws beyond a test's close are wasted, but a very short batch is all Python.
        seconds = statistics.resample_seconds * len(tests) + SECONDS_PER_ITEM * shuffles.n
        wanted = min(stop - done, max(FIRST_BATCH, done // 2, int(SHORTEST_SECONDS / seconds)))
        size = blocks(wanted, shuffles.like, item_bytes=each, item_seconds=seconds)[0].stop
        draws = statistics.permuted(tests, shuffles.batch(slice(done, done + size)))
        _count(records, rows[tests], draws >= statistics.observed[tests, None] - TIE)


def _count(records: Records, rows: Codes, reaches: NDArray[np.bool_]) -> None:
    """Add (rows, B) further resamples, given whether each reached the observed value."""
    running = records["reached"][rows, None] + np.cumsum(reaches, axis=1)
    closed = running[:, -1] >= ENOUGH_EXCEEDANCES
    last = np.argmax(running >= ENOUGH_EXCEEDANCES, axis=1)
    records["resamples"][rows] += np.where(closed, last + 1, reaches.shape[1])
    records["reached"][rows] = np.minimum(running[:, -1], ENOUGH_EXCEEDANCES)
    records["open"][rows] = ~closed


def count_for_one(
    records: Records, row: Codes, statistic: Permutable, shuffles: PermutationScheme, stop: int
) -> NDArray[np.float64]:
    """`count_exceedances` for one test. Returns the statistics that were drawn."""
    draws = [np.empty(0)]

    def permuted(_: Codes, index: Array) -> Array:
        draws.append(to_numpy(statistic.permuted(index)))
        return draws[-1][None, :]

    observed = np.array([statistic.observed])
    one = Statistics(observed, permuted, statistic.resample_seconds, statistic.resample_bytes)
    count_exceedances(records, row, one, shuffles, stop)
    return np.concatenate(draws)

"""Array code sums each kernel over its levels, and a block of threads pairs them with y's.

Distances with a y of k levels cost at most about √k for each listed sample.
"""

from collections.abc import Iterator

import numpy as np

from gpudep.primitives.cuda.launcher import launch, limits
from gpudep.primitives.cuda.level_kernels import Kernels, kernels_of, level_table
from gpudep.primitives.level_correlations import LABELS, Compared
from gpudep.primitives.levels import Levels
from gpudep.runtime.arrays import Array, contiguous, joined, namespace, sum_by_bin
from gpudep.runtime.runs import owners
from gpudep.runtime.threads import spans

MOST_CELLS = 1 << 24  # features times levels times strata, in each of about ten arrays
USUAL_RANK = 24  # of a Gaussian kernel
SCRATCH_BYTES = 256 << 20


def _pieces(
    x: Compared, strata: Array, n_strata: int, other_levels: int = 0
) -> Iterator[tuple[slice, Levels, Kernels]]:
    """Some features at a time, and their kernels."""
    xp = namespace(strata)
    sizes = sum_by_bin(strata, xp.ones(len(strata)), n_strata)
    levels = int(xp.max(xp.diff(x.levels.starts))) + other_levels
    width = n_strata + (USUAL_RANK if float(x.bandwidths[0]) else 1)
    for span in spans(len(x.bandwidths), MOST_CELLS // ((levels + n_strata) * width)):
        some = x.take(np.arange(span.start, span.stop))
        present = xp.tile(sizes, (len(some.bandwidths), 1))
        lacking = owners(some.levels.missing_starts), strata[some.levels.missing]
        xp.add.at(present, lacking, -1.0)  # whole numbers add in any order
        values, table = level_table(some, strata, present)
        yield span, some.levels, kernels_of(values, some.bandwidths, table)


def _over(sums: Array, norms: Array, other_norms: Array | float = 1.0) -> Array:
    """(F, B) sums over (F,) norms, or 0 where either is 0."""
    empty = (norms == 0) | (other_norms == 0)
    return namespace(sums).where(empty[:, None], 0.0, sums / (norms * other_norms)[:, None])


def level_correlations(
    x: Compared, y: Compared, strata: Array, n_strata: int, index: Array
) -> Array:
    xp = namespace(index)
    resamples, n = index.shape
    y_levels = y.levels.of_samples(n)
    y_values, y_table = level_table(y, strata, sum_by_bin(strata, xp.ones(n), n_strata))
    labels = int(float(y.bandwidths[0]) == LABELS)
    shared = len(y_levels) == 1 and len(x.levels.missing) == 0
    found = []
    for span, some, x_kernels in _pieces(x, strata, n_strata, 0 if shared else n):
        count = span.stop - span.start
        own = slice(None) if len(y_levels) == 1 else span
        level = y_levels[own]
        table = y_table[own]
        if not shared:  # each feature gets its own y, without the samples that it lacks
            feature = owners(some.missing_starts)
            level = xp.broadcast_to(level, (count, n)).copy()
            table = xp.broadcast_to(table, (count, *table.shape[1:])).copy()
            xp.add.at(table, (feature, level[feature, some.missing], strata[some.missing]), -1.0)
            level[feature, some.missing] = -1
        y_kernels = kernels_of(y_values[own], y.bandwidths[own], table)

        tasks = count * resamples
        grid = min(tasks, 8 * limits().multiprocessors, SCRATCH_BYTES // (20 * n) + 1)
        scratch = xp.empty((grid, 2 * n + table.shape[1]), dtype=xp.int32)
        sums = xp.empty((count, resamples))
        args = (
            *(some.starts, some.rows, some.row_starts),
            *(x_kernels.records, *x_kernels.records.shape[1:]),
            *(y_kernels.records, *y_kernels.records.shape[1:]),
            *(level, int(not shared), labels, x_kernels.weights, strata, n_strata),
            *(contiguous(index), resamples, n, tasks),
            *(scratch, xp.empty((grid, table.shape[1])), sums),
        )
        launch("level_correlations.cu:level_sums", grid, 128, args)
        blocks = x_kernels.blocks * y_kernels.blocks * x_kernels.block_weights
        sums += xp.sum(blocks, axis=(1, 2))[:, None]
        found.append(_over(sums, x_kernels.norms, y_kernels.norms))
    return joined(found)


def matrix_correlations(x: Compared, y: Array, strata: Array, n_strata: int, index: Array) -> Array:
    xp = namespace(index)
    norms = joined([kernels.norms for _, _, kernels in _pieces(x, strata, n_strata)])
    sums = xp.empty((len(norms), len(index)))
    args = (x.levels.starts, x.levels.rows, x.levels.row_starts, x.values, x.bandwidths)
    args += (contiguous(y), contiguous(index), *index.shape, sums)
    launch("level_correlations.cu:matrix_sums", sums.size, 256, args, shared=10 * len(y))
    return _over(sums, norms)


def unit_sums(x: Compared, units: Array, n_units: int) -> Array:
    return joined([kernels.blocks for _, _, kernels in _pieces(x, units, n_units)])

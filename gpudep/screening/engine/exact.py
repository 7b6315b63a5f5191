"""Exact Dcor and HSIC of features' levels, as observed and under permutations of y.

y is taken as levels too if it has labels or one column, and otherwise as a matrix. A statistic
that neither gives in full precision is NaN, and is left to the code for two variables.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.centring import u_centre
from gpudep.geometry.measure import Measure
from gpudep.geometry.metrics import ALIASES
from gpudep.geometry.strata import centre_by_blocks
from gpudep.primitives.level_correlations import (
    LABELS,
    Compared,
    centred_norm,
    level_correlations,
    matrix_correlations,
    unit_sums,
)
from gpudep.runtime.arrays import Array, namespace, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, indicators, or_one_group
from gpudep.runtime.runs import owners
from gpudep.screening.engine.comparison import compared
from gpudep.screening.engine.levels import levels_of
from gpudep.screening.engine.permuting import Statistics
from gpudep.screening.engine.prepared_y import PreparedY

NORMS = ("euclidean", "cityblock", "chebyshev")  # which agree on one column
# These limit memory. Beyond them features are taken singly, with the same results.
MOST_FOR_A_MATRIX = 4096  # items
MOST_MATRIX_STRATA = 128
MOST_LABELS = 128  # of a feature
MOST_CELLS = 1 << 25  # samples times strata or units
CANCELLED = 1e-6  # what centring must leave of a matrix's norm
SECONDS_PER_SAMPLE = 1e-8  # of one feature in one resample


def is_norm(measure: Measure) -> bool:
    return isinstance(measure.metric, str) and ALIASES.get(measure.metric, measure.metric) in NORMS


@dataclass(frozen=True)
class Exact:
    y: PreparedY

    def statistics(self, x: Compared) -> Statistics:
        n = len(self.y.study.items.y.values)
        identity = self.y.place.put(np.arange(n, dtype=np.int32)[None, :])

        def permuted(tests: Codes, index: Array) -> Array:
            return self.correlations(x.take(tests), index)

        return Statistics(self.correlations(x, identity)[:, 0], permuted, SECONDS_PER_SAMPLE * n, 0)

    def correlations(self, x: Compared, index: Array) -> NDArray[np.float64]:
        """(F, B): when item i takes the y of item `index[b, i]`."""
        study = self.y.study
        found = np.full((x.bandwidths.shape[0], index.shape[0]), np.nan)
        usable = np.full(len(found), study.features.n_samples * self._n_strata <= MOST_CELLS)
        if study.discrete:
            usable &= np.diff(to_numpy(x.levels.starts)) <= MOST_LABELS
        is_complete = np.diff(to_numpy(x.levels.missing_starts)) == 0
        for complete in (True, False):
            chosen = np.flatnonzero(usable & (is_complete == complete))
            route = self._route(complete) if len(chosen) else None
            if route is not None:
                found[chosen] = to_numpy(route(x.take(chosen), index))
        return found

    def _route(self, complete: bool) -> Callable[[Compared, Array], Array] | None:
        """The method for features that are `complete`, or for those with missing values."""
        study = self.y.study
        one_column = study.y.values.shape[1] == 1 and is_norm(study.measures[1])
        # The loops pair a Gaussian kernel, which a feature's labels have, with no distances.
        has_levels = self._is_labels or (one_column and (self._has_kernel or not study.discrete))
        if has_levels and study.units is None:
            # A bandwidth and the strata's medians depend on which samples a feature has.
            varies = not self._is_labels and (self._has_kernel or self.y.strata is not None)
            return self._with_own_levels if varies and not complete else self._with_levels
        if not complete or self._matrix is None:
            return None
        if study.units is None:
            return self._with_matrix
        cells = len(study.units) * self._matrix.shape[0]
        return self._between_units if cells <= MOST_CELLS else None

    @cached_property
    def _strata(self) -> Array:
        strata = or_one_group(self.y.strata, len(self.y.study.items.y.values))
        return self.y.place.put(strata.astype(np.int32))

    @cached_property
    def _n_strata(self) -> int:
        return 1 if self.y.strata is None else int(self.y.strata.max()) + 1

    @cached_property
    def _is_labels(self) -> bool:
        """Two values are as good as two labels, under any metric."""
        y = self.y.study.y
        return y.labels or (y.values.shape[1] == 1 and len(np.unique(y.values)) <= 2)

    @property
    def _has_kernel(self) -> bool:
        return self.y.study.measures[1].kernel is not None

    @cached_property
    def _values(self) -> Array:
        """(1, n)."""
        return self.y.place.put(np.ascontiguousarray(self.y.study.y.values.T))

    @cached_property
    def _levels(self) -> Compared:
        return self._levels_of(self._values)

    def _levels_of(self, values: Array) -> Compared:
        """Of (F, n) copies of y."""
        count, n = values.shape
        if self._is_labels:
            levels = levels_of(values, n)
            return Compared(levels.values, levels, namespace(values).full(count, LABELS))
        levels = levels_of(values, n, strata=self.y.strata)
        return compared(levels, n, kernel=self._has_kernel, labels=False)

    @cached_property
    def _matrix(self) -> Array | None:
        """y's centred kernel with a norm of 1, or 0. None if it is too large or has lost digits."""
        y = self.y.dissimilarity
        if y.n > MOST_FOR_A_MATRIX or self._n_strata > MOST_MATRIX_STRATA:
            return None
        distances = to_numpy(y.block())
        centred = centre_by_blocks(distances, or_one_group(self.y.strata, y.n))
        norm = np.linalg.norm(centred)
        if norm < CANCELLED * np.linalg.norm(distances):
            return None
        centred /= -norm or 1
        return self.y.place.put(centred)

    def _with_levels(self, x: Compared, index: Array) -> Array:
        return level_correlations(x, self._levels, self._strata, self._n_strata, index)

    def _with_own_levels(self, x: Compared, index: Array) -> Array:
        """Each feature gets a copy of y that lacks the samples that it lacks."""
        xp = namespace(index)
        found = []
        for block in blocks(x.bandwidths.shape[0], index, item_bytes=64 * index.shape[1]):
            some = x.take(np.arange(block.start, block.stop))
            values = xp.repeat(self._values, block.stop - block.start, axis=0)
            values[owners(some.levels.missing_starts), some.levels.missing] = xp.nan
            y = self._levels_of(values)
            found.append(level_correlations(some, y, self._strata, self._n_strata, index))
        return xp.concat(found)

    def _with_matrix(self, x: Compared, index: Array) -> Array:
        return matrix_correlations(x, self._matrix, self._strata, self._n_strata, index)

    def _between_units(self, x: Compared, index: Array) -> Array:
        assert self._matrix is not None
        xp = namespace(index)
        resamples, n_units = index.shape
        found = xp.empty((x.bandwidths.shape[0], resamples))
        for block in blocks(found.shape[0], index, item_bytes=48 * n_units**2):
            x_matrices = self._unit_matrices(x.take(np.arange(block.start, block.stop)))
            for batch in blocks(resamples, index, item_bytes=8 * n_units**2):
                y_matrices = self._matrix[index[batch, :, None], index[batch, None, :]]
                found[block, batch] = xp.tensordot(x_matrices, y_matrices, axes=((1, 2), (1, 2)))
        return found

    def _unit_matrices(self, x: Compared) -> Array:
        """(F, units, units), centred and with a norm of 1, or 0, or NaN if digits are lost.

        Energy distances are the kernel's means over two units, apart from row effects.
        """
        units = self.y.study.units
        assert units is not None
        xp = namespace(x.values)
        put = self.y.place.put
        sizes = np.bincount(units).astype(np.float64)
        means = unit_sums(x, put(units.astype(np.int32)), len(sizes)) / put(np.outer(sizes, sizes))
        centred = u_centre(means)
        norms = centred_norm(centred, indicators(self._strata, self._n_strata))
        listed = x.levels.listed()
        # A Gaussian kernel's entries are exact only as a share of 1.
        uncentred = xp.linalg.matrix_norm(means) + (x.bandwidths > 0) * (listed / len(units)) ** 2
        norms = xp.where(norms >= CANCELLED * uncentred, norms, xp.nan)
        is_empty = (listed < 2) | (norms == 0)  # one sample has no pair
        return centred / xp.where(is_empty, xp.inf, norms)[:, None, None]

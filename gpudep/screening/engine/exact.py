"""Exact Dcor and HSIC of sorted features, as observed and under permutations of y."""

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
from gpudep.runtime.groups import indicators
from gpudep.runtime.runs import owners
from gpudep.screening.engine.levels import compared, features_at, levels_of
from gpudep.screening.engine.singly import Side

NORMS = ("euclidean", "cityblock", "chebyshev")  # which agree on one column
MOST_FOR_A_MATRIX = 4096  # samples or units
MOST_MATRIX_STRATA = 128
MOST_LABELS = 128  # of a feature
MOST_CELLS = 1 << 25  # samples times strata or units
CANCELLED = 1e-6  # what centring must leave of a matrix's norm


def is_norm(measure: Measure) -> bool:
    return isinstance(measure.metric, str) and ALIASES.get(measure.metric, measure.metric) in NORMS


@dataclass(frozen=True)
class Exact:
    """y, prepared for many features. A statistic that it cannot give in full precision is NaN."""

    side: Side

    @cached_property
    def _strata(self) -> tuple[Array, int]:
        strata = self.side.strata
        if strata is None:
            strata = np.zeros(self.side.y.n, dtype=np.intp)
        return self.side.place.put(strata.astype(np.int32)), int(strata.max()) + 1

    @cached_property
    def _labels(self) -> bool:
        """Two values are as good as two labels, under any metric."""
        y = self.side.study.y
        return y.labels or (y.values.shape[1] == 1 and len(np.unique(y.values)) <= 2)

    @property
    def _kernel(self) -> bool:
        return self.side.study.measures[1].kernel is not None

    def _levels(self, values: Array) -> Compared:
        """Of y's (F, n) values."""
        n = values.shape[1]
        levels = levels_of(values, n, strata=None if self._labels else self.side.strata)
        if self._labels:
            return Compared(levels.values, levels, namespace(values).full(values.shape[0], LABELS))
        return compared(levels, n, kernel=self._kernel, labels=False)

    @cached_property
    def _values(self) -> Array:
        return self.side.place.put(np.ascontiguousarray(self.side.study.y.values.T))

    @cached_property
    def _whole(self) -> Compared:
        return self._levels(self._values)

    @cached_property
    def _matrix(self) -> Array | None:
        """y's centred kernel with a norm of 1, or 0. None if it is too large or has lost digits."""
        y = self.side.y
        strata, n_strata = self._strata
        if y.n > MOST_FOR_A_MATRIX or n_strata > MOST_MATRIX_STRATA:
            return None
        distances = to_numpy(y.block())
        centred = centre_by_blocks(distances, to_numpy(strata))
        norm = np.linalg.norm(centred)
        if norm < CANCELLED * np.linalg.norm(distances):
            return None
        centred /= -norm or 1
        return self.side.place.put(centred)

    def correlations(self, x: Compared, index: Array) -> NDArray[np.float64]:
        """(F, B): when item i takes the y of item `index[b, i]`."""
        study = self.side.study
        found = np.full((x.bandwidths.shape[0], index.shape[0]), np.nan)
        complete = to_numpy(x.levels.missing_starts[1:] == x.levels.missing_starts[:-1])
        usable = np.full(len(found), study.features.n_samples * self._strata[1] <= MOST_CELLS)
        if study.discrete:
            usable &= np.diff(to_numpy(x.levels.starts)) <= MOST_LABELS
        one_column = study.y.values.shape[1] == 1 and is_norm(study.measures[1])
        by_levels = self._labels or (one_column and (self._kernel or not study.discrete))
        if study.units is not None:
            routes = [(usable & complete, self._between_units)]
        elif not by_levels:
            routes = [(usable & complete, self._with_matrix)]
        elif self._labels or not (self._kernel or self.side.strata is not None):
            routes = [(usable, self._with_whole)]
        else:  # y's bandwidth or its medians depend on which samples a feature has
            routes = [(usable & complete, self._with_whole), (usable & ~complete, self._with_own)]
        for chosen, route in routes:
            if chosen.any():
                found[chosen] = route(features_at(x, np.flatnonzero(chosen)), index)
        return found

    def _with_whole(self, x: Compared, index: Array) -> Array:
        return to_numpy(level_correlations(x, self._whole, *self._strata, index))

    def _with_own(self, x: Compared, index: Array) -> Array:
        xp = namespace(index)
        features = np.arange(x.bandwidths.shape[0])
        found = []
        for block in blocks(len(features), index, item_bytes=64 * index.shape[1]):
            some = features_at(x, features[block])
            values = xp.repeat(self._values, block.stop - block.start, axis=0)
            values[owners(some.levels.missing_starts), some.levels.missing] = xp.nan
            found.append(
                to_numpy(level_correlations(some, self._levels(values), *self._strata, index))
            )
        return np.concatenate(found)

    def _with_matrix(self, x: Compared, index: Array) -> Array:
        if self._matrix is None:
            return np.nan
        return to_numpy(matrix_correlations(x, self._matrix, *self._strata, index))

    def _between_units(self, x: Compared, index: Array) -> Array:
        """Energy distances are the kernel's means over two units, apart from row effects."""
        units = self.side.study.units
        resamples, count = index.shape
        if units is None or self._matrix is None or len(units) * count > MOST_CELLS:
            return np.nan
        xp = namespace(index)
        put = self.side.place.put
        sizes = np.bincount(units)
        pairs = put(np.outer(sizes, sizes).astype(np.float64))
        members = indicators(*self._strata)
        found = np.empty((x.bandwidths.shape[0], resamples))
        for block in blocks(len(found), index, item_bytes=48 * count**2):
            some = features_at(x, np.arange(block.start, block.stop))
            means = unit_sums(some, put(units.astype(np.int32)), count) / pairs
            centred = u_centre(means)
            norms = centred_norm(centred, members)
            # A Gaussian kernel's entries are exact only as a share of 1.
            listed = xp.diff(some.levels.row_starts[some.levels.starts])
            before = (
                xp.linalg.matrix_norm(means) + (some.bandwidths > 0) * (listed / len(units)) ** 2
            )
            norms = xp.where(norms >= CANCELLED * before, norms, xp.nan)
            norms = xp.where(listed > 1, norms, xp.inf)  # one sample has no pair
            unit_length = (
                xp.reshape(centred, (-1, count**2)) / xp.where(norms == 0, 1.0, norms)[:, None]
            )
            for batch in blocks(resamples, index, item_bytes=8 * count**2):
                permuted = self._matrix[index[batch, :, None], index[batch, None, :]]
                found[block, batch] = to_numpy(unit_length @ xp.reshape(permuted, (-1, count**2)).T)
        return found

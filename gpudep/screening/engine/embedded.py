"""The sums of features' embeddings Φ that a test needs, and their definition on dense coordinates.

Sets of features and units are `Dense`. `knotted.py` finds the same sums from a feature's levels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpudep.nulls.tails import SparseRows
from gpudep.runtime.arrays import Array, beside, namespace, to_numpy
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes, sums_by_group
from gpudep.screening.design.phenotype import Phenotype

# Each item has R coordinates: |φ - mean|², the feature's value, the same without the two extremes,
# and then the r of Φ.
DIAGONAL = 0
VALUE = 1
INLIER = 2
PHI = slice(3, None)

ROUNDING = 1e-10  # of a sum of squares, as a share of its value before centring


class Moments(NamedTuple):
    """Of F features, centred within y's S strata. A missing value is its stratum's mean."""

    product: Array  # (F, R, K) with y's columns
    scatter: Array  # (F, r, r): ΦᵀWΦ, where W holds y's `weights`
    value_scatter: Array  # (F,) the sum of squares of the feature's value
    traces: Array  # (F, S): Σ|φ|²
    counts: Array  # (F, S) items with a value
    absent_sums: Array | None  # (F, S, q + 1): Σψ and Σ|ψ|² over the others, if there are any


class Embedded(Protocol):
    """F features beside a phenotype."""

    @property
    def y(self) -> Phenotype: ...

    @property
    def value_units(self) -> Array:
        """(F,): the value, times this, is on the user's scale."""

    @property
    def moments(self) -> Moments: ...

    def entries(self, chosen: Codes) -> SparseRows:
        """Some features' coordinates and diagonals, on the host."""

    def power_sums(self, features: Array, axes: Array) -> Array:
        """(3, features, A, S): Σu², Σu³ and Σu⁴ in each stratum, along (features, r, A) axes."""


def powers(values: Array) -> Array:
    """The squares, cubes and fourth powers, along a new first axis."""
    squares = values * values
    return namespace(values).stack([squares, squares * values, squares * squares])


@dataclass(frozen=True)
class Dense:
    coordinates: Array  # (F, R, n). Those of DIAGONAL are filled in here
    present: Array  # (F, n) bool
    value_units: Array
    y: Phenotype

    def _by_stratum(self, values: Array) -> Array:
        return sums_by_group(values, self.y.strata, self.y.sizes.shape[0])

    @cached_property
    def _centred(self) -> Array:
        """(F, R, n), with 0 for a missing value."""
        xp = namespace(self.coordinates)
        present = xp.astype(self.present[:, None, :], xp.float64)
        shares = 1 / xp.maximum(self._by_stratum(present), 1.0)

        def centred(values: Array) -> Array:
            means = self._by_stratum(values * present) * shares
            return (values - means[..., self.y.strata]) * present

        values = centred(self.coordinates)
        left = xp.sum(values**2, axis=2, keepdims=True)
        values *= left > ROUNDING**2 * xp.sum(self.coordinates**2, axis=2, keepdims=True)
        values[:, DIAGONAL, None] = centred(xp.sum(values[:, PHI] ** 2, axis=1, keepdims=True))
        return values

    @cached_property
    def moments(self) -> Moments:
        xp = namespace(self.coordinates)
        y = self.y
        phi = self._centred[:, PHI]
        absent_sums = None
        if not bool(xp.all(self.present)):
            of_absent = ~self.present[:, None, :] * y.columns[:, : y.squares + 1].T
            absent_sums = self._by_stratum(of_absent).mT
        return Moments(
            product=self._centred @ y.columns,
            scatter=(phi * y.weights[y.strata]) @ phi.mT,
            value_scatter=xp.sum(self._centred[:, VALUE] ** 2, axis=1),
            traces=self._by_stratum(xp.sum(phi**2, axis=1)),
            counts=self._by_stratum(xp.astype(self.present, xp.float64)),
            absent_sums=absent_sums,
        )

    def power_sums(self, features: Array, axes: Array) -> Array:
        return self._by_stratum(powers(axes.mT @ self._centred[features, PHI]))

    def entries(self, chosen: Codes) -> SparseRows:
        features = beside(chosen, self.present)
        values = to_numpy(self._centred[features].mT)
        count, n, width = values.shape
        values = values.reshape(-1, width)
        return SparseRows(
            starts=n * np.arange(count + 1),
            rows=np.tile(np.arange(n, dtype=np.int32), count),
            coordinates=values[:, PHI],
            diagonal=values[:, DIAGONAL],
            absent=~to_numpy(self.present[features]).reshape(-1),
        )

"""A batch of features whose correlations with y are sums under the same permutations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.arrays import Array, beside, to_numpy

CANCELLED = 1e-8  # a variance below this share of its largest term has lost too many digits
ROUNDING = 1e-13  # of a sum, as a share of its weight
MOST_BYTES = 48 << 20  # of features prepared together


def u_centred_squares(squares: Any, row_squares: Any, total: Any, n: Any) -> Any:
    """The sum of a matrix's squares after U-centring, from sums that leave out its diagonal.

    It is 0 where they cancel.
    """
    centred = squares - 2 * row_squares / (n - 2) + total * total / ((n - 1.0) * (n - 2))
    return centred * (centred > CANCELLED * squares)


def within_memory(
    prepare: Callable[[int], tuple[Any, ...]], count: int
) -> Iterator[tuple[slice, list[tuple[Any, ...]]]]:
    """Runs of features and the columns of what `prepare` gives, of which the first is large."""
    held, size = [], 0
    for feature in range(count):
        held.append(prepare(feature))
        size += held[-1][0].nbytes
        if size > MOST_BYTES or feature == count - 1:
            yield slice(feature + 1 - len(held), feature + 1), list(zip(*held, strict=True))
            held, size = [], 0


@dataclass(frozen=True)
class SharedSums:
    """A feature's correlation is `(function(index, *arguments, features) + offset) / norm`."""

    function: Callable[..., Array]
    arguments: tuple[Any, ...]  # arrays, or named tuples of them
    norm: NDArray[np.float64]  # infinite if a variance is 0, and NaN if these sums cannot find it
    weight: NDArray[np.float64]  # bounds the terms of a sum
    seconds: NDArray[np.float64]  # the rough cost of a resample on one core
    offset: NDArray[np.float64] | float = 0.0
    grain: int = 1  # fewer resamples at once cost the same

    def observed(self, items: int, chosen: Array) -> NDArray[np.float64]:
        sums, same = np.zeros(len(self.norm)), np.arange(items, dtype=np.int32)[None, :]
        sums[chosen] = self.function(same, *self.arguments, chosen)[:, 0]
        return np.asarray(((sums + self.offset) / self.norm + 0.0)[chosen].clip(-1, 1))

    def least(self, correlations: NDArray[np.float64]) -> NDArray[np.float64]:
        """The sums that reach each feature's correlation, up to their own rounding."""
        sums = correlations * self.norm - ROUNDING * self.weight - self.offset
        return np.where(correlations <= -1, -np.inf, sums)  # `observed` may have clipped it

    def placed(self, put: Callable[[Array], Array]) -> Self:
        moved = (type(a)(*map(put, a)) if isinstance(a, tuple) else put(a) for a in self.arguments)
        return replace(self, arguments=tuple(moved))

    def reaches(self, index: Array, chosen: Array, least: Array) -> NDArray[np.bool_]:
        """(chosen, B): whether each sum is at least its feature's `least`."""
        sums = self.function(index, *self.arguments, beside(chosen, index))
        return to_numpy(sums >= beside(least[chosen, None], index))

"""Which permutations a null draws."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.group_sums import FilledCells
from gpudep.inputs.conversion import Sample
from gpudep.primitives.shuffle import Seed, shuffled_positions
from gpudep.runtime.arrays import Array, beside, lookup, namespace, to_numpy
from gpudep.runtime.groups import Codes, first_members

RandomSource: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


def draw_seed(rng: RandomSource) -> Seed:
    """The two integers that fix every resample of a call."""
    try:
        keys = np.random.default_rng(rng).integers(1 << 32, size=2)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be None, a non-negative integer or a numpy Generator, not {rng!r}"
        ) from None
    return int(keys[0]), int(keys[1])


class PermutationScheme(Protocol):
    """An endless, seeded sequence of permutations, from which `permutation_null` draws.

    Resample b is a pure function of the seed and b, so batches may be cut anywhere.
    """

    @property
    def n(self) -> int:
        """How many items each resample moves, which sets the size of a batch."""

    @property
    def like(self) -> Array:
        """Any array on the device where the permutations are made."""

    def batch(self, resamples: slice) -> Array:
        """(resamples, items) int32: item i takes the y of item `index[b, i]`."""


@dataclass(frozen=True)
class Shuffles:
    """The `PermutationScheme` in which n items move freely, or each within its stratum."""

    n: int
    seed: Seed
    bounds: Array  # (strata + 1,) int64: where each stratum starts among the sorted items
    order: Array | None = None  # (n,) int32: the items sorted by stratum; None if there is one
    position: Array | None = None  # the inverse of `order`

    @classmethod
    def of(cls, n: int, seed: Seed, like: Array, strata: Codes | None = None) -> "Shuffles":
        """Shuffles on the device of `like`."""
        if strata is None:
            return cls(n, seed, beside(np.array([0, n], dtype=np.int64), like))
        sizes = np.bincount(strata)
        bounds = np.concatenate([[0], np.cumsum(sizes[sizes > 0])]).astype(np.int64)
        order = np.argsort(strata, kind="stable").astype(np.int32)
        position = np.argsort(order).astype(np.int32)
        return cls(n, seed, beside(bounds, like), beside(order, like), beside(position, like))

    @property
    def like(self) -> Array:
        return self.bounds

    def batch(self, resamples: slice) -> Array:
        count = resamples.stop - resamples.start
        index = shuffled_positions(self.bounds, self.n, self.seed, resamples.start, count)
        if self.order is None:
            return index
        return lookup(self.order, namespace(index).take(index, self.position, axis=1))


def label_codes(sample: Sample | None) -> Codes | None:
    return None if sample is None else to_numpy(sample.values)[:, 0].astype(np.intp)


def others_within(strata: Codes, *variables: Array | None) -> Codes:
    """For each stratum, how many samples lack its commonest value, in the variable with fewest.

    A variable is its samples' codes, or None if they all differ. The pairing plays no part.
    """
    sizes = np.bincount(strata)
    commonest = np.minimum(sizes, 1)
    for codes in (to_numpy(codes) for codes in variables if codes is not None):
        cells = FilledCells.of(codes, strata)
        np.maximum.at(commonest, cells.groups, cells.counts)
    return sizes - commonest


def _varies_within(values: NDArray[Any], groups: Codes) -> NDArray[np.bool_]:
    """For each sample, whether its row differs from that of the first sample in its group."""
    differs = values != values[first_members(groups)[groups]]
    return np.asarray(differs.reshape(len(groups), -1).any(axis=1))


def check_design(y: Sample, strata: Codes | None, units: Codes | None) -> None:
    """Refuse strata and units under which y cannot be permuted."""
    if strata is None and units is None:
        return
    values = to_numpy(y.values)
    if units is not None:
        varies = _varies_within(values, units)
        if varies.any():
            raise ValueError(
                f"units needs {y.name} to be constant within each unit, but row {varies.argmax()} "
                "differs from the first of its unit. To permute within groups, pass them as strata"
            )
    if strata is None:
        return
    if (values != values[0]).any() and not _varies_within(values, strata).any():
        raise ValueError(
            f"{y.name} is constant within every stratum, so permuting within strata changes "
            "nothing. If it belongs to whole groups, such as donors, pass them as units instead"
        )
    if units is not None:
        varies = _varies_within(strata, units)
        if varies.any():
            raise ValueError(
                f"each of the units must lie within one of the strata, but that of row "
                f"{varies.argmax()} spans several"
            )

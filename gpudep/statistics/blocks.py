"""Disjoint blocks of samples, for estimates whose time is linear in n."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.primitives.shuffle import fixed_order
from gpudep.runtime.groups import Codes, cross

# Members of a stratum too small to put this many in every block stay together in runs of this many.
RUN = 8


@dataclass(frozen=True)
class Blocks:
    """Every sample in one block, on the host."""

    order: Codes  # (n,) the samples, block after block
    bounds: Codes  # (count + 1,) where each block starts in `order`

    @classmethod
    def of(cls, n: int, most: int, strata: Codes | None = None) -> "Blocks":
        """The fewest blocks of at most `most` samples, in a scattered order that n fixes.

        Sizes differ by at most one, the larger first.
        Data often come sorted, and consecutive rows would hide a trend. Small `strata` (of the
        samples) are not scattered, or they would leave nothing to permute within a block.
        """
        count = -(-n // most)
        order = fixed_order(n)
        if strata is not None:
            small = np.bincount(strata) < RUN * count
            if small.any():
                order = order[_runs_together(strata[order], small)]
        sizes = n // count + (np.arange(count) < n % count)
        return cls(order, np.concatenate([[0], np.cumsum(sizes)]))

    @property
    def count(self) -> int:
        return len(self.bounds) - 1

    @property
    def codes(self) -> Codes:
        """(n,) each sample's block."""
        codes = np.empty_like(self.order)
        codes[self.order] = np.repeat(np.arange(self.count), np.diff(self.bounds))
        return codes

    @property
    def places(self) -> Codes:
        """(n,) each sample's place within its block."""
        return np.argsort(self.order) - self.bounds[self.codes]

    def members(self, block: int) -> Codes:
        return self.order[self.bounds[block] : self.bounds[block + 1]]

    def crossed(self, strata: Codes | None) -> Codes:
        """(n,) strata for `Shuffles` that keep each sample in its block and in its own stratum."""
        if strata is None:
            return self.codes
        return cross(self.codes, strata)


def _runs_together(strata: Codes, small: NDArray[np.bool_]) -> Codes:
    """An order that moves each member of a small stratum up to the first of its run."""
    grouped = np.argsort(strata, kind="stable")
    position = np.arange(len(strata))
    within = position - np.searchsorted(strata[grouped], strata[grouped])
    leaders = position - within % RUN * small[strata[grouped]]
    # A run goes where one of its members was, at random: the first's place would crowd the front.
    place = fixed_order(len(strata), 1)
    return grouped[np.argsort(place[leaders], kind="stable")]

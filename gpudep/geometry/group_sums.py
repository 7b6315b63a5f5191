"""Each value's dissimilarities to the samples of each group, summed. Strata and units need them."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.tiles import Pairs, tile_spans
from gpudep.runtime.arrays import Array, beside, device_of, namespace, on_cuda
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import serial_blas, spans, spread, stop_if_failed

# A narrow tile holds few groups, so its product with their indicators is cheap.
NARROW = 64  # cells
TALL = 512  # rows, beyond which even a narrow tile is worth its calls


class FilledCells(NamedTuple):
    """The filled cells of the table of values by groups, sorted by group."""

    values: Codes
    groups: Codes
    counts: Codes  # of samples

    @classmethod
    def of(cls, values: Codes, groups: Codes) -> "FilledCells":
        """From each sample's value and group."""
        width = int(values.max()) + 1
        cells, counts = np.unique(groups * np.int64(width) + values, return_counts=True)
        return cls(cells % width, cells // width, counts)

    def of_groups(self, groups: slice) -> "FilledCells":
        start, stop = np.searchsorted(self.groups, [groups.start, groups.stop])
        return FilledCells(*(field[start:stop] for field in self))


def sums_to_groups(values: Pairs, rows: Codes, cells: FilledCells) -> Array:
    """(rows, groups) sums for some of the values. The cells' groups are consecutive."""
    like = values.points
    xp = namespace(like)
    groups = cells.groups - cells.groups[0]
    sums = xp.zeros((len(rows), int(groups[-1]) + 1), dtype=xp.float64, device=device_of(like))
    down = beside(rows, like, xp.int32)
    across = beside(cells.values, like, xp.int32)
    is_tall = len(rows) > TALL and not on_cuda(like)
    parts = spans(len(groups), NARROW) if is_tall else tile_spans(across)
    bands = blocks(len(rows), like, item_bytes=16 * parts[0].stop, in_cache=True)

    def add(band: slice) -> None:
        for part in parts:
            stop_if_failed()
            present = slice(int(groups[part.start]), int(groups[part.stop - 1]) + 1)
            belongs = groups[part, None] == np.arange(present.start, present.stop)
            weights = beside(belongs * cells.counts[part, None], like, xp.float64)
            sums[band, present] += values.between(down[band], across[part]) @ weights

    with serial_blas():
        spread(add, bands)
    return sums

"""Each value's dissimilarities to the samples of each group, summed. Strata and units need them."""

from typing import NamedTuple

import numpy as np

from gpudep.primitives.tiles import Pairs
from gpudep.runtime.arrays import Array, beside, device_of, namespace
from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes
from gpudep.runtime.threads import serial_blas, spread, stop_if_failed


class Cells(NamedTuple):
    """The filled cells of the table of values by groups, sorted by group."""

    values: Codes
    groups: Codes
    counts: Codes  # of samples

    @classmethod
    def of(cls, values: Codes, groups: Codes) -> "Cells":
        """From each sample's value and group."""
        width = int(values.max()) + 1
        cells, counts = np.unique(groups * np.int64(width) + values, return_counts=True)
        return cls(cells % width, cells // width, counts)


def sums_to_groups(values: Pairs, cells: Cells) -> Array:
    """(values, groups) sums, with one dissimilarity for each value and cell. No group is empty."""
    like = values.points
    xp = namespace(like)
    m = like.shape[0]
    groups = cells.groups - cells.groups[0]
    sums = xp.zeros((m, int(groups[-1]) + 1), dtype=xp.float64, device=device_of(like))
    everyone = xp.arange(m, dtype=xp.int32, device=device_of(like))
    columns = beside(cells.values, like, xp.int32)
    # A tile of 64 cells holds few groups, so its product with their indicators costs little.
    bands = blocks(m, like, item_bytes=16 * 64, in_cache=True)
    parts = blocks(len(groups), like, item_bytes=16 * max(bands[0].stop, 512), in_cache=True)

    def add(rows: slice) -> None:
        for part in parts:
            stop_if_failed()
            present = slice(int(groups[part.start]), int(groups[part.stop - 1]) + 1)
            belongs = groups[part, None] == np.arange(present.start, present.stop)
            weights = beside(belongs * cells.counts[part, None], like, xp.float64)
            sums[rows, present] += values.between(everyone[rows], columns[part]) @ weights

    with serial_blas():
        spread(add, bands)
    return sums

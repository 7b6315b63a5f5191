"""Hard genotype calls, four to a byte."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.blocks import blocks
from gpudep.runtime.groups import Codes


@dataclass(frozen=True, eq=False)
class Packed:
    """Variants in the coding and layout of PLINK's .bed.

    Stored sample i is in byte ``i // 4``, at bits ``2 * (i % 4)`` and the next. The codes 0, 2 and
    3 stand for two, one and no copies of the counted allele, and 1 for a missing call. The bits
    past the last stored sample are 0, so they read as two copies.

    Attributes
    ----------
    codes
        uint8, with shape (variants, ceil(stored samples / 4)).
    rows
        The stored position of each selected sample, or None for all of them in order. No repeats.
    """

    codes: NDArray[np.uint8]
    rows: Codes | None = None

    def selected(self, n_samples: int) -> NDArray[np.int32]:
        """For each stored sample, its row among the `n_samples` that are selected, or -1."""
        rows = np.full(4 * self.codes.shape[1], -1, dtype=np.int32)
        rows[slice(n_samples) if self.rows is None else self.rows] = np.arange(n_samples)
        return rows


def as_packed(block: NDArray[Any]) -> Packed | None:
    """A dense (samples, variants) block, if it holds only 0, 1, 2 and NaN."""
    n, count = block.shape
    codes = np.empty((count, -(-n // 4)), dtype=np.uint8)
    for span in blocks(count, codes, item_bytes=8 * n, in_cache=True):
        values = block[:, span].T
        none = values == 0
        one = values == 1
        missing = values != values
        if not (none | one | (values == 2) | missing).all():
            return None
        one_to_a_byte = np.zeros((len(values), 4 * codes.shape[1]), dtype=np.uint8)
        one_to_a_byte[:, :n] = np.uint8(2) * (none | one) + (none | missing)
        codes[span] = four_to_a_byte(one_to_a_byte)
    return Packed(codes)


def four_to_a_byte(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """From (variants, 4 k) codes below 4 to (variants, k) bytes, the first code lowest."""
    # The product gathers the low two bits of each of four bytes in the top one.
    gathered = codes.view("<u4") * np.uint32(0x01041040)
    gathered >>= 24
    return np.asarray(gathered, dtype=np.uint8)

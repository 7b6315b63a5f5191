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
        The stored position of each selected sample, or None for all of them in order.
    """

    codes: NDArray[np.uint8]
    rows: Codes | None = None


def pack(calls: NDArray[np.int8], out: NDArray[np.uint8]) -> None:
    """From counts of the other allele, a byte each, to .bed's codes. Overwrites `calls`."""
    fours = calls.view("<u4")
    fours &= 0x03030303  # -9, which is missing, becomes 3
    fours *= 0x01041040  # gathers the four pairs of bits in the top byte
    fours >>= 24
    np.copyto(out, fours, casting="unsafe")
    # 0, 1, 2, 3 become 0, 2, 3, 1.
    high = (out >> 1) & 0x55
    out[:] = 2 * ((out & 0x55) ^ high) | high


def as_packed(block: NDArray[Any]) -> Packed | None:
    """A dense (samples, variants) block, if it holds only 0, 1, 2 and NaN."""
    n, count = block.shape
    codes = np.empty((count, -(-n // 4)), dtype=np.uint8)
    for span in blocks(count, codes, item_bytes=8 * n, in_cache=True):
        values = block[:, span].T
        missing = values != values
        if not ((values == 0) | (values == 1) | (values == 2) | missing).all():
            return None
        others = np.zeros((len(values), 4 * codes.shape[1]), dtype=np.int8)
        others[:, :n] = 2 - (values > 0).view(np.int8) - (values > 1) + missing
        pack(others, out=codes[span])
    return Packed(codes)

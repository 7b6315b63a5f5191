"""Hard genotype calls, four to a byte."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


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
    rows: NDArray[np.intp] | None = None

"""PLINK's .bed genotypes, with their .bim and .fam."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpudep.features.matrix import Block
from gpudep.features.packed import Packed
from gpudep.io.plink.listings import Fileset, fileset
from gpudep.runtime.caching import cached_property
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes

MAGIC = b"\x6c\x1b"  # a third byte is 1 if the calls are stored by variant, and 0 if by sample


def is_plink_bed(path: Path) -> bool:
    """Whether it is not a table of intervals, which has the same suffix."""
    if path.suffix.lower() != ".bed":
        return False
    with path.open("rb") as file:
        start = file.read(len(MAGIC))
    return start == MAGIC or (not start.startswith(b"#") and fileset(path)[1].exists())


class Bed(Fileset):
    """Counts of each variant's first allele: 0, 1, 2 or NaN."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        path = self.files[0]
        with path.open("rb") as file:
            header = file.read(3)
        if header not in (MAGIC + b"\0", MAGIC + b"\1"):
            raise ValueError(f"{path} is cut short, damaged, or older than PLINK 1.0")
        self._by_variant = header[2] == 1
        if self._by_variant:  # four calls to a byte
            expected = len(header) + self.n_features * -(-self.n_samples // 4)
        else:
            expected = len(header) + self.n_samples * -(-self.n_features // 4)
        size = path.stat().st_size
        if size != expected:
            raise ValueError(
                f"{path} has {size:,} bytes, but {self.n_samples:,} samples by "
                f"{self.n_features:,} variants take {expected:,}. It is cut short, or its .bim "
                "and .fam belong to another file"
            )

    @cached_property
    def _bed(self) -> Any:
        open_bed = require("bed_reader", "io").open_bed
        return open_bed(self.files[0], self.n_samples, self.n_features, num_threads=1)

    def packed(self, columns: ArrayLike) -> Packed | None:
        if not self._by_variant:
            return None
        columns = np.asarray(columns, dtype=np.intp)
        width = -(-self.n_samples // 4)
        codes = np.empty((len(columns), width), dtype=np.uint8)
        # One read for each run of neighbours. Mapping the file would keep all of it resident.
        starts = np.flatnonzero(np.diff(columns, prepend=-2) != 1).tolist()
        with self.files[0].open("rb") as file:
            for start, stop in pairwise([*starts, len(columns)]):
                file.seek(3 + width * int(columns[start]))
                if file.readinto(codes[start:stop].data) != width * (stop - start):
                    raise ValueError(f"{self.files[0]} is cut short")
        # Not every writer clears the bits past the last sample.
        codes[:, -1] &= 0xFF >> 2 * (-self.n_samples % 4)
        return Packed(codes)

    def _take(self, columns: Codes) -> Block:
        return self._bed.read(index=np.s_[:, columns], dtype="float32", order="F")

"""PLINK 2's .pgen genotypes and dosages, through Pgenlib."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpudep.features.matrix import Block
from gpudep.features.packed import Packed, four_to_a_byte
from gpudep.features.stored import damage_named
from gpudep.io.plink.listings import Fileset
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes

CACHE_BYTES = 2**18  # Pgenlib's output is converted in pieces that stay in the cache
REFERENCE = 0  # Pgenlib's number for that allele


class Pgen(Fileset):
    """Each variant's dosage of alleles other than the reference: from 0 to 2, or NaN."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        codes, alternatives = pd.factorize(self.annotations["allele"])
        alleles = np.array([2 + text.count(",") for text in alternatives])[codes]
        self._allele_offsets = None
        if alleles.max() > 2:
            self._allele_offsets = np.cumsum(np.append(0, alleles)).astype(np.uintp)
        self._per_thread = threading.local()
        self._take(np.array([self.n_features - 1]))  # which fails if the file is cut short
        self._has_dosages = _has_dosages(self.files[0], self.n_features)

    def _reader(self) -> Any:
        if not hasattr(self._per_thread, "reader"):
            self._per_thread.reader = require("pgenlib", "io").PgenReader(
                os.fsencode(self.files[0]),
                raw_sample_ct=self.n_samples,
                variant_ct=self.n_features,
                allele_idx_offsets=self._allele_offsets,
            )
        return self._per_thread.reader

    def _take(self, columns: Codes) -> Block:
        variants = columns.astype(np.uint32)
        dosages = np.empty((len(variants), self.n_samples), dtype=np.float32)
        step = max(1, CACHE_BYTES // (4 * self.n_samples))
        with damage_named(self.files[0], RuntimeError):
            for start in range(0, len(variants), step):
                piece = dosages[start : start + step]
                self._reader().read_dosages_list(variants[start : start + step], piece, REFERENCE)
                np.subtract(2, piece, out=piece)
                np.putmask(piece, piece > 2, np.nan)  # missing was -9
        return dosages.T

    def packed(self, columns: ArrayLike) -> Packed | None:
        """Filters count packed calls several times as fast as dosages."""
        if self._has_dosages:
            return None
        variants = np.asarray(columns, dtype=np.uint32)
        width = -(-self.n_samples // 4)
        codes = np.empty((len(variants), width), dtype=np.uint8)
        step = max(1, CACHE_BYTES // self.n_samples)
        calls = np.zeros((step, 4 * width), dtype=np.int8)  # Pgenlib leaves the padding alone
        with damage_named(self.files[0], RuntimeError):
            for start in range(0, len(variants), step):
                some = variants[start : start + step]
                self._reader().read_list(some, calls, REFERENCE)
                codes[start : start + step] = _in_bed_coding(calls[: len(some)])
        return Packed(codes)


def _in_bed_coding(calls: NDArray[np.int8]) -> NDArray[np.uint8]:
    """From copies of the reference allele, or -9 for a missing call, to `Packed.codes`."""
    codes = four_to_a_byte(calls.view(np.uint8) & np.uint8(3))  # -9 becomes 3
    high_bits = (codes >> 1) & 0x55
    low_bits = codes & 0x55
    return np.asarray(2 * (low_bits ^ high_bits) | high_bits)  # 0, 1, 2, 3 become 0, 2, 3, 1


def _has_dosages(path: Path, n_variants: int) -> bool:
    """Read from the header, as the PGEN specification lays it out. Pgenlib does not tell."""
    with path.open("rb") as file:
        mode = file.read(3)[2]
    if mode < 0x10:  # records of a fixed width
        return mode in (0x03, 0x04)
    index = path.with_name(f"{path.name}.pgi") if mode >= 0x20 else path
    with index.open("rb") as file:
        control = file.read(12)[11]
        if not 4 <= control & 0x0F < 8:  # record types of four bits cannot declare dosages
            return False
        length_bytes = 1 + (control & 0x03)
        allele_count_bytes = (control >> 4) & 0x03
        starts = range(0, n_variants, 2**16)
        file.seek(8 * len(starts), os.SEEK_CUR)
        for start in starts:
            count = min(2**16, n_variants - start)
            record_types = np.frombuffer(file.read(count), dtype=np.uint8)
            if (record_types & 0x60).any():
                return True
            flag_bytes = -(-count // 8) if control >> 6 == 3 else 0
            file.seek(count * (length_bytes + allele_count_bytes) + flag_bytes, os.SEEK_CUR)
    return False

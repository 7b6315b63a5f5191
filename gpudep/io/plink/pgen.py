"""PLINK 2's .pgen genotypes and dosages, through Pgenlib."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpudep.features.matrix import Block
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

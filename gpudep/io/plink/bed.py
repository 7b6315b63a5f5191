"""PLINK's .bed genotypes, with their .bim and .fam."""

from __future__ import annotations

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpudep.features.matrix import Block
from gpudep.features.packed import Packed
from gpudep.features.stored import Stored, damage_named
from gpudep.io import cells
from gpudep.io.metadata import Metadata
from gpudep.io.plink.fields import read_fields, repeated_text
from gpudep.runtime.extras import require

MISSING_PHENOTYPE = -9.0


class Genotypes(Stored):
    """Counts of each variant's first allele: 0, 1, 2 or NaN."""

    genotypes = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).absolute()
        super().__init__([path, path.with_suffix(".bim"), path.with_suffix(".fam")], path)
        variants = read_fields(self.files[1], 6)
        self._people = pd.DataFrame(
            dict(enumerate(map(cells.names, read_fields(self.files[2], 6))))
        )
        self.names = variants[1].to_numpy()
        self.sample_ids = self._people[1].to_numpy()
        self.sex = np.array(self._people[4].map({"1": 1.0, "2": 2.0}), dtype=np.float64)
        self.n_samples = len(self._people)
        self.bytes_per_feature = 4.0 * self.n_samples
        with damage_named(self.files[1], ValueError):
            self.annotations = {
                "chromosome": repeated_text(variants[0]),
                "position": variants[3].cast("float64").cast("int64").to_numpy(),
                "allele": repeated_text(variants[4]),
            }
        open_bed = require("bed_reader", "io").open_bed
        with damage_named(path, ValueError):
            self._bed = open_bed(path, self.n_samples, self.n_features, num_threads=1)
        self._by_variant = self._bed.major == "SNP"
        # Three bytes of header, then four genotypes to a byte.
        size, expected = path.stat().st_size, 3 + self.n_features * -(-self.n_samples // 4)
        if size != expected and self._by_variant:
            raise ValueError(
                f"{path} has {size:,} bytes, but {self.n_samples:,} samples by "
                f"{self.n_features:,} variants take {expected:,}. It is cut short, or its .bim "
                "and .fam belong to another file"
            )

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

    def _read(self, start: int, stop: int) -> Block:
        return self._take(np.arange(start, stop))

    def _take(self, columns: NDArray[np.intp]) -> Block:
        return self._bed.read(index=np.s_[:, columns], dtype="float32", order="F")

    def metadata(self) -> Metadata:
        """The .fam file's columns."""
        phenotype = self._people[5]
        if phenotype.isin(["-9", "0", "1", "2", "NA"]).all():
            phenotype = phenotype.map({"1": "control", "2": "case"})
        columns = {
            "family": self._people[0],
            "sex": self._people[4].map({"1": "male", "2": "female"}),
            "phenotype": phenotype,
        }
        frame = pd.DataFrame(columns).set_axis(pd.Index(self._people[1]))
        return Metadata(frame, self.files[2].name, missing_code=MISSING_PHENOTYPE)

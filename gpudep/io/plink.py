"""PLINK's .bed genotypes, with their .bim and .fam."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.inputs.features import Block
from gpudep.inputs.stored import Stored, damage_named
from gpudep.io.metadata import Metadata
from gpudep.runtime.extras import require

MISSING_PHENOTYPE = -9.0


class Genotypes(Stored):
    """Counts of each variant's first allele: 0, 1, 2 or NaN."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).absolute()
        super().__init__([path, path.with_suffix(".bim"), path.with_suffix(".fam")], path)
        variants, self._people = (_read_six_columns(file) for file in self.files[1:])
        self.names, self.sample_ids = variants[1].to_numpy(), self._people[1].to_numpy()
        self.n_samples = len(self._people)
        self.bytes_per_feature = 4.0 * self.n_samples
        with damage_named(self.files[1], ValueError):
            self.annotations = {
                "chromosome": variants[0].to_numpy(),
                "position": variants[3].to_numpy(dtype=np.int64),
                "allele": variants[4].to_numpy(),
            }
        open_bed = require("bed_reader", "io").open_bed
        with damage_named(path, ValueError):
            self._bed = open_bed(path, self.n_samples, self.n_features, num_threads=1)
        # Three bytes of header, then four genotypes to a byte.
        size, expected = path.stat().st_size, 3 + self.n_features * -(-self.n_samples // 4)
        if size != expected and self._bed.major == "SNP":
            raise ValueError(
                f"{path} has {size:,} bytes, but {self.n_samples:,} samples by "
                f"{self.n_features:,} variants take {expected:,}. It is cut short, or its .bim "
                "and .fam belong to another file"
            )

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


def _read_six_columns(path: Path) -> Any:
    with damage_named(path, ValueError):
        table = pd.read_csv(path, sep=r"\s+", header=None, dtype=object, na_filter=False)
        if table.shape[1] != 6 or (table[5] == "").any():
            raise ValueError("each line should have 6 fields")
    return table

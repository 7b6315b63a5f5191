"""The phenotype tables of FastQTL, QTLtools and tensorQTL: an interval, a name, then samples."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.io import cells
from gpudep.io.tables import Described, TextTable

_HEADER = re.compile(
    r"\W*(chr|chrom|chromosome|seqnames?)\W+\w*(start|left)\d?\W+\w*(end|stop|right)\d?\b", re.I
)
_NAME = re.compile(r"[a-z_]*(id|name|gene|phenotype|feature)", re.I)


class ExpressionBed(TextTable):
    features_in = "rows"
    key = 3
    first_value = 4

    @staticmethod
    def recognises(lines: Sequence[str]) -> bool:
        return any(map(_HEADER.match, lines[:5]))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if len(self.header) < 5 or not (
            _NAME.fullmatch(self.header[3]) or 3 in self.text_columns()
        ):
            raise ValueError(f"{path} needs a fourth column that names its features, then samples")
        # QTLtools has two more columns: a group or a length, and the strand.
        if len(self.header) > 6 and self.header[5].lower() == "strand":
            self.first_value = 6

    def annotations(self, described: Described) -> Mapping[str, NDArray[Any]]:
        return bed_positions(*(described[name] for name in self.header[:3]))


def bed_positions(
    chromosomes: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """BED counts starts from 0, and results count positions from 1. Unknown ones are 0."""
    first = cells.whole_numbers(starts, missing=-1) + 1
    last = cells.whole_numbers(ends, missing=0)
    return {"chromosome": chromosomes, "position": first, "end": np.maximum(first, last)}

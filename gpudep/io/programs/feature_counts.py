"""Subread's featureCounts: six columns about each gene, then samples."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.io.tables import Described, TextTable

_HEADER = re.compile(r"\W*Geneid\W+Chr\W+Start\W+End\W+Strand\W+Length\b", re.IGNORECASE)


class FeatureCounts(TextTable):
    features_in = "rows"
    first_value = 6

    @staticmethod
    def recognises(lines: Sequence[str]) -> bool:
        return any(map(_HEADER.match, lines[:5]))

    def annotations(self, described: Described) -> Mapping[str, NDArray[Any]]:
        genes = zip(*(described[name] for name in self.header[1:4]), strict=True)
        chromosomes, starts, ends = zip(*(_span(*gene) for gene in genes), strict=True)
        return {
            "chromosome": np.array(chromosomes, dtype=object),
            "position": np.array(starts),
            "end": np.array(ends),
        }


def _span(chromosomes: str, starts: str, ends: str) -> tuple[str, int, int]:
    """A gene's exons are listed with semicolons. One on both X and Y is placed on the first."""
    names = chromosomes.split(";")
    if starts in ("", "NA"):
        return names[0], 0, 0
    # Older versions write a chromosome once, however many exons it has.
    exons = slice(names.count(names[0]) if len(set(names)) > 1 else None)
    first = min(map(float, starts.split(";")[exons]))
    last = max(map(float, ends.split(";")[exons]))
    return names[0], int(first), int(last)

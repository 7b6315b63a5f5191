"""Tables of counts or expression, with a row for each gene."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.io.tables import cells
from gpudep.io.tables.table import Described, TextTable

# The rows in which HTSeq and STAR count the reads that belong to no gene.
_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_STAR = ("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous")
# Early versions of HTSeq wrote no underscores, and R puts an X before them.
COUNTERS = frozenset([*_STAR, *(start + name for start in ("", "__", "X__") for name in _HTSEQ)])

_NAME = re.compile(r"[a-z_]*(id|name|gene|phenotype|feature)", re.I)


class BiomTable(TextTable):
    """QIIME 2's feature tables, as `biom convert` writes them."""

    signature = re.compile(r'"?#OTU ?ID\b')
    features_in = "rows"
    first_value = 1


class FeatureCounts(TextTable):
    """Subread's featureCounts: six columns about each gene, then samples."""

    signature = re.compile(r"\W*Geneid\W+Chr\W+Start\W+End\W+Strand\W+Length\b", re.I)
    features_in = "rows"
    first_value = 6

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


class ExpressionBed(TextTable):
    """The phenotypes of FastQTL, QTLtools and tensorQTL: an interval, a name, then samples."""

    signature = re.compile(
        r"\W*(chr|chrom|chromosome|seqnames?)\W+\w*(start|left)\d?\W+\w*(end|stop|right)\d?\b", re.I
    )
    features_in = "rows"
    key = 3
    first_value = 4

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

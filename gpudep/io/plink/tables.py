"""PLINK's tables: phenotype and covariate files, and genotypes exported as text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.inputs.wording import listing
from gpudep.io.plink.listings import phenotype_names
from gpudep.io.plink.samples import PlinkSamples, sample_table
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables import cells
from gpudep.io.tables.dialect import Dialect, first_lines, sniff
from gpudep.io.tables.table import Described, Table, TextTable

_ID_HEADER = re.compile(r'\s*"?#?(FID|IID)(["\s,;|]|$)', re.IGNORECASE)


def _is_remark(line: str) -> bool:
    return line.startswith("#") and not _ID_HEADER.match(line)


class WhitespaceTable(TextTable):
    """A table in which tabs and spaces may both separate cells, as PLINK allows."""

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        return bool(_ID_HEADER.match(next(filterfalse(_is_remark, lines), "")))

    def _sniff(self) -> Dialect:
        lines = first_lines(self.path)
        if self.recognises(list(lines.values())):
            lines = dict(dropwhile(lambda item: _is_remark(item[1]), lines.items()))
        widths = {len(line.split()) for line in lines.values()}
        other_marks = any(mark in line for line in lines.values() for mark in ",;|")
        if len(widths) == 1 and widths != {1} and not other_marks:
            return sniff(self.path, lines, separators=" ")
        return sniff(self.path, lines)


class Raw(WhitespaceTable):
    """`--export A`: six columns about each sample, and then a count for each variant."""

    features_in = "columns"
    genotypes = True

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        names = " ".join(re.split(r'[\s,;"]+', lines[0][:100]))
        return bool(re.match(r" ?#?(FID )?IID (SID )?PAT MAT SEX PHENOTYPE ", names))

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.header[0] = self.header[0].removeprefix("#")
        self.key = self.header.index("IID")
        self.first_value = self.header.index("PHENOTYPE") + 1

    def samples(self, described: Described) -> Metadata:
        return sample_table(pd.DataFrame(described), self.path.name)


class TransposedRaw(WhitespaceTable):
    """`--export Av`: six columns about each variant, and then samples named FID_IID."""

    features_in = "rows"
    genotypes = True
    key = 1
    first_value = 6

    @classmethod
    def recognises(cls, lines: Sequence[str]) -> bool:
        return lines[0].split()[:6] == ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]

    def annotations(self, described: Described) -> Mapping[str, NDArray[Any]]:
        return {
            "chromosome": described["CHR"],
            "position": cells.whole_numbers(described["POS"], missing=0),
            "allele": described["COUNTED"],
        }


def sample_columns(table: Table, columns: Sequence[int]) -> Metadata:
    """Some columns of a table with a row per sample, under PLINK's conventions if it is PLINK's."""
    metadata = Metadata.of(table, columns)
    if not (_ID_HEADER.match(table.header[0]) or {"FID", "IID"} <= set(table.header)):
        return metadata
    counts = table.header[table.first_value :] if table.genotypes else ()
    return PlinkSamples(**vars(metadata), allele_counts=counts)


def beside_genotypes(table: Metadata, sample_ids: NDArray[Any]) -> Metadata:
    """A table about the samples of a PLINK file. It may be IDs and values with no header."""
    if isinstance(table, PlinkSamples):
        return table
    ids = _unnamed_ids(table, set(sample_ids))
    if not ids:
        return PlinkSamples(**vars(table), in_plink_format=False)
    names = [*ids, *phenotype_names(len(table.names) - len(ids))]
    rows = np.vstack([table.frame.columns, table.frame])
    frame = pd.DataFrame(rows, index=range(1, len(rows) + 1), columns=names)
    note = f"{table.source} has no header, so its columns are taken as {listing(names, 4)}."
    return PlinkSamples(frame, table.source, table.decimal, [*table.notes, note], numbered=True)


def _unnamed_ids(table: Metadata, sample_ids: set[str]) -> list[str]:
    """The leading columns of IDs, if what was taken for the header is like the rows below it."""
    header = table.names
    _, text = cells.numbers(header, table.decimal)
    for ids in (["FID", "IID"], ["IID"]):
        person = len(ids) - 1
        if len(header) > len(ids) and not sample_ids.isdisjoint(table.frame.iloc[:, person]):
            like_a_row = header[person] in sample_ids or not text[len(ids) :].any()
            return ids if like_a_row else []
    return []


def refuse_convertible(path: Path, suffix: str) -> None:
    """Genotypes in a format that plink2 converts."""
    prefix = path.with_name(path.name.split(".")[0])
    sample_file = f"--sample {prefix}.sample"
    inputs = {
        ".vcf": f"--vcf {path}",
        ".bcf": f"--bcf {path}",
        ".bgen": f"--bgen {path} ref-first {sample_file}",
        ".gen": f"--gen {path} ref-first {sample_file}",
        ".ped": f"--pedmap {path.with_suffix('')}",
        ".tped": f"--tfile {path.with_suffix('')}",
    }
    advice = {
        ".vcf": " To keep imputed dosages, add dosage=DS after the file's name.",
        ".bcf": " To keep imputed dosages, add dosage=DS after the file's name.",
        ".bgen": " Write ref-last if the reference allele is the second.",
    }
    if suffix in inputs:
        raise ValueError(
            f"{path} has to be converted to .pgen first.{advice.get(suffix, '')} The command is: "
            f"plink2 {inputs[suffix]} --make-pgen --out {prefix}"
        )

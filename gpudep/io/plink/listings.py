"""The text files beside PLINK's genotypes, with a line for each variant or sample."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpudep.features.matrix import Block
from gpudep.features.stored import Stored, damage_named
from gpudep.io.fields import ANY_BYTES, CHUNK_BYTES, split_fields
from gpudep.io.opening import open_text, text_chunks
from gpudep.io.plink.samples import sample_table, sex_codes
from gpudep.io.tables import cells

VARIANT_FILES = {".bed": (".bim", ".bim.zst", ".pvar", ".pvar.zst")}
VARIANT_FILES[".pgen"] = (".pvar", ".pvar.zst", ".bim", ".bim.zst")
SAMPLE_FILES = {".bed": (".fam", ".psam"), ".pgen": (".psam", ".fam")}


def fileset(path: Path) -> list[Path]:
    """The genotypes, the variants and the samples. PLINK 2 may mix old and new formats."""
    files = [path]
    for choices in (VARIANT_FILES, SAMPLE_FILES):
        candidates = [path.with_name(path.stem + end) for end in choices[path.suffix.lower()]]
        files.append(next(filter(Path.exists, candidates), candidates[0]))
    return files


class Fileset(Stored):
    """Genotypes, with the names, positions and samples that the files beside them list."""

    genotypes = True

    def __init__(self, path: Path) -> None:
        path = path.absolute()
        super().__init__(fileset(path), path)
        _, of_variants, of_samples = self.files
        needed = ["CHROM", "ID", "POS", "ALT"]
        variants = read_listing(of_variants, _bim_header, needed, only_needed=True)
        self.names = variants["ID"].to_numpy()
        with damage_named(of_variants, ValueError):
            self.annotations = {
                "chromosome": cells.repeated(variants["CHROM"]),
                "position": cells.whole_numbers(variants["POS"], missing=0),  # PLINK's unknown
                "allele": cells.repeated(variants["ALT"]),
            }
        samples = read_listing(of_samples, _fam_header, ["IID"]).to_pandas()
        self.samples = sample_table(samples, of_samples.name)
        self.sample_ids = samples["IID"].to_numpy()
        self.sex = sex_codes(samples["SEX"]) if "SEX" in samples else None
        self.n_samples = len(samples)
        self.bytes_per_feature = 4.0 * len(samples)

    def _read(self, start: int, stop: int) -> Block:
        return self._take(np.arange(start, stop))


def _bim_header(width: int) -> list[str]:
    """The counted allele, A1, is PLINK 2's ALT."""
    return ["CHROM", "ID", *([] if width == 5 else ["CM"]), "POS", "ALT", "REF"]


def _fam_header(width: int) -> list[str]:
    return ["FID", "IID", "PAT", "MAT", "SEX", *phenotype_names(width - 5)]


def phenotype_names(count: int) -> list[str]:
    """For the columns of a file without a header."""
    return [f"phenotype{i + 1}" if i else "phenotype" for i in range(count)]


def read_listing(
    path: Path,
    implied_header: Callable[[int], Sequence[str]],
    needed: Collection[str],
    *,
    only_needed: bool = False,
) -> Any:
    """An Arrow table of text. `implied_header` names so many columns, if the file does not."""
    header: Sequence[str] = ()
    lines_above = 0
    with open_text(path, ANY_BYTES) as text:
        for line in text:
            if not (line.isspace() or line.lstrip().startswith("#")):
                break
            if re.match(r"\s*#(CHROM|FID|IID)\b", line):
                header = line.strip().removeprefix("#").split()
            lines_above += 1
        else:
            raise ValueError(f"{path} is empty")
    header = header or implied_header(len(line.split()))
    with damage_named(path, ValueError):
        if not set(needed) <= set(header) or len(set(header)) < len(header):
            raise ValueError(f"its header should name {', '.join(needed)}, and no column twice")
        types = dict.fromkeys(needed if only_needed else header, pa.string())
        chunks = text_chunks(path, CHUNK_BYTES, lines_above, ANY_BYTES)
        return pa.concat_tables(split_fields(c, header, types, ignore_extra=True) for c in chunks)

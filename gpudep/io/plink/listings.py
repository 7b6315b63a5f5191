"""The text files beside PLINK's genotypes, with a line for each variant or sample."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.features.stored import damage_named
from gpudep.io import cells
from gpudep.io.fields import line_chunks, split_fields
from gpudep.io.plink.samples import PlinkSamples, sample_table, sex_codes

CHUNK_BYTES = 2**25
VARIANT_FILES = {".bed": (".bim", ".bim.zst", ".pvar", ".pvar.zst")}
VARIANT_FILES[".pgen"] = (".pvar", ".pvar.zst", ".bim", ".bim.zst")
SAMPLE_FILES = {".bed": (".fam", ".psam"), ".pgen": (".psam", ".fam")}
_HEADER_LINES = re.compile(rb"(?:#[^\r\n]*|\s+)*")


def fileset(path: Path) -> list[Path]:
    """The genotypes, the variants and the samples. PLINK 2 may mix old and new formats."""
    files = [path]
    for choices in (VARIANT_FILES, SAMPLE_FILES):
        candidates = [path.with_name(path.stem + end) for end in choices[path.suffix.lower()]]
        files.append(next(filter(Path.exists, candidates), candidates[0]))
    return files


def describe(features: Features, variants: Path, samples: Path) -> PlinkSamples:
    """Give the features their names, positions and samples. Return the samples' table."""
    needed = ("CHROM", "ID", "POS", "ALT")
    columns = _read(variants, _bim_header, needed)
    features.names = columns["ID"].to_numpy()
    with damage_named(variants, ValueError):
        features.annotations = {
            "chromosome": cells.repeated(columns["CHROM"]),
            "position": cells.whole_numbers(columns["POS"], missing=0),  # PLINK's unknown
            "allele": cells.repeated(columns["ALT"]),
        }
    written = read_listing(samples, _fam_header, ["IID"])
    ids: NDArray[Any] = written["IID"].to_numpy()
    features.sample_ids = ids
    features.n_samples = len(ids)
    features.sex = sex_codes(written["SEX"]) if "SEX" in written else None
    features.bytes_per_feature = 4.0 * len(ids)
    features.genotypes = True
    return sample_table(written, samples.name)


def _bim_header(width: int) -> list[str]:
    """The counted allele, A1, is PLINK 2's ALT."""
    return ["CHROM", "ID", *([] if width == 5 else ["CM"]), "POS", "ALT", "REF"]


def _fam_header(width: int) -> list[str]:
    return ["FID", "IID", "PAT", "MAT", "SEX", *phenotype_names(width - 5)]


def phenotype_names(count: int) -> list[str]:
    """For the columns of a file without a header."""
    return [f"phenotype{i + 1}" if i else "phenotype" for i in range(count)]


def read_listing(
    path: Path, implied_header: Callable[[int], Sequence[str]], needed: Collection[str]
) -> pd.DataFrame:
    """Every column as text. `implied_header` names so many columns, if the file does not."""
    columns = _read(path, implied_header, needed, everything=True)
    return pd.DataFrame({name: column.to_numpy() for name, column in columns.items()})


def _read(
    path: Path,
    implied_header: Callable[[int], Sequence[str]],
    needed: Collection[str],
    *,
    everything: bool = False,
) -> dict[str, cells.Cells]:
    """Columns of text by name. The last of the first lines that start with "#" is the header."""
    chunks = line_chunks(path, CHUNK_BYTES)
    comments: list[bytes] = []
    for chunk in chunks:
        above = _HEADER_LINES.match(chunk)
        end = above.end() if above else 0
        comments += chunk[:end].splitlines()
        body = chunk[end:]
        if body:
            break
    else:
        raise ValueError(f"{path} is empty")
    headers = [line.strip() for line in comments if re.match(rb"\s*#(CHROM|FID|IID)\b", line)]
    with damage_named(path, ValueError):
        if headers:
            header: Sequence[str] = headers[-1].decode().removeprefix("#").split()
        else:
            first_line = re.split(rb"[\r\n]", body[: 2**20], maxsplit=1)[0]
            header = implied_header(len(first_line.split()))
        if not set(needed) <= set(header) or len(set(header)) < len(header):
            raise ValueError(f"its header should name {', '.join(needed)}, and no column twice")
        wanted = {i: pa.string() for i, name in enumerate(header) if everything or name in needed}
        parts = [
            split_fields(lines, len(header), wanted, ignore_extra=True)
            for lines in chain([body], chunks)
        ]
    return {
        header[i]: pa.chunked_array([c for part in parts for c in part[k].chunks], pa.string())
        for k, i in enumerate(wanted)
    }

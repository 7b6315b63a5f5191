"""Files about the samples, which can be read only in the light of the data's IDs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep.io.formats import open_table
from gpudep.io.plink.samples import PlinkSamples
from gpudep.io.plink.tables import WhitespaceTable, beside_genotypes, sample_columns
from gpudep.io.samples.metadata import Metadata
from gpudep.io.tables.naming import ID_NAME
from gpudep.io.tables.table import Table, TextTable


def read_sample_file(path: Path, axes: Iterable[NDArray[Any]], *, genotypes: bool) -> Metadata:
    """A row for each sample. `axes` holds each list of names that may be the data's samples."""
    ids = np.concatenate(list(axes))
    table = open_table(path, WhitespaceTable if genotypes else TextTable)
    if table.features_in == "rows" or _has_samples_in_columns(table, set(ids) - {""}):
        metadata = Metadata.of_rows(table)
        return PlinkSamples(**vars(metadata), in_plink_format=False) if genotypes else metadata
    metadata = sample_columns(table, range(len(table.header)))
    return beside_genotypes(metadata, ids) if genotypes else metadata


def _has_samples_in_columns(table: Table, ids: set[str]) -> bool:
    """Whether the header is more like a list of the samples than any column of IDs is."""
    across = len(ids.intersection(table.header[1:]))
    if across < 2:
        return False
    share = across / len(table.header)
    for column, name in enumerate(table.header):
        if column < 2 or ID_NAME.fullmatch(name):
            cells = table.first_cells(column)
            down = len(ids.intersection(cells))
            if down >= across or down / len(cells) >= share:
                return False
    return True


def merge_column(tables: Sequence[Metadata], name: str) -> Metadata:
    """One column from several files of the same rows, each of which may cover other samples."""
    first = tables[0]
    found = first.find(name) or name
    merged = first.frame[found].astype(object)
    for table in tables[1:]:
        other = table.frame[table.find(name) or name].astype(object)
        both = pd.DataFrame({"ours": merged.to_numpy(), "theirs": other.to_numpy()})
        pair = replace(first, frame=both)
        same = both["ours"].astype(str).str.strip() == both["theirs"].astype(str).str.strip()
        same |= pair.numbers("ours") == pair.numbers("theirs")
        clash = (both.notna().all(axis=1) & ~same).to_numpy()
        if clash.any():
            raise ValueError(
                f"{first.source} and {table.source} both have a column {found!r}, and differ for "
                f"the sample {merged.index[clash.argmax()]!r}. Say which is meant, as in "
                f"{table.source}:{found}"
            )
        merged = pd.Series(np.where(merged.isna(), other, merged), merged.index, name=found)
    source = " and ".join(table.source for table in tables)
    return replace(first, frame=merged.infer_objects().to_frame(), source=source)

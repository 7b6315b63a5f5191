"""Which column of a table names its rows."""

import re

from gpudep.io.tables.table import Table

ID_NAME = re.compile(r"#?(iid|(sample|cell|subject)?[ _.-]?(id|name|barcode)|sample|cell)s?", re.I)
# Columns of numbers that tables of genes and peaks have beside their samples.
ABOUT_FEATURES = re.compile(
    r"#?((gene|transcript|exon|effective|eff|chrom|peak)[ _.]?)?"
    r"(chr|chrom|chromosome|start|end|stop|pos|position|strand|length|width)"
    r"|entrez[ _.]?(gene)?[ _.]?id",
    re.I,
)
# What R, readr, pandas and Dask call the row numbers that they write, or read back.
UNNAMED = ("", "...1", "Unnamed: 0", "__index_level_0__", "__null_dask_index__")
DISTINCT_SHARE = 0.75  # of names, since some genes repeat
ROW_NUMBER = re.compile(r"0|[1-9]\d*")


def choose_key(table: Table, in_rows: bool) -> tuple[int | None, list[int]]:
    """The column that names the rows, if any does, and the columns that are left for values.

    It is the first if features are `in_rows`, or if it has text or no name, and otherwise one with
    a name like "sample_id". Row numbers give way to real names: joining two files on them would
    pair samples by position.
    """
    if table.first_value:
        return table.key, list(range(table.first_value, len(table.header)))
    header = table.header
    text = table.text_columns()
    key = next((i for i, name in enumerate(header) if ID_NAME.fullmatch(name)), None)
    if header[0] in UNNAMED and all(map(ROW_NUMBER.fullmatch, table.first_cells(0))):
        for other in filter(None, (key, 1 if 1 in text else None)):
            names = table.first_cells(other)
            if len(set(names)) > DISTINCT_SHARE * len(names):
                return other, [i for i in range(1, len(header)) if i != other]
    if header[0].lstrip("#") == "FID" and key == 1 and not in_rows:  # PLINK's IID follows
        alike = 0 in text and (table.first_cells(0) == table.first_cells(1)).all()
        if not alike:
            return key, list(range(2, len(header)))
    if in_rows or header[0] in UNNAMED or 0 in text:
        key = 0
    return key, [i for i in range(len(header)) if i != key]

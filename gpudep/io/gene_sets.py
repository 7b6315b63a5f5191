"""Sets of features in GMT format, as MSigDB and Enrichr give them."""

import os
import re
from pathlib import Path

from gpudep.io.opening import open_text

_WEIGHT = re.compile(r",\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")  # as in Enrichr's "TP53,1.0"


def read_gene_sets(
    path: str | os.PathLike[str], *more: str | os.PathLike[str]
) -> dict[str, list[str]]:
    """Each line has a set's name, a description and its members, with tabs between them.

    Weights after the members' names are dropped. Several files are joined.
    """
    sets: dict[str, list[str]] = {}
    for file in (path, *more):
        for name, members in _lines(Path(file)):
            if sets.setdefault(name, members) != members:
                raise ValueError(f"{file} has a second, different set named {name!r}")
    return sets


def _lines(path: Path) -> list[tuple[str, list[str]]]:
    sets = []
    with open_text(path) as text:
        for number, line in enumerate(text, start=1):
            if line.isspace():
                continue
            name, *rest = (cell.strip() for cell in line.split("\t"))
            members = list(filter(None, rest[1:]))
            if all(map(_WEIGHT.search, members)):
                members = [_WEIGHT.sub("", member) for member in members]
            members = list(dict.fromkeys(members))
            if not members:
                raise ValueError(
                    f"line {number} of {path} should have a name, a description and at least one "
                    "member, with tabs between them"
                )
            sets.append((name, members))
    if not sets:
        raise ValueError(f"{path} is empty")
    return sets

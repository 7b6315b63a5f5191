"""Chromosomes and stretches of them, however a file or a user spells them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import Features
from gpudep.inputs.wording import not_found
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes

PLINK_CODES = {"23": "X", "24": "Y", "25": "XY", "26": "MT"}  # of human chromosomes
_STRETCH = re.compile(r"(.+):([\d,_]+)-([\d,_]+)")
_SEVERAL = re.compile(r"(?:chr)?(\d{1,3})-(?:chr)?(\d{1,3})", re.IGNORECASE)


def _plain(label: object) -> str:
    name = str(label).strip().upper().removeprefix("CHR")
    return "MT" if name == "M" else name


def chromosomes(features: Features) -> tuple[Codes, list[str]]:
    """Each feature's code, and each code's chromosome, as in "1" or "X", without "chr"."""
    codes, labels = require("pandas", "screen").factorize(features.annotations["chromosome"])
    names = [_plain(label) for label in labels]
    # In another species, 23 is an autosome. Its file has higher numbers, or an X by name.
    other_species = "X" in names or any(name.isdecimal() and int(name) > 26 for name in names)
    if features.genotypes and not other_species:
        names = [PLINK_CODES.get(name, name) for name in names]
    return codes, names


def in_regions(features: Features, regions: Sequence[Any]) -> NDArray[np.bool_]:
    """Which features lie in any region, such as "X", "1-22" or "chr6:25000000-34000000"."""
    if not {"chromosome", "position"} <= set(features.annotations):
        raise ValueError(
            "a region needs the features' positions, which PLINK, BED and featureCounts files have"
        )
    codes, names = chromosomes(features)
    starts = features.annotations["position"]
    ends = features.annotations.get("end", starts)
    inside = np.zeros(features.n_features, dtype=bool)
    for region in map(str, regions):
        stretch = _STRETCH.fullmatch(region)
        on_chromosome = np.isin(codes, _codes_of(stretch[1] if stretch else region, names))
        if stretch:
            first = int(stretch[2].replace(",", ""))
            last = int(stretch[3].replace(",", ""))
            if first > last:
                raise ValueError(f"the region {region!r} ends before it starts")
            on_chromosome &= (ends >= first) & (starts <= last)
        inside |= on_chromosome
    return inside


def _codes_of(written: str, names: list[str]) -> list[int]:
    """The codes of one chromosome, of a range such as "1-22", or of a list such as "1,2,X"."""
    if "," in written and ":" not in written:
        return [code for part in written.split(",") if part for code in _codes_of(part, names)]
    several = _SEVERAL.fullmatch(written)
    if several:
        wanted = [str(number) for number in range(int(several[1]), int(several[2]) + 1)]
    else:
        wanted = [_plain(written)]
    wanted = [name if name in names else PLINK_CODES.get(name, name) for name in wanted]
    codes = [code for code, name in enumerate(names) if name in wanted]
    if not codes:
        raise ValueError(
            f"{not_found('chromosome', written, names, 'the data')} A region is written as 6, "
            "1-22 or 6:25000000-34000000"
        )
    return codes

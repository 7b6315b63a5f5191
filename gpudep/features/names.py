"""Features by name, where each may have two: an ID and a symbol."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpudep.features.matrix import Features
from gpudep.runtime.groups import Codes

SECOND_NAMES = ("gene_id", "original_name")  # the annotations that also name a feature


class NameIndex:
    """Finds features by either name. Names are compared as text, so 7157 finds "7157"."""

    def __init__(self, features: Features, names: Iterable[Any]) -> None:
        """Only these `names` can be looked up, which spares a table of millions of variants."""
        self._positions: dict[str, set[int]] = {str(name): set() for name in names}
        second = [features.annotations[key] for key in SECOND_NAMES if key in features.annotations]
        for column in (features.names, *second):
            for position, name in enumerate(map(str, column.tolist())):
                if name in self._positions:
                    self._positions[name].add(position)

    def positions(self, names: Iterable[Any]) -> Codes:
        """Every feature that has one of these names, in the order of the data."""
        found = set().union(*(self._positions[str(name)] for name in names))
        return np.array(sorted(found), dtype=np.intp)

    def unknown(self) -> list[str]:
        """The names that no feature has."""
        return [name for name, found in self._positions.items() if not found]

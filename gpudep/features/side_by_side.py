"""Several matrices of the same samples as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpudep.features.matrix import Block, Deferred, Features, join_blocks


class SideBySide(Features):
    """The features of each part in turn. The annotation `label` holds each part's name."""

    def __init__(self, parts: Sequence[Features], label: str, names: Sequence[str]) -> None:
        self._parts = parts
        self._arguments = parts, label, names
        widths = [part.n_features for part in parts]
        self._starts = np.cumsum([0, *widths[:-1]]).tolist()
        self.n_samples = parts[0].n_samples
        self.sample_ids = parts[0].sample_ids
        self.sparse = parts[0].sparse
        self.bytes_per_feature = max(part.bytes_per_feature for part in parts)
        self.names = np.concatenate([part.names for part in parts])
        shared = [key for key in parts[0].annotations if all(key in p.annotations for p in parts)]
        joined = {key: np.concatenate([part.annotations[key] for part in parts]) for key in shared}
        self.annotations = {**joined, label: np.repeat(np.array(names, dtype=object), widths)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (SideBySide, *self._arguments)

    def _read(self, start: int, stop: int) -> Block:
        blocks = [
            part.block(max(start - first, 0), max(stop - first, 0))
            for part, first in zip(self._parts, self._starts, strict=True)
        ]
        return join_blocks(blocks, axis=1)

    def _hash_values(self, digest: Any) -> None:
        for part in self._parts:
            part._hash_values(digest)

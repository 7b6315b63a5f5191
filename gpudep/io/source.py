"""What a reader finds in a file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpudep.features.matrix import Features
from gpudep.io.samples.metadata import Metadata


@dataclass(frozen=True, eq=False)
class Source:
    features: Features
    files: Sequence[Path]
    samples: Metadata | None = None  # the file's own table, with a row for each sample
    feature_column: Callable[[str], Any] | None = None  # reads a column about the features
    notes: Sequence[str] = ()
    raw_counts: bool = False

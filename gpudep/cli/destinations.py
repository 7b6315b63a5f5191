"""Checks on where results will go, made before the work that produces them."""

import os
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

from gpudep.runtime.atomic import replacing, try_writing
from gpudep.runtime.extras import require

FIGURES = (".png", ".pdf", ".svg")


def check_destinations(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    paths = [path for path in outputs if path]
    sources = [path for path in inputs if path]
    for path in paths:
        folder = path.resolve().parent
        if any(_same(path, source) for source in sources):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name")
        if not folder.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot write {path}: it exists, and is not an ordinary file")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"cannot write {path}: it is read-only")
        try:
            try_writing(path)
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from error
    for first, second in combinations(paths, 2):
        if _same(first, second):
            raise ValueError(f"{first} is named for two outputs")


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def prepare_plots(figure: Path | None = None) -> None:
    if figure is not None and figure.suffix.lower() not in FIGURES:
        raise ValueError(f"{figure} should end in .png, .pdf or .svg")
    require("matplotlib", "plot").use("agg")  # files only: no window, and no display needed


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)

"""Checks on where results will go, made before the work that produces them."""

import os
from argparse import Namespace
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from gpudep.runtime.atomic import replacing, try_writing
from gpudep.runtime.extras import require

FIGURES = (".png", ".pdf", ".svg")


def checkpoint_of(options: Namespace) -> Path:
    return Path(f"{options.out}.checkpoint")


def check_outputs(options: Namespace) -> None:
    """Refuse outputs that cannot be written, or that would replace a file that an option names."""
    if options.out:
        from gpudep.io.output import check_table

        check_table(options.out)
    if options.plot and options.plot.suffix.lower() not in FIGURES:
        raise ValueError(f"{options.plot} should end in .png, .pdf or .svg")
    if options.plot or options.report:
        draw_to_files()
    words = map(Path, [*options.covariates, options.kinship or ""])
    inputs = [options.data, options.file, options.phenotypes, *filter(Path.is_file, words)]
    inputs += [*options.metadata, *options.features_from, *options.groups]
    check_destinations(options, list(filter(None, inputs)))


def check_destinations(options: Namespace, sources: Sequence[Path]) -> None:
    paths = list(filter(None, (options.out, options.report, options.plot)))
    if options.command == "screen":
        paths.append(checkpoint_of(options))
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


def draw_to_files() -> None:
    require("matplotlib", "plot").use("agg")  # no window, and no display needed


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)

"""What a screen adjusts for: the words after --covariates and --kinship."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gpudep.features.tallies import log_depth
from gpudep.inference.registry import named_test
from gpudep.inputs.wording import not_found
from gpudep.io import Metadata, Study

DEPTH = "depth"
NONE = "none"
# With fewer features, the total is much the feature that is tested, and no measure of depth.
FEWEST_FOR_DEPTH = 100
DEPTH_NOTE = "These are 10x counts, so they are adjusted for depth. --covariates none turns it off."


def adjusting_files(options: Namespace) -> list[Path]:
    words = [*options.covariates, options.kinship or ""]
    return [Path(word) for word in words if Path(word).is_file()]


def possible_columns(options: Namespace) -> list[str]:
    """For a table that holds its own variables. "depth" is a pattern, so that it may be absent."""
    words = [word for word in options.covariates if word != NONE and not Path(word).is_file()]
    return ["[d]epth" if word == DEPTH else word for word in words]


def with_adjustments(
    study: Study, options: Namespace, *, resuming_unadjusted: bool, counts: Study | None = None
) -> tuple[Study, list[str]]:
    """The study with the files that the options name, and the names of the covariates.

    Depth is that of the study itself, or of other `counts` that have all its samples.
    """
    if options.kinship not in (None, "auto", NONE):
        study = study.with_kinship(options.kinship)
    with_depth = _needs_depth(counts or study, options)
    if with_depth and resuming_unadjusted:
        with_depth = False
        note = "The checkpoint's screen is not adjusted for depth. --restart begins one that is."
        study = replace(study, notes=[*study.notes, note])
    elif with_depth:
        if not named_test(options.test).is_dcor:
            raise ValueError(
                f"10x counts are adjusted for depth, which --test {options.test} cannot do. Add "
                "--covariates none to test them as they are, or use --test dcor"
            )
        study = replace(study, notes=[*study.notes, DEPTH_NOTE])
    other_roles = filter(None, [*options.y, *options.strata, options.units])
    others = {study.table_with(name).find(name) for name in other_roles}
    names = []
    for word in options.covariates:
        if any(table.find(word) for table in study.tables):
            names.append(word)
        elif word == DEPTH:
            with_depth = True
        elif word != NONE:
            if Path(word).is_file():
                study = study.with_covariates(word)
                word = f"{Path(word).name}:*"
            names += _matching(study, word, others)
    if with_depth:
        counts = study if counts is None else study.beside(counts)[1]
        depth = Metadata(pd.DataFrame({"log depth": log_depth(counts.features)}), "the counts")
        study = replace(study, tables=[depth, *study.tables])
        names.append("log depth")
    return study, names


def _needs_depth(study: Study, options: Namespace) -> bool:
    enough = study.features.n_features >= FEWEST_FOR_DEPTH
    return study.raw_counts and enough and NONE not in options.covariates


def _matching(study: Study, pattern: str, others: set[str | None]) -> list[str]:
    """The columns that a pattern matches, apart from those that have another role."""
    names = []
    for table in study.tables:
        prefix = f"{table.source}:" if pattern.startswith(f"{table.source}:") else ""
        names += [prefix + name for name in table.matching(pattern) if name not in others]
    if not names:
        known = [name for table in study.tables for name in table.names]
        raise ValueError(not_found("column or file", pattern, known, "the metadata"))
    return names

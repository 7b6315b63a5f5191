"""A study's y, strata, units, covariates and kinship, as the keywords of a test."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpudep.cli.choosing import DEPTH, NO_DEPTH
from gpudep.cli.destinations import check_destinations
from gpudep.cli.printing import Facts, note_facts
from gpudep.cli.variables import read_variables
from gpudep.features.tallies import log_depth
from gpudep.inference.registry import named_test
from gpudep.inputs.wording import listing, not_found
from gpudep.io import Metadata, Study
from gpudep.planning.screen import FEWEST_GENES_FOR_DEPTH

LOG_DEPTH = "log depth"  # the covariate's name
DEPTH_NOTE = "These are 10x counts, so they are adjusted for depth. --covariates none turns it off."


class Reading(NamedTuple):
    study: Study  # of the samples that have every variable
    keywords: dict[str, Any]
    facts: Facts  # how the variables were read


def read_design(
    study: Study, options: Namespace, *, x: Sequence[str] = (), counts: Study | None = None
) -> Reading:
    """`x` lists the columns of that variable. Any `counts` give the depth in place of the study."""
    keywords = {"fdr": options.fdr, "rng": options.seed}
    facts = []
    if options.kinship not in (None, "auto", "none"):
        study = study.with_kinship(options.kinship)
    study, covariates = _with_covariates(study, options, counts)
    check_destinations(options, study.files)
    if options.y or covariates or options.strata or options.units:
        variables = read_variables(
            options, study.table_with, x=x, y=options.y, covariates=covariates
        )
        if options.y and (variables.frames["y"].nunique() < 2).all():
            raise ValueError(f"every sample has the same value of {listing(options.y)}")
        study = replace(study.take(variables.rows), notes=[*study.notes, *variables.notes])
        keywords |= variables.arguments(study.features.sample_ids)
        if len(options.y) > 1:  # the screen standardises a frame, and takes an array as it is
            keywords["y"] = variables.frames["y"].set_axis(study.features.sample_ids)
        facts = variables.facts()
    if options.kinship is not None:
        keywords["kinship"] = "auto" if options.kinship == "auto" else study.kinship
        facts.append(("kinship", options.kinship))
    return Reading(study, keywords, facts + note_facts(study.notes))


def needs_depth(study: Study, options: Namespace) -> bool:
    enough = study.features.n_features >= FEWEST_GENES_FOR_DEPTH
    return study.raw_counts and enough and NO_DEPTH not in options.covariates


def _with_covariates(
    study: Study, options: Namespace, counts: Study | None
) -> tuple[Study, list[str]]:
    """The study with the files and the depth that --covariates asks for, and the columns' names."""
    with_depth = needs_depth(counts or study, options)
    if with_depth:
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
        elif word != NO_DEPTH:
            if Path(word).is_file():
                study = study.with_covariates(word)
                word = f"{Path(word).name}:*"
            names += _matching(study, word, others)
    if with_depth:
        counts = study if counts is None else study.beside(counts)[1]
        depth = Metadata(pd.DataFrame({LOG_DEPTH: log_depth(counts.features)}), "the counts")
        study = replace(study, tables=[depth, *study.tables])
        names.append(LOG_DEPTH)
    return study, names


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

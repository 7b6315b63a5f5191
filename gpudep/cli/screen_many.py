"""gpudep screen-many"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

import gpudep
from gpudep.cli.adjusting import adjusting_files, possible_columns, with_adjustments
from gpudep.cli.choosing import filter_facts, filters_of, input_files, read_data
from gpudep.cli.destinations import check_destinations
from gpudep.cli.printing import Facts, counted, readable, show, size_of
from gpudep.cli.running import running
from gpudep.cli.variables import named_columns, read_variables
from gpudep.io import Study, read_study, write_table
from gpudep.io.output import check_table


def run(options: Namespace) -> None:
    check_table(options.out)
    files = [*input_files(options), *adjusting_files(options), options.phenotypes]
    check_destinations([options.out], files)
    with running(options) as place:
        study = read_data(options, [*named_columns(options, []), *possible_columns(options)])
        try:
            other = read_study(options.phenotypes, features_in=options.phenotypes_in)
        except ValueError as error:
            raise ValueError(str(error).replace("--features-in", "--phenotypes-in")) from error
        study, other = study.beside(other)
        study = replace(study, notes=[*study.notes, *other.notes])
        counts = other if other.raw_counts or study.features.genotypes else None
        study, design, facts = read_design(study, options, counts)
        check_destinations([options.out], study.files)
        phenotypes = study.beside(other)[1].features
        sizes = [
            ("data", f"{options.data}: {size_of(study.features)}"),
            ("phenotypes", f"{options.phenotypes}: {phenotypes.n_features:,}"),
        ]
        show(sizes + facts)
        table = gpudep.screen_many(
            study.features,
            phenotypes,
            window=options.window,
            filters=filters_of(options),
            **design,
            **place,
        )
    write_table(table, options.out)
    best = table[table["best"]]
    more = []
    if options.window is not None:
        found = best["phenotype_significant"].sum()
        more = [("windows", f"{found:,} of {len(best):,} phenotypes have a significant one")]
    show_pairs(table, best, options, more)


def read_design(
    study: Study, options: Namespace, counts: Study | None = None
) -> tuple[Study, dict[str, Any], Facts]:
    """The study of the complete samples, the keywords for the test, and an account of them."""
    study, covariates = with_adjustments(study, options, resuming_unadjusted=False, counts=counts)
    keywords = {"test": options.test, "fdr": options.fdr, "rng": options.seed}
    facts: Facts = []
    if covariates or options.strata or options.units:
        variables = read_variables(options, study.table_with, covariates=covariates)
        study = replace(study.take(variables.rows), notes=[*study.notes, *variables.notes])
        keywords |= variables.arguments()
        facts = variables.facts()
        if covariates:
            keywords["covariates"] = variables.frames["covariates"].set_axis(
                study.features.sample_ids
            )
    return study, keywords, facts + [("note", note) for note in study.notes]


def show_pairs(table: pd.DataFrame, top: pd.DataFrame, options: Namespace, more: Facts) -> None:
    """What was found, and the first rows of `top`."""
    level = f"at a false discovery rate of {100 * options.fdr:g}%"
    facts = filter_facts(table.attrs["filtered"])
    facts.append(("tested", f"{counted(table.attrs['n_tests'], 'pair')} with {options.test}"))
    facts.append(("hits", f"{counted(table['significant'].sum(), 'pair')} {level}"))
    show(facts + more + [("note", note) for note in table.attrs["notes"]])
    if len(top):
        shown = readable(top.head(10).set_index(top.columns[1]))
        shown.insert(0, top.columns[0], top.iloc[:10, 0].to_numpy())
        print(f"\n{shown.to_string(index=False)}")
    print(f"\nWrote {counted(len(table), 'pair')} to {options.out}")

"""gpudep screen-many"""

from argparse import Namespace
from dataclasses import replace

import pandas as pd

import gpudep
from gpudep.cli import printing
from gpudep.cli.choosing import filters_of, read_data
from gpudep.cli.design import read_design
from gpudep.cli.printing import Facts, at_level, counted, show
from gpudep.cli.running import running
from gpudep.io import read_study, write_table


def run(options: Namespace) -> None:
    with running(options) as place:
        study = read_data(options)
        try:
            other = read_study(options.phenotypes, features_in=options.phenotypes_in)
        except ValueError as error:
            raise ValueError(str(error).replace("--features-in", "--phenotypes-in")) from error
        study, other = study.beside(other)
        study = replace(study, notes=[*study.notes, *other.notes])
        counts = other if other.raw_counts or study.features.genotypes else None
        study, keywords, facts = read_design(study, options, counts=counts)
        phenotypes = study.beside(other)[1].features
        size = "phenotypes", f"{options.phenotypes}: {phenotypes.n_features:,}"
        show([printing.data_fact(options.data, study.features), size, *facts])
        keywords |= {"test": options.test, "window": options.window, "filters": filters_of(options)}
        table = gpudep.screen_many(study.features, phenotypes, **keywords, **place)
    write_table(table, options.out)
    best = table[table["best"]]
    more = []
    if options.window is not None:
        found = best["phenotype_significant"].sum()
        more = [("windows", f"{found:,} of {len(best):,} phenotypes have a significant one")]
    show_pairs(table, best, options, more)


def show_pairs(table: pd.DataFrame, top: pd.DataFrame, options: Namespace, more: Facts) -> None:
    """What was found, and the first rows of `top`, whose first two columns name a pair."""
    tested = "tested", f"{counted(table.attrs['n_tests'], 'pair')} with {options.test}"
    hits = "hits", f"{counted(table['significant'].sum(), 'pair')} {at_level(options.fdr)}"
    printing.show_found(table, [tested, hits, *more])
    printing.show_rows(printing.readable(top.head(10).set_index(list(top.columns[:2]))))
    print(f"\nWrote {counted(len(table), 'pair')} to {options.out}")

"""gpudep pairwise"""

import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

import gpudep
from gpudep.cli.choosing import filters_of, read_data
from gpudep.cli.design import read_design
from gpudep.cli.destinations import save_figure
from gpudep.cli.printing import counted, data_fact, filter_facts, show, show_rows
from gpudep.cli.running import running
from gpudep.cli.screen_many import show_pairs
from gpudep.features.filters import apply_filters
from gpudep.features.matrix import Features
from gpudep.features.names import NameIndex
from gpudep.inputs.wording import not_found
from gpudep.io import write_table
from gpudep.io.output import check_table


def run(options: Namespace) -> None:
    with running(options) as place:
        study = read_data(options)
        if not options.fdr:  # only the tests are adjusted for depth
            study = replace(study, raw_counts=False)
        study, keywords, facts = read_design(study, options)
        filters = filters_of(options)
        features = study.features
        if options.features and not options.features_from:  # in the order that they were typed
            features = _named(features, options.features)
            filters = replace(filters, features=None)
        features, _, removed = apply_filters(features, filters)
        others = _named(study.features, options.against) if options.against else None
        shape = features.n_features, (others or features).n_features
        if options.top_k:
            shape = min(options.top_k, math.prod(shape)), 0
        if not options.fdr:
            check_table(options.out, shape)
        show([data_fact(options.data, features), *facts, *filter_facts(removed)])
        # A feature on both sides would top the list, paired with itself, and count as a hit.
        top_k = options.top_k
        if others and top_k:
            top_k += others.n_features
        if others and options.fdr:
            features = features.select_features(~np.isin(features.names, others.names))
        table = gpudep.pairwise(
            features, others, test=options.test, top_k=top_k, **keywords, **place
        )
    if others and top_k:
        table = table[table["feature"] != table["other"]][: options.top_k].reset_index(drop=True)
    write_table(table, options.out)
    if options.fdr:
        show_pairs(table, table, options, [])
    elif options.top_k:
        show_rows(table.head(10))
        print(f"\nWrote {counted(len(table), 'pair')} to {options.out}")
    else:
        print("\nWrote a {:,} x {:,} matrix to {}".format(*table.shape, options.out))
    if options.plot and len(table):
        save_figure(gpudep.plots.heat_map(table).figure, options.plot)


def _named(features: Features, names: Sequence[str]) -> Features:
    """Every feature that has one of these names, in the order of the names."""
    index = NameIndex(features, names)
    unknown = index.unknown()
    if unknown:
        raise ValueError(not_found("feature", unknown[0], features.names, "the data"))
    positions = np.concatenate([index.positions([name]) for name in names])
    return features.select_features(pd.unique(positions))

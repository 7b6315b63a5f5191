"""gpudep pairwise"""

import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import gpudep
from gpudep.cli.adjusting import adjusting_files, possible_columns
from gpudep.cli.choosing import filter_facts, filters_of, input_files, read_data
from gpudep.cli.destinations import check_destinations, prepare_plots, save_figure
from gpudep.cli.printing import counted, show, size_of
from gpudep.cli.running import running
from gpudep.cli.screen_many import read_design, show_pairs
from gpudep.cli.variables import named_columns
from gpudep.features.filters import apply_filters
from gpudep.features.matrix import Features
from gpudep.features.names import NameIndex
from gpudep.inputs.wording import not_found
from gpudep.io import write_table
from gpudep.io.output import check_table


def run(options: Namespace) -> None:
    outputs = [options.out, options.plot]
    check_destinations(outputs, [*input_files(options), *adjusting_files(options)])
    check_table(options.out)
    if options.plot:
        prepare_plots(options.plot)
    with running(options) as place:
        study = read_data(options, [*named_columns(options, []), *possible_columns(options)])
        keywords: dict[str, Any] = {"test": options.test}
        facts = [("note", note) for note in study.notes]
        if options.fdr:
            study, keywords, facts = read_design(study, options)
        check_destinations(outputs, study.files)
        filters = filters_of(options)
        features = study.features
        if options.features and not options.features_from:  # in the order that they were typed
            features = _named(features, options.features)
            filters = replace(filters, features=None)
        features, _, removed = apply_filters(features, filters)
        others = [_named(study.features, options.against)] if options.against else []
        shape = features.n_features, (others or [features])[0].n_features
        pairs = options.top_k and min(options.top_k, math.prod(shape))
        if not options.fdr:
            check_table(options.out, (pairs, 0) if pairs else shape)
        show([("data", f"{options.data}: {size_of(features)}"), *facts, *filter_facts(removed)])
        # A feature on both sides would top the list, paired with itself, and count as a hit.
        count = options.top_k and options.top_k + sum(other.n_features for other in others)
        if options.fdr and others:
            features = features.select_features(~np.isin(features.names, others[0].names))
        table = gpudep.pairwise(
            features, next(iter(others), None), top_k=count, **keywords, **place
        )
    if options.top_k and others:
        table = table[table["feature"] != table["other"]][: options.top_k].reset_index(drop=True)
    write_table(table, options.out)
    if options.fdr:
        show_pairs(table, table, options, [])
    elif options.top_k:
        print(f"\n{table.head(10).to_string(index=False, float_format='{:.3g}'.format)}")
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

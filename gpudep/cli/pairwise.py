"""gpudep pairwise"""

import math
from argparse import Namespace
from collections.abc import Sequence

import numpy as np
import pandas as pd

import gpudep
from gpudep.cli.destinations import check_destinations
from gpudep.cli.printing import counted, show, size_of
from gpudep.cli.running import running
from gpudep.features.matrix import Features
from gpudep.inputs.wording import not_found
from gpudep.io import read_study, write_table
from gpudep.io.output import check_table


def run(options: Namespace) -> None:
    check_destinations([options.out], [options.data])
    check_table(options.out)
    with running(options) as place:
        study = read_study(
            options.data,
            features_in=options.features_in,
            layer=options.layer,
            use_raw=options.use_raw,
        )
        check_destinations([options.out], study.files)
        features = _named(study.features, options.features) if options.features else study.features
        others = [_named(study.features, options.against)] if options.against else []
        shape = features.n_features, (others or [features])[0].n_features
        pairs = options.top_k and min(options.top_k, math.prod(shape))
        check_table(options.out, (pairs, 0) if pairs else shape)
        show(
            [
                ("data", f"{options.data}: {size_of(features)}"),
                *(("note", note) for note in study.notes),
            ]
        )
        # A feature on both sides would top the list, paired with itself.
        count = options.top_k and options.top_k + sum(other.n_features for other in others)
        table = gpudep.pairwise(features, *others, test=options.test, top_k=count, **place)
    if options.top_k and others:
        table = table[table["feature"] != table["other"]][: options.top_k].reset_index(drop=True)
    write_table(table, options.out)
    if options.top_k:
        print(f"\n{table.head(10).to_string(index=False, float_format='{:.3g}'.format)}")
        print(f"\nWrote {counted(len(table), 'pair')} to {options.out}")
    else:
        print("\nWrote a {:,} x {:,} matrix to {}".format(*table.shape, options.out))


def _named(features: Features, names: Sequence[str]) -> Features:
    """Every feature that has one of these names, in the order of the names."""
    known = pd.Index(features.names).astype(str)
    for name in names:
        if name not in known:
            raise ValueError(not_found("feature", name, known, "the data"))
    return features.select_features(np.asarray(known.get_indexer_for(list(dict.fromkeys(names)))))

"""gpudep distances"""

from argparse import Namespace
from dataclasses import replace

import gpudep
from gpudep.cli.choosing import filters_of, read_data
from gpudep.cli.design import read_design
from gpudep.cli.printing import at_level, counted, filter_facts, show, show_rows, size_of
from gpudep.cli.running import running
from gpudep.features.filters import apply_filters
from gpudep.io import write_table

COMPONENTS = "X_pca"


def run(options: Namespace) -> None:
    with running(options) as place:
        study = replace(read_data(options), raw_counts=False)  # so not adjusted for depth
        has_components = any(table.find(COMPONENTS) for table in study.tables)
        key = options.use_rep or (COMPONENTS if has_components else "X")
        study, keywords, facts = read_design(study, options, x=[] if key == "X" else [key])
        if key == "X":
            keywords["x"], _, removed = apply_filters(study.features, filters_of(options))
            facts = [("x", size_of(keywords["x"])), *filter_facts(removed), *facts]
        show(facts)
        labels = keywords.pop("y")
        table = gpudep.energy_distances(
            labels=labels, reference=options.reference, **keywords, **place
        )
    write_table(table, options.out)
    if options.reference is not None:
        show([("hits", f"{table['significant'].sum():,} {at_level(options.fdr)}")])
        show_rows(table.nlargest(10, "neg_log10_p").drop(columns="neg_log10_p").reset_index())
    print(f"\nWrote {counted(len(table), 'group')} to {options.out}")

"""gpudep distances"""

from argparse import Namespace
from dataclasses import replace

import gpudep
from gpudep.cli.adjusting import adjusting_files, possible_columns, with_adjustments
from gpudep.cli.choosing import filter_facts, filters_of, input_files, read_data
from gpudep.cli.destinations import check_destinations
from gpudep.cli.printing import counted, show, size_of
from gpudep.cli.running import running
from gpudep.cli.variables import named_columns, read_variables
from gpudep.features.filters import apply_filters
from gpudep.io import write_table
from gpudep.io.output import check_table

COMPONENTS = "X_pca"


def run(options: Namespace) -> None:
    check_table(options.out)
    check_destinations([options.out], [*input_files(options), *adjusting_files(options)])
    options.labels += options.y
    with running(options) as place:
        study = read_data(options, [*named_columns(options, ["y"]), *possible_columns(options)])
        check_destinations([options.out], study.files)
        study = replace(study, raw_counts=False)  # distances are not adjusted for depth
        study, covariates = with_adjustments(study, options, resuming_unadjusted=False)
        has_components = any(table.find(COMPONENTS) for table in study.tables)
        key = options.use_rep or (COMPONENTS if has_components else "X")
        columns = {"x": [] if key == "X" else [key], "y": options.y, "covariates": covariates}
        variables = read_variables(options, study.table_with, **columns)
        arguments = variables.arguments()
        facts = [*variables.facts(), *(("note", note) for note in (*study.notes, *variables.notes))]
        if key == "X":
            features = study.features.select_samples(variables.rows)
            arguments["x"], _, removed = apply_filters(features, filters_of(options))
            facts = [("x", size_of(arguments["x"])), *filter_facts(removed), *facts]
        if covariates:
            frame = variables.frames["covariates"]
            arguments["covariates"] = {name: column.array for name, column in frame.items()}
        show(facts)
        table = gpudep.energy_distances(
            labels=arguments.pop("y"),
            reference=options.reference,
            fdr=options.fdr,
            rng=options.seed,
            **arguments,
            **place,
        )
    write_table(table, options.out)
    if options.reference is not None:
        hits = table["significant"].sum()
        show([("hits", f"{hits:,} at a false discovery rate of {100 * options.fdr:g}%")])
        top = table.nlargest(10, "neg_log10_p").drop(columns="neg_log10_p").reset_index()
        print(f"\n{top.to_string(index=False, float_format='{:.3g}'.format)}")
    print(f"\nWrote {counted(len(table), 'group')} to {options.out}")

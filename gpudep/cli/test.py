"""gpudep test"""

import json
from argparse import Namespace

from gpudep.cli.destinations import check_destinations, prepare_plots, save_figure
from gpudep.cli.printing import show
from gpudep.cli.running import running
from gpudep.cli.variables import named_columns, read_variables
from gpudep.inference.registry import TESTS
from gpudep.io.formats import open_table
from gpudep.io.metadata import find_columns
from gpudep.io.plink.tables import sample_columns

JSON_FIELDS = (
    *("test", "statistic", "pvalue", "n", "n_units", "n_thinned"),
    *("method", "null", "n_resamples", "optimal_scale"),
)


def run(options: Namespace) -> None:
    check_destinations([options.plot], [options.file])
    if options.plot:
        prepare_plots(options.plot)
    if options.covariates and not TESTS[options.test].is_dcor:
        raise ValueError(f"--test {options.test} cannot allow for covariates. Use dcor or hsic")
    chosen = {"null": options.null, "n_resamples": options.resamples}
    with running(options) as place:
        file = open_table(options.file)
        roles = {"x": options.x, "y": options.y, "covariates": options.covariates}
        table = sample_columns(file, find_columns(file, named_columns(options, list(roles))))
        variables = read_variables(options, lambda _: table, **roles)
        chosen["covariates"] = variables.frames.get("covariates")
        notes = [*table.notes, *variables.notes]
        if not options.json:
            show([*variables.facts(), *(("note", note) for note in notes)])
        result = TESTS[options.test].run(
            **variables.arguments(),
            **{name: value for name, value in chosen.items() if value is not None},
            rng=options.seed,
            **place,
        )
    if options.covariates:
        notes.append(result.explain())  # for the assumption, and the check of the fit
    if options.plot:
        save_figure(result.plot(), options.plot)
    if options.json:
        fields = {name: getattr(result, name) for name in JSON_FIELDS if hasattr(result, name)}
        print(json.dumps({**fields, "seed": options.seed, "notes": notes}))
    else:
        print(f"\n{result}", *([f"\nWrote {options.plot}"] if options.plot else []), sep="\n")
        if options.covariates:
            print(f"\n{result.explain()}")

"""gpudep test"""

import json
from argparse import Namespace

from gpudep.cli.destinations import save_figure
from gpudep.cli.printing import note_facts, show
from gpudep.cli.running import running
from gpudep.cli.variables import named_columns, read_variables
from gpudep.inference.registry import TESTS
from gpudep.io.formats import open_table
from gpudep.io.plink.tables import sample_columns
from gpudep.io.samples.metadata import find_columns

JSON_FIELDS = (
    *("test", "statistic", "pvalue", "n", "n_units", "n_thinned"),
    *("method", "null", "n_resamples", "optimal_scale"),
)


def run(options: Namespace) -> None:
    if options.covariates and not TESTS[options.test].is_dcor:
        raise ValueError(f"--test {options.test} cannot allow for covariates. Use dcor or hsic")
    with running(options) as place:
        file = open_table(options.file)
        names = [*named_columns(options), *options.covariates]
        table = sample_columns(file, find_columns(file, names))
        roles = {"x": options.x, "y": options.y, "covariates": options.covariates}
        variables = read_variables(options, lambda _: table, **roles)
        notes = [*table.notes, *variables.notes]
        if not options.json:
            show(variables.facts() + note_facts(notes))
        keywords = variables.arguments(variables.rows) | {"null": options.null, "rng": options.seed}
        if options.resamples:
            keywords["n_resamples"] = options.resamples
        result = TESTS[options.test].run(**keywords, **place)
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

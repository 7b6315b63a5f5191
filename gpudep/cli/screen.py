"""gpudep screen"""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import gpudep
from gpudep.cli.adjusting import adjusting_files, possible_columns, with_adjustments
from gpudep.cli.choosing import filter_facts, filters_of, input_files, read_data
from gpudep.cli.destinations import FIGURES, check_destinations, prepare_plots
from gpudep.cli.printing import Facts, counted, show, show_top, size_of
from gpudep.cli.running import running
from gpudep.cli.variables import named_columns, read_variables
from gpudep.features.filters import apply_filters
from gpudep.inputs.wording import listing
from gpudep.io import read_gene_sets, write_table
from gpudep.io.output import SEPARATORS, check_table
from gpudep.io.tables import PARQUET

NOT_SETTINGS = ("command", "debug", "progress", "restart")


def run(options: Namespace) -> None:
    started = time.monotonic()
    check_table(options.out)
    checkpoint = options.out.with_name(f"{options.out.name}.checkpoint")
    outputs = [options.out, options.report, checkpoint]
    check_destinations(outputs, [*input_files(options), *adjusting_files(options), *options.groups])
    if options.report:
        if options.report.suffix.lower() in (*FIGURES, *SEPARATORS, *PARQUET, ".xlsx", ".gz"):
            raise ValueError(f"the report is a web page, so {options.report} should end in .html")
        prepare_plots()
    groups = read_gene_sets(*options.groups) if options.groups else None
    filters = filters_of(options)

    with running(options) as place:
        study = read_data(options, [*named_columns(options, ["y"]), *possible_columns(options)])
        study, covariates = with_adjustments(study, options)
        check_destinations(outputs, study.files)
        variables = read_variables(options, study.table_with, y=options.y, covariates=covariates)
        if (variables.frames["y"].nunique() < 2).all():
            raise ValueError(f"every sample has the same value of {listing(options.y)}")
        features = study.features.select_samples(variables.rows)
        inputs = [("data", f"{options.data}: {size_of(features)}"), *variables.facts()]
        inputs += [("note", note) for note in (*study.notes, *variables.notes)]
        features, removed = apply_filters(features, filters)
        inputs += filter_facts(removed)
        check_table(options.out, (len(groups or features.names), 0))
        show(inputs)

        arguments = {
            **variables.arguments(),
            **({"null": None} if options.statistics_only else {}),
            "test": options.test,
            "fdr": options.fdr,
            "rng": options.seed,
            "groups": groups,
            **place,
        }
        if options.restart:
            checkpoint.unlink(missing_ok=True)
        elif checkpoint.exists():
            print(f"Found {checkpoint}, to resume from.", flush=True)
        try:
            table = gpudep.screen(features, **arguments, checkpoint=checkpoint)
            control = gpudep.shuffled_control(features, **arguments) if options.control else None
            write_table(table, options.out)
            results = _results(table, control, options, time.monotonic() - started)
            if options.report:
                _report(options, table, control, [*inputs, *results])
        except ValueError as error:
            if str(error).startswith(str(checkpoint)):
                error.add_note("--restart discards it.")
            raise
        except (KeyboardInterrupt, OSError) as error:
            if checkpoint.exists():
                error.add_note(f"Run the same command again to go on from {checkpoint}.")
            raise
    checkpoint.unlink(missing_ok=True)
    show(results)
    show_top(table)
    print(f"\nWrote {' and '.join(str(path) for path in (options.out, options.report) if path)}")


def _results(table: Any, control: Any, options: Namespace, seconds: float) -> Facts:
    tested = table["statistic"].notna().to_numpy()
    count = counted(tested.sum(), "set" if options.groups else "feature")
    facts = [("tested", f"{count} with {options.test}, in {seconds:,.1f} s")]
    if not tested.all():
        reasons = table["status"][~tested].value_counts().loc[lambda counts: counts > 0]
        facts.append(("skipped", ", ".join(f"{n:,} {why}" for why, n in reasons.items())))
    if not options.statistics_only:
        level = f"at a false discovery rate of {100 * options.fdr:g}%"
        facts.append(("hits", f"{np.count_nonzero(table['significant']):,} {level}"))
    if control is not None:
        facts.append(("control", f"{np.count_nonzero(control['significant']):,} with y shuffled"))
    return facts


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_as_typed, value))
    return "=".join(value) if isinstance(value, tuple) else str(value)


def _report(options: Namespace, table: Any, control: Any, summary: Facts) -> None:
    from gpudep.cli.report import write_report

    settings = [
        (name.replace("_", "-"), _as_typed(value))
        for name, value in vars(options).items()
        if name not in NOT_SETTINGS and value is not False and value not in (None, [])
    ]
    title = f"{Path(options.data).resolve().name} against {', '.join(options.y)}"
    write_report(options.report, title, table, control, summary, settings)

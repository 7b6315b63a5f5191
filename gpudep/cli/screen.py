"""gpudep screen"""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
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
from gpudep.screening.checkpoint import Checkpoint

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

    with running(options) as place, _resuming(checkpoint):
        file = None if options.restart else Checkpoint(checkpoint, temporary=True)
        # A screen that gpudep 0.1 began goes on as it was, with no adjustment for depth.
        arguments, inputs = read_screen(options, outputs, file is not None and file.from_format_1)
        show(inputs)
        if file is None:  # only now, so that a mistyped option discards nothing
            checkpoint.unlink(missing_ok=True)
            file = Checkpoint(checkpoint, temporary=True)
        elif checkpoint.exists():
            print(f"Found {checkpoint}, to resume from.", flush=True)
        with warnings.catch_warnings(record=True) as caught:
            table = gpudep.screen(**arguments, **place, checkpoint=file)
            control = gpudep.shuffled_control(**arguments, **place) if options.control else None
        write_table(table, options.out)
        results = _results(table, control, options, time.monotonic() - started)
        warned = dict.fromkeys(str(warning.message) for warning in caught)
        results += [("note", note) for note in table.attrs["notes"] if note not in warned]
        results += [("warning", message) for message in warned]
        if options.report:
            _report(options, arguments, table, control, [*inputs, *results])
    checkpoint.unlink(missing_ok=True)
    show(results)
    show_top(table)
    print(f"\nWrote {' and '.join(str(path) for path in (options.out, options.report) if path)}")


def read_screen(
    options: Namespace, outputs: list[Path | None], unadjusted: bool
) -> tuple[dict[str, Any], Facts]:
    """The arguments of `gpudep.screen`, and an account of them."""
    groups = read_gene_sets(*options.groups) if options.groups else None
    filters = filters_of(options)
    study = read_data(options, [*named_columns(options, ["y"]), *possible_columns(options)])
    study, covariates = with_adjustments(study, options, resuming_unadjusted=unadjusted)
    check_destinations(outputs, study.files)
    variables = read_variables(options, study.table_with, y=options.y, covariates=covariates)
    if (variables.frames["y"].nunique() < 2).all():
        raise ValueError(f"every sample has the same value of {listing(options.y)}")
    study = study.take(variables.rows)
    features = study.features
    if options.out.suffix.lower() == ".xlsx":
        check_table(options.out, (len(groups or apply_filters(features, filters)[0].names), 0))

    arguments = {
        "features": features,
        **variables.arguments(),
        "test": options.test,
        "fdr": options.fdr,
        "null": None if options.statistics_only else "auto",
        "rng": options.seed,
        "groups": groups,
        "filters": filters,
    }
    if len(options.y) > 1:  # the screen standardises a frame, and takes an array as it is
        arguments["y"] = variables.frames["y"].set_axis(features.sample_ids)
    if covariates:
        arguments["covariates"] = variables.frames["covariates"].set_axis(features.sample_ids)
    facts = [("data", f"{options.data}: {size_of(features)}"), *variables.facts()]
    if options.kinship is not None:
        words = {"auto": "auto", "none": None}
        arguments["kinship"] = words.get(options.kinship, study.kinship)
        facts.append(("kinship", options.kinship))
    return arguments, [*facts, *(("note", note) for note in (*study.notes, *variables.notes))]


@contextmanager
def _resuming(checkpoint: Path) -> Iterator[None]:
    """Adds to a failure what can be done about the checkpoint."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(str(checkpoint)):
            error.add_note("--restart discards it.")
        raise
    except (KeyboardInterrupt, OSError) as error:
        if checkpoint.exists():
            error.add_note(f"Run the same command again to go on from {checkpoint}.")
        raise


def _results(table: Any, control: Any, options: Namespace, seconds: float) -> Facts:
    tested = table["statistic"].notna().to_numpy()
    count = counted(tested.sum(), "set" if options.groups else "feature")
    facts = filter_facts(table.attrs["filtered"])
    facts.append(("tested", f"{count} with {options.test}, in {seconds:,.1f} s"))
    if not tested.all():
        reasons = table["status"][~tested].value_counts().loc[lambda counts: counts > 0]
        facts.append(("skipped", ", ".join(f"{n:,} {why}" for why, n in reasons.items())))
    if not options.statistics_only:
        level = f"at a false discovery rate of {100 * options.fdr:g}%"
        facts.append(("hits", f"{np.count_nonzero(table['significant']):,} {level}"))
        meaning = "(near 1 if few features depend on y, and nothing confounds them)"
        facts.append(("inflation", f"{table.attrs['inflation']:.2f} {meaning}"))
    if control is not None:
        facts.append(("control", f"{np.count_nonzero(control['significant']):,} with y shuffled"))
    if "effect" in table.attrs:
        facts.append(("effect", table.attrs["effect"]))
    return facts


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_as_typed, value))
    return "=".join(value) if isinstance(value, tuple) else str(value)


def _report(
    options: Namespace, arguments: dict[str, Any], table: Any, control: Any, summary: Facts
) -> None:
    from gpudep.cli.report import Screened, write_report

    settings = [
        (name.replace("_", "-"), _as_typed(value))
        for name, value in vars(options).items()
        if name not in NOT_SETTINGS and value is not False and value not in (None, [])
    ]
    title = f"{Path(options.data).resolve().name} against {', '.join(options.y)}"
    screened = Screened.of(table, control, arguments, ", ".join(options.y))
    write_report(options.report, title, screened, summary, settings)

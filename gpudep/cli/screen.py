"""gpudep screen"""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gpudep
from gpudep.cli import printing
from gpudep.cli.choosing import filters_of, read_data
from gpudep.cli.design import needs_depth, read_design
from gpudep.cli.destinations import FIGURES, checkpoint_of
from gpudep.cli.printing import Facts, at_level, counted, show
from gpudep.cli.running import running
from gpudep.features.filters import apply_filters
from gpudep.io import read_gene_sets, write_table
from gpudep.io.output import SEPARATORS, check_table
from gpudep.io.tables.table import PARQUET
from gpudep.screening.checkpoint import Checkpoint


def run(options: Namespace) -> None:
    started = time.monotonic()
    checkpoint = checkpoint_of(options)
    with running(options) as place, _resuming(checkpoint):
        other_formats = (*FIGURES, *SEPARATORS, *PARQUET, ".xlsx", ".gz")
        if options.report and options.report.suffix.lower() in other_formats:
            raise ValueError(f"the report is a web page, so {options.report} should end in .html")
        file = None if options.restart else Checkpoint(checkpoint, temporary=True)
        arguments, inputs = _read(options, file)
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
        results += printing.note_facts(note for note in table.attrs["notes"] if note not in warned)
        results += [("warning", message) for message in warned]
        if options.report:
            from gpudep.cli.report import Report  # which loads the plots

            Report(options, arguments, table).write(control, [*inputs, *results])
    checkpoint.unlink(missing_ok=True)
    show(results)
    printing.show_top(table)
    print(f"\nWrote {' and '.join(str(path) for path in (options.out, options.report) if path)}")


def _read(options: Namespace, checkpoint: Checkpoint | None) -> tuple[dict[str, Any], Facts]:
    """The arguments of `gpudep.screen`, and an account of them."""
    groups = read_gene_sets(*options.groups) if options.groups else None
    filters = filters_of(options)
    study = read_data(options)
    # A screen that gpudep 0.1 began goes on as it was.
    if checkpoint and checkpoint.from_format_1 and needs_depth(study, options):
        note = "The checkpoint's screen is not adjusted for depth. --restart begins one that is."
        study = replace(study, raw_counts=False, notes=[*study.notes, note])
    study, arguments, facts = read_design(study, options)
    if options.out.suffix.lower() == ".xlsx":
        rows = groups or apply_filters(study.features, filters).columns
        check_table(options.out, (len(rows), 0))
    arguments |= {
        "features": study.features,
        "test": options.test,
        "null": None if options.statistics_only else "auto",
        "groups": groups,
        "filters": filters,
    }
    return arguments, [printing.data_fact(options.data, study.features), *facts]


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
    facts = printing.filter_facts(table.attrs["filtered"])
    facts.append(("tested", f"{count} with {options.test}, in {seconds:,.1f} s"))
    if not tested.all():
        reasons = table["status"][~tested].value_counts().loc[lambda counts: counts > 0]
        facts.append(("skipped", ", ".join(f"{n:,} {why}" for why, n in reasons.items())))
    if not options.statistics_only:
        facts.append(("hits", f"{table['significant'].sum():,} {at_level(options.fdr)}"))
        meaning = "(near 1 if few features depend on y, and nothing confounds them)"
        facts.append(("inflation", f"{table.attrs['inflation']:.2f} {meaning}"))
    if control is not None:
        facts.append(("control", f"{control['significant'].sum():,} with y shuffled"))
    if "effect" in table.attrs:
        facts.append(("effect", table.attrs["effect"]))
    return facts

"""gpudep markers"""

from argparse import Namespace

import gpudep
from gpudep.cli.adjusting import NONE, adjusting_files
from gpudep.cli.choosing import filter_facts, input_files
from gpudep.cli.destinations import check_destinations
from gpudep.cli.printing import counted, readable, show
from gpudep.cli.running import running
from gpudep.cli.screen import read_screen
from gpudep.io import write_table
from gpudep.io.output import check_table

SHOWN_ROWS = 30
SHOWN_PER_GROUP = 3


def run(options: Namespace) -> None:
    check_table(options.out)
    check_destinations([options.out], [*input_files(options), *adjusting_files(options)])
    options.labels += options.y
    with running(options) as place:
        arguments, inputs = read_screen(options, [options.out], unadjusted=False)
        show(inputs)
        labels = arguments.pop("y")
        del arguments["null"], arguments["groups"]
        check_table(options.out, (len(labels.categories) * len(arguments["features"].names), 0))
        if NONE in options.covariates or "log depth" in arguments.get("covariates", ()):
            arguments["depth"] = False
        table = gpudep.markers(labels=labels, reference=options.reference, **arguments, **place)
    write_table(table, options.out)

    hits = table[table["significant"]]
    groups = counted(table["group"].nunique(), "group")
    results = filter_facts(table.attrs["filtered"])
    results.append(("tested", f"{groups} against {options.reference or 'the rest'}"))
    results.append(("hits", f"{len(hits):,} at a false discovery rate of {100 * options.fdr:g}%"))
    show(results + [("note", note) for note in table.attrs["notes"]])
    top = hits.groupby("group", observed=True).head(SHOWN_PER_GROUP)[:SHOWN_ROWS]
    if len(top):
        shown = readable(top.set_index("feature").drop(columns=["direction", "n"]))
        shown.insert(0, "group", top["group"].to_numpy())
        print(f"\n{shown.to_string(index=False)}")
    print(f"\nWrote {options.out}")

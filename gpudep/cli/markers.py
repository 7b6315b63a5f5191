"""gpudep markers"""

from argparse import Namespace

import gpudep
from gpudep.cli import printing
from gpudep.cli.choosing import NO_DEPTH, filters_of, read_data
from gpudep.cli.design import LOG_DEPTH, read_design
from gpudep.cli.printing import at_level, counted, show
from gpudep.cli.running import running
from gpudep.io import write_table
from gpudep.io.output import check_table

SHOWN_ROWS = 30
SHOWN_PER_GROUP = 3


def run(options: Namespace) -> None:
    with running(options) as place:
        filters = filters_of(options)
        study, keywords, facts = read_design(read_data(options), options)
        show([printing.data_fact(options.data, study.features), *facts])
        labels = keywords.pop("y")
        check_table(options.out, (len(labels.categories) * study.features.n_features, 0))
        if NO_DEPTH in options.covariates or LOG_DEPTH in keywords.get("covariates", ()):
            keywords["depth"] = False
        keywords |= {"reference": options.reference, "test": options.test, "filters": filters}
        table = gpudep.markers(study.features, labels, **keywords, **place)
    write_table(table, options.out)

    hits = table[table["significant"]]
    groups = counted(table["group"].nunique(), "group")
    tested = "tested", f"{groups} against {options.reference or 'the rest'}"
    printing.show_found(table, [tested, ("hits", f"{len(hits):,} {at_level(options.fdr)}")])
    top = hits.groupby("group", observed=True).head(SHOWN_PER_GROUP)[:SHOWN_ROWS]
    printing.show_rows(
        printing.readable(top.set_index(["group", "feature"]).drop(columns=["direction", "n"]))
    )
    print(f"\nWrote {options.out}")

"""One HTML page about a screen, which needs no other file and no network."""

import base64
import io
from argparse import Namespace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gpudep import __version__
from gpudep.cli.printing import Facts, counted, readable
from gpudep.features.filters import apply_filters
from gpudep.plots import feature, manhattan, qq, top_hits
from gpudep.plots.screening import strongest
from gpudep.runtime.atomic import replacing
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.screening.fdr import missed_by_linear
from gpudep.screening.leads import LEAST_R2, WINDOW, lead_snps

NOT_SETTINGS = ("command", "debug", "progress", "restart")
TOP_ROWS = 50
MISSED_ROWS = 15
MOST_LEADS = 1000
DRAWN = 6  # of the top hits, and of those that a linear test misses
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0; overflow-wrap: anywhere }
h2 { font-size: 1.15rem; margin-top: 2rem; border-bottom: 1px solid #d8dee5 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.5rem }
dt, figcaption, .remark { color: #5a6875 }
dd { margin: 0; overflow-wrap: anywhere }
.plots { display: flex; flex-wrap: wrap; gap: 1.5rem }
figure { margin: 0; flex: 1 1 20rem; max-width: 31rem }
figure.wide { flex-basis: 100%; max-width: none }
figure.small { flex-basis: 17rem; max-width: 19.6rem }
img { width: 100% }
figcaption, .remark { font-size: .87rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: .87rem;
        font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
tbody tr:nth-child(odd) { background: #f2f5f8 }
"""
MANHATTAN_CAPTION = "Any hits are in red or orange, and a dashed line marks the weakest of them."
QQ_CAPTION = (
    "Features that do not depend on the phenotype stay in the grey band or below it, "
    "unless they are strongly correlated with each other."
)

SHAPE_REMARK = (
    "A hit need not be a trend, so each is drawn. Red marks means, with the middle 80% of the "
    "samples or, for a share, its 95% interval. Covariates and strata are taken out. "
    "◆ marks a hit that a linear test misses."
)
LEAD_REMARK = (
    f"Each row is a lead SNP. The hits within {WINDOW // 1000} kb of it that have r² of {LEAST_R2} "
    "or more are grouped under it."
)


class Report:
    """The page about the `table` that `gpudep.screen` gave for these `arguments`."""

    def __init__(self, options: Namespace, arguments: dict[str, Any], table: Any) -> None:
        self.options = options
        self.table = table
        self.y_name = ", ".join(options.y)
        # One for each row, unless the rows are sets of features.
        self.features = apply_filters(arguments["features"], arguments["filters"]).features
        self.has_snps = self.features.genotypes and not options.groups
        self.design = {key: arguments.get(key) for key in ("y", "covariates", "strata", "units")}
        if arguments["y"].ndim == 1:
            self.design["y"] = pd.Series(arguments["y"], self.features.sample_ids, name=self.y_name)
        self.hits = np.broadcast_to(table.get("significant", False), len(table))
        self.missed = missed_by_linear(table)
        self.leads = self._leads()

    def _leads(self) -> dict[int, int]:
        """The rows to list, strongest first, and the number of hits that are grouped under each."""
        count = int(self.hits.sum())
        rows = strongest(self.table.reset_index(drop=True), count + MOST_LEADS).index.to_numpy()
        if not self.has_snps:
            return dict.fromkeys(rows, 0)
        leads = lead_snps(self.features, rows, min(max(count, TOP_ROWS), MOST_LEADS))
        return {lead: int(self.hits[others].sum()) for lead, others in leads.items()}

    def write(self, control: Any, summary: Facts) -> None:
        table = self.table
        title = escape(f"{self.options.data.resolve().name} against {self.y_name}")
        figures = []
        if "pvalue" in table and table["pvalue"].notna().any():
            figures.append(_figure(manhattan(table), "Manhattan plot", MANHATTAN_CAPTION, "wide"))
            figures.append(_figure(qq(table, control=control), "QQ plot", QQ_CAPTION))
        bars = top_hits(table.iloc[list(self.leads)])
        figures.append(_figure(bars, "Top features", "The statistic, with hits in red."))
        page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<h2>Summary</h2>
{_facts(summary)}
<h2>Plots</h2>
<div class="plots">{"".join(figures)}</div>
{self._top_features()}
<h2>Settings</h2>
{_facts([*_settings(self.options), ("version", f"gpudep {__version__}")])}
</html>
"""
        with replacing(self.options.report) as file:
            file.write(page.encode(errors="backslashreplace"))

    def _top_features(self) -> str:
        """The strongest features, and then the strongest hits that a linear test misses."""
        rows = np.array(list(self.leads), dtype=np.intp)
        missed = self.missed
        text = f"""<h2>Top features</h2>
{self._listed(rows[:TOP_ROWS])}
<p class="remark">{LEAD_REMARK if self.has_snps else ""} The statistic is 0 for independence and
at most 1. The qvalue is the smallest false discovery rate at which a feature is a hit, and n is the
number of samples used.</p>
"""
        if missed[rows].any():
            text += f"""<h2>Hits that a linear test misses</h2>
<p>Least squares, with the same adjustment and false discovery rate, misses {missed.sum():,} of
{counted(self.hits.sum(), "hit")}. They are marked ◆, and these are the strongest.</p>
{self._listed(rows[missed[rows]][:MISSED_ROWS])}
"""
        return text

    def _listed(self, rows: Codes) -> str:
        """The first hits among the rows as figures, and all the rows as a table."""
        some = self.table.iloc[rows]
        shown = readable(some)
        if "linear_pvalue" in some:
            pvalues = ["<1e-300" if p < 1e-300 else f"{p:.2g}" for p in some["linear_pvalue"]]
            marks = np.where(self.missed[rows], "◆ ", "")
            shown["linear p"] = [mark + p for mark, p in zip(marks, pvalues, strict=True)]
        if self.has_snps:
            shown["grouped"] = [self.leads[row] or "" for row in rows]
        text = f'<div class="scroll">{shown.to_html(index=False, border=0, escape=True)}</div>'
        if self.options.groups or not self.hits[rows].any():
            return text
        drawn = "".join(map(self._drawn, rows[self.hits[rows]][:DRAWN]))
        return f'<div class="plots">{drawn}</div><p class="remark">{SHAPE_REMARK}</p>{text}'

    def _drawn(self, row: int) -> str:
        name = self.table.index[row]
        ax = feature(self.features.select_features([row]), name=name, **self.design)
        caption = f"p = {readable(self.table.iloc[[row]])['pvalue'].iloc[0]}."
        mark = " ◆" if self.missed[row] else ""
        return _figure(ax, escape(str(name)), caption + mark, "small")


def _settings(options: Namespace) -> Facts:
    return [
        (name.replace("_", "-"), _as_typed(value))
        for name, value in vars(options).items()
        if name not in NOT_SETTINGS and value is not False and value not in (None, [], ())
    ]


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_as_typed, value))
    return "=".join(value) if isinstance(value, tuple) else str(value)


def _facts(facts: Facts) -> str:
    rows = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in facts)
    return f"<dl>{''.join(rows)}</dl>"


def _figure(ax: Any, name: str, caption: str, kind: str = "") -> str:
    image = io.BytesIO()
    ax.figure.savefig(image, format="png", dpi=150)
    require("matplotlib.pyplot", "plot").close(ax.figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f'<figure class="{kind}"><img alt="{name}" src="{source}">'
        f"<figcaption><b>{name}.</b> {caption}</figcaption></figure>"
    )

"""One HTML page about a screen, which needs no other file and no network."""

import base64
import io
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpudep import __version__
from gpudep.cli.printing import Facts, counted, readable
from gpudep.features.filters import apply_filters
from gpudep.features.matrix import Features
from gpudep.plots import feature, manhattan, qq, top_hits
from gpudep.plots.screening import strongest
from gpudep.runtime.atomic import replacing
from gpudep.runtime.caching import cached_property
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.screening.leads import LEAST_R2, WINDOW, lead_snps
from gpudep.screening.table import missed_by_linear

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


@dataclass(frozen=True)
class Screened:
    """A screen's table, beside the data that gave it."""

    table: Any
    control: Any
    features: Features | None  # one for each row. None for sets of features
    design: dict[str, Any]  # y and the keywords of `plots.feature`

    @classmethod
    def of(cls, table: Any, control: Any, arguments: dict[str, Any], y_name: str) -> "Screened":
        """`arguments` are those of `gpudep.screen`."""
        if arguments["groups"]:
            return cls(table, control, None, {})
        features = apply_filters(arguments["features"], arguments["filters"])[0]
        design = {key: arguments.get(key) for key in ("y", "covariates", "strata", "units")}
        if arguments["y"].ndim == 1:
            design["y"] = pd.Series(design["y"], index=features.sample_ids, name=y_name)
        return cls(table, control, features, design)

    @property
    def has_snps(self) -> bool:
        return self.features is not None and self.features.genotypes

    @cached_property
    def hits(self) -> NDArray[np.bool_]:
        return np.broadcast_to(self.table.get("significant", False), len(self.table))

    @cached_property
    def missed(self) -> NDArray[np.bool_]:
        return missed_by_linear(self.table)

    @cached_property
    def leads(self) -> dict[int, int]:
        """The rows to list, strongest first, and the number of hits that are grouped under each."""
        count = int(self.hits.sum())
        rows = strongest(self.table.reset_index(drop=True), count + MOST_LEADS).index.to_numpy()
        if self.features is None or not self.has_snps:
            return dict.fromkeys(rows, 0)
        leads = lead_snps(self.features, rows, min(max(count, TOP_ROWS), MOST_LEADS))
        return {lead: int(self.hits[others].sum()) for lead, others in leads.items()}


def write_report(
    path: Path, title: str, screened: Screened, summary: Facts, settings: Facts
) -> None:
    table = screened.table
    bars = top_hits(table.iloc[list(screened.leads)])
    figures = [_figure(bars, "Top features", "The statistic, with hits in red.")]
    if "pvalue" in table and table["pvalue"].notna().any():
        figures = [
            _figure(manhattan(table), "Manhattan plot", MANHATTAN_CAPTION, "wide"),
            _figure(qq(table, control=screened.control), "QQ plot", QQ_CAPTION),
            *figures,
        ]
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
<h2>Summary</h2>
{_facts(summary)}
<h2>Plots</h2>
<div class="plots">{"".join(figures)}</div>
{_hits(screened)}
<h2>Settings</h2>
{_facts([*settings, ("version", f"gpudep {__version__}")])}
</html>
"""
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _hits(screened: Screened) -> str:
    """The strongest features, and then the strongest hits that a linear test misses."""
    rows = np.array(list(screened.leads), dtype=np.intp)
    missed = screened.missed
    text = f"""<h2>Top features</h2>
{_listed(screened, rows[:TOP_ROWS])}
<p class="remark">{LEAD_REMARK if screened.has_snps else ""} The statistic is 0 for independence and
at most 1. The qvalue is the smallest false discovery rate at which a feature is a hit, and n is the
number of samples used.</p>
"""
    if missed[rows].any():
        text += f"""<h2>Hits that a linear test misses</h2>
<p>Least squares, with the same adjustment and false discovery rate, misses {missed.sum():,} of
{counted(screened.hits.sum(), "hit")}. They are marked ◆, and these are the strongest.</p>
{_listed(screened, rows[missed[rows]][:MISSED_ROWS])}
"""
    return text


def _listed(screened: Screened, rows: Codes) -> str:
    """The first hits among the rows as figures, and all the rows as a table."""
    some = screened.table.iloc[rows]
    shown = readable(some)
    if "linear_pvalue" in some:
        pvalues = ["<1e-300" if p < 1e-300 else f"{p:.2g}" for p in some["linear_pvalue"]]
        marks = np.where(screened.missed[rows], "◆ ", "")
        shown["linear p"] = [mark + p for mark, p in zip(marks, pvalues, strict=True)]
    if screened.has_snps:
        shown["grouped"] = [screened.leads[row] or "" for row in rows]
    text = f'<div class="scroll">{shown.to_html(index=False, border=0, escape=True)}</div>'
    drawn = "".join(_drawn(screened, row) for row in rows[screened.hits[rows]][:DRAWN])
    if not drawn:
        return text
    return f'<div class="plots">{drawn}</div><p class="remark">{SHAPE_REMARK}</p>{text}'


def _drawn(screened: Screened, row: int) -> str:
    if screened.features is None:
        return ""
    name = screened.table.index[row]
    ax = feature(screened.features.select_features([row]), name=name, **screened.design)
    caption = f"p = {readable(screened.table.iloc[[row]])['pvalue'].iloc[0]}."
    mark = " ◆" if screened.missed[row] else ""
    return _figure(ax, escape(str(name)), caption + mark, "small")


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

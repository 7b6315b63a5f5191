"""One HTML page about a screen, which needs no other file and no network."""

import base64
import io
from html import escape
from pathlib import Path
from typing import Any

from gpudep import __version__
from gpudep.cli.printing import Facts, readable
from gpudep.plots.screening import manhattan, qq, strongest, top_hits
from gpudep.runtime.atomic import replacing
from gpudep.runtime.extras import require

TOP_ROWS = 50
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
img { width: 100% }
figcaption, .remark { font-size: .87rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; text-align: right }
th:first-child, td:first-child { text-align: left }
tbody tr:nth-child(odd) { background: #f2f5f8 }
"""
MANHATTAN_CAPTION = "Any hits are in red, and a dashed line marks the weakest of them."
QQ_CAPTION = (
    "Features that do not depend on the phenotype stay in the grey band or below it, "
    "unless they are strongly correlated with each other."
)


def write_report(
    path: Path, title: str, table: Any, control: Any, summary: Facts, settings: Facts
) -> None:
    figures = [_figure(top_hits(table), "Top features", "The statistic, with hits in red.")]
    if "pvalue" in table and table["pvalue"].notna().any():
        figures = [
            _figure(manhattan(table), "Manhattan plot", MANHATTAN_CAPTION, "wide"),
            _figure(qq(table, control=control), "QQ plot", QQ_CAPTION),
            *figures,
        ]
    top = readable(strongest(table, TOP_ROWS))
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
<h2>Top features</h2>
<div class="scroll">{top.to_html(index=False, border=0, escape=True)}</div>
<p class="remark">The statistic is 0 for independence and at most 1. The qvalue is the smallest
false discovery rate at which a feature is a hit. The smallest p-values are estimates that extend
the permutation test; n is the number of samples used.</p>
<h2>Settings</h2>
{_facts([*settings, ("version", f"gpudep {__version__}")])}
</html>
"""
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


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

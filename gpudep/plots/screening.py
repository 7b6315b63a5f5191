"""Plots of the table that `gpudep.screen` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes, first_members
from gpudep.screening.fdr import missed_by_linear

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

HIT = "#d1495b"
DARK = "#30638e"
LIGHT = "#9db4c8"
MISSED = "#e69f00"
GENOME_WIDE = -np.log10(5e-8)
GRID = (1200, 600)  # points that share a cell of this grid would be drawn on top of each other
P_LABEL = r"$-\log_{10} p$"


def qq(table: pd.DataFrame, *, control: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """Observed against expected p-values, with the band that holds 95% of independent null ones.

    `control` is the screen of a shuffled phenotype, drawn beside it in grey. Its points should
    stay in the band or below it. Returns the matplotlib Axes.
    """
    from scipy.special import betaincinv

    heights, hits = _tested(table)[1:]
    ax = _axes(ax, (4.8, 4.4))
    m = len(heights)
    ranks = np.unique(np.geomspace(1, max(m, 1), 200).round()) if m else np.empty(0)
    low, expected, high = (
        -np.log10(betaincinv(ranks, m + 1 - ranks, level)) for level in (0.975, 0.5, 0.025)
    )
    ax.fill_between(expected, low, high, color="0.9", linewidth=0)
    ax.plot(expected, expected, color="0.4", linewidth=0.8)
    if control is not None:
        shuffled = np.sort(_tested(control)[1])[::-1]
        _dots(ax, _expected(len(shuffled)), shuffled, "0.55", "shuffled phenotype")
    order = np.argsort(-heights, kind="stable")
    x = _expected(m)
    y = heights[order]
    hits = hits[order]
    _dots(ax, x[~hits], y[~hits], DARK, "not significant")
    _dots(ax, x[hits], y[hits], HIT, "significant")
    ax.set(xlabel=f"expected {P_LABEL}", xlim=(0, None))
    _height_axis(ax, heights, f"observed {P_LABEL}")
    if m:
        ax.legend(loc="upper left", frameon=False, markerscale=2, handletextpad=0.1)
    return ax


def manhattan(table: pd.DataFrame, *, label: int = 5, ax: Axes | None = None) -> Axes:
    """Each feature's p-value along the genome, with the names of up to `label` top hits.

    It uses the table's ``chromosome`` and ``position`` columns if it has them, and otherwise the
    order of its rows. A dashed line marks the weakest hit, and for genotypes a solid one marks
    5e-8. Hits that a linear test misses are orange. Returns the matplotlib Axes.
    """
    tested, heights, hits = _tested(table)
    ax = _axes(ax, (10, 3.6))
    places, codes, centres = _genome(table)
    span = max(float(places.max(initial=0)), 1.0)
    x = places[tested]
    odd = codes[tested] % 2 == 1
    for chosen, colour in ((~hits & ~odd, DARK), (~hits & odd, LIGHT), (hits, HIT)):
        _dots(ax, x[chosen], heights[chosen], colour)
    missed = missed_by_linear(table)[tested]
    _dots(ax, x[missed], heights[missed], MISSED, "a hit that a linear test misses")
    if hits.any():
        ax.axhline(heights[hits].min(), color=HIT, linewidth=0.8, linestyle="--")
    if "allele" in table:
        ax.axhline(GENOME_WIDE, color="0.3", linewidth=0.8, label=r"$p = 5 \times 10^{-8}$")
    if ax.get_legend_handles_labels()[0]:
        style = {"frameon": False, "markerscale": 2, "fontsize": 8, "borderaxespad": 0}
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **style)
    labelled: list[float] = []
    order = np.lexsort((-table["statistic"].to_numpy()[tested[hits]], -heights[hits]))
    for i in np.flatnonzero(hits)[order[: 5 * label]]:
        if len(labelled) < label and all(abs(x[i] - other) > span / 12 for other in labelled):
            labelled.append(x[i])
            ax.annotate(
                _short(table.index[tested[i]]),
                (x[i], heights[i]),
                xytext=(0, 4),
                textcoords="offset points",
                ha=_alignment(x[i] / span),
                fontsize=8,
                parse_math=False,
            )
    if centres:
        ticks = _staggered(centres, span)
        ax.set_xticks(list(ticks.values()), list(ticks), fontsize=8, parse_math=False)
    else:
        ax.locator_params("x", integer=True)
    ax.set(xlabel="chromosome" if centres else "feature", xlim=(-0.02 * span, 1.02 * span))
    _height_axis(ax, heights, P_LABEL)
    return ax


def top_hits(table: pd.DataFrame, n: int = 20, *, ax: Axes | None = None) -> Axes:
    """The statistic of the `n` top features, with significant ones in red. Returns the Axes."""
    top = strongest(table, n)
    ax = _axes(ax, (4.8, 1.0 + 0.17 * max(len(top), 8)))
    hits = top["significant"].eq(True) if "significant" in top else np.zeros(len(top), dtype=bool)
    ax.barh(range(len(top)), top["statistic"], color=[HIT if hit else LIGHT for hit in hits])
    ax.set_yticks(range(len(top)), map(_short, top.index), fontsize=8, parse_math=False)
    ax.set(xlabel="statistic", ylim=(max(len(top), 8) - 0.4, -0.6))
    return ax


def strongest(table: pd.DataFrame, n: int) -> pd.DataFrame:
    """The `n` tested features with the smallest p-values, or without those, largest statistics."""
    keys = [name for name in ("neg_log10_p", "statistic") if name in table]
    values = [np.nan_to_num(table[name].to_numpy(dtype=float), nan=-1.0) for name in keys]
    order = np.lexsort([-key for key in reversed(values)])
    return table.iloc[order[table["statistic"].notna().to_numpy()[order]][:n]]


def _tested(table: pd.DataFrame) -> tuple[Codes, NDArray[Any], NDArray[np.bool_]]:
    """The rows that have a p-value, their heights, and which are hits."""
    if "neg_log10_p" not in table:
        raise ValueError("table has no neg_log10_p column: pass a screen that computed p-values")
    heights = table["neg_log10_p"].to_numpy(dtype=float)
    rows = np.flatnonzero(np.isfinite(heights))
    return rows, heights[rows], table["significant"].eq(True).to_numpy(dtype=bool)[rows]


def _expected(m: int) -> NDArray[Any]:
    """The median of each of m uniform order statistics, by Benard's approximation."""
    return np.asarray(-np.log10((np.arange(1, m + 1) - 0.3) / (m + 0.4)))


def _genome(table: pd.DataFrame) -> tuple[NDArray[Any], NDArray[Any], dict[str, float]]:
    """Each row's place along the axis and its chromosome's number, and each chromosome's centre."""
    if "chromosome" not in table:
        return np.arange(len(table), dtype=float), np.zeros(len(table), dtype=int), {}
    codes, names = table["chromosome"].factorize(use_na_sentinel=False)
    order = sorted(range(len(names)), key=lambda i: _natural(str(names[i])))
    codes = np.argsort(order)[codes]
    places = table["position"].to_numpy(dtype=float) if "position" in table else np.zeros(0)
    if not (places > 0).any():  # PLINK writes 0 for an unknown position
        places = table.groupby(codes).cumcount().to_numpy(dtype=float)
    places = np.nan_to_num(places)
    first = np.full(len(names), np.inf)
    last = np.full(len(names), -np.inf)
    np.minimum.at(first, codes, places)
    np.maximum.at(last, codes, places)
    lengths = last - first
    widths = lengths + max(lengths.sum() / 300, 1)
    starts = np.cumsum(widths) - widths
    centres = {str(names[i]): starts[k] + lengths[k] / 2 for k, i in enumerate(order)}
    return places - first[codes] + starts[codes], codes, centres


def _staggered(centres: dict[str, float], span: float) -> dict[str, float]:
    """Tick labels that do not collide: a crowded one goes on a second line, or is left out."""
    ticks = {}
    last = [-np.inf, -np.inf]
    for name, centre in centres.items():
        for line in (0, 1):
            if centre - last[line] > span * (len(name) + 1) / 140:
                ticks["\n" * line + name] = last[line] = centre
                break
    return ticks


def _natural(chromosome: str) -> tuple[float, bool, str]:
    name = chromosome.lower().removeprefix("chr")
    return (int(name) if name.isdecimal() else np.inf), name not in ("x", "y"), name


def _dots(ax: Axes, x: NDArray[Any], y: NDArray[Any], colour: str, label: str = "") -> None:
    if not len(x):
        return
    cells = [
        np.round((values - values.min()) * (size / (np.ptp(values) or 1))).astype(np.int64)
        for values, size in zip((x, np.log1p(np.abs(y))), GRID, strict=True)
    ]
    kept = first_members(cells[0] * (GRID[1] + 1) + cells[1])
    many = len(kept) > 5000  # as an image inside a PDF or SVG, to keep it small
    ax.plot(x[kept], y[kept], "o", ms=3, mew=0, color=colour, label=label, rasterized=many)


def _height_axis(ax: Axes, heights: NDArray[Any], label: str) -> None:
    top = float(heights.max(initial=1))
    if top > 30:  # a linear axis would flatten everything near the threshold
        ax.set_yscale("symlog", linthresh=10, linscale=1)
        ticks = [0, 2, 4, 6, 8, *(m * 10**e for e in range(1, 8) for m in (1, 2, 5))]
        ax.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
        ax.set(ylabel=f"{label} (log scale above 10)", ylim=(0, top * 1.6))
    else:
        ax.set(ylabel=label, ylim=(0, max(1.12 * top, ax.get_ylim()[1])))


def _short(name: object) -> str:
    text = str(name)
    return text if len(text) <= 28 else f"{text[:27]}…"


def _axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]
        assert ax is not None
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _alignment(share: float) -> str:
    """Of a label at this share of the axis, so that it stays inside."""
    if share < 0.04:
        return "left"
    return "right" if share > 0.96 else "center"

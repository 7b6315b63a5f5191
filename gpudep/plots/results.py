"""The figures behind a result's `plot()`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.runtime.arrays import beside, on_its_device, submatrix, to_numpy
from gpudep.runtime.extras import require

if TYPE_CHECKING:
    from gpudep.inference.lags import LaggedResult
    from gpudep.inference.results import MGCResult, Result

MOST_DRAWN_SCALES = 600  # more than a panel has pixels
MARK = "#d55e00"


def _panels(count: int) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    figure, axes = pyplot.subplots(
        1, count, figsize=(5 * count, 4), layout="constrained", squeeze=False
    )
    return figure, axes[0]


def draw_null(axes: Any, result: "Result") -> None:
    """The null distribution, with the observed value."""
    if result._null_law is None:
        drawn, shares = to_numpy(result.null_distribution), None
    else:
        edges, shares = result._null_law.histogram()
        drawn = (edges[1:] + edges[:-1]) / 2
    low, high = min(drawn.min(), result.statistic), max(drawn.max(), result.statistic)
    # A null far narrower than its distance from the observed value still gets a visible bar.
    width = max(np.ptp(drawn) / 40, (high - low) / 150, 1e-9)
    if shares is not None:  # whole cells to a bar, or the bars would alternate in height
        width = np.ceil(width / (edges[1] - edges[0]) - 0.5) * (edges[1] - edges[0]) * (1 - 1e-9)
    bins = drawn.min() + width * np.arange(int(np.ptp(drawn) / width) + 2)
    axes.hist(drawn, bins=bins, weights=shares, color="#8da0b6", label=f"{result.null} null")
    axes.axvline(result.statistic, color=MARK, label=f"observed, {result.statistic:.3g}")
    height = "resamples" if shares is None else "probability"
    axes.set(xlabel=result.test, ylabel=height, title=f"p = {result.pvalue:.3g}")
    axes.locator_params("x", nbins=6)
    axes.legend(loc="upper center")


def draw_map(axes: Any, result: "MGCResult") -> None:
    """The local correlations, each cell as wide as the ranks it stands for."""
    kept = [
        np.unique(np.linspace(0, size - 1, min(size, MOST_DRAWN_SCALES)).round().astype(np.int64))
        for size in result.mgc_map.shape
    ]
    with on_its_device(result.mgc_map):
        values = to_numpy(submatrix(result.mgc_map, *(beside(k, result.mgc_map) for k in kept)))
    x_edges, y_edges = (
        np.append(0, to_numpy(ranks)[k]) + 0.5 for ranks, k in zip(result.scales, kept, strict=True)
    )
    mesh = axes.pcolormesh(x_edges, y_edges, values.T, cmap="viridis", rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="local correlation")
    marker = {"s": 110, "marker": "X", "color": MARK, "edgecolor": "white", "clip_on": False}
    axes.scatter(*result.optimal_scale, zorder=3, **marker)
    axes.locator_params(integer=True, nbins=5)
    title = f"{result.test} {result.statistic:.3g} at scale {result.optimal_scale}"
    if result.method != "exact":
        title += "\n{}: {} x {} scales".format(result.method, *result.mgc_map.shape)
    axes.set(xlabel="neighbour rank in x", ylabel="neighbour rank in y", title=title)


def null_figure(result: "Result") -> Any:
    if result.null_distribution is None and result._null_law is None:
        raise ValueError(
            f"there is no null distribution to draw, because null={result.null!r} draws no "
            'resamples. Run the test with null="permutation"'
        )
    figure, (axes,) = _panels(1)
    draw_null(axes, result)
    return figure


def mgc_figure(result: "MGCResult") -> Any:
    figure, axes = _panels(1 if result.null_distribution is None else 2)
    draw_map(axes[0], result)
    if result.null_distribution is not None:
        draw_null(axes[1], result)
    return figure


def lag_figure(result: "LaggedResult") -> Any:
    figure, axes = _panels(1 if result.null_distribution is None else 2)
    lags, dependence = to_numpy(result.lags), to_numpy(result.dependence)
    axes[0].bar(lags, dependence, color=np.where(lags == result.best_lag, MARK, "#8da0b6"))
    axes[0].locator_params("x", integer=True)
    title = f"largest at lag {result.best_lag}"
    axes[0].set(xlabel="lag (positive: x leads y)", ylabel=result.test, title=title)
    if result.null_distribution is not None:
        draw_null(axes[1], result)
    return figure

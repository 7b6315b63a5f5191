"""The panels of a result's `plot()`. They take numbers and arrays, and know nothing of results."""

from typing import Any

import numpy as np

from gpudep.runtime.arrays import Array, beside, on_its_device, submatrix, to_numpy
from gpudep.runtime.extras import require

MOST_DRAWN_SCALES = 600  # more than a panel has pixels
BARS = 40  # across the null's own range
NARROWEST_BAR = 1 / 150  # of the panel, so that a null far from the observed value stays visible
MARK = "#d55e00"
FILL = "#8da0b6"


def panels(count: int) -> list[Any]:
    """The axes of a new figure, side by side."""
    pyplot = require("matplotlib.pyplot", "plot")
    _, axes = pyplot.subplots(1, count, figsize=(5 * count, 4), layout="constrained", squeeze=False)
    return list(axes[0])


def draw_resamples(axes: Any, resamples: Array, observed: float, label: str) -> None:
    """A histogram of the statistic under the null, with the observed value."""
    values = to_numpy(resamples)
    _draw_null(axes, values, None, _bar_width(values, observed), observed, label)
    axes.set(ylabel="resamples")


def draw_law(axes: Any, edges: Array, shares: Array, observed: float, label: str) -> None:
    """The same for a null that is known as the probability of each of many equal cells."""
    centres = (edges[1:] + edges[:-1]) / 2
    cell = edges[1] - edges[0]
    # Whole cells to a bar, or the bars would alternate in height.
    cells = np.ceil(_bar_width(centres, observed) / cell - 0.5)
    _draw_null(axes, centres, shares, cells * cell * (1 - 1e-9), observed, label)
    axes.set(ylabel="probability")


def _bar_width(values: Array, observed: float) -> float:
    panel = np.ptp(np.append(values, observed))
    return float(max(np.ptp(values) / BARS, panel * NARROWEST_BAR, 1e-9))


def _draw_null(
    axes: Any, values: Array, weights: Array | None, width: float, observed: float, label: str
) -> None:
    bins = values.min() + width * np.arange(int(np.ptp(values) / width) + 2)
    axes.hist(values, bins=bins, weights=weights, color=FILL, label=label)
    axes.axvline(observed, color=MARK, label=f"observed, {observed:.3g}")
    axes.locator_params("x", nbins=6)
    axes.legend(loc="upper center")


def draw_map(
    axes: Any, mgc_map: Array, scales: tuple[Array, Array], optimal_scale: tuple[int, int]
) -> None:
    """The local correlations, each cell as wide as the ranks it stands for."""
    rows, columns = (_drawn_scales(size) for size in mgc_map.shape)
    with on_its_device(mgc_map):
        values = to_numpy(submatrix(mgc_map, beside(rows, mgc_map), beside(columns, mgc_map)))
    x_edges = np.append(0, to_numpy(scales[0])[rows]) + 0.5
    y_edges = np.append(0, to_numpy(scales[1])[columns]) + 0.5
    mesh = axes.pcolormesh(x_edges, y_edges, values.T, cmap="viridis", rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="local correlation")
    marker = {"s": 110, "marker": "X", "color": MARK, "edgecolor": "white", "clip_on": False}
    axes.scatter(*optimal_scale, zorder=3, **marker)
    axes.locator_params(integer=True, nbins=5)
    axes.set(xlabel="neighbour rank in x", ylabel="neighbour rank in y")


def _drawn_scales(size: int) -> Array:
    return np.linspace(0, size - 1, min(size, MOST_DRAWN_SCALES)).round().astype(np.int64)


def draw_lags(axes: Any, lags: Array, dependence: Array, best_lag: int) -> None:
    """A bar for the dependence at each lag."""
    lags = to_numpy(lags)
    axes.bar(lags, to_numpy(dependence), color=np.where(lags == best_lag, MARK, FILL))
    axes.locator_params("x", integer=True)
    axes.set(xlabel="lag (positive: x leads y)", title=f"largest at lag {best_lag}")

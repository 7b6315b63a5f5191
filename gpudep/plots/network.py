"""The plot of what `gpudep.pairwise` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.plots.screening import _axes
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_NAMES = 60  # that fit along an axis


def heat_map(pairs: pd.DataFrame, *, most: int = 1000, ax: Axes | None = None) -> Axes:
    """The matrix of statistics, with features that depend on the same others side by side.

    `pairs` is a matrix or an edge list from `gpudep.pairwise`. Pairs that a list lacks are grey.
    Of more than `most` features, it draws those with the strongest pairs. Returns the Axes.
    """
    colormaps = require("matplotlib", "plot").colormaps
    matrix = _matrix(pairs, most) if {"feature", "other", "statistic"} <= set(pairs) else pairs
    if matrix.empty:
        raise ValueError("there are no pairs to draw")
    values = matrix.to_numpy(dtype=np.float64, copy=True)
    square = matrix.index.equals(matrix.columns)
    if square:
        np.fill_diagonal(values, np.nan)  # or its ones would take up the colour scale
    rows = _clustered(values, most, square)
    columns = rows if square else _clustered(values.T, most, square)

    ax = _axes(ax, (8, 7))
    colours = colormaps["viridis"].with_extremes(bad="0.85")
    image = ax.imshow(values[np.ix_(rows, columns)], cmap=colours, vmin=0, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="statistic", shrink=0.6)
    for axis, names, turn in (
        (ax.yaxis, matrix.index[rows], 0),
        (ax.xaxis, matrix.columns[columns], 90),
    ):
        shown = [str(name) for name in names] if len(names) <= MOST_NAMES else []
        axis.set_ticks(range(len(shown)), shown, rotation=turn, fontsize=7, parse_math=False)
        axis.set_label_text("" if shown else f"{len(names):,} features")
    return ax


def _matrix(edges: pd.DataFrame, most: int) -> pd.DataFrame:
    import pandas as pd

    edges = edges.sort_values("statistic", ascending=False)
    codes, names = pd.factorize(edges[["feature", "other"]].to_numpy().ravel())
    names = names[:most]
    kept = (codes.reshape(-1, 2) < most).all(axis=1)
    first, second = codes.reshape(-1, 2)[kept].T
    values = np.full((len(names), len(names)), np.nan)
    values[first, second] = values[second, first] = edges["statistic"].to_numpy()[kept]
    return pd.DataFrame(values, names, names)


def _clustered(values: NDArray[Any], most: int, square: bool) -> Codes:
    """The strongest rows, in the order of the leaves of their tree by average linkage."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist, squareform

    values = np.nan_to_num(values)
    rows = np.argsort(-values.max(axis=1), kind="stable")[:most]
    if len(rows) < 3:
        return rows
    if square:
        distances = squareform(1 - values[np.ix_(rows, rows)], checks=False).clip(min=0)
    else:
        distances = pdist(values[rows])
    return np.asarray(rows[leaves_list(linkage(distances, "average"))])

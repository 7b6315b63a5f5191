"""The statistic between every two features."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.adapters import as_features
from gpudep.features.matrix import Features
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import as_sample
from gpudep.inputs.options import check_count
from gpudep.inputs.samples import aligned
from gpudep.runtime import threads
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.screening.singly import dense
from gpudep.screening.study import measures_for
from gpudep.statistics import many_pairs
from gpudep.statistics.dcor.statistic import DistanceCovariance
from gpudep.statistics.mgc.exact import graph_correlation

if TYPE_CHECKING:
    import pandas as pd

TILE_WIDTH = 2048
TILE_VALUES = 1 << 23
Matrix = NDArray[np.float64]


def pairwise(
    features: Any,
    others: Any = None,
    *,
    test: str = "dcor",
    top_k: int | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> "pd.DataFrame":
    """The statistic between every two features, or between each feature and each of `others`.

    Parameters
    ----------
    features, others : array, sparse matrix, DataFrame or AnnData, (samples, features)
        Each pair uses the samples that have both values, and is NaN if there are too few.
    test : {"dcor", "mgc", "hsic"}
    top_k : int, optional
        List only this many pairs, the strongest first. The matrix is then never held.
    layer, use_raw
        Which matrix of an AnnData to use.
    device, workers, progress
        As in `dcor`.

    Returns
    -------
    pandas.DataFrame
        The matrix or, with `top_k`, the columns `feature`, `other` and `statistic`.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.random.default_rng(0).normal(size=(200, 4))
    >>> x[:, 3] = np.abs(x[:, 1])
    >>> gpudep.pairwise(x, top_k=1)[["feature", "other"]].to_numpy().tolist()
    [[1, 3]]
    """
    pd = require("pandas", "screen")
    measure, execution = measures_for(test, "euclidean")[0], Execution(device, workers, progress)
    top_k = None if top_k is None else check_count("top_k", top_k)
    left = right = as_features(features, layer=layer, use_raw=use_raw)
    if others is not None:
        if not hasattr(others, "obsm"):
            layer, use_raw = None, False
        right = _on_the_same_samples(as_features(others, layer=layer, use_raw=use_raw), left, pd)
    shape, n = (left.n_features, right.n_features), left.n_samples
    if n < named_test(test).fewest_samples:
        raise ValueError(
            f"this test needs at least {named_test(test).fewest_samples} samples, not {n}"
        )
    if top_k is None:
        what = "a matrix of {:,} by {:,} features".format(*shape)
        reserve(8.0 * shape[0] * shape[1], np.empty(0), what, "Pass top_k for the strongest pairs.")
    matrix = np.empty(shape if top_k is None else (0, 0))
    best: tuple[NDArray[Any], ...] = np.empty(0), np.empty(0, dtype=np.intp)

    width = min(TILE_WIDTH, TILE_VALUES // n)
    tiles = [
        (rows, columns)
        for rows in threads.spans(shape[0], width)
        for columns in threads.spans(shape[1], width)
        if others is not None or columns.start >= rows.start
    ]
    sizes = [(r.stop - r.start) * (c.stop - c.start) for r, c in tiles]
    seconds = sum(sizes) * min(1e-11 * n * n, 1e-7 * n)
    with (
        execution.running((features, others), seconds) as place,
        progress_bar(sum(sizes), "pairs") as advance,
    ):
        for (rows, columns), size in zip(tiles, sizes, strict=True):
            x = _Columns(left, rows, measure, place)
            same = others is None and rows == columns
            y = x if same else _Columns(right, columns, measure, place)
            tile = _tile(x, y, test, lambda share: advance(share * size))  # noqa: B023
            if top_k is not None:
                tile[np.tri(*tile.shape, dtype=np.bool_) & same] = np.nan
                best = _strongest(best, tile, rows.start * shape[1] + columns.start, shape, top_k)
                continue
            matrix[rows, columns] = tile
            if others is None and not same:
                matrix[columns, rows] = tile.T
    if top_k is None:
        return pd.DataFrame(matrix, pd.Index(left.names, name="feature"), right.names, copy=False)  # type: ignore[no-any-return]
    first, second = np.divmod(best[1], shape[1])
    edges = {"feature": left.names[first], "other": right.names[second], "statistic": best[0]}
    return pd.DataFrame(edges)  # type: ignore[no-any-return]


def _on_the_same_samples(right: Features, left: Features, pd: Any) -> Features:
    if right.n_samples != left.n_samples:
        raise ValueError(
            "features and others must have the same number of samples (rows), but have shapes "
            f"{(left.n_samples, left.n_features)} and {(right.n_samples, right.n_features)}"
        )
    if left.sample_ids is None or right.sample_ids is None:
        return right
    rows = pd.Series(np.arange(right.n_samples), right.sample_ids)
    return right.select_samples(aligned(rows, "others", pd.Index(left.sample_ids), "features"))


def _strongest(
    best: tuple[NDArray[Any], ...], tile: Matrix, corner: int, shape: tuple[int, int], count: int
) -> tuple[NDArray[Any], ...]:
    """The values and flat positions of the strongest pairs so far. Ties go by position."""
    values = np.concatenate([best[0], tile[~np.isnan(tile)]])
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    rows, columns = np.nonzero(tile >= least)
    values = np.concatenate([best[0], tile[rows, columns]])
    positions = np.concatenate([best[1], corner + rows * shape[1] + columns])
    order = np.lexsort((positions, -values))[:count]
    return values[order], positions[order]


class _Columns:
    """A tile's features, and the dissimilarities of the complete ones."""

    def __init__(self, features: Features, span: slice, measure: Measure, place: Place) -> None:
        self.values = np.ascontiguousarray(dense(features.block(span.start, span.stop)).T)
        self.present = np.isfinite(self.values)
        self.discrete, self.measure, self.place = features.discrete, measure, place
        complete = np.flatnonzero(self.present.all(axis=1)).tolist()
        self.whole = dict(zip(complete, threads.spread(self._measured, complete), strict=True))

    def _measured(self, column: int, rows: Any = slice(None)) -> Dissimilarity:
        sample = as_sample(self.values[column, rows], "features", discrete=self.discrete)
        return self.measure.of(replace(sample, values=self.place.put(sample.values)))

    def on(self, column: int, rows: NDArray[np.bool_]) -> Dissimilarity:
        return self.whole[column] if rows.all() else self._measured(column, rows)


def _tile(x: _Columns, y: _Columns, test: str, advance: Callable[[float], None]) -> Matrix:
    tile = np.full((len(x.values), len(y.values)), np.nan)
    left = np.ones(tile.shape, dtype=bool)
    first, second = list(x.whole.values()), list(y.whole.values())
    if test != "mgc" and first and second and many_pairs.worthwhile(first, second):
        cells = np.ix_(list(x.whole), list(y.whole))
        share = len(first) * len(second) / tile.size
        tile[cells] = many_pairs.correlations(
            first, first if x is y else second, lambda part: advance(part * share)
        )
        left[cells] = False
    rows, columns = np.nonzero(np.triu(left) if x is y else left)

    def one(pair: int) -> None:
        i, j = int(rows[pair]), int(columns[pair])
        both = x.present[i] & y.present[j]
        if np.count_nonzero(both) >= named_test(test).fewest_samples:
            statistic = graph_correlation if test == "mgc" else DistanceCovariance
            tile[i, j] = statistic(x.on(i, both), y.on(j, both)).observed
        advance((1 + (x is y)) / tile.size)

    threads.spread(one, range(len(rows)))
    if x is y:
        tile[columns, rows] = tile[rows, columns]
    return tile

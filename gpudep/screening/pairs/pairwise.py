"""The statistic between every two features."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.filters import Filters
from gpudep.features.matrix import dense
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.measure import Measure
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import as_sample
from gpudep.inputs.options import check_count, check_share
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.runtime import threads
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.extras import require
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.screening.design.study import Request, Study
from gpudep.screening.engine.exact import Exact
from gpudep.screening.engine.levels import compared, levels_of
from gpudep.screening.engine.singly import Side
from gpudep.screening.pairs.search import Search
from gpudep.screening.pairs.sides import sides_of
from gpudep.screening.pairs.variables import Variables
from gpudep.statistics import many_pairs

if TYPE_CHECKING:
    import pandas as pd

MOST_LISTED = 10_000  # pairs, of which an edge list has those that are not significant too
TILE_WIDTH = 2048
TILE_VALUES = 1 << 23
Matrix = NDArray[np.float64]


def pairwise(
    features: Any,
    others: Any = None,
    *,
    test: str = "dcor",
    fdr: float | None = None,
    top_k: int | None = None,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    filters: Filters | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    client: Any = None,
) -> "pd.DataFrame":
    """The statistic between every two features, or between each feature and each of `others`.

    Parameters
    ----------
    features, others : array, sparse matrix, DataFrame or AnnData, (samples, features)
        Each pair uses the samples that have both values, and is NaN if there are too few. A frame
        may mix labels and numbers.
    test : {"dcor", "mgc", "hsic"}
    fdr : float, optional
        Test every pair, and list those that are significant at this false discovery rate. Up to
        10,000 pairs are all listed. The statistic is then the embedded one, and not for "mgc".
    top_k : int, optional
        List only this many pairs, the strongest first. The matrix is then never held.
    covariates, strata, units, rng, client
        For `fdr`, as in `screen_many`.
    filters : Filters, optional
        Which of `features` to use.
    layer, use_raw
        Which matrix of an AnnData to use.
    device, workers, progress
        As in `dcor`.

    Returns
    -------
    pandas.DataFrame
        The matrix or, with `top_k`, the columns `feature`, `other` and `statistic`. With `fdr`,
        also `pvalue`, `qvalue`, `significant` and the others of docs/reference/columns.md.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.random.default_rng(0).normal(size=(200, 4))
    >>> x[:, 3] = np.abs(x[:, 1])
    >>> gpudep.pairwise(x, top_k=1)[["feature", "other"]].to_numpy().tolist()
    [[1, 3]]
    """
    pd = require("pandas", "screen")
    execution = Execution(device, workers, progress)
    top_k = None if top_k is None else check_count("top_k", top_k)
    for name, value in {
        "covariates": covariates,
        "strata": strata,
        "units": units,
        "client": client,
    }.items():
        if fdr is None and value is not None:
            raise ValueError(f"{name} is for the tests of the pairs, so pass fdr too, such as 0.05")
    request = Request(
        test,
        covariates=covariates,
        strata=strata,
        units=units,
        filters=filters,
        layer=layer,
        use_raw=use_raw,
    )
    sides = sides_of(features, others, "others", request)
    if fdr is not None:
        search = Search(sides, check_share("fdr", fdr), draw_seed(rng))
        search.run((features, others), execution, client, keep_all=search.most_tests <= MOST_LISTED)
        return _edges(search, top_k)

    left, right = sides.x.features, sides.y.features
    measure = sides.study.measures[0]
    shape = (left.n_features, right.n_features)
    n = left.n_samples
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
            x = _Columns(sides.x, rows, measure, place)
            same = others is None and rows == columns
            y = x if same else _Columns(sides.y, columns, measure, place)
            tile = _tile(x, y, sides.study, lambda share: advance(share * size))  # noqa: B023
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


def _edges(search: Search, top_k: int | None) -> "pd.DataFrame":
    x, y = search.job.x, search.job.y
    table, pairs = search.table(slice(None) if search.most_tests <= MOST_LISTED else [])
    first, second = pairs["feature"], pairs["phenotype"]
    if x is y:  # labels were taken after numbers, and have no effect that a swap would change
        first, second = np.minimum(first, second), np.maximum(first, second)
    table.insert(0, "feature", x.features.names[first])
    table.insert(1, "other", y.features.names[second])
    return table if top_k is None else table.head(top_k)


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

    def __init__(self, side: Variables, span: slice, measure: Measure, place: Place) -> None:
        self.values = np.ascontiguousarray(dense(side.features.block(span.start, span.stop)).T)
        self.present = np.isfinite(self.values)
        self.labels = side.labels[span]
        self.measure = measure
        self.place = place
        complete = np.flatnonzero(self.present.all(axis=1)).tolist()
        self.whole = dict(zip(complete, threads.spread(self._measured, complete), strict=True))
        kinds = ([c for c in complete if self.labels[c] == kind] for kind in (False, True))
        self.kinds = [columns for columns in kinds if columns]  # numbers, and labels

    def _measured(self, column: int, rows: Any = slice(None)) -> Dissimilarity:
        sample = as_sample(self.values[column, rows], "features", discrete=self.labels[column])
        return self.measure.of(replace(sample, values=self.place.put(sample.values)))

    def on(self, column: int, rows: NDArray[np.bool_]) -> Dissimilarity:
        return self.whole[column] if rows.all() else self._measured(column, rows)


def _against_one(x: _Columns, column: int, y: _Columns, others: Codes, study: Study) -> Matrix:
    """As a screen of some columns of numbers would have them. NaN where digits would be lost."""
    rows = np.flatnonzero(x.present[column])
    own = as_sample(x.values[column, rows], "features", discrete=x.labels[column])
    exact = Exact(Side(replace(study.on_samples(rows), y=own), x.place))
    identity = x.place.put(np.arange(len(rows), dtype=np.int32)[None, :])
    found = []
    for block in blocks(len(others), identity, item_bytes=8 * len(rows), in_cache=True):
        levels = levels_of(x.place.put(y.values[others[block]][:, rows]), len(rows))
        some = compared(levels, len(rows), kernel=x.measure.kernel is not None, labels=False)
        found.append(exact.correlations(some, identity)[:, 0])
    return np.concatenate(found).clip(-1, 1)


def _tile(x: _Columns, y: _Columns, study: Study, advance: Callable[[float], None]) -> Matrix:
    """Complete columns as one product, then the others a row at a time, then pair by pair."""
    test = named_test(study.test)
    tile = np.full((len(x.values), len(y.values)), np.nan)
    for ours, theirs in product(x.kinds, y.kinds) if test.is_dcor else ():
        first = [x.whole[column] for column in ours]
        second = first if ours is theirs else [y.whole[column] for column in theirs]
        if many_pairs.worthwhile(first, second):
            share = len(ours) * len(theirs) / tile.size
            tile[np.ix_(ours, theirs)] = many_pairs.correlations(
                first,
                second,
                lambda part: advance(part * share),  # noqa: B023
            )
    left = np.triu(np.isnan(tile)) if x is y else np.isnan(tile)

    def fill(i: int) -> None:
        others = np.flatnonzero(left[i])
        both = y.present[others] & x.present[i]
        usable = np.count_nonzero(both, axis=1) >= test.fewest_samples
        numbers = others[usable & ~y.labels[others]]
        if test.is_dcor and len(numbers) > 1:
            tile[i, numbers] = _against_one(x, i, y, numbers, study)

        def one(k: int) -> None:
            pair = x.on(i, both[k]), y.on(others[k], both[k])
            tile[i, others[k]] = test.statistic(*pair, strata=None, resamples=0).observed

        threads.spread(one, np.flatnonzero(usable & np.isnan(tile[i, others])).tolist())
        advance(len(others) * (1 + (x is y)) / tile.size)

    threads.spread(fill, np.flatnonzero(left.any(axis=1)).tolist())
    if x is y:
        tile.T[left] = tile[left]
    return tile

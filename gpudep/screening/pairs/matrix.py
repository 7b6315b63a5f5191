"""The exact statistic of every pair, as a matrix or as a list of the strongest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpudep.features.matrix import dense
from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.inference.registry import named_test
from gpudep.inputs.conversion import as_sample
from gpudep.planning.pairs import as_one_product
from gpudep.runtime import threads
from gpudep.runtime.blocks import blocks
from gpudep.runtime.devices import Execution, Place
from gpudep.runtime.groups import Codes
from gpudep.runtime.memory import reserve
from gpudep.runtime.progress import progress_bar
from gpudep.screening.design.study import Study
from gpudep.screening.engine.comparison import compared
from gpudep.screening.engine.exact import Exact
from gpudep.screening.engine.levels import levels_of
from gpudep.screening.engine.prepared_y import PreparedY
from gpudep.screening.pairs.columns import Columns, TwoTables
from gpudep.statistics import many_pairs

if TYPE_CHECKING:
    import pandas as pd

Matrix = NDArray[np.float64]

# A tile is a square part of the matrix. Its columns are held dense.
TILE_WIDTH = 2048
TILE_VALUES = 1 << 23


def whole_matrix(tables: TwoTables, execution: Execution) -> "pd.DataFrame":
    import pandas as pd

    height = len(tables.x)
    width = len(tables.y)
    what = f"a matrix of {height:,} by {width:,} features"
    reserve(8.0 * height * width, np.empty(0), what, "Pass top_k for the strongest pairs.")
    matrix = np.empty((height, width))

    def keep(rows: slice, columns: slice, tile: Matrix) -> None:
        matrix[rows, columns] = tile
        if tables.x is tables.y:
            matrix[columns, rows] = tile.T

    _each_tile(tables, execution, keep)
    index = pd.Index(tables.x.features.names, name="feature")
    return pd.DataFrame(matrix, index, tables.y.features.names, copy=False)


def strongest_pairs(tables: TwoTables, count: int, execution: Execution) -> "pd.DataFrame":
    """Ties go to the earlier feature, and then to the earlier other one."""
    import pandas as pd

    values = np.empty(0)
    positions = np.empty((0, 2), dtype=np.intp)

    def keep(rows: slice, columns: slice, tile: Matrix) -> None:
        nonlocal values, positions
        if tables.x is tables.y and rows == columns:
            tile[np.tri(len(tile), dtype=np.bool_)] = np.nan
        seen = np.concatenate([values, tile[~np.isnan(tile)]])
        least = np.partition(seen, -count)[-count] if len(seen) > count else -np.inf
        strong = tile >= least
        corner = np.array([rows.start, columns.start])
        values = np.concatenate([values, tile[strong]])
        positions = np.concatenate([positions, np.argwhere(strong) + corner])
        order = np.lexsort((positions[:, 1], positions[:, 0], -values))[:count]
        values = values[order]
        positions = positions[order]

    _each_tile(tables, execution, keep)
    features = tables.x.features.names[positions[:, 0]]
    others = tables.y.features.names[positions[:, 1]]
    return pd.DataFrame({"feature": features, "other": others, "statistic": values})


def _each_tile(
    tables: TwoTables, execution: Execution, keep: Callable[[slice, slice, Matrix], None]
) -> None:
    """Within one table, only the tiles on and above the diagonal."""
    n = tables.x.features.n_samples
    within = tables.x is tables.y
    width = min(TILE_WIDTH, TILE_VALUES // n)
    every_tile = product(threads.spans(len(tables.x), width), threads.spans(len(tables.y), width))
    tiles = [(rows, cols) for rows, cols in every_tile if not within or cols.start >= rows.start]
    seconds = len(tables.x) * len(tables.y) * min(1e-11 * n * n, 1e-7 * n)  # for device="auto"
    with (
        execution.running(tables.given, seconds) as place,
        progress_bar(len(tiles), "tiles" if len(tiles) > 1 else None) as advance,
    ):
        for rows, columns in tiles:
            x = _Edge.of(tables.x, rows, tables.study, place)
            on_diagonal = within and rows == columns
            y = x if on_diagonal else _Edge.of(tables.y, columns, tables.study, place)
            keep(rows, columns, _tile(x, y))
            advance(1)


@dataclass(frozen=True)
class _Edge:
    """The F columns along one edge of a tile."""

    values: Matrix  # (F, n)
    present: NDArray[np.bool_]  # (F, n)
    labels: NDArray[np.bool_]  # (F,)
    study: Study
    place: Place

    @classmethod
    def of(cls, table: Columns, span: slice, study: Study, place: Place) -> "_Edge":
        values = np.ascontiguousarray(dense(table.features.block(span.start, span.stop)).T)
        return cls(values, np.isfinite(values), table.labels[span], study, place)

    def dissimilarity(self, column: int, samples: Any, place: Place) -> Dissimilarity:
        sample = as_sample(self.values[column, samples], "features", discrete=self.labels[column])
        return self.study.measures[0].of(replace(sample, values=place.put(sample.values)))


def _tile(x: _Edge, y: _Edge) -> Matrix:
    """Each entry by the first way that gives it: one product, a row at once, or by itself."""
    test = named_test(x.study.test)
    tile = np.full((len(x.values), len(y.values)), np.nan)
    if test.is_dcor:
        _fill_complete(tile, x, y)
    left = np.triu(np.isnan(tile)) if x is y else np.isnan(tile)

    def fill_row(row: int) -> None:
        shared = y.present & x.present[row]  # (columns, n)
        wanted = left[row] & (np.count_nonzero(shared, axis=1) >= test.fewest_samples)
        numbers = np.flatnonzero(wanted & ~y.labels)
        if test.is_dcor and len(numbers):
            tile[row, numbers] = _screened(y, numbers, x, row)

        def fill_entry(column: int) -> None:
            first = x.dissimilarity(row, shared[column], x.place)
            second = y.dissimilarity(column, shared[column], y.place)
            tile[row, column] = test.statistic(first, second, strata=None, resamples=0).observed

        threads.spread(fill_entry, np.flatnonzero(wanted & np.isnan(tile[row])).tolist())

    threads.spread(fill_row, np.flatnonzero(left.any(axis=1)).tolist(), "features")
    if x is y:
        tile.T[left] = tile[left]
    return tile


def _fill_complete(tile: Matrix, x: _Edge, y: _Edge) -> None:
    """The entries between columns with no missing value, if one product is the least work."""
    rows = np.flatnonzero(x.present.all(axis=1)).tolist()
    columns = np.flatnonzero(y.present.all(axis=1)).tolist()
    n = x.values.shape[1]
    kernel = x.study.measures[0].kernel is not None
    cheaper = as_one_product(n, len(rows), len(columns), kernel=kernel, on_gpu=x.place.is_cuda)
    if rows and columns and cheaper:
        first = [x.dissimilarity(row, ALL, Place()) for row in rows]
        second = first if x is y else [y.dissimilarity(column, ALL, Place()) for column in columns]
        tile[np.ix_(rows, columns)] = many_pairs.correlations(first, second, x.place)


def _screened(features: _Edge, numbers: Codes, phenotypes: _Edge, phenotype: int) -> Matrix:
    """Some columns of numbers against one other, as in a screen. NaN where digits would be lost."""
    put = features.place.put
    kernel = features.study.measures[0].kernel is not None
    samples = np.flatnonzero(phenotypes.present[phenotype])
    n = len(samples)
    values = phenotypes.values[phenotype, samples]
    y = as_sample(values, "features", discrete=phenotypes.labels[phenotype])
    exact = Exact(PreparedY(replace(features.study.on_samples(samples), y=y), features.place))
    unpermuted = put(np.arange(n, dtype=np.int32)[None, :])
    found = []
    for span in blocks(len(numbers), unpermuted, item_bytes=8 * n, in_cache=True):
        levels = levels_of(put(features.values[numbers[span]][:, samples]), n)
        x = compared(levels, n, kernel=kernel, labels=False)
        found.append(exact.correlations(x, unpermuted)[:, 0])
    return np.concatenate(found).clip(-1, 1)

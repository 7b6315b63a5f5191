"""The exact chances of the ways in which a permutation can pair values of x with values of y."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from gpudep.nulls.resampling import Codes
from gpudep.runtime.threads import spans


def log_table_probability(x: Codes, y: Codes, strata: Codes | None) -> float:
    """The log chance that a permutation pairs every value of x with the y that it has now."""

    def factorials(*codes: Codes) -> float:
        cells = np.zeros(len(x), dtype=np.int64) if strata is None else strata
        for code in codes:
            cells = np.unique(cells * len(x) + code, return_inverse=True)[1]
        return float(gammaln(np.bincount(cells) + 1).sum())

    return factorials(x) + factorials(y) - factorials() - factorials(x, y)


def arrangements(
    items: Codes, y: Codes, strata: Codes, batch: int
) -> Iterator[tuple[NDArray[np.int32], NDArray[np.float64]]]:
    """In batches, a permutation for each way to give these items values of y, and its chance."""
    k, own, cell_of = int(y.max()) + 1, strata[items], strata * (int(y.max()) + 1) + y
    order, sizes = np.argsort(cell_of), np.bincount(cell_of, minlength=k * (strata.max() + 1))
    cells = k * own + np.arange(k ** len(items))[:, None] // k ** np.arange(len(items)) % k
    taken = np.tril(cells[:, :, None] == cells[:, None, :], -1).sum(axis=2)
    left = np.bincount(strata)[own] - np.tril(own[:, None] == own, -1).sum(axis=1)
    chances = ((sizes[cells] - taken).clip(0) / left).prod(axis=1)
    places, chances = ((np.cumsum(sizes) - sizes)[cells] + taken)[chances > 0], chances[chances > 0]
    for part in spans(len(chances), batch):
        rows = np.arange(part.stop - part.start)
        index, holder = np.tile(np.arange(len(y), dtype=np.int32), (2, len(rows), 1))
        for item, source in zip(items, order[places[part]].T, strict=True):
            other, given = holder[rows, source], index[:, item].copy()
            index[rows, other], holder[rows, given] = given, other
            index[:, item], holder[rows, source] = source, item
        yield index, chances[part]

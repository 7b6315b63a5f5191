"""The metrics that SciPy computes, on the host."""

import numpy as np

from gpudep.inputs.conversion import Sample, distinct_rows
from gpudep.runtime.arrays import Array, beside, joined, to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import spread

OF_PRESENCE = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_METRICS = ("braycurtis", "canberra", "jensenshannon", *OF_PRESENCE)


def scipy_points(sample: Sample, metric: str) -> Array:
    """The (n, p) points to give `scipy_distances`. Rows without a distance are refused by name."""
    points = to_numpy(sample.values)
    if metric in OF_PRESENCE:  # on counts, SciPy's dice is negative
        return beside((points != 0).astype(np.float64), sample.values)
    if metric == "jensenshannon":
        _refuse_improper(points, sample)
    if metric == "braycurtis" and points.min() < 0:
        _refuse_opposites(points, sample)
    # These three have no scale, and a power of two keeps their sums from overflowing.
    _, exponent = np.frexp(max(points.max(), -points.min()))
    return beside(np.ldexp(points, -exponent), sample.values)


def _refuse_improper(points: Array, sample: Sample) -> None:
    improper = (points < 0).any(axis=1) | ~points.any(axis=1)
    if improper.any():
        raise ValueError(
            f"metric='jensenshannon' is undefined for {sample.row_name(improper.argmax())}, which "
            "is all zero or has a negative value"
        )


def _refuse_opposites(points: Array, sample: Sample) -> None:
    """Bray-Curtis divides by the size of two rows' sum."""
    _, codes = distinct_rows(np.concatenate([points, -points]))
    own, opposite = np.split(codes, 2)
    undefined = np.isin(opposite, own) & points.any(axis=1)
    if undefined.any():
        first = undefined.argmax()
        second = np.argmax(own == opposite[first])
        raise ValueError(
            f"metric='braycurtis' is undefined between {sample.row_name(first)} and "
            f"{sample.row_name(int(second))}, which sum to zero"
        )


def scipy_distances(x: Array, y: Array, metric: str) -> Array:
    """The (m, n) distances between the rows of x (m, p) and of y (n, p)."""
    from scipy.spatial.distance import cdist

    rows = to_numpy(x)
    columns = to_numpy(y)

    def band(part: slice) -> Array:
        distances = cdist(rows[part], columns, metric)  # type: ignore[call-overload]
        # What SciPy still leaves undefined is two samples that do not differ: 0/0 for two empty
        # rows, and in Jensen-Shannon the root of a sum that is 0 but for rounding.
        distances[np.isnan(distances)] = 0.0
        return distances

    parts = blocks(len(rows), rows, item_seconds=2e-9 * columns.size)
    return beside(joined(spread(band, parts)), x)


def russell_rao(sample: Sample) -> Array:
    """The (n, n) share of columns that are not present in both rows, as `pdist` gives it.

    Two samples with equal rows are apart, though each is at 0 from itself. So the rows alone do not
    decide a distance, and the matrix is kept.
    """
    n, p = sample.values.shape
    what = f"the matrix of metric='russellrao' for {sample.name}"
    reserve(8.0 * n * n, sample.values, what, "'jaccard' needs no n x n matrix.")
    present = (to_numpy(sample.values) != 0).astype(np.float64)
    matrix = present @ present.T
    np.subtract(p, matrix, out=matrix)
    matrix /= p
    np.fill_diagonal(matrix, 0.0)
    return beside(matrix, sample.values)

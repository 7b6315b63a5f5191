"""The public statistic, or test, of every two features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpudep.features.filters import Filters
from gpudep.inputs.options import check_count, check_share
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.planning.pairs import MOST_LISTED
from gpudep.runtime.devices import Execution
from gpudep.runtime.extras import require
from gpudep.screening.design.request import Request
from gpudep.screening.pairs.columns import tables_of
from gpudep.screening.pairs.matrix import strongest_pairs, whole_matrix
from gpudep.screening.pairs.search import search
from gpudep.screening.pairs.windows import every_pair

if TYPE_CHECKING:
    import pandas as pd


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
    require("pandas", "screen")
    execution = Execution(device, workers, progress)
    top_k = None if top_k is None else check_count("top_k", top_k)
    fdr = None if fdr is None else check_share("fdr", fdr)
    for_tests = {"covariates": covariates, "strata": strata, "units": units, "client": client}
    for name, value in for_tests.items():
        if fdr is None and value is not None:
            raise ValueError(f"{name} is for the tests of the pairs, so pass fdr too, such as 0.05")
    request = Request(test, "euclidean", covariates, strata, units, None, filters, layer, use_raw)
    tables = tables_of(features, others, "others", request)
    if fdr is None and top_k is not None:
        return strongest_pairs(tables, top_k, execution)
    if fdr is None:
        return whole_matrix(tables, execution)

    windows = every_pair(tables)
    keep_all = windows.n_pairs <= MOST_LISTED
    found = search(tables, windows, fdr, draw_seed(rng), execution, client, keep_all=keep_all)
    table = found.table(tables, fdr)
    listed = len(table) if keep_all else table["significant"].sum()  # the hits come first
    table = table.iloc[:listed].iloc[:top_k].drop(columns="best")
    first = table.pop("feature").to_numpy()
    second = table.pop("phenotype").to_numpy()
    if others is None:  # labels were taken after numbers, and have no effect that a swap changes
        first, second = np.sort([first, second], axis=0)
    table.insert(0, "feature", tables.x.features.names[first])
    table.insert(1, "other", tables.y.features.names[second])
    return table

"""A screen as a score function for scikit-learn's feature selection."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inputs.conversion import as_numpy
from gpudep.screening.design.cautions import MOST_CODES
from gpudep.screening.screen import screen


def feature_scores(
    X: Any, y: Any, *, labels: bool | None = None, **options: Any
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each feature's statistic and p-value, for `SelectKBest`, `SelectFdr` and their like.

    Parameters
    ----------
    X : array, sparse matrix or DataFrame, (samples, features)
    y : array-like, (samples,) or (samples, q)
    labels : bool, optional
        Whether y's numbers are classes. By default they are if they are whole, and take no more
        than 20 values or the root of the number of samples.
    **options
        As in `screen`. `rng` is 0 by default, so that a pipeline gives the same fit twice.

    Returns
    -------
    scores, pvalues : (features,) arrays
        A feature that cannot be tested, such as a constant, has score 0 and p-value 1.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> scores, pvalues = gpudep.feature_scores(X, (abs(X[:, 1]) > 1).astype(int))
    >>> int(scores.argmax())
    1
    """
    if options.get("filters") is not None or options.get("groups") is not None:
        raise ValueError("a selector needs a score for each feature, so pass no filters or groups")
    if _holds_classes(y) if labels is None else labels:
        options.setdefault("metric", ("euclidean", "discrete"))
    table = screen(X, y, **{"rng": 0, **options})
    pvalues = table["pvalue"].fillna(1) if "pvalue" in table else np.full(len(table), np.nan)
    return table["statistic"].fillna(0).to_numpy(), np.asarray(pvalues)


def _holds_classes(y: Any) -> bool:
    """scikit-learn's `type_of_target` would take any whole numbers, such as prices, for classes."""
    values = as_numpy(y, "y")
    if values.dtype.kind not in "iuf" or values.shape[1:] not in ((), (1,)):
        return False
    distinct = np.unique(values[np.isfinite(values)])
    few = len(distinct) <= min(max(MOST_CODES, math.sqrt(len(values))), len(values) / 2)
    return few and bool((distinct % 1 == 0).all())

"""Control of the false discovery rate (Benjamini and Hochberg, 1995)."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd


def log_qvalues(log_p: NDArray[np.float64], tests: int = 0) -> NDArray[np.float64]:
    """The adjusted p-values, as logarithms. NaN is no test.

    Where there were more `tests`, the others count as if their p-values were 1.
    """
    order = np.argsort(log_p)[: np.count_nonzero(~np.isnan(log_p))]
    scaled = log_p[order] + np.log(max(len(order), tests) / np.arange(1, len(order) + 1))
    log_q = np.full(len(log_p), np.nan)
    log_q[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=0.0)
    return log_q


def are_hits(log_p: NDArray[np.float64], fdr: float) -> NDArray[np.bool_]:
    return np.asarray(np.exp(log_qvalues(log_p)) <= fdr)


def control_fdr(table: "pd.DataFrame", fdr: float) -> None:
    """Set `qvalue` and `significant` from all the rows of a table together."""
    log_p = -math.log(10) * table["neg_log10_p"].to_numpy()
    table["qvalue"] = np.exp(log_qvalues(log_p))
    table["significant"] = table["qvalue"] <= fdr


def missed_by_linear(table: "pd.DataFrame") -> NDArray[np.bool_]:
    """The hits that a screen on `linear_pvalue` misses, at the same false discovery rate."""
    if "linear_pvalue" not in table or "fdr" not in table.attrs:
        return np.zeros(len(table), dtype=bool)
    log_p = np.log(table["linear_pvalue"].to_numpy(dtype=float).clip(np.finfo(float).tiny))
    found = are_hits(log_p, table.attrs["fdr"])
    return np.asarray(table["significant"].to_numpy(dtype=bool) & ~found)

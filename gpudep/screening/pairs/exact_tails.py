"""Permutation p-values for the pairs that could be hits, and that a few samples decide."""

import math

import numpy as np
from numpy.typing import NDArray

from gpudep.geometry.covariates.regression import Regression
from gpudep.nulls.tails import SparseRows, log_tails
from gpudep.planning import pairs as planning
from gpudep.planning.rules import choose
from gpudep.runtime.groups import Codes, centred_within
from gpudep.runtime.runs import run_starts
from gpudep.screening.pairs.coordinates import Coordinates
from gpudep.screening.pairs.products import Pairs, Products

ROUNDING = 1e-12  # of a coordinate


def chosen_for_tails(
    pairs: Pairs, largest_hit: float, regression: Regression
) -> tuple[Codes, list[str]]:
    """Their positions by the planner's rules, and a note if they are too many."""
    log_p = pairs["log_p"]
    largest = min(planning.PROMISING * largest_hit, planning.LARGE_P)
    promising = (log_p > math.log(planning.FAR_P)) & (log_p < math.log(largest))
    doubtful = np.flatnonzero(promising & (pairs["error"] > planning.ERROR))
    worst = np.flatnonzero(promising & (pairs["error"] > planning.LARGE_ERROR))
    facts = planning.Facts(len(doubtful), len(worst), len(regression.strata), regression.degrees)
    null = choose(planning.NULLS, facts).name
    if null != "chi2":
        return doubtful if null == "exact tail" else worst, []
    note = (
        f"Few samples decide {len(worst):,} pairs, which is too many for exact tails. "
        "Their p-values may be several times too large."
    )
    return worst[:0], [note]


def exact_log_pvalues(
    x: Coordinates, y: Coordinates, regression: Regression, guess: NDArray[np.float64], seeds: Codes
) -> NDArray[np.float64]:
    """(F,) of features beside one phenotype, on the host, by permutation within strata."""
    strata = regression.strata
    factor = np.ones(len(seeds))
    if regression.basis.size:
        # Regression changes the statistic's variance, which permutation alone would not.
        degrees = np.maximum(np.bincount(strata) - 1, 1)
        y_variances = np.bincount(strata, np.sum(y.points[0] ** 2, axis=0)) / degrees
        permuted_mean = np.sum(x.points**2, axis=1) @ y_variances[strata]
        factor = permuted_mean / Products(x, y).mean[:, 0]
    y_diagonal = centred_within(y.squares[0], strata)
    log_p: NDArray[np.float64] = log_tails(
        _sparse_rows(x), y.points[0].T, y_diagonal, strata, factor=factor, guess=guess, seeds=seeds
    )
    return log_p


def _sparse_rows(x: Coordinates) -> SparseRows:
    """Without the items at the median, which are most of a sparse feature's."""
    rows = np.concatenate([x.points, x.squares[:, None, :]], axis=1).transpose(0, 2, 1)
    rows = rows - np.median(rows, axis=1, keepdims=True)  # (F, m, R + 1)
    absent = x.present == 0
    listed = (np.abs(rows) > ROUNDING).any(axis=2) | absent
    return SparseRows(
        starts=run_starts(listed.sum(axis=1)),
        rows=np.nonzero(listed)[1].astype(np.int32),
        coordinates=rows[listed, :-1],
        diagonal=rows[listed, -1],
        absent=absent[listed],
    )

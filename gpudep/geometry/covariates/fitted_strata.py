"""Strata of samples whose fitted values are alike, found as a regression tree finds its leaves."""

from typing import NamedTuple

import numpy as np

from gpudep.geometry.covariates.regression import COLLINEAR, Matrix, Regression
from gpudep.runtime.groups import Codes, members_of

MOST_STRATA = 20
SMALLEST_STRATUM = 25


class Split(NamedTuple):
    gain: float  # in the sum of squares between strata
    lower: Codes
    upper: Codes


def fitted_strata(fitted: Matrix, regression: Regression) -> Codes:
    """Split the strata in two again and again, each time where the (n, q) values vary most."""
    strata = regression.strata.copy()
    splits = [_best_split(members, fitted) for members in members_of(strata)]
    rounding = COLLINEAR * np.var(fitted, axis=0).sum()
    for _ in range(min(MOST_STRATA, regression.degrees // SMALLEST_STRATUM) - 1):
        splits.sort(key=lambda split: split.gain)
        best = splits.pop()
        if best.gain <= rounding:
            break
        strata[best.upper] = strata.max() + 1
        splits += [_best_split(best.lower, fitted), _best_split(best.upper, fitted)]
    return strata


def _best_split(members: Codes, fitted: Matrix) -> Split:
    """Along the principal axis of the members' values."""
    if len(members) < 2 * SMALLEST_STRATUM:
        return Split(0.0, members, members)
    centred = fitted[members] - fitted[members].mean(axis=0)
    score = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    score *= np.sign(score[np.argmax(np.abs(score))])  # rounding can flip an eigenvector
    order = np.argsort(score)
    # Samples with equal covariates stay together.
    apart = np.diff(score[order]) > COLLINEAR * np.ptp(score)
    gains = split_gains(score[order], SMALLEST_STRATUM) * apart
    below = int(np.argmax(gains)) + 1
    return Split(float(gains.max()), members[order[:below]], members[order[below:]])


def split_gains(centred: Matrix, fewest: int) -> Matrix:
    """(..., n - 1) the sum of squares between the first k of (..., n) values and the others.

    It is 0 where either side has fewer than `fewest`.
    """
    n = centred.shape[-1]
    k = np.arange(1, n)
    gains = np.cumsum(centred, axis=-1)[..., :-1] ** 2 * n / (k * (n - k))
    return np.asarray(gains * (np.minimum(k, n - k) >= fewest))

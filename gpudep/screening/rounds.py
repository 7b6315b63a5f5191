"""Sequential permutation of every test, in rounds, under Benjamini-Hochberg.

After t resamples of which g reached the observed value, h / (t + h - g) is a p-value whenever one
chooses to stop (Besag and Clifford, 1991; Fischer and Ramdas, 2025). A test closes when g reaches
h, or when Benjamini-Hochberg accepts it at the end of a round. Each round's length follows from
the counts alone, so that no split of the work can change the table.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES
from gpudep.screening.records import Records, Status, were_tested

FIRST_ROUND = 256
MOST_RESAMPLES = 1 << 17  # beyond it, a tail method decides
# With this many exceedances, their share is a better estimate than any tail method's.
RESOLVED = 8


class Step(NamedTuple):
    """One pass over some tests."""

    kind: Literal["permute", "bound", "estimate"]
    limit: float = 0  # the last resample, or the lowest log p-value that matters


@dataclass
class State:
    """All that a checkpoint has to hold."""

    records: Records
    stop: int = FIRST_ROUND  # where the current round ends


def log_qvalues(log_p: NDArray[np.float64]) -> NDArray[np.float64]:
    """Benjamini and Hochberg's adjusted p-values, as logarithms. NaN is no test."""
    order = np.argsort(log_p)[: np.count_nonzero(~np.isnan(log_p))]
    scaled = log_p[order] + np.log(len(order) / np.arange(1, len(order) + 1))
    log_q = np.full(len(log_p), np.nan)
    log_q[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=0.0)
    return log_q


def sequential_pvalues(records: Records) -> NDArray[np.float64]:
    h = ENOUGH_EXCEEDANCES
    pvalues = h / (records["resamples"] + h - records["reached"])
    return np.where(were_tested(records), pvalues, np.nan)


def log_bounds(records: Records) -> NDArray[np.float64]:
    return np.asarray(np.fmin(np.log(sequential_pvalues(records)), records["log_bound"]))


def _accepted(log_p: NDArray[np.float64], fdr: float) -> NDArray[np.bool_]:
    return np.asarray(np.exp(log_qvalues(log_p)) <= fdr)


def log_pvalues(records: Records, fdr: float) -> NDArray[np.float64]:
    """The bounds, with each hit's replaced by its estimate. That leaves the hits as they are."""
    share = np.log((records["reached"] + 1) / (records["resamples"] + 1))
    estimate = np.where(records["reached"] >= RESOLVED, share, records["log_estimate"])
    bounds = log_bounds(records)
    return np.where(_accepted(bounds, fdr), np.fmin(bounds, estimate), bounds)


def _next_stop(records: Records, hits: NDArray[np.bool_], stop: int, fdr: float) -> int:
    """A little past the first point at which the open tests could be accepted."""
    tests = np.count_nonzero(were_tested(records))
    best = np.count_nonzero(records["open"] | hits)
    needed = ENOUGH_EXCEEDANCES * tests / (fdr * best)
    return min(MOST_RESAMPLES, 64 * math.ceil(max(1.15 * needed, 1.2 * stop) / 64))


def conduct(
    state: State, fdr: float | None, run: Callable[[Step, NDArray[np.bool_]], None]
) -> None:
    """Take a screen from any state to its end. Without `fdr`, stop at the statistics.

    `run(step, chosen)` updates the chosen records.
    """
    records = state.records
    if fdr is None:
        run(Step("permute", 0), records["status"] == Status.UNSEEN)
        return
    while True:
        behind = records["open"] & (records["resamples"] < state.stop)
        run(Step("permute", state.stop), behind | (records["status"] == Status.UNSEEN))
        hits = _accepted(np.log(sequential_pvalues(records)), fdr)
        records["open"] &= ~hits
        if state.stop == MOST_RESAMPLES or not records["open"].any():
            break
        state.stop = _next_stop(records, hits, state.stop, fdr)

    unresolved = records["reached"] < RESOLVED
    floor = math.log(fdr / max(1, int(were_tested(records).sum())))
    run(Step("bound", floor), records["open"] & unresolved & np.isnan(records["log_bound"]))
    records["open"] = False
    lowered = records["log_bound"] < np.log(sequential_pvalues(records))
    records["status"][lowered] = Status.DECIDED_BY_TAIL_METHOD
    hits = _accepted(log_bounds(records), fdr)
    run(Step("estimate"), hits & unresolved & np.isnan(records["log_estimate"]))

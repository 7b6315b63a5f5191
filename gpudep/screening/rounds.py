"""Which tests need which step, and permutation in rounds under Benjamini-Hochberg.

After t resamples of which g reached the observed value, h / (t + h - g) is a p-value whenever one
chooses to stop (Besag and Clifford, 1991; Fischer and Ramdas, 2025). A test closes when g reaches
h, or when it is a hit at the end of a round. Each round's length follows from the counts alone, so
that no split of the work can change the table.

Significance rests on that p-value, called the *bound*, since it is too large for a hit that stopped
early. The table reports a hit's *estimate* instead, which is the p-value of the embedded statistic.
Without permutations the two are the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES
from gpudep.planning.screen import (
    COMBINED,
    EMBEDDED_SHARE,
    FIRST_ROUND,
    MOST_GROWTH,
    MOST_RESAMPLES,
    RESOLVED,
    TAIL_ERROR,
)
from gpudep.screening.engine.records import Records, Status, Step, were_tested
from gpudep.screening.fdr import are_hits

Flags = NDArray[np.bool_]
RunStep = Callable[[Step, Flags], None]  # updates the records of the flagged tests


@dataclass
class State:
    """All that a checkpoint has to hold."""

    records: Records
    stop: int = FIRST_ROUND  # where the current round ends


def sequential_pvalues(records: Records) -> NDArray[np.float64]:
    h = ENOUGH_EXCEEDANCES
    pvalues = h / (records["resamples"] + h - records["reached"])
    return np.where(were_tested(records), pvalues, np.nan)


def log_bounds(records: Records) -> NDArray[np.float64]:
    """The log p-values on which significance rests."""
    return np.asarray(np.fmin(np.log(sequential_pvalues(records)), records["log_bound"]))


def log_pvalues(records: Records, fdr: float) -> NDArray[np.float64]:
    """The bounds, with each hit's replaced by its estimate. That leaves the hits as they are."""
    share = np.log((records["reached"] + 1) / (records["resamples"] + 1))
    estimate = np.where(records["reached"] >= RESOLVED, share, records["log_estimate"])
    bounds = log_bounds(records)
    return np.where(are_hits(bounds, fdr), np.fmin(bounds, estimate), bounds)


def conduct(state: State, null: str | None, fdr: float, run: RunStep, *, has_tail: bool) -> None:
    """Take a screen from any state to its end. `has_tail` is that of `planning.screen.Facts`."""
    records = state.records
    unseen = records["status"] == Status.UNSEEN
    if null == COMBINED:
        run(Step(describe=True, estimate=True, stop=FIRST_ROUND, combined=True), unseen)
        _permute_in_rounds(state, fdr, run, combined=True)
        _keep_the_deciding_null(records)
    elif null == "permutation":
        run(Step(describe=True), unseen)
        _permute_in_rounds(state, fdr, run, combined=False)
        if has_tail:
            _go_beyond_the_resamples(records, fdr, run)
    else:
        run(Step(describe=True, estimate=null == "chi2"), unseen)
        records["log_bound"] = records["log_estimate"]


def _permute_in_rounds(state: State, fdr: float, run: RunStep, *, combined: bool) -> None:
    records = state.records
    while True:
        if state.stop > FIRST_ROUND or not combined:  # that round was run with the statistics
            behind = records["open"] & (records["resamples"] < state.stop)
            run(Step(stop=state.stop, combined=combined), behind)
        hits = are_hits(log_bounds(records), fdr)
        records["open"] &= ~hits
        if state.stop == MOST_RESAMPLES or not records["open"].any():
            return
        # Go a little past the first point at which all open tests could be hits.
        most_hits = np.count_nonzero(records["open"] | hits)
        needed = ENOUGH_EXCEEDANCES * np.count_nonzero(were_tested(records)) / (fdr * most_hits)
        stop = 64 * math.ceil(max(1.15 * needed, 1.2 * state.stop) / 64)
        if combined:
            stop = min(stop, MOST_GROWTH * state.stop)
        state.stop = min(stop, MOST_RESAMPLES)


def _go_beyond_the_resamples(records: Records, fdr: float, run: RunStep) -> None:
    """Estimate the p-values that few resamples reached. If they ran out, the estimate decides."""
    counted = np.log(sequential_pvalues(records))
    unresolved = were_tested(records) & (records["reached"] < RESOLVED)
    run(Step(estimate=True), unresolved & np.isnan(records["log_estimate"]))
    bound = records["log_estimate"] + math.log(TAIL_ERROR)
    decided = unresolved & ~are_hits(counted, fdr) & (bound < counted)
    records["log_bound"][decided] = bound[decided]
    records["status"][decided] = Status.DECIDED_BY_TAIL_METHOD


def _keep_the_deciding_null(records: Records) -> None:
    """Of MGC's count, embedded p-value and fitted tail. The table names the one that is left."""
    by_bound = records["log_bound"] < np.log(sequential_pvalues(records))
    by_fit = by_bound & (records["log_bound"] < records["log_estimate"] - math.log(EMBEDDED_SHARE))
    records["log_bound"][~by_bound] = np.nan
    records["status"][by_fit] = Status.DECIDED_BY_TAIL_METHOD
    records["log_estimate"][by_fit] = np.nan

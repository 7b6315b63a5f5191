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
from gpudep.screening.engine.records import Records, Status, were_tested

FIRST_ROUND = 256
MOST_RESAMPLES = 1 << 17  # beyond it, a tail method decides
# With this many exceedances, their share is a better estimate than any tail method's.
RESOLVED = 8
TAIL_ERROR = 3  # the factor within which a tail method is right
# MGC's p-value is the smaller of that of its permutations and the embedded one over this share. The
# level is then at most 1 plus the share times the nominal one, and less since the two mostly agree.
EMBEDDED_SHARE = 0.1
MOST_GROWTH = 8  # from one round to the next, where a fitted tail may end a test early


class Step(NamedTuple):
    """One pass over some tests."""

    kind: Literal["describe", "permute", "estimate"]
    pvalues: bool = False  # whether it finds those of the embedded statistic
    stop: int = 0  # the last resample
    combined: bool = False  # whether MGC's p-value comes from both permutations and the embedding


@dataclass
class State:
    """All that a checkpoint has to hold."""

    records: Records
    stop: int = FIRST_ROUND  # where the current round ends


def log_qvalues(log_p: NDArray[np.float64], tests: int = 0) -> NDArray[np.float64]:
    """Benjamini and Hochberg's adjusted p-values, as logarithms. NaN is no test.

    Where there were more `tests`, the others count as if their p-values were 1.
    """
    order = np.argsort(log_p)[: np.count_nonzero(~np.isnan(log_p))]
    scaled = log_p[order] + np.log(max(len(order), tests) / np.arange(1, len(order) + 1))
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
    state: State, null: str | None, fdr: float, run: Callable[[Step, NDArray[np.bool_]], None]
) -> None:
    """Take a screen from any state to its end. `run(step, chosen)` updates the chosen records."""
    records = state.records
    if null == "permutation and chi2":
        _conduct_combined(state, fdr, run)
        return
    run(Step("describe", pvalues=null == "chi2"), records["status"] == Status.UNSEEN)
    if null != "permutation":
        records["log_bound"] = records["log_estimate"]
        return
    while True:
        behind = records["open"] & (records["resamples"] < state.stop)
        run(Step("permute", stop=state.stop), behind)
        hits = _accepted(np.log(sequential_pvalues(records)), fdr)
        records["open"] &= ~hits
        if state.stop == MOST_RESAMPLES or not records["open"].any():
            break
        state.stop = _next_stop(records, hits, state.stop, fdr)

    unresolved = were_tested(records) & (records["reached"] < RESOLVED)
    run(Step("estimate", pvalues=True), unresolved & np.isnan(records["log_estimate"]))
    bound = records["log_estimate"] + math.log(TAIL_ERROR)
    lone = unresolved & ~hits & (bound < np.log(sequential_pvalues(records)))
    records["log_bound"][lone] = bound[lone]
    records["status"][lone] = Status.DECIDED_BY_TAIL_METHOD


def _conduct_combined(
    state: State, fdr: float, run: Callable[[Step, NDArray[np.bool_]], None]
) -> None:
    """Only the tests that are not yet significant are permuted further."""
    records = state.records
    run(Step("describe", True, FIRST_ROUND, combined=True), records["status"] == Status.UNSEEN)
    while True:
        if state.stop > FIRST_ROUND:  # the first was run with the statistics
            behind = records["open"] & (records["resamples"] < state.stop)
            run(Step("permute", stop=state.stop, combined=True), behind)
        hits = _accepted(log_bounds(records), fdr)
        records["open"] &= ~hits
        if state.stop == MOST_RESAMPLES or not records["open"].any():
            break
        state.stop = min(_next_stop(records, hits, state.stop, fdr), MOST_GROWTH * state.stop)

    # What is left says which null decided each test.
    counted = ~(records["log_bound"] < np.log(sequential_pvalues(records)))
    fitted = records["log_bound"] < records["log_estimate"] - math.log(EMBEDDED_SHARE)
    records["log_bound"][counted] = np.nan
    records["status"][fitted & ~counted] = Status.DECIDED_BY_TAIL_METHOD
    records["log_estimate"][fitted & ~counted] = np.nan

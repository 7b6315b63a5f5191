"""MGC in a screen: its exact statistic, and permutations that find what the embedding misses."""

import math

import numpy as np
from numpy.typing import NDArray

from gpudep.planning.screen import EMBEDDED_SHARE, FEWEST_FOR_A_TAIL, LIKELY_HIT
from gpudep.runtime.groups import Codes
from gpudep.screening.engine.permuting import count_for_one
from gpudep.screening.engine.records import Records, Step
from gpudep.screening.engine.singly import Single
from gpudep.statistics.mgc.many_features import Feature

TAIL_DRAWS = 200  # the largest, to which the tail is fitted


def run(step: Step, single: Single, records: Records, row: Codes) -> None:
    """Update one feature's record. It is permuted while it is at hand, since its ranks are dear."""
    record = records[row[0]]  # a view
    feature = Feature(single.items, single.y.for_mgc)
    if step.describe:
        local_map = feature.local_map()
        record["statistic"] = local_map.statistic
        record["scale"] = local_map.optimal_scale
        record["log_bound"] = record["log_estimate"] - math.log(EMBEDDED_SHARE)
        if not step.stop or record["log_bound"] < math.log(LIKELY_HIT):
            return

    statistic = feature.rounded() if step.combined else feature.exact
    draws = count_for_one(records, row, statistic, single.y.shuffles, step.stop)
    # Where a few samples decide, the null has jumps that no fit would foresee.
    if step.combined and record["reached"] == 0 and not record["by_tail"]:
        log_tail = max(log_extrapolated(draws, statistic.observed), single.part.least_log_p)
        record["log_bound"] = min(record["log_bound"], log_tail)


def log_extrapolated(draws: NDArray[np.float64], observed: float) -> float:
    """The log p-value of a statistic beyond all draws, or 0 if they cannot tell.

    An exponential tail is fitted to the statistic's root. That errs on the safe side for a normal
    or chi-square statistic, and for the square of a count of pairs that meet.
    """
    if len(draws) < FEWEST_FOR_A_TAIL:
        return 0.0
    largest = np.sort(draws)[-TAIL_DRAWS - 1 :]
    if largest[0] <= 0 or len(np.unique(largest.round(12))) < TAIL_DRAWS / 10:
        return 0.0  # too coarse a lattice
    roots = np.sqrt(largest)
    mean_excess = float(np.mean(roots[1:] - roots[0]))
    excess = math.sqrt(observed) - float(roots[0])
    return math.log(TAIL_DRAWS / len(draws)) - excess / mean_excess

"""MGC in a screen: its exact statistic, and permutations that find what the embedding misses."""

import math

import numpy as np
from numpy.typing import NDArray

from gpudep.nulls.permutation import Permutable, reaches
from gpudep.runtime import threads
from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.blocks import blocks
from gpudep.screening.engine.permuting import FIRST_BATCH, count
from gpudep.screening.engine.records import Records
from gpudep.screening.engine.singly import Single
from gpudep.screening.rounds import EMBEDDED_SHARE, Step
from gpudep.statistics.mgc.many_features import Feature

# A feature is permuted while it is at hand, unless its embedded p-value is likely to suffice.
LIKELY_HIT = 1e-3
CALL_SECONDS = 3e-4  # of draws, which repay a call from Python
FEWEST_FOR_A_TAIL = 8192  # draws
TAIL_DRAWS = 200  # the largest, to which the tail is fitted


def run(step: Step, single: Single, record: Records) -> None:
    """Update one feature's record."""
    feature = Feature(single.items, single.side.against_y)
    if step.kind == "describe":
        local_map = feature.local_map()
        record["statistic"] = local_map.statistic
        record["scale"] = local_map.optimal_scale
        if not step.combined:
            return
        record["log_bound"] = record["log_estimate"] - math.log(EMBEDDED_SHARE)
        if record["log_bound"][0] < math.log(LIKELY_HIT):
            return

    statistic = feature.rounded() if step.combined else feature.exact
    draws = _permute(statistic, single, record, step.stop)
    # Where a few samples decide, the null has jumps that no fit would foresee.
    if step.combined and record["reached"][0] == 0 and not record["by_tail"][0]:
        log_tail = log_extrapolated(draws, statistic.observed)
        record["log_bound"] = min(record["log_bound"][0], max(log_tail, single.part.least_log_p))


def _permute(
    statistic: Permutable, single: Single, record: Records, stop: int
) -> NDArray[np.float64]:
    """Count exceedances up to resample number `stop`, and return the draws."""
    shuffles = single.side.shuffles
    kept = single.side.first_shuffles if single.side is single.whole else None
    seconds = statistic.resample_seconds
    each = statistic.resample_bytes + 4 * shuffles.n
    drawn = [np.empty(0)]
    done = int(record["resamples"][0])
    while record["open"][0] and done < stop:
        threads.stop_if_failed()
        wanted = min(stop - done, max(FIRST_BATCH, done // 2, int(CALL_SECONDS / seconds)))
        size = blocks(wanted, shuffles.like, item_bytes=each, item_seconds=seconds)[0].stop
        if kept is not None and done + size <= kept.shape[0]:
            index = kept[done : done + size, :]
        else:
            index = shuffles.batch(slice(done, done + size))
        drawn.append(to_numpy(statistic.permuted(index)))
        count(record, np.arange(1), reaches(drawn[-1], statistic.observed)[None, :])
        done += size
    return np.concatenate(drawn)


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

"""Times for work that may be too slow to run whole."""

from typing import NamedTuple

from benchmarks.conftest import best_seconds

LONGEST_STEP_SECONDS = 8.0  # where a fixed cost hides the slope
REPEATED_BELOW_SECONDS = 3.0


class Timing(NamedTuple):
    seconds: float  # of the whole work
    size: int  # the largest that was run


def scaled_seconds(prepare, sizes, whole, exponent, enough):
    """The time of `prepare(whole)()`, where work grows as size**exponent beside a fixed cost.

    `sizes` are run in turn, until one takes `enough` seconds and shows the slope. If each is at
    most four times the work of the one before, no call after the second takes much over 20 s.
    """
    steps = []
    for size in sizes:
        call = prepare(size)
        seconds = best_seconds(call, 0)
        if not steps or seconds < REPEATED_BELOW_SECONDS:  # the first call may have compiled
            seconds = min(seconds, best_seconds(call, 0.2))
        if size == whole:
            return Timing(seconds, size)
        steps.append((size**exponent, seconds))
        if len(steps) > 1 and seconds > min(max(enough, 1.5 * steps[-2][1]), LONGEST_STEP_SECONDS):
            break
    (less, shorter), (more, longer) = steps[-2:]
    slope = max(longer - shorter, 0) / (more - less)
    return Timing(longer + slope * (whole**exponent - more), size)

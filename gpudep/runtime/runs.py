"""Lists of unequal length, laid end to end in one array as the rows of a sparse matrix are.

Run r holds the items from `starts[r]` to `starts[r + 1]`.
"""

import numpy as np

from gpudep.runtime.arrays import Array, namespace


def run_starts(lengths: Array) -> Array:
    """(runs + 1,) int64."""
    xp = namespace(lengths)
    return xp.cumulative_sum(lengths, dtype=xp.int64, include_initial=True)


def owners(starts: Array) -> Array:
    """The run that each item belongs to."""
    xp = namespace(starts)
    if xp is np:  # CuPy's `repeat` takes no array of counts
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return xp.searchsorted(starts, xp.arange(int(starts[-1])), side="right") - 1


def places_in_runs(lengths: Array) -> Array:
    """On the host: 0, 1, 2 ... up to each length in turn."""
    starts = run_starts(lengths)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)


def runs_at(starts: Array, chosen: Array) -> tuple[Array, Array]:
    """The items of the chosen runs, and where each of those runs then starts."""
    xp = namespace(starts)
    taken = run_starts(starts[chosen + 1] - starts[chosen])
    shifts = starts[chosen] - taken[:-1]
    return xp.arange(int(taken[-1])) + shifts[owners(taken)], taken

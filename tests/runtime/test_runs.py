import numpy as np

from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.runs import owners, places_in_runs, run_starts, runs_at

LENGTHS = np.array([0, 2, 0, 0, 3, 1])


def test_empty_runs_own_nothing(backend):
    assert to_numpy(owners(run_starts(backend(LENGTHS)))).tolist() == [1, 1, 4, 4, 4, 5]
    assert places_in_runs(LENGTHS).tolist() == [0, 1, 0, 1, 2, 0]


def test_runs_are_taken_in_the_order_given():
    items, starts = runs_at(run_starts(LENGTHS), np.array([4, 2, 1]))
    assert (items.tolist(), starts.tolist()) == ([2, 3, 4, 0, 1], [0, 3, 3, 5])

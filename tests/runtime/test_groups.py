import numpy as np
import pytest

from gpudep.runtime.arrays import to_numpy
from gpudep.runtime.groups import centred_within, cross, sums_by_group
from gpudep.runtime.runs import owners, places_in_runs, run_starts, runs_at


@pytest.mark.parametrize("count", [2, 200])  # by indicators, and by bins
def test_sums_and_centring_are_those_of_each_group(count, backend):
    g = np.random.default_rng(0)
    groups = g.permutation(np.r_[np.arange(count), g.integers(count, size=500)])
    values = g.normal(size=(2, len(groups)))
    sums = np.array([np.bincount(groups, row) for row in values])
    assert to_numpy(sums_by_group(backend(values), backend(groups), count)) == pytest.approx(sums)
    centred = values - (sums / np.bincount(groups))[:, groups]
    assert to_numpy(centred_within(backend(values), groups)) == pytest.approx(centred)


def test_each_combination_that_occurs_is_a_group():
    assert cross(np.array([0, 1, 0, 1, 0]), np.array([2, 0, 0, 0, 2])).tolist() == [1, 2, 0, 2, 1]


def test_runs_may_be_empty_and_be_taken_in_any_order():
    lengths = np.array([2, 0, 3])
    starts = run_starts(lengths)
    assert owners(starts).tolist() == [0, 0, 2, 2, 2]
    assert places_in_runs(lengths).tolist() == [0, 1, 0, 1, 2]
    items, taken = runs_at(starts, np.array([2, 1, 0]))
    assert (items.tolist(), taken.tolist()) == ([2, 3, 4, 0, 1], [0, 3, 3, 5])

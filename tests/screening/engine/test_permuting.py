import numpy as np

from gpudep.nulls.permutation import ENOUGH_EXCEEDANCES
from gpudep.nulls.resampling import Shuffles
from gpudep.screening.engine.permuting import Statistics, count_exceedances
from gpudep.screening.engine.prepared_y import KEPT_SHUFFLES, KeptShuffles
from gpudep.screening.engine.records import new_records


def test_a_test_closes_at_its_last_needed_exceedance_whatever_the_rounds():
    """Test f's statistic is the item that comes to place f, so ties are common."""
    shuffles = Shuffles.of(50, (1, 2), np.zeros(1))
    observed = np.array([0, 30, 49, 50, np.nan])
    statistics = Statistics(observed, lambda tests, index: index[:, tests].T, 1e-5, 0)
    records = new_records(6)
    records["open"] = True
    for stop in (100, KEPT_SHUFFLES + 500):
        count_exceedances(records, np.arange(1, 6), statistics, KeptShuffles(shuffles), stop)
    reaches = shuffles.batch(slice(0, stop))[:, :3] >= observed[:3]
    closes = [np.flatnonzero(column)[ENOUGH_EXCEEDANCES - 1] + 1 for column in reaches.T]
    assert records["resamples"].tolist() == [0, *closes, stop, 0]
    assert records["open"].tolist() == [True, False, False, False, True, True]

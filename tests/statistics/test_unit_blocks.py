import tracemalloc

import numpy as np

import gpudep
from gpudep.statistics import unit_blocks
from gpudep.statistics.block_correlation import Sizes


def clustered(seed, count, n, effect=0.0):
    """Units of uneven size, whose samples are close in x."""
    g = np.random.default_rng(seed)
    units = np.r_[np.arange(count), g.geometric(3 / count, n - count) % count]
    y = g.lognormal(size=count)[units]
    return g.normal(size=n) + g.normal(size=count)[units] + effect * np.log(y), y, units


def test_many_units_get_blocks_and_keep_their_power(device):
    x, y, units = clustered(0, 1000, 4001, 0.4)
    result = gpudep.mgc(x, y, units=units, n_resamples=99, rng=0, device=device)
    assert (result.method, result.pvalue) == ("blocks", 0.01)


def test_blocks_of_units_hold_their_level():
    pvalues = []
    for seed in range(40):
        x, y, units = clustered(seed, 130, 300)
        settings = {"method": "blocks", "scales": 8, "n_resamples": 19, "workers": 1}
        pvalues.append(gpudep.mgc(x, y, units=units, rng=seed, **settings).pvalue)
    assert np.mean(np.array(pvalues) <= 0.2) <= 0.35 and 0.4 < np.mean(pvalues) < 0.65


def test_units_stay_in_their_strata():
    x, y, units = clustered(0, 400, 900)
    shift = 5 * (units % 2)
    settings = {"units": units, "method": "blocks", "n_resamples": 99, "rng": 0}
    assert gpudep.mgc(x + shift, y + shift, **settings).pvalue == 0.01
    assert gpudep.mgc(x + shift, y + shift, strata=units % 2, **settings).pvalue > 0.05


def test_constant_data_give_a_p_value_of_one():
    x, y, units = clustered(0, 130, 300)
    for pair in ((0 * x, y), (x, 0 * y)):
        result = gpudep.mgc(*pair, units=units, method="blocks", n_resamples=9)
        assert (result.statistic, result.pvalue) == (0, 1)


def test_a_unit_of_several_blocks_stays_within_the_memory_reserved(monkeypatch):
    reserved = []
    monkeypatch.setattr(unit_blocks, "reserve", lambda needed, *_: reserved.append(needed))
    monkeypatch.setattr(unit_blocks, "SAMPLE_SIZES", Sizes(0, 2000, 2000))
    g, units = np.random.default_rng(0), np.r_[np.arange(1100), np.zeros(3700, dtype=int)]
    x, y = g.normal(size=4800), g.normal(size=1100)[units]
    settings = {"units": units, "method": "blocks", "null": None, "workers": 1, "device": "cpu"}
    gpudep.mgc(x, y, **settings)  # compiling takes memory too
    tracemalloc.start()
    try:
        gpudep.mgc(x, y, **settings)
        assert tracemalloc.get_traced_memory()[1] <= reserved[-1]
    finally:
        tracemalloc.stop()

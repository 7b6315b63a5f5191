from dataclasses import replace

import numpy as np
import pytest

from gpudep.geometry.measure import Measure
from gpudep.inputs.conversion import as_sample
from gpudep.nulls import block_permutation as nulls
from gpudep.nulls.resampling import Shuffles
from gpudep.planning import mgc as rules
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.blocks import Blocks
from gpudep.statistics.mgc import block_permutation
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.grid import GridCorrelation
from gpudep.statistics.mgc.variable import MgcVariable


def on_a_grid(x, y, scales, strata, put=np.asarray):
    samples = [as_sample(values, "x") for values in (x, y)]
    placed = [Measure().of(replace(sample, values=put(sample.values))) for sample in samples]
    return GridCorrelation(*(MgcVariable(d, strata) for d in placed), Grid(scales))


@pytest.mark.parametrize("labels", [False, True])
def test_a_resample_is_the_statistic_of_the_permutation_that_it_picks(labels, backend, monkeypatch):
    monkeypatch.setattr(block_permutation, "TILE_SIDE", 9)
    g, n, count, each = np.random.default_rng(0), 41, 3, 2
    x, strata = g.lognormal(size=(n, 2)), g.integers(3, size=n)
    y = g.choice(list("abc"), n) if labels else x + g.normal(size=(n, 2))
    plain = on_a_grid(x, y, 9, strata)
    blocks = Blocks.of(n, 14, strata)
    sides = block_permutation.tile_sides(blocks, strata)
    within = nulls.permutations_within(sides, each, Shuffles.of(n, (1, 2), x), strata)
    assert (strata[within] == strata).all() and (blocks.codes[within] == blocks.codes).all()

    picks = np.r_[[[0] * count], g.integers(each, size=(9, count))]
    index = np.repeat(picks + each * np.arange(count), each, axis=1).astype(np.int32)
    orders = np.r_[[np.arange(n)], within][picks[:, blocks.codes], np.arange(n)].astype(np.int32)
    statistic = on_a_grid(x, y, 9, strata, backend)
    draws = block_permutation.copies_of_all_pairs(statistic, count, sides, backend(within))
    found = to_numpy(draws.permuted(backend(index)))
    np.testing.assert_allclose(found, plain.permuted(orders), atol=1e-13)
    assert found[0] == pytest.approx(plain.observed, abs=1e-13)


@pytest.mark.parametrize("size", [2, 30])
def test_the_null_holds_its_level_when_strata_confound(size, monkeypatch):
    monkeypatch.setattr(rules, "FIRST_COPIES", 2)
    monkeypatch.setattr(rules, "ALL_COPIES", 8)
    monkeypatch.setattr(rules, "CHOICES_PER_RESAMPLE", 2)
    g, strata, pvalues = np.random.default_rng(size), np.arange(90) // size, []
    for seed in range(150):
        x, y = strata * size / 30 + g.lognormal(size=(2, 90))
        shuffles = Shuffles.of(90, (seed, 0), x, strata)
        statistic = on_a_grid(x, y, 5, strata)
        pvalues.append(nulls.block_permutation_null(statistic, shuffles, strata, 4, 19).pvalue)
    for level in (0.5, 0.2, 0.05):
        error = np.sqrt(level * (1 - level) / len(pvalues))
        assert level / 3 - error < np.mean(np.array(pvalues) <= level) < level + 2.5 * error


def test_only_a_large_p_value_ends_the_test_at_the_first_look():
    x, y = np.random.default_rng(0).normal(size=(2, 120))
    shuffles = Shuffles.of(120, (1, 2), x)
    null, found = (
        nulls.block_permutation_null(on_a_grid(x, values, 5, None), shuffles, None, 8, 199)
        for values in (y, x + y)
    )
    assert null.n_resamples == 99 and null.pvalue > 0.3
    assert (found.n_resamples, found.pvalue) == (199, 1 / 200)

"""The orbit null against the permutations that it stands for."""

import itertools

import numpy as np
import pytest
from scipy import stats

from gpudep.nulls.orbits import Orbits, orbit_null
from gpudep.primitives.orbits import action
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.dcov import centred
from gpudep.statistics.distance_covariance import DistanceCovariance
from tests.statistics.test_distance_covariance import measured, naive, variable

HOST, SEED = np.empty(0), (1, 2)


def permutations(orbits, count):
    """(count, n): the sample whose y each sample takes."""
    index = np.full((count, sum(orbits.tiles.filled)), -1)
    versions = orbits.versions(SEED, slice(0, count), HOST)[:, 1:]
    for samples, size, filled, drawn in zip(orbits.samples, *orbits.tiles, versions, strict=True):
        index[:, samples[:filled]] = samples[action(size).partners[drawn, :filled]]
    return index


@pytest.mark.parametrize("size", [*range(1, 33), 64])
def test_a_tiles_versions_form_a_group_that_takes_each_item_round_its_orbit(size):
    partners = action(size).partners
    members = set(map(tuple, partners))
    assert tuple(partners[0]) == tuple(range(partners.shape[1]))
    assert all(tuple(a[b]) in members for a, b in itertools.product(partners, repeat=2))
    for slot, taken in enumerate(partners.T):
        found, counts = np.unique(taken, return_counts=True)
        assert found.tolist() == list(range(slot - slot % size, slot - slot % size + size))
        assert np.ptp(counts) == 0


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("kinds", "stored"),
    [("cloud-gaussian", 0), ("line-tied", 0), ("sparse-labels", 999), ("linear-russellrao", 0)],
)
def test_each_resample_is_the_statistic_of_its_permutation(
    kinds, stored, bias, backend, monkeypatch
):
    monkeypatch.setattr(centred, "ALWAYS_STORED", stored)
    g = np.random.default_rng(0)
    strata = g.permutation(np.repeat(np.arange(7), [127, 3, 3, 2, 1, 7, 64]))
    x, y = (variable(kind, g, len(strata)) for kind in kinds.split("-"))
    statistic = DistanceCovariance(measured(*x[:2], backend), measured(*y[:2], backend), bias=bias)
    orbits = Orbits.of(len(strata), strata)
    index = permutations(orbits, 3)
    assert (np.sort(index) == np.arange(len(strata))).all() and (strata[index] == strata).all()
    expected = [naive(x[2], y[2][np.ix_(order, order)], bias)[0] for order in index]
    drawn = statistic.observed + to_numpy(orbits.changes(statistic, SEED, 3))
    assert drawn == pytest.approx(expected, abs=1e-13)


def test_whole_units_of_one_size_and_stratum_trade_places():
    g = np.random.default_rng(1)
    sizes, strata = g.integers(1, 5, 700), g.integers(3, size=700)
    units = g.permutation(np.repeat(np.arange(700), sizes)).astype(np.int32)
    orbits = Orbits.of(700, strata, units)
    for order in permutations(orbits, 4):
        assert sorted(order) == list(range(len(units)))
        given, taken = np.unique(np.c_[units, units[order]], axis=0).T
        assert given.tolist() == list(range(700)) and np.mean(given == taken) < 0.15
        assert (sizes[taken] == sizes).all() and (strata[taken] == strata).all()


def test_units_of_different_sizes_cannot_move():
    assert Orbits.of(9, units=np.repeat(np.arange(9), np.arange(1, 10))).lost == 1


@pytest.mark.parametrize("size", range(2, 200))
def test_strata_of_any_size_lose_little(size):
    assert Orbits.of(3 * size, np.arange(3 * size) // size).lost < 0.08


def test_tiles_take_their_versions_uniformly_and_independently():
    versions = Orbits.of(256).versions(SEED, slice(0, 100_000), HOST).astype(int)
    for first, second in [
        *itertools.combinations(versions, 2),
        (versions[0, 1:], versions[0, :-1]),
    ]:
        assert stats.chisquare(np.bincount(64 * first + second, minlength=4096)).pvalue > 1e-3


def test_ties_survive_rounding_beside_an_outlier():
    g, strata = np.random.default_rng(2), np.arange(600) // 2
    x, y = (variable("cloud", g, 600) for _ in range(2))
    x[0][0], y[0][:, :] = 1e9, y[0][2 * strata]  # no permutation changes y
    statistic = DistanceCovariance(measured(*x[:2]), measured(*y[:2]))
    assert (
        orbit_null(statistic.observed, Orbits.of(600, strata).changes(statistic, SEED, 99)).pvalue
        == 1
    )


def test_no_block_is_too_small_for_a_statistic():
    orbits = Orbits.of(131)  # two whole tiles, one of two samples and one of one
    blocks = [members for members, _ in orbits.split(np.arange(132))]
    assert sorted(np.concatenate(blocks)) == list(range(131)) and min(map(len, blocks)) >= 4

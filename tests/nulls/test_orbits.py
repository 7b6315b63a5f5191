"""The orbit null against the permutations that it stands for."""

import itertools

import numpy as np
import pytest
from scipy import stats

from gpudep.nulls.orbits import Orbits, orbit_null
from gpudep.planning import dcor_work
from gpudep.primitives.orbits import action
from gpudep.runtime.arrays import to_numpy
from gpudep.statistics.dcor import centred
from gpudep.statistics.dcor.statistic import DistanceCovariance
from tests.statistics.dcor.test_distance_covariance import measured, variable
from tests.statistics.dcor.test_stratum_effects import naive_within

HOST, SEED = np.empty(0), (1, 2)


def permutations(orbits, count):
    """(count, n): the sample whose y each sample takes."""
    index = np.full((count, sum(orbits.tiles.filled)), -1)
    shifts = orbits.shifts(SEED, slice(0, count), HOST)[:, 1:]
    for samples, size, filled, drawn in zip(orbits.samples, *orbits.tiles, shifts, strict=True):
        index[:, samples[:filled]] = samples[action(size).partners[drawn, :filled]]
    return index


@pytest.mark.parametrize("size", [*range(1, 33), 64])
def test_a_tiles_shifts_form_a_group_that_takes_each_item_round_its_orbit(size):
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
    [("cloud-gaussian", 0), ("line-tied", 0), ("sparse-labels", 999), ("linear-overlap", 0)],
)
def test_each_resample_is_the_statistic_of_its_permutation(
    kinds, stored, bias, backend, monkeypatch
):
    monkeypatch.setattr(centred, "ALWAYS_STORED", stored)
    monkeypatch.setattr(dcor_work, "FREELY_KEPT_PRODUCTS", 0)  # so that two strata are large
    g = np.random.default_rng(0)
    strata = g.permutation(np.repeat(np.arange(7), [127, 3, 3, 2, 1, 7, 64]))
    x, y = (variable(kind, g, len(strata)) for kind in kinds.split("-"))
    both = measured(*x[:2], backend), measured(*y[:2], backend)
    statistic = DistanceCovariance(*both, bias=bias, strata=strata)
    orbits = Orbits.of(len(strata), strata)
    index = permutations(orbits, 3)
    assert (np.sort(index) == np.arange(len(strata))).all() and (strata[index] == strata).all()
    expected = [naive_within(x[2], y[2][np.ix_(k, k)], strata, bias) for k in index]
    drawn = statistic.observed + to_numpy(orbits.changes(statistic, SEED, 3))
    assert drawn == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("size", range(2, 200))
def test_strata_of_any_size_lose_little(size):
    assert Orbits.of(3 * size, np.arange(3 * size) // size).lost < 0.08


def test_tiles_take_their_shifts_uniformly_and_independently():
    shifts = Orbits.of(256).shifts(SEED, slice(0, 100_000), HOST).astype(int)
    for first, second in [
        *itertools.combinations(shifts, 2),
        (shifts[0, 1:], shifts[0, :-1]),
    ]:
        assert stats.chisquare(np.bincount(64 * first + second, minlength=4096)).pvalue > 1e-3


def test_ties_survive_rounding_beside_an_outlier():
    g, strata = np.random.default_rng(2), np.arange(600) // 2
    x, y = (variable("cloud", g, 600) for _ in range(2))
    x[0][0], y[0][:, :] = 1e9, y[0][2 * strata]  # no permutation changes y
    statistic = DistanceCovariance(measured(*x[:2]), measured(*y[:2]), strata=strata)
    assert (
        orbit_null(statistic.observed, Orbits.of(600, strata).changes(statistic, SEED, 99)).pvalue
        == 1
    )

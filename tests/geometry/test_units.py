import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpudep
from gpudep.geometry.measure import Measure
from gpudep.geometry.units import between_units
from gpudep.inputs.conversion import Sample
from gpudep.runtime.arrays import to_numpy


def naive_energy(d, units):
    """2 m[u, v] - m[u, u] - m[v, v], where m[u, u] leaves out each sample against itself."""
    members = [np.flatnonzero(units == u) for u in range(units.max() + 1)]
    means = np.array([[d[np.ix_(u, v)].mean() for v in members] for u in members])
    own = [d[np.ix_(u, u)][~np.eye(len(u), dtype=bool)] for u in members]
    own = np.array([pairs.mean() if pairs.size else np.nan for pairs in own])
    own[np.isnan(own)] = np.nanmean(own)
    energy = 2 * means - own[:, None] - own
    np.fill_diagonal(energy, 0)
    return energy


def drawn(kind, n, g):
    """A sample, its measure, and its matrix by SciPy."""
    x = g.normal(size=(n, 1 if kind in ("line", "counts", "kernel") else 3))
    x = np.round(2 * x) if kind == "counts" else x
    if kind == "labels":
        x = g.integers(5, size=(n, 1)) * 1.0
        return Sample("x", x, labels=True), Measure(), 1.0 * (x != x.T)
    if kind == "kernel":
        measure = Measure(kernel="gaussian", bandwidth=0.7)
        return Sample("x", x), measure, 1 - np.exp(-cdist(x, x, "sqeuclidean") / 0.98)
    if kind == "kernel matrix":
        return Sample("x", x @ x.T), Measure(kernel="precomputed"), (x @ x.T).max() - x @ x.T
    if kind == "canberra":
        return Sample("x", x), Measure(kind), cdist(x, x, kind)
    return Sample("x", x), Measure(), cdist(x, x)


@pytest.mark.parametrize("count", [7, 150])
@pytest.mark.parametrize(
    "kind", ["line", "counts", "labels", "cloud", "kernel", "kernel matrix", "canberra"]
)
def test_units_are_half_the_unbiased_energy_distance_apart(kind, count, backend, monkeypatch):
    monkeypatch.setattr("gpudep.geometry.units.BAND_PAIRS", 100_000)
    g = np.random.default_rng(0)
    units = g.permutation(np.r_[np.arange(count), g.integers(1, count, size=600 - count)])
    sample, measure, d = drawn(kind, 600, g)
    x = measure.of(Sample("x", backend(sample.values), sample.labels))
    found = between_units(x, units)
    np.testing.assert_allclose(
        2 * found.unit * to_numpy(found.block()), naive_energy(d, units), atol=1e-11
    )


def test_tied_values_too_many_for_a_table_give_the_same_distances(backend, monkeypatch):
    monkeypatch.setattr("gpudep.geometry.units.TABLE_CELLS", 0)
    units = np.arange(300) % 7
    sample, measure, d = drawn("counts", 300, np.random.default_rng(0))
    found = between_units(measure.of(Sample("x", backend(sample.values))), units)
    np.testing.assert_allclose(
        2 * found.unit * to_numpy(found.block()), naive_energy(d, units), atol=1e-11
    )


@pytest.mark.parametrize("strata", [None, np.arange(12) % 2])
@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.mgc])
def test_units_get_the_ordinary_test_of_their_energy_distances(test, strata, device):
    g = np.random.default_rng(1)
    units = g.permutation(np.arange(120) % 12)
    y = g.normal(size=12)
    x = g.normal(size=(120, 120)) + y[units, None] / 4
    d = cdist(x, x)
    energy = naive_energy(d, units)
    energy = (energy + 100) * (1 - np.eye(12))
    settings = {"metric": ("precomputed", "euclidean"), "rng": 0, "n_resamples": 99}
    _, first = np.unique(units, return_index=True)
    order = np.argsort(first)  # resamples number the units by first appearance
    of_units = None if strata is None else strata[order]
    of_samples = None if strata is None else strata[units]
    expected = test(energy[np.ix_(order, order)], y[order], strata=of_units, **settings)
    found = test(d, y[units], units=units, strata=of_samples, device=device, **settings)
    assert found.statistic == pytest.approx(expected.statistic)
    assert found.pvalue == expected.pvalue
    assert (found.n, found.n_units, found.n_thinned) == (120, 12, 0)


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic, gpudep.mgc])
def test_units_of_one_sample_are_the_samples(test):
    x, y = np.random.default_rng(2).normal(size=(2, 30))
    assert tuple(test(x, y, units=np.arange(30)[::-1], rng=0)) == tuple(test(x, y, rng=0))


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic, gpudep.mgc])
@pytest.mark.parametrize("shape", [(40,), (700,), (700, 2)])
@pytest.mark.parametrize("table_cells", [0, 10_000])
def test_units_that_hold_the_same_values_show_no_dependence(test, shape, table_cells, monkeypatch):
    monkeypatch.setattr("gpudep.geometry.units.TABLE_CELLS", table_cells)
    g = np.random.default_rng(3)
    values = g.normal(size=shape)
    x = np.concatenate([g.permutation(values) for _ in range(10)])
    units = np.arange(len(x)) // len(values)
    assert tuple(test(x, units < 5, units=units, rng=0)) == (0, 1)


def test_too_few_units_are_refused():
    with pytest.raises(ValueError, match="at least 4 units, not 3"):
        gpudep.dcor(np.arange(30), np.arange(30) // 10, units=np.arange(30) // 10)


@pytest.mark.parametrize("test", [gpudep.dcor, gpudep.hsic, gpudep.mgc])
def test_donors_are_the_evidence_however_many_cells_they_have(test):
    donor = np.arange(2000) % 8
    x = 5 * (donor < 4) + np.random.default_rng(0).normal(size=2000)
    result = test(x, donor < 4, units=donor, rng=0)
    assert result.pvalue == pytest.approx(2 / 70, abs=0.015)  # of the ways to split 8 in halves

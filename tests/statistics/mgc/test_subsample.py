import numpy as np
import pytest

from gpudep.primitives.binned import unpacked
from gpudep.statistics.mgc import subsample
from gpudep.statistics.mgc.binning import Grid
from gpudep.statistics.mgc.decomposition import DIAGONAL, KINDS, SKEW, SYMMETRIC, Decomposition
from gpudep.statistics.mgc.grid import GridCorrelation
from tests.inference.test_mgc import variables


def on_grid(n):
    x, y = np.random.default_rng(n).gamma(3, size=(2, n, 2))
    return GridCorrelation(*variables(x, y), Grid.of(5))


def at_each_scale(packed, bins):
    values, ranks = unpacked(packed)
    return np.array([values * (ranks <= k) for k in range(bins)])


def naive_remainders(matrices):
    """What least squares on rows and columns leaves, off the diagonal."""
    n = matrices.shape[1]
    i, j = np.nonzero(1 - np.eye(n))
    design = np.hstack([np.eye(n)[i], np.eye(n)[j]])
    entries = matrices[:, i, j].T
    remainders = np.zeros_like(matrices)
    remainders[:, i, j] = (entries - design @ np.linalg.lstsq(design, entries)[0]).T
    return remainders


def test_a_sum_of_products_is_a_constant_a_linear_and_a_degenerate_part():
    grid = on_grid(30)
    x = Decomposition.of(grid.x_sums, False)
    y = Decomposition.of(grid.y_sums, True)
    order = np.random.default_rng(0).permutation(30)
    a = at_each_scale(grid.x.matrix(False), grid.x.bins)
    b = at_each_scale(grid.y.matrix(True), grid.y.bins)[:, order][:, :, order]
    linear = np.einsum("iek,iel->kl", x.effects, y.effects[order])
    degenerate = np.einsum("kij,lij->kl", naive_remainders(a), naive_remainders(b))
    expected = np.einsum("kij,lij->kl", a, b)
    np.testing.assert_allclose(np.outer(x.mean, y.mean) + linear + degenerate, expected, atol=1e-9)
    np.testing.assert_allclose(x.remainder, (naive_remainders(a) ** 2).sum(axis=(1, 2)), atol=1e-9)


def test_the_remainder_in_some_patterns_is_that_of_least_squares():
    grid = on_grid(30)
    patterns = np.random.default_rng(0).normal(size=(30, 3))
    patterns -= patterns.mean(axis=0)
    matrix = grid.x.matrix(False)
    expected = patterns.T @ naive_remainders(at_each_scale(matrix, grid.x.bins)) @ patterns
    found = Decomposition.of(grid.x_sums, False).remainder_in(patterns, matrix)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_effects_that_stand_in_give_the_linear_part_its_variance(monkeypatch):
    monkeypatch.setattr(subsample, "PATTERNS", 8)
    grid = on_grid(200)
    found = subsample.SubsampleDraws(grid, 50).x.effects.reshape(50, KINDS, -1)
    whole = Decomposition.of(grid.x_sums, False).effects
    for kind in (SYMMETRIC, SKEW):
        expected = (whole[:, kind] ** 2).sum(axis=0) / np.sqrt(199)
        np.testing.assert_allclose((found[:, kind] ** 2).sum(axis=0) / 7, expected, rtol=1e-3)


def test_the_diagonal_effects_take_off_each_samples_product_with_itself():
    draws = subsample.SubsampleDraws(on_grid(200), 50)
    diagonals = []
    for side in (draws.x, draws.y):
        patterns = side.patterns.part[:, : subsample.DEGENERATE_PATTERNS]
        diagonal = np.einsum("ia,kab,ib->ik", patterns, side.remainder / 2, patterns)  # √(m / n)
        diagonals.append(diagonal - diagonal.mean(axis=0))
    x, y = (side.own_effects.reshape(50, KINDS, -1)[:, DIAGONAL] for side in (draws.x, draws.y))
    np.testing.assert_allclose(x.T @ y, -diagonals[0].T @ diagonals[1], rtol=1e-9)


@pytest.mark.parametrize("size", [100, 400])
def test_drawn_maps_have_the_mean_and_spread_of_permuted_ones(size, monkeypatch):
    grid = on_grid(400)
    g = np.random.default_rng(0)
    part, whole = (np.argsort(g.random((1000, n))).astype("i4") for n in (size, 400))
    smoothed_maxima = subsample.smoothed_maxima
    expected = smoothed_maxima(grid._histograms(whole), grid.smoothing, True).maps
    drawn = []

    def keeping_maps(histograms, smoothing, _):
        drawn.append(smoothed_maxima(histograms, smoothing, True))
        return drawn[0]

    monkeypatch.setattr(subsample, "smoothed_maxima", keeping_maps)
    subsample.SubsampleDraws(grid, size).permuted(np.hstack([part, whole + size]))
    spread = expected.std(axis=0)
    np.testing.assert_allclose(drawn[0].maps.std(axis=0), spread, rtol=0.15)
    assert np.all(np.abs(drawn[0].maps.mean(axis=0) - expected.mean(axis=0)) <= 0.2 * spread)

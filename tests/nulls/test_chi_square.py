import numpy as np
import pytest
from scipy import integrate, stats

from gpudep.nulls.chi_square import chi_square_bound, matched_chi_square
from gpudep.nulls.mixture import Mixture

LEVELS = [0.9, 0.5, 0.2, 0.05, 1e-3, 1e-5, 1e-12]


@pytest.mark.parametrize("scaled", [-3, -1, -0.5, 0, 2.84, 40])
def test_the_bound_is_a_chi_square_tail(scaled):
    assert chi_square_bound(scaled).pvalue == pytest.approx(stats.chi2(1).sf(scaled + 1), rel=1e-12)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 3), (5, 7), (100, 40)])
def test_equal_eigenvalues_give_a_plain_chi_square(sizes):
    spectra, degrees = [-np.ones(size) / np.sqrt(size) for size in sizes], np.prod(sizes)
    for level in LEVELS:
        scaled = (stats.chi2(degrees).isf(level) - degrees) / np.sqrt(degrees)
        assert matched_chi_square(scaled, spectra).pvalue == pytest.approx(level, rel=0.01)


@pytest.mark.parametrize("scaled", [-1, 0, 2, 8, 13.4])
def test_one_dominant_eigenvalue_keeps_its_heavy_tail(scaled):
    """Half the variance in one term and half in many: three moments are 40 times too light."""
    spectrum = np.sqrt([0.5, *[0.5 / 400] * 400])

    def given(z):
        rest = (scaled - spectrum[0] * (z * z - 1)) / spectrum[1] + 400
        return 2 * stats.norm.pdf(z) * stats.chi2(400).sf(rest)

    exact = integrate.quad(given, 0, 10, epsabs=0)[0]
    assert matched_chi_square(scaled, [spectrum]).pvalue == pytest.approx(exact, rel=0.1)


def test_the_tail_falls_from_one_to_zero():
    law = Mixture(np.array([0.8, 0.3, 0.1]), np.array([1, 1, 27]))
    values = [-1e6, -9, -1, -2e-3, -1e-9, 0, 1e-9, 2e-3, 1, 50, 1e6]
    tails = law.tails(np.array(values))
    assert (tails[0], tails[-1]) == (1, 0)
    assert np.all(np.diff(tails) <= 0)


@pytest.mark.parametrize(("scaled", "pvalue"), [(-1.5, 1), (-1e6, 1), (1e7, 0)])
def test_values_outside_the_support_give_proper_p_values(scaled, pvalue):
    found = matched_chi_square(scaled, [np.ones(1), np.ones(1)]).pvalue
    assert 0 < found == pytest.approx(pvalue)


@pytest.mark.parametrize(
    "spectrum", [[0.8, -0.6], [0.3, *[-0.3] * 10], [0.6, *[0.04, -0.04] * 200]]
)
def test_negative_eigenvalues_leave_the_tail_near_its_level_or_safe(spectrum):
    spectrum = np.array(spectrum) / np.linalg.norm(spectrum)
    draws = (np.random.default_rng(0).normal(size=(10_000, len(spectrum))) ** 2 - 1) @ spectrum
    for level in (0.05, 0.01):
        pvalue = matched_chi_square(np.quantile(draws, 1 - level), [spectrum]).pvalue
        assert 0.8 * level < pvalue < 5 * level

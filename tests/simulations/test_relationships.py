import numpy as np
import pytest
from numpy import cos, pi, sin

import gpudep
from gpudep.simulations.relationships import RELATIONSHIPS

W = np.array([[1], [1 / 2], [1 / 3]])
# Each noiseless relationship in three dimensions, and the standard deviation of its noise.
CURVES = {
    "linear": (lambda x: x @ W, 1),
    "exponential": (lambda x: np.exp(x @ W), 10),
    "cubic": (lambda x: np.polyval([128, 48, -12, 0], x @ W - 1 / 3), 80),
    "step": (lambda x: x @ W > 0, 1),
    "quadratic": (lambda x: (x @ W) ** 2, 0.5),
    "w_shaped": (lambda x: 4 * ((x @ W) ** 2 - 0.5) ** 2, 0.5),
    "logarithmic": (lambda x: np.log2(x**2), 3),
    "fourth_root": (lambda x: abs(x @ W) ** 0.25, 0.25),
    "sin_four_pi": (lambda x: sin(4 * pi * x), 1),
    "sin_sixteen_pi": (lambda x: sin(16 * pi * x), 0.5),
}


def sample(name, **options):
    return gpudep.simulate(name, 20_000, rng=0, **options)


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_follows_its_formula_with_the_stated_noise(name):
    formula, size = CURVES[name]
    x, y = sample(name, dim=3, noise=0)
    np.testing.assert_allclose(y, formula(x), atol=0.015 if name == "w_shaped" else 1e-9)
    x, y = sample(name, dim=3)
    assert np.std(y - formula(x)) == pytest.approx(size, rel=0.02)


def test_the_shapes_lie_where_their_formulas_say():
    x, y = sample("spiral", noise=0)
    radius = np.hypot(x, y)
    np.testing.assert_allclose(x, radius * cos(pi * radius), atol=1e-9)
    assert radius.max() == pytest.approx(5, abs=0.01)
    for name, width in (("circle", 1), ("ellipse", 5)):
        x, y = sample(name, dim=3, noise=0)
        np.testing.assert_allclose(np.sum((x / width) ** 2, axis=1) + y[:, 0] ** 2, 1)
    for name, angle in (("square", pi / 8), ("diamond", pi / 4)):
        x, y = sample(name, noise=0)
        for side in (x * cos(angle) + y * sin(angle), y * cos(angle) - x * sin(angle)):
            assert (side.min(), side.max()) == pytest.approx((-1, 1), abs=0.002)


@pytest.mark.parametrize(
    ("name", "size"),
    [("two_parabolas", lambda s: s**2 / 2), ("uncorrelated_bernoulli", lambda s: s)],
)
def test_two_branches_mirror_each_other(name, size):
    x, y = sample(name, dim=3, noise=0)
    np.testing.assert_allclose(abs(y), size(x @ W), atol=1e-12)
    assert abs(y.mean()) < 0.02


def test_the_mixtures_have_their_stated_moments():
    covariance = np.cov(np.hstack(sample("joint_normal", dim=3)).T)
    cross = np.full((3, 3), 1 / 6)
    expected = np.block([[np.eye(3), cross], [cross, 1.5 * np.eye(3)]])
    np.testing.assert_allclose(covariance, expected, atol=0.04)
    x, y = sample("multiplicative_noise")
    assert np.std(y / x) == pytest.approx(1, rel=0.02)
    for values in sample("multimodal_independence"):
        assert np.var(values) == pytest.approx(1 + 1 / 9, rel=0.02)


@pytest.mark.parametrize("name", RELATIONSHIPS)
def test_only_the_last_of_the_twenty_is_independent(name):
    x, y = gpudep.simulate(name, 500, noise=0, rng=0)
    np.testing.assert_array_equal(y, gpudep.simulate(name, 500, noise=0, rng=0)[1])
    found = gpudep.mgc(x, y, n_resamples=19, rng=0).pvalue <= 0.05
    assert found == (name != "multimodal_independence") and len(RELATIONSHIPS) == 20


@pytest.mark.parametrize("bad", [{"name": "line"}, {"n": 0}, {"dim": 1.5}, {"noise": -1}])
def test_bad_arguments_are_refused_by_name(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must be"):
        gpudep.simulate(**{"name": "linear", "n": 10} | bad)

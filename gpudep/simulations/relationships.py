"""The twenty relationships of Vogelstein et al. (2019), eLife 8:e41690."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TypeAlias

import numpy as np
from numpy import pi
from numpy.typing import NDArray

from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.resampling import RandomSource, draw_seed

Matrix: TypeAlias = NDArray[np.float64]
XY: TypeAlias = tuple[Matrix, Matrix]


@dataclass(frozen=True)
class Draws:
    """Random columns of n samples, for a relationship in p dimensions."""

    generator: np.random.Generator
    n: int
    p: int
    noise_level: float

    def uniform(self, columns: int, low: float = -1, high: float = 1) -> Matrix:
        return self.generator.uniform(low, high, (self.n, columns))

    def normal(self, columns: int) -> Matrix:
        return self.generator.standard_normal((self.n, columns))

    def coin(self, columns: int) -> Matrix:
        return self.generator.integers(2, size=(self.n, columns)).astype(np.float64)

    def noise(self, size: float, columns: int = 1) -> Matrix:
        return size * self.noise_level * self.normal(columns)


def _signal(x: Matrix) -> Matrix:
    """wᵀx with w = (1, 1/2, ..., 1/p), so that each further dimension matters less."""
    return np.asarray(np.sum(x / np.arange(1, x.shape[1] + 1), axis=1, keepdims=True))


def _curve(
    shape: Callable[[Matrix], Matrix], noise: float, span: tuple[float, float] = (-1, 1)
) -> Callable[[Draws], XY]:
    def relationship(draw: Draws) -> XY:
        x = draw.uniform(draw.p, *span)
        return x, shape(_signal(x)) + draw.noise(noise)

    return relationship


def _cubic(s: Matrix) -> Matrix:
    s = s - 1 / 3
    return 128 * s**3 + 48 * s**2 - 12 * s


def _joint_normal(draw: Draws) -> XY:
    """Every x has covariance 1 / 2p with every y. Within x, and within y, there is none."""
    x = draw.normal(draw.p)
    z = draw.normal(draw.p)
    variance = 1 + 0.5 * draw.noise_level
    common = z.mean(axis=1, keepdims=True)
    rest = math.sqrt(variance) * (z - common) + math.sqrt(variance - 0.25) * common
    return x, x.mean(axis=1, keepdims=True) / 2 + rest


def _w_shaped(draw: Draws) -> XY:
    x = draw.uniform(draw.p)
    u = draw.uniform(draw.p)
    return x, 4 * ((_signal(x) ** 2 - 0.5) ** 2 + _signal(u) / 500) + draw.noise(0.5)


def _spiral(draw: Draws) -> XY:
    u = draw.uniform(1, 0, 5)
    x = u * np.cos(pi * u) ** np.arange(1, draw.p + 1)
    x[:, :-1] *= np.sin(pi * u)
    return x, u * np.sin(pi * u) + draw.noise(0.4 * draw.p)


def _uncorrelated_bernoulli(draw: Draws) -> XY:
    x = draw.coin(draw.p) + draw.noise(0.5, draw.p)
    return x, (2 * draw.coin(1) - 1) * _signal(x) + draw.noise(0.5)


def _logarithmic(draw: Draws) -> XY:
    x = draw.normal(draw.p)
    return x, 2 * np.log2(np.abs(x)) + draw.noise(3, draw.p)


def _sine(frequency: float, noise: float, draw: Draws) -> XY:
    x = draw.uniform(1) + 0.02 * draw.p * draw.normal(draw.p)
    return x, np.sin(frequency * x) + draw.noise(noise, draw.p)


def _turned_square(angle: float, draw: Draws) -> XY:
    u = draw.uniform(1)
    v = draw.uniform(1)
    x = u * math.cos(angle) + v * math.sin(angle) + draw.noise(0.05 * draw.p, draw.p)
    return x, np.repeat(v * math.cos(angle) - u * math.sin(angle), draw.p, axis=1)


def _two_parabolas(draw: Draws) -> XY:
    x = draw.uniform(draw.p)
    height = _signal(x) ** 2 + 2 * draw.noise_level * draw.uniform(1, 0)
    return x, height * (draw.coin(1) - 0.5)


def _ellipse(radius: float, draw: Draws) -> XY:
    angles = pi * draw.uniform(draw.p)
    x = np.cumprod(np.cos(angles), axis=1)
    x[:, :-1] *= np.sin(angles[:, 1:])
    return radius * (x + draw.noise(0.4, draw.p)), np.sin(angles[:, :1])


def _multiplicative_noise(draw: Draws) -> XY:
    x = draw.normal(draw.p)
    return x, x * draw.normal(draw.p)


def _multimodal_independence(draw: Draws) -> XY:
    x, y = (draw.normal(draw.p) / 3 + 2 * draw.coin(draw.p) - 1 for _ in "xy")
    return x, y


RELATIONSHIPS: dict[str, Callable[[Draws], XY]] = {
    "linear": _curve(lambda s: s, 1),
    "exponential": _curve(np.exp, 10, (0, 3)),
    "cubic": _curve(_cubic, 80),
    "joint_normal": _joint_normal,
    "step": _curve(lambda s: np.heaviside(s, 0), 1),
    "quadratic": _curve(np.square, 0.5),
    "w_shaped": _w_shaped,
    "spiral": _spiral,
    "uncorrelated_bernoulli": _uncorrelated_bernoulli,
    "logarithmic": _logarithmic,
    "fourth_root": _curve(lambda s: np.abs(s) ** 0.25, 0.25),
    "sin_four_pi": partial(_sine, 4 * pi, 1),
    "sin_sixteen_pi": partial(_sine, 16 * pi, 0.5),
    "square": partial(_turned_square, -pi / 8),
    "two_parabolas": _two_parabolas,
    "circle": partial(_ellipse, 1),
    "ellipse": partial(_ellipse, 5),
    "diamond": partial(_turned_square, -pi / 4),
    "multiplicative_noise": _multiplicative_noise,
    "multimodal_independence": _multimodal_independence,
}


def simulate(
    name: str, n: int, *, dim: int = 1, noise: float = 1.0, rng: RandomSource = None
) -> XY:
    """Draw x and y from one of the twenty standard relationships of the MGC literature.

    Parameters
    ----------
    name : str
        "linear", "exponential", "cubic", "joint_normal", "step", "quadratic", "w_shaped",
        "spiral", "uncorrelated_bernoulli", "logarithmic", "fourth_root", "sin_four_pi",
        "sin_sixteen_pi", "square", "two_parabolas", "circle", "ellipse", "diamond",
        "multiplicative_noise" or "multimodal_independence", the only one without dependence.
    n : int
        The number of samples.
    dim : int
        The number of columns of x. y has as many, or one, depending on the relationship.
    noise : float
        Multiplies the relationship's noise terms: 1 is the standard level, and 0 removes them.
    rng : int or numpy.random.Generator, optional
        The seed.

    Returns
    -------
    x, y : ndarray
        With samples in rows.

    References
    ----------
    Vogelstein et al. (2019), "Discovering and deciphering relationships across disparate data
    modalities", eLife 8:e41690.

    Examples
    --------
    >>> import gpudep
    >>> x, y = gpudep.simulate("spiral", 100, dim=3, rng=0)
    >>> x.shape, y.shape
    ((100, 3), (100, 1))
    """
    check_choice("name", name, RELATIONSHIPS)
    level: object = noise
    if not (isinstance(level, Real) and 0 <= float(level) < math.inf):
        raise ValueError(f"noise must be a number of at least 0, not {noise!r}")
    generator = np.random.default_rng(draw_seed(rng))
    draws = Draws(generator, check_count("n", n), check_count("dim", dim), float(noise))
    return RELATIONSHIPS[name](draws)

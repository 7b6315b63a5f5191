"""How often a test rejects on a simulated relationship."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudep.inference.registry import named_test
from gpudep.inputs.options import check_count, check_flag, check_share
from gpudep.nulls.resampling import RandomSource, draw_seed
from gpudep.runtime import threads
from gpudep.runtime.devices import Execution
from gpudep.simulations.relationships import simulate

# Larger replicates run one at a time, each on every core, so that memory holds only one.
SIDE_BY_SIDE_UP_TO = 1000


@dataclass(frozen=True, repr=False, eq=False)
class PowerResult:
    """The outcome of `power`. `float()` of it is the power.

    Attributes
    ----------
    power, standard_error : float
        The share of replicates whose p-value is at most `alpha`, and its Monte Carlo error.
    alpha : float
        The level.
    pvalues : ndarray
        One per replicate, from which the power at any other level follows.
    """

    alpha: float
    pvalues: NDArray[np.float64]

    @property
    def power(self) -> float:
        return float(np.mean(self.pvalues <= self.alpha))

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.power * (1 - self.power) / len(self.pvalues))

    def __float__(self) -> float:
        return self.power

    def __repr__(self) -> str:
        return (
            f"Power {self.power:.3f} ± {self.standard_error:.3f} at level {self.alpha:g}, "
            f"from {len(self.pvalues):,} replicates"
        )


def power(
    name: str,
    n: int,
    *,
    test: str = "dcor",
    dim: int = 1,
    noise: float = 1.0,
    independent: bool = False,
    alpha: float = 0.05,
    n_replicates: int = 1000,
    n_resamples: int = 999,
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> PowerResult:
    """Estimate a test's power on a simulated relationship, or its size without one.

    Parameters
    ----------
    name, n, dim, noise
        As in `simulate`.
    test : {"dcor", "hsic", "mgc"}
        The test.
    independent : bool
        Take x and y from separate draws, which keeps their marginals and measures the size.
    alpha : float
        The level.
    n_replicates : int
        The number of samples to draw and test.
    rng : int or numpy.random.Generator, optional
        One seed gives every test the same samples, so their powers can be compared in pairs.
    n_resamples, device, workers, progress, **options
        As in the test, such as `kernel="gaussian"` or `null="chi2"`.

    Returns
    -------
    PowerResult
        With `power`, `standard_error` and `pvalues`.

    Examples
    --------
    >>> import gpudep
    >>> gpudep.power("spiral", 100, test="mgc", noise=0, n_replicates=20, rng=0)
    Power 1.000 ± 0.000 at level 0.05, from 20 replicates
    """
    run = named_test(test).run
    n = check_count("n", n)
    n_replicates = check_count("n_replicates", n_replicates)
    n_resamples = check_count("n_resamples", n_resamples)
    independent = check_flag("independent", independent)
    alpha = check_share("alpha", alpha)
    if options.get("null", "auto") is None:
        raise ValueError("null=None gives no p-value, so there is no power to estimate")
    if options.get("null") != "chi2" and alpha < 1 / (n_resamples + 1):
        raise ValueError(
            f"with n_resamples={n_resamples} no p-value can reach alpha={alpha:g}: "
            f"use at least {math.ceil(1 / alpha) - 1}"
        )
    seed = draw_seed(rng)
    options |= {"n_resamples": n_resamples, "device": device, "progress": False}

    def replicate(number: int) -> float:
        generator = np.random.default_rng([*seed, number])
        x, y = simulate(name, n, dim=dim, noise=noise, rng=generator)
        if independent:
            y = simulate(name, n, dim=dim, noise=noise, rng=generator)[1]
        return float(run(x, y, rng=generator, workers=each, **options).pvalue)

    with Execution(device, workers, progress).running((), 1e-9 * n * n * n_resamples):
        each = 1 if n <= SIDE_BY_SIDE_UP_TO else threads.workers.get()
        threads.workers.set(threads.workers.get() // each)
        pvalues = threads.spread(replicate, range(n_replicates), "replicates")
    return PowerResult(alpha, np.array(pvalues))

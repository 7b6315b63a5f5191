"""The public partial distance correlation."""

from typing import Any, Literal

from gpudep.geometry.measure import Bandwidth, Kernel, Metric, measures
from gpudep.inference.dcor_run import facts_of
from gpudep.inference.pairing import Design, Pair, paired
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.orbits import Orbits, orbit_null
from gpudep.nulls.permutation import NO_NULL, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.planning.dcor import PARTIAL_NULLS
from gpudep.planning.rules import ALWAYS_EXACT, Plan, choose
from gpudep.runtime.devices import Execution
from gpudep.statistics.dcor.partial import PartialCorrelation
from gpudep.statistics.dcor.variable import Variable


def partial_dcor(
    x: Any,
    y: Any,
    z: Any,
    *,
    metric: Metric = "euclidean",
    kernel: Kernel = None,
    bandwidth: Bandwidth = None,
    null: Literal["auto", "permutation"] | None = None,
    n_resamples: int = 999,
    strata: Any = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Result:
    """The partial distance correlation of x and y, with z removed, as in R's `energy::pdcor`.

    With R the unbiased distance correlation, it is

        (R(x, y) - R(x, z) R(y, z)) / sqrt((1 - R(x, z)²) (1 - R(y, z)²)),

    and 0 if z explains all of x or of y. It is **not** a test of conditional independence: it can
    be far from 0 when x and y are independent given z. For batches or sites, pass `strata` to
    `dcor`, `hsic` or `mgc`. For donors with many samples each, pass `units`.

    Parameters
    ----------
    x, y, z : array-like, (n,) or (n, p)
        Samples in rows, at least 4.
    metric, kernel, bandwidth
        As in `dcor` and `hsic`: one value for all, or three.
    null : {None, "auto", "permutation"}
        "permutation" shuffles what is left of y after z's removal, as `energy::pdcor.test` does.
        "auto" does so within orbits where that is far faster, as `dcor` does.
    n_resamples, strata, nan_policy, rng, device, workers, progress
        As in `dcor`.

    Returns
    -------
    Result
        With `statistic`. Its `pvalue` is NaN unless a null was asked for.

    References
    ----------
    Székely and Rizzo (2014), "Partial distance correlation with methods for dissimilarities",
    Annals of Statistics 42:2382.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> z, u, v = np.random.default_rng(0).normal(size=(3, 200))
    >>> round(gpudep.dcor(z + u, z + v, null=None).statistic, 2)
    0.23
    >>> round(gpudep.partial_dcor(z + u, z + v, z).statistic, 2)
    0.06
    """
    check_choice("null", null, ("auto", "permutation", None))
    resamples = check_count("n_resamples", n_resamples) if null else 0
    if z is None:
        raise TypeError("z must be an array of samples, not None")
    with paired(
        x,
        y,
        measures(metric, kernel, bandwidth, count=3),
        Design(strata, None, nan_policy, rng),
        Execution(device, workers, progress),
        fewest=4,
        cpu_seconds=lambda n: (20 + resamples) * 1e-9 * n * n,
        z=z,
    ) as pair:
        return _test(pair, null, resamples)


def _test(pair: Pair, asked: str | None, resamples: int) -> Result:
    assert pair.z is not None
    x, y, z = (Variable.of(d, bias=False) for d in (pair.x, pair.y, pair.z))
    terms = [facts_of(first, second, pair.strata) for first in (x, z) for second in (y, z)]
    dearest = max(terms, key=lambda facts: facts.permutation_steps)
    null = choose(PARTIAL_NULLS, dearest, asked)

    drawn = NO_NULL
    permutations = resamples if null.name == "permutation" else 0
    statistic = PartialCorrelation(x, y, z, pair.strata, permutations if null.name else None)
    if null.name == "permutation":
        drawn = permutation_null(statistic, pair.shuffles, resamples)
    elif null.name == "orbit-permutation":
        orbits = Orbits.of(pair.n, pair.strata)
        changes = [orbits.changes(term, pair.shuffles.seed, resamples) for term in statistic.terms]
        drawn = orbit_null(statistic.observed, statistic.combined(changes))
    return Result(
        test="Partial Dcor",
        statistic=statistic.observed,
        n=pair.n,
        method="exact",
        _plan=Plan(ALWAYS_EXACT, null),
        **null_fields(drawn, pair.home),
    )

"""The public partial distance correlation."""

from dataclasses import replace
from typing import Any, Literal

from gpudep.geometry.measure import Bandwidth, Kernel, Metric, measures
from gpudep.inference.correlation_rule import Work
from gpudep.inference.pairing import Design, Pair, paired
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.orbits import orbit_null
from gpudep.nulls.permutation import NO_NULL, Null, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution
from gpudep.statistics.partial_correlation import PartialCorrelation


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
        observed, drawn = _test(pair, null, resamples)
        return Result(
            test="Partial Dcor",
            statistic=observed,
            n=pair.n,
            method="exact",
            **null_fields(drawn, pair.home),
        )


def _test(pair: Pair, null: str | None, resamples: int) -> tuple[float, Null]:
    assert pair.z is not None
    orbits = None
    if null == "auto":
        terms = (replace(pair, x=a, y=b) for a in (pair.x, pair.z) for b in (pair.y, pair.z))
        dearest = max((Work(term, False) for term in terms), key=lambda work: work.each)
        orbits = dearest.orbits if dearest.orbits_pay and dearest.orbits_keep_power else None
    statistic = PartialCorrelation(pair.x, pair.y, pair.z, pair.strata, 1 if orbits else resamples)
    if orbits:
        parts = [orbits.changes(part, pair.shuffles.seed, resamples) for part in statistic.parts]
        return statistic.observed, orbit_null(statistic.observed, statistic.combined(parts))
    drawn = permutation_null(statistic, pair.shuffles, resamples) if null else NO_NULL
    return statistic.observed, drawn

"""The public MGC test."""

from typing import Any, Literal

from gpudep.geometry.measure import Bandwidth, Kernel, Metric, measures
from gpudep.inference.pairing import Design, paired
from gpudep.inference.results import MGCResult, null_fields
from gpudep.inputs.options import check_choice, check_count
from gpudep.nulls.permutation import NO_NULL, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution
from gpudep.statistics.graph_correlation import SECONDS_PER_PAIR, graph_correlation

FEWEST_SAMPLES = 5


def mgc(
    x: Any,
    y: Any,
    *,
    metric: Metric = "euclidean",
    kernel: Kernel = None,
    bandwidth: Bandwidth = None,
    null: Literal["auto", "permutation"] | None = "auto",
    method: Literal["auto", "exact"] = "auto",
    n_resamples: int = 999,
    strata: Any = None,
    units: Any = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> MGCResult:
    """Test whether x and y are independent, by multiscale graph correlation.

    The local correlation at scale (k, l) is a distance correlation that keeps only each sample's
    k nearest neighbours in x and l nearest in y. MGC is the maximum over the largest region of
    scales where that correlation stands out, or the global correlation if there is none. A small
    optimal scale points to a nonlinear relationship, and the largest to a monotone one.

    Parameters
    ----------
    x, y : array-like, (n,) or (n, p)
        Samples in rows, at least 5. One column of strings, booleans or categoricals is a label.
    metric : str, callable, or a pair of them for x and y
        A SciPy metric name, "discrete" for labels, or "precomputed" for an (n, n) matrix. A
        callable maps a sample to its matrix, or two rows to their distance.
    kernel : str, callable, or a pair of them, optional
        "gaussian", "laplacian", "precomputed" or a callable: MGC on the kernel's induced metric.
    bandwidth : float or a pair, optional
        The kernel's σ. The default is each variable's median distance.
    null : {"auto", "permutation", None}
        None computes the statistic alone.
    method : {"auto", "exact"}
        How the statistic is computed.
    n_resamples : int
        The smallest p-value is `1 / (n_resamples + 1)`.
    strata : array-like, (n,), optional
        Permute only within these groups, such as batches.
    units : array-like, (n,), optional
        Permute y between these groups, such as donors, when it belongs to the group.
    nan_policy : {"raise", "omit"}
        What to do with samples that have a missing or infinite value.
    rng : int or numpy.random.Generator, optional
        One seed gives one p-value on any device and with any number of workers.
    device : {None, "cpu", "cuda", "cuda:N", "auto"}
        None runs where the input lives. "cuda" never falls back to the CPU.
    workers : int, optional
        Threads on the CPU. The default is every usable core.
    progress : bool, optional
        The default shows a bar for long work in a terminal or notebook.

    Returns
    -------
    MGCResult
        With `statistic`, `pvalue`, `optimal_scale`, `mgc_map` and `plot()`.

    References
    ----------
    Vogelstein et al. (2019), "Discovering and deciphering relationships across disparate data
    modalities", eLife 8:e41690.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> angle = np.linspace(0, 6, 100)
    >>> gpudep.mgc(np.cos(angle), np.sin(angle), rng=0).pvalue
    0.001
    """
    if null == "chi2":  # type: ignore[comparison-overlap]
        raise ValueError(
            'null="chi2" does not hold for MGC, whose local covariances vary at the rate 1/√n: '
            'it rejects about ten times too often on skewed data. Use null="subsample"'
        )
    check_choice("null", null, ("auto", "permutation", None))
    check_choice("method", method, ("auto", "exact"))
    n_resamples = check_count("n_resamples", n_resamples)
    passes = 20 + (n_resamples if null else 0)
    with paired(
        x,
        y,
        measures(metric, kernel, bandwidth, for_ranks=True),
        Design(strata, units, nan_policy, rng),
        Execution(device, workers, progress),
        fewest=FEWEST_SAMPLES,
        cpu_seconds=lambda n: passes * SECONDS_PER_PAIR * n * n,
    ) as pair:
        statistic = graph_correlation(pair.x, pair.y, pair.units)
        found = statistic.local_map
        drawn = permutation_null(statistic, pair.shuffles, n_resamples) if null else NO_NULL
        del statistic
        return MGCResult(
            test="MGC" if kernel is None else "Kernel MGC",
            statistic=found.statistic,
            n=pair.n,
            method="exact",
            optimal_scale=found.optimal_scale,
            mgc_map=pair.home.put(found.correlations),
            scales=(pair.home.put(found.scales[0]), pair.home.put(found.scales[1])),
            **null_fields(drawn, pair.home),
        )

"""The public MGC test."""

from collections.abc import Sequence
from typing import Any, Literal

from gpudep.geometry.measure import Bandwidth, Kernel, Metric, measures
from gpudep.inference.graph_methods import MgcOptions, graph_test
from gpudep.inference.pairing import Design, paired
from gpudep.inference.results import MGCResult
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution

FEWEST_SAMPLES = 5


def mgc(
    x: Any,
    y: Any,
    *,
    metric: Metric = "euclidean",
    kernel: Kernel = None,
    bandwidth: Bandwidth = None,
    null: Literal["auto", "permutation", "subsample"] | None = "auto",
    method: Literal["auto", "exact", "grid", "blocks"] = "auto",
    scales: int | Sequence[int] | None = None,
    n_resamples: int = 999,
    subsample_size: int | None = None,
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
    null : {"auto", "permutation", "subsample", None}
        "auto" permutes while that is cheap. Beyond, it permutes a subsample if a check of the
        data allows, and otherwise keeps an exact null and stops once the outcome is plain. None
        computes the statistic alone.
    method : {"auto", "exact", "grid", "blocks"}
        Every scale; a grid of scales, in memory linear in n; or an estimate from disjoint blocks,
        in time linear in n. "auto" is exact up to 4,000 samples, and a grid above.
    scales : int or sequence of int, optional
        How many scales the grid has on each axis (64), or their neighbour ranks.
    n_resamples : int
        The smallest p-value is `1 / (n_resamples + 1)`.
    subsample_size : int, optional
        For `null="subsample"`. The default is 1,024, or 2,048 if the data need it.
    strata : array-like, (n,), optional
        Compare and permute samples only within these groups, such as batches.
    units : array-like, (n,), optional
        Test whole groups, such as donors, when y belongs to the group, as in `dcor`.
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
    grouped = strata is not None or units is not None
    options = MgcOptions.checked(null, method, n_resamples, scales, subsample_size, grouped=grouped)
    with paired(
        x,
        y,
        measures(metric, kernel, bandwidth, for_ranks=True),
        Design(strata, units, nan_policy, rng),
        Execution(device, workers, progress),
        fewest=FEWEST_SAMPLES,
        cpu_seconds=options.cpu_seconds,
    ) as pair:
        return graph_test(pair, options, kernel)

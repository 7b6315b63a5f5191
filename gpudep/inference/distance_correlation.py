"""Distance correlation and HSIC: one test, on a metric or on a kernel's induced metric."""

from typing import Any

from gpudep.geometry.measure import Bandwidth, Kernel, Measure, Metric, measures
from gpudep.inference.conditional import conditional_test
from gpudep.inference.dcor_run import DcorOptions, correlation_test
from gpudep.inference.pairing import Design, paired
from gpudep.inference.results import DcorResult, null_fields
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution
from gpudep.statistics.dcor.interval import Kept

SECONDS_PER_PAIR = 1.5e-10  # and resample, for device="auto"


def dcor(
    x: Any,
    y: Any,
    *,
    metric: Metric = "euclidean",
    bias: bool = False,
    null: str | None = "auto",
    method: str = "auto",
    n_resamples: int = 999,
    subsample_size: int | None = None,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    nan_policy: str = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> DcorResult:
    """Test whether x and y are independent, by their distance correlation.

    If x and y depend on each other, samples that are close in x tend to be close in y. Distance
    correlation measures that. Take the distances between all samples in x and in y, and centre
    both matrices, so that every row sums to 0. With A and B the centred matrices::

        Dcov = sum(A * B) / (n (n - 3))
        Dcor = sum(A * B) / sqrt(sum(A * A) * sum(B * B))

    With Euclidean distances its population value is 0 only under independence, whatever the shape
    of the relationship and the dimensions of x and y. The unbiased estimate can be slightly
    negative. Some packages call this scale "squared", and report its root.

    The algorithm follows from the data. One column takes O(n log n), labels and tied or sparse
    values cost what their distinct values cost, and large samples need memory linear in n.

    Parameters
    ----------
    x, y : (n,) or (n, p) array, list, pandas object or sparse matrix
        Samples in rows. One column of strings, booleans or categoricals holds labels, which are
        0 or 1 apart.
    metric : str, callable, or a pair of them for x and y
        A SciPy metric name, "discrete" to treat each distinct row as a label, "precomputed" for
        an (n, n) distance matrix, or a function of two rows or of the whole sample.
    bias : bool
        Double-centre the matrices and divide by n², as the original statistic does.
    null : {"auto", "permutation", "chi2", None}
        How the p-value is found. "auto" permutes while that is cheap. Beyond that it uses a
        moment-matched chi-square ("chi2-matched" in the result) if no few samples dominate, and
        otherwise an exact null: permutation within small groups of samples ("orbit-permutation"),
        or plain permutation until the outcome is clear. "chi2" is `chi2(1).sf(n * Dcor + 1)`, a
        bound for levels up to 0.05, and warns on data that it does not suit. None computes the
        statistic alone. MGC's "subsample" means "auto" here.
    method : {"auto", "exact", "embedding"}
        "embedding" estimates the statistic from up to 256 coordinates for each variable, in linear
        time and with nearly the same power. "auto" turns to it above about 180,000 samples in 10
        columns. The null plays no part in this choice. MGC's "blocks" means "embedding" here, or
        "exact" up to 8,192 samples.
    n_resamples : int
        The number of permutations. The smallest p-value they can give is 1 / (1 + n_resamples).
    subsample_size : int, optional
        As in `mgc`. It has no effect here.
    covariates : (n,) or (n, p) array, table or dict of columns, optional
        Numbers and labels. Test whether x and y are independent given these. The statistic is then
        that of what a regression leaves of x and y. The level is approximate, and assumes that the
        covariates act smoothly on x or on y. A warning says if a check finds otherwise.
    strata : (n,) labels or several such columns, optional
        Compare samples, and permute them, within these groups, such as batches or sites.
    units : (n,) labels, optional
        Test whole groups, when y belongs to the group, as a diagnosis does to a donor with many
        cells. The groups are thinned if their size goes with y.
    nan_policy : {"raise", "omit"}
        Whether a sample with a missing or infinite value is an error or is dropped.
    rng : int or numpy.random.Generator, optional
        One seed gives one p-value, on any device and with any number of workers.
    device : {None, "cpu", "cuda", "cuda:N", "auto"}
        Where to compute. None means where the input lives.
    workers : int, optional
        CPU threads. The default is every usable core.
    progress : bool, optional
        Show a progress bar. The default shows one for long work in a terminal or notebook.

    Returns
    -------
    DcorResult
        It unpacks as `statistic, pvalue`, and names the `null` and `method` that were used.
        `explain()` says why, and `confidence_interval()` gives an interval.
        If x or y has no distance variance, the statistic is 0 and the
        p-value 1.

    References
    ----------
    Székely, Rizzo and Bakirov (2007), "Measuring and testing dependence by correlation of
    distances". Székely and Rizzo (2014), "Partial distance correlation with methods for
    dissimilarities". Shen, Panda and Vogelstein (2022), "The chi-square test of distance
    correlation".

    Examples
    --------
    A parabola has no Pearson correlation:

    >>> import numpy as np, gpudep
    >>> x = np.linspace(-1, 1, 100)
    >>> statistic, pvalue = gpudep.dcor(x, x**2, rng=0)
    >>> round(statistic, 3), pvalue
    (0.219, 0.001)
    """
    return _test(
        "Dcor",
        (x, y),
        measures(metric),
        DcorOptions(null, n_resamples, method, bias, subsample_size),
        Design(strata, units, nan_policy, rng, covariates),
        Execution(device, workers, progress),
    )


def hsic(
    x: Any,
    y: Any,
    *,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = None,
    bias: bool = False,
    null: str | None = "auto",
    method: str = "auto",
    n_resamples: int = 999,
    subsample_size: int | None = None,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    nan_policy: str = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> DcorResult:
    """Test whether x and y are independent, by the Hilbert-Schmidt independence criterion.

    HSIC asks whether samples that are similar in x are similar in y, with a kernel k as the
    similarity. It equals the distance covariance of the induced metric `max(k) - k`, and is
    computed as that. The result's `statistic` is normalised like a correlation (HsiCor), and its
    `covariance` is HSIC itself.

    A bounded kernel limits what one sample can weigh, so HSIC suits heavy tails better than `dcor`
    does. A smaller bandwidth looks at finer structure.

    Parameters
    ----------
    x, y : (n,) or (n, p) array, list, pandas object or sparse matrix
        Samples in rows.
    kernel : str, callable, or a pair of them for x and y
        "gaussian" is `exp(-d² / (2σ²))` and "laplacian" is `exp(-d / σ)`, of the Euclidean distance
        d. "discrete" treats each distinct row as a label, "precomputed" takes an (n, n) kernel
        matrix, and a function takes two rows or the whole sample.
    bandwidth : float or a pair of them, optional
        σ. The default for each variable is its median distance or, if that is 0, the median of the
        distances that are not. Above 4,096 samples it comes from a fixed subset of the pairs.
    bias, null, method, n_resamples, subsample_size, covariates, strata, units, nan_policy, rng
        As in `dcor`.
    device, workers, progress
        As in `dcor`.

    Returns
    -------
    DcorResult
        It unpacks as `statistic, pvalue`, and names the `null` and `method` that were used.

    References
    ----------
    Gretton et al. (2005), "Measuring statistical dependence with Hilbert-Schmidt norms". Shen and
    Vogelstein (2021), "The exact equivalence of distance and kernel methods in hypothesis testing".

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> x = np.linspace(-1, 1, 100)
    >>> statistic, pvalue = gpudep.hsic(x, x**2, rng=0)
    >>> round(statistic, 3), pvalue
    (0.305, 0.001)
    """
    return _test(
        "HSIC",
        (x, y),
        measures(kernel=kernel, bandwidth=bandwidth),
        DcorOptions(null, n_resamples, method, bias, subsample_size),
        Design(strata, units, nan_policy, rng, covariates),
        Execution(device, workers, progress),
    )


def _test(
    name: str,
    data: tuple[Any, Any],
    both: tuple[Measure, ...],
    options: DcorOptions,
    design: Design,
    execution: Execution,
) -> DcorResult:
    options.check(design)
    passes = 20 + (options.n_resamples if options.null not in (None, "chi2") else 0)
    with paired(
        *data,
        both,
        design,
        execution,
        fewest=2 if options.bias else 4,
        cpu_seconds=lambda n: passes * SECONDS_PER_PAIR * n * n,
    ) as pair:
        if pair.covariates is not None:
            return conditional_test(name, pair, both, options)
        outcome = correlation_test(pair, options)
        has_interval = outcome.plan.method.name == "exact" and not options.bias
        result = DcorResult(
            test=name,
            statistic=outcome.statistic.observed,
            covariance=outcome.statistic.covariance,
            **pair.sizes,
            method=str(outcome.plan.method.name),
            _plan=outcome.plan,
            _kept=Kept.of(pair.x, pair.y, pair.strata) if has_interval else None,
            **null_fields(outcome.null, pair.home),
        )
        del outcome  # so that a GPU's memory is free when the block ends
        return result

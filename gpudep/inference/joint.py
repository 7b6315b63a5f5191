"""The public test that several variables are mutually independent."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from gpudep.geometry.bijection import symmetric
from gpudep.geometry.measure import Bandwidth, Kernel, Measure, measures
from gpudep.geometry.metrics import matrix_of
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.conversion import Sample
from gpudep.inputs.options import check_choice, check_count
from gpudep.inputs.samples import complete_samples
from gpudep.nulls.permutation import NO_NULL, permutation_null
from gpudep.nulls.resampling import RandomSource, Shuffles, draw_seed
from gpudep.planning.joint import NULLS
from gpudep.planning.rules import ALWAYS_EXACT, Plan, choose
from gpudep.primitives.tiles import stored
from gpudep.runtime.arrays import Array, device_of, namespace
from gpudep.runtime.devices import Execution, home
from gpudep.runtime.memory import reserve
from gpudep.statistics.joint import SECONDS_PER_ENTRY, JointStatistic


def joint(
    *variables: Any,
    kernel: Kernel = "gaussian",
    bandwidth: Bandwidth = None,
    null: Literal["auto", "permutation"] | None = "auto",
    n_resamples: int = 999,
    nan_policy: Literal["raise", "omit"] = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Test whether two or more variables are mutually independent, by dHSIC.

    Variables can be independent in pairs and still depend on each other as a whole. dHSIC is the
    squared distance, under the product of their kernels K, between their joint distribution and
    the product of their own. With products over the variables, and r the row means of K::

        dHSIC = mean(Π K) - 2 mean(Π r) + Π mean(K)

    For two variables it is the biased HSIC. It stores an (n, n) matrix for each variable.

    Parameters
    ----------
    *variables : (n,) or (n, p) arrays
        Numbers or labels, with samples in rows.
    kernel, bandwidth
        As in `hsic`: one value for all, or one for each.
    null : {"auto", "permutation", None}
        Each variable is permuted on its own. Above 500 samples, "auto" stops once the p-value is
        plainly large.
    n_resamples, nan_policy, rng, device, workers, progress
        As in `dcor`.

    Returns
    -------
    Result
        It unpacks as `statistic, pvalue`.

    References
    ----------
    Pfister, Bühlmann, Schölkopf and Peters (2018), "Kernel-based tests for joint independence".

    Examples
    --------
    Any two of these are independent:

    >>> import numpy as np, gpudep
    >>> a, b = np.random.default_rng(0).random((2, 100)) < 0.5
    >>> gpudep.joint(a, b, a ^ b, rng=0).pvalue
    0.001
    """
    d = len(variables)
    if d < 2 or any(variable is None for variable in variables):
        raise TypeError("joint needs two or more arrays. For the columns of one, pass *array.T")
    check_choice("null", null, ("auto", "permutation", None))
    check_count("n_resamples", n_resamples)
    names = [f"variables[{k}]" for k in range(d)]
    by_name = dict(zip(names, measures("euclidean", kernel, bandwidth, count=d), strict=True))
    if any(measure.kernel is None for measure in by_name.values()):
        raise ValueError("joint needs a kernel for each variable, not None")
    samples = complete_samples(
        dict(zip(names, variables, strict=True)),
        nan_policy=nan_policy,
        discrete=[name for name in names if by_name[name].discrete],
        square=[name for name in names if by_name[name].precomputed],
    )
    n = samples[names[0]].values.shape[0]
    if n < 2 * d:
        raise ValueError(f"{d} variables need at least {2 * d} complete samples, not {n}")
    seed = draw_seed(rng)
    chosen = choose(NULLS, n, null)
    passes = 20 + (n_resamples if null else 0)
    cpu_seconds = passes * SECONDS_PER_ENTRY * d * n * n

    with Execution(device, workers, progress).running(variables, cpu_seconds) as place:
        like = place.put(np.empty(0))
        needed = 8.0 * (d + 4) * n * n
        reserve(needed, like, f"{d} kernel matrices of {n:,} samples", "Use fewer samples.")
        kernels = namespace(like).empty((d, n, n), dtype=like.dtype, device=device_of(like))
        for k, name in enumerate(names):
            sample = replace(samples[name], values=place.put(samples[name].values))
            kernels[k, ...] = _kernel_matrix(sample, by_name[name])
        statistic = JointStatistic(kernels)
        drawn = NO_NULL
        if null:
            # End to end, the variables that move are strata of one long permutation.
            shuffles = Shuffles.of((d - 1) * n, seed, like, np.repeat(np.arange(d - 1), n))
            drawn = permutation_null(
                statistic, shuffles, n_resamples, stop_early=chosen.stops_early
            )
        return Result(
            test="dHSIC",
            statistic=statistic.observed * statistic.scale,
            n=n,
            method="exact",
            _plan=Plan(ALWAYS_EXACT, chosen, f"{n:,} samples of {d} variables"),
            **null_fields(drawn.times(statistic.scale), home(variables)),
        )


def _kernel_matrix(sample: Sample, measure: Measure) -> Array:
    """Unlike HSIC, dHSIC changes if a constant is added to a kernel, so no metric stands in."""
    if measure.precomputed and not sample.holds_distances:
        return symmetric(sample.values, sample.name)
    if callable(measure.kernel) and not sample.labels:
        return matrix_of(measure.kernel, sample, "kernel")
    induced = measure.of(sample)
    return 1 - stored(induced, sample.values)

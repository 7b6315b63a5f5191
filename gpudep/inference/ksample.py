"""The public test that several samples share one distribution."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from gpudep.geometry.measure import Choice, Measure
from gpudep.inference.conditional import conditional_test
from gpudep.inference.dcor_run import DcorOptions, correlation_test
from gpudep.inference.graph_correlation import FEWEST_SAMPLES
from gpudep.inference.graph_methods import MgcOptions, graph_test
from gpudep.inference.pairing import Design, Pair, paired
from gpudep.inference.results import Result, null_fields
from gpudep.inputs.containers import familiar, has_index
from gpudep.inputs.options import check_choice, check_count
from gpudep.inputs.pooling import pooled
from gpudep.inputs.samples import aligned, complete_samples
from gpudep.nulls.resampling import RandomSource
from gpudep.planning.dcor import ENERGY_NULLS
from gpudep.planning.rules import ALWAYS_EXACT
from gpudep.runtime.arrays import namespace
from gpudep.runtime.devices import Execution
from gpudep.statistics.dcor.energy import between_groups
from gpudep.statistics.dcor.statistic import DistanceCovariance

SECONDS_PER_PAIR = 2e-11  # and resample, for device="auto"


def ksample(
    *samples: Any,
    test: Literal["energy", "mmd", "mgc"] = "energy",
    groups: Any = None,
    metric: Choice = "euclidean",
    kernel: Choice | None = None,
    bandwidth: float | None = None,
    null: Any = "auto",
    method: Any = "auto",
    n_resamples: int = 999,
    covariates: Any = None,
    strata: Any = None,
    units: Any = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Test whether two or more samples come from one distribution.

    With m[g, h] the mean distance between samples g and h, the energy statistic is the sum over
    g < h of `n_g n_h / (n_g + n_h) * (2 m[g, h] - m[g, g] - m[h, h])`, as in R's `eqdist.e`.

    Parameters
    ----------
    *samples : array-like, (n_g,) or (n_g, p)
        Observations in rows. The columns of DataFrames are matched by name.
    test : {"energy", "mmd", "mgc"}
        "mmd" is energy on a kernel's induced metric: for two samples, `n_1 n_2 / n` times the
        biased squared maximum mean discrepancy. "mgc" is MGC against the group label.
    groups : array-like, (n,), optional
        Each row's group, when one array holds all the samples. A precomputed matrix needs this.
    metric, kernel, bandwidth
        As in `dcor` and `hsic`, one value each. "mmd" defaults to the Gaussian kernel, with the
        median distance in the pooled sample.
    null, method
        For "mgc", as in `mgc`. Energy is always exact, and its null is "auto" (as in `dcor`),
        "permutation", or None for the statistic alone.
    covariates : optional
        As in `dcor`, beside `groups`, and not for "mgc". The result is then that of `dcor` or
        `hsic` against the groups.
    strata, units : optional
        As in `dcor`: a sequence with one array per sample, or one array beside `groups`.
    n_resamples, nan_policy, rng, device, workers, progress
        As in `dcor`.

    Returns
    -------
    Result
        With `statistic`, `pvalue` and `plot()`. For "mgc" it is an `MGCResult`.

    References
    ----------
    Székely and Rizzo (2004), "Testing for equal distributions in high dimension", InterStat 5.

    Examples
    --------
    >>> import numpy as np, gpudep
    >>> narrow, wide = np.random.default_rng(0).normal(size=(2, 100, 3))
    >>> gpudep.ksample(narrow, 2 * wide, rng=0).pvalue
    0.001
    """
    check_choice("test", test, ("energy", "mmd", "mgc"))
    if test == "energy" and kernel is not None:
        raise ValueError('kernel applies to test="mmd" and test="mgc", not to test="energy"')
    if test == "mmd" and kernel is None:
        kernel = "gaussian"
    measure = Measure(metric, kernel, bandwidth, for_ranks=test == "mgc")
    design = Design(strata, units, nan_policy, rng, covariates)
    if covariates is not None and groups is None:
        raise TypeError("with covariates, pass one array of all the samples, and groups=")
    if covariates is not None and test == "mgc":
        raise ValueError('test="mgc" cannot allow for covariates. Use "energy" or "mmd", or strata')
    if groups is None:
        x, groups, design = _pool(samples, measure, design)
    elif len(samples) == 1:
        (x,) = samples
    else:
        raise TypeError(f"with groups, pass one array of all the samples, not {len(samples)}")
    both = (measure, Measure("discrete"))
    execution = Execution(device, workers, progress)
    pairing = partial(paired, x, groups, both, design, execution, names=("samples", "groups"))
    if test == "mgc":
        grouped = design.strata is not None or design.units is not None
        options = MgcOptions.checked(null, method, n_resamples, grouped=grouped)
        with pairing(fewest=FEWEST_SAMPLES, cpu_seconds=options.cpu_seconds) as pair:
            _check_groups(pair)
            result = graph_test(pair, options, kernel)
        return replace(result, test=f"k-sample {result.test}")

    check_choice("null", null, ("auto", "permutation", None))
    check_choice("method", method, ("auto", "exact"))
    passes = 100 + (check_count("n_resamples", n_resamples) if null else 0)
    with pairing(fewest=2, cpu_seconds=lambda n: passes * SECONDS_PER_PAIR * n * n) as pair:
        _check_groups(pair)
        if pair.covariates is not None:
            name = "k-sample Dcor" if test == "energy" else "k-sample HSIC"
            return conditional_test(name, pair, both, DcorOptions(null, n_resamples))
        name = "Energy" if test == "energy" else "MMD"
        return _energy(name, pair, DcorOptions(null, n_resamples, "exact", bias=True))


def _check_groups(pair: Pair) -> None:
    if not namespace(pair.y.points).any(pair.y.points > 0):
        raise ValueError("groups must have at least two different values among the complete rows")


def _energy(name: str, pair: Pair, options: DcorOptions) -> Result:
    """Energy is a multiple of the biased Dcor against the groups."""
    outcome = correlation_test(replace(pair, y=between_groups(pair.y)), options, ENERGY_NULLS)
    assert isinstance(outcome.statistic, DistanceCovariance)
    factor = outcome.statistic.on_users_scale(outcome.statistic.norm)
    return Result(
        test=name,
        statistic=outcome.statistic.observed * factor,
        **pair.sizes,
        method="exact",
        _plan=replace(outcome.plan, method=ALWAYS_EXACT),
        **null_fields(outcome.null.times(factor), pair.home),
    )


def _pool(samples: tuple[Any, ...], measure: Measure, design: Design) -> tuple[Any, Any, Design]:
    """Separate samples as one array, its rows' groups, and the design for those rows."""
    if len(samples) < 2:
        raise TypeError("ksample needs two or more samples, or one with groups=")
    if measure.precomputed:
        raise ValueError("a precomputed matrix covers all the samples: pass it alone, with groups=")
    grouping = {name: getattr(design, name) for name in ("strata", "units")}
    grouping = {name: given for name, given in grouping.items() if given is not None}
    for name, given in grouping.items():
        if not isinstance(given, tuple | list) or len(given) != len(samples):
            raise ValueError(f"{name} must be a list of {len(samples)} arrays, one for each sample")
    # For the samples, the strata and the units: each group's part, by the name that errors give it
    columns: dict[str, dict[str, Any]] = {name: {} for name in ("samples", *grouping)}
    sizes = []
    for g, sample in enumerate(samples):
        own = f"samples[{g}]"
        if sample is None:
            raise TypeError(f"{own} must be an array of observations, not None")
        labels = {f"{name}[{g}]": given[g] for name, given in grouping.items()}
        if has_index(sample):
            index = familiar(sample, own).index
            labels = {name: aligned(v, name, index, own) for name, v in labels.items()}
        parts = {own: sample, **labels}
        discrete = list(parts if measure.discrete else labels)
        complete = complete_samples(parts, nan_policy=design.nan_policy, discrete=discrete)[own]
        if complete.values.shape[0] == 0:
            raise ValueError(f"{own} has no complete observation")
        sizes.append(complete.values.shape[0] if complete.kept is None else len(complete.kept))
        for column, (name, part) in zip(columns.values(), parts.items(), strict=True):
            column[name] = part
    x = pooled(columns.pop("samples"), discrete=measure.discrete)
    stacked = {name: pooled(parts, discrete=True) for name, parts in columns.items()}
    return x, np.repeat(np.arange(len(samples)), sizes), replace(design, **stacked)

"""Distance correlation and HSIC: one test, on a metric or on a kernel's induced metric."""

from typing import Any

from gpudep.geometry.measure import Bandwidth, Kernel, Measure, Metric, measures
from gpudep.inference.pairing import Design, paired
from gpudep.inference.results import DcorResult, null_fields
from gpudep.inputs.options import check_choice, check_count, check_flag
from gpudep.nulls.permutation import NO_NULL, permutation_null
from gpudep.nulls.resampling import RandomSource
from gpudep.runtime.devices import Execution
from gpudep.statistics.distance_covariance import DistanceCovariance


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
    strata: Any = None,
    units: Any = None,
    nan_policy: str = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> DcorResult:
    """Test whether x and y are independent, by their distance correlation."""
    design, execution = Design(strata, units, nan_policy, rng), Execution(device, workers, progress)
    return _test("Dcor", x, y, measures(metric), bias, null, n_resamples, design, execution)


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
    strata: Any = None,
    units: Any = None,
    nan_policy: str = "raise",
    rng: RandomSource = None,
    device: str | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> DcorResult:
    """Test whether x and y are independent, by the Hilbert-Schmidt independence criterion."""
    design, execution = Design(strata, units, nan_policy, rng), Execution(device, workers, progress)
    kernels = measures(kernel=kernel, bandwidth=bandwidth)
    return _test("HSIC", x, y, kernels, bias, null, n_resamples, design, execution)


def _test(
    name: str,
    x: Any,
    y: Any,
    both: tuple[Measure, ...],
    bias: bool,
    null: str | None,
    n_resamples: int,
    design: Design,
    execution: Execution,
) -> DcorResult:
    check_choice("null", null, ("auto", "permutation", None))
    bias, n_resamples = check_flag("bias", bias), check_count("n_resamples", n_resamples)
    with paired(
        x, y, both, design, execution, fewest=2 if bias else 4, cpu_seconds=lambda n: 3e-7 * n * n
    ) as pair:
        statistic = DistanceCovariance(pair.x, pair.y, bias=bias, units=pair.units)
        drawn = permutation_null(statistic, pair.shuffles, n_resamples) if null else NO_NULL
        return DcorResult(
            test=name,
            statistic=statistic.observed,
            covariance=statistic.covariance,
            n=pair.n,
            method="exact",
            **null_fields(drawn, pair.home),
        )

"""The `metric`, `kernel` and `bandwidth` keywords, and the dissimilarity they describe."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

from gpudep.geometry import metrics
from gpudep.geometry.bandwidth import median_distance
from gpudep.geometry.bijection import fixed_point_metric, reflected, symmetric
from gpudep.geometry.dissimilarity import Dissimilarity
from gpudep.geometry.wide import stored_if_wide
from gpudep.inputs.conversion import Sample
from gpudep.inputs.options import check_choice, for_each_variable
from gpudep.runtime.arrays import namespace

Choice: TypeAlias = str | Callable[..., Any]
Metric: TypeAlias = Choice | tuple[Choice, ...]
Kernel: TypeAlias = Choice | tuple[Choice | None, ...] | None
Bandwidth: TypeAlias = float | tuple[float | None, ...] | None

RADIAL_KERNELS = ("gaussian", "laplacian")


@dataclass(frozen=True)
class Measure:
    """How one variable's samples are compared."""

    metric: Choice = "euclidean"
    kernel: Choice | None = None
    bandwidth: float | None = None
    # Ranks need each sample to be its own nearest neighbour, so they take a kernel matrix's
    # fixed-point metric. With a constant, largest diagonal that is the induced metric.
    for_ranks: bool = False

    def __post_init__(self) -> None:
        if not callable(self.metric):
            check_choice("metric", self.metric, metrics.METRICS)
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, (*RADIAL_KERNELS, "discrete", "precomputed", None))
        if self.kernel not in (None, *RADIAL_KERNELS) and self.metric != "euclidean":
            raise ValueError(f"kernel={self.kernel!r} uses no distance, so metric cannot be given")
        width: object = self.bandwidth
        if width is not None and not (isinstance(width, Real) and 0 < float(width) < math.inf):
            raise ValueError(f"bandwidth must be a positive number or None, not {width!r}")
        if width is not None and self.kernel not in RADIAL_KERNELS:
            raise ValueError('bandwidth applies only to kernel="gaussian" and kernel="laplacian"')

    @property
    def precomputed(self) -> bool:
        return "precomputed" in (self.metric, self.kernel)

    @property
    def discrete(self) -> bool:
        return "discrete" in (self.metric, self.kernel)

    def of(self, sample: Sample) -> Dissimilarity:
        if self.kernel == "precomputed" or (callable(self.kernel) and not sample.labels):
            return self._from_kernel_matrix(sample)
        distances = self._distances(sample)
        if not self.for_ranks:  # ranking stores them itself, and only while it needs them
            distances = stored_if_wide(distances)
        if not isinstance(self.kernel, str) or self.kernel == "discrete":
            return distances
        given = self.bandwidth
        width = median_distance(distances) if given is None else given / distances.unit
        return replace(distances, kernel=self.kernel, bandwidth=width, unit=1.0)

    def _distances(self, sample: Sample) -> Dissimilarity:
        if self.metric == "precomputed":
            return metrics.by_matrix(symmetric(sample.values, sample.name))
        if isinstance(self.metric, str):
            return metrics.by_name(sample, self.metric)
        if sample.labels:
            return metrics.by_name(sample, "discrete")
        return metrics.by_matrix(metrics.matrix_of(self.metric, sample, "metric"))

    def _from_kernel_matrix(self, sample: Sample) -> Dissimilarity:
        if sample.holds_distances:
            raise ValueError(
                f'{sample.name} holds distances, not a kernel: pass it with metric="precomputed", '
                "to dcor or mgc"
            )
        if callable(self.kernel):
            kernel = metrics.matrix_of(self.kernel, sample, "kernel")
        else:
            kernel = symmetric(sample.values, sample.name)
        xp = namespace(kernel)
        metric = fixed_point_metric(kernel) if self.for_ranks else reflected(kernel)
        return metrics.by_matrix(metric, max(float(xp.max(kernel)), -float(xp.min(kernel))))


def measures(
    metric: Metric = "euclidean",
    kernel: Kernel = None,
    bandwidth: Bandwidth = None,
    *,
    for_ranks: bool = False,
    count: int = 2,
) -> tuple[Measure, ...]:
    """One Measure per variable, from keywords that hold one value for all or one for each."""
    kernels = for_each_variable("kernel", kernel, count)
    widths = for_each_variable("bandwidth", bandwidth, count)
    if not isinstance(bandwidth, tuple | list) and any(k in RADIAL_KERNELS for k in kernels):
        widths = tuple(bandwidth if k in RADIAL_KERNELS else None for k in kernels)
    choices = zip(for_each_variable("metric", metric, count), kernels, widths, strict=True)
    return tuple(Measure(*choice, for_ranks=for_ranks) for choice in choices)

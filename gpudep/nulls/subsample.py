"""Nulls drawn from permutations of a subsample, and scaled to the whole sample."""

import math
from dataclasses import replace

import numpy as np

from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.inputs.options import check_count
from gpudep.nulls.permutation import Null, monte_carlo, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import Seed
from gpudep.runtime.arrays import Array, beside
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.distance_covariance import DistanceCovariance
from gpudep.statistics.subsampled import SubsampledCorrelation, spread_subsample

DEFAULT_SIZE = 1024
FEWEST_SAMPLES = 32
PROBED_SAMPLES = 16


def check_subsample_options(null: str | None, size: object, grouped: bool) -> int | None:
    """`subsample_size`, once it and `null` are known to suit each other and the design."""
    if null == "subsample" and grouped:
        raise ValueError(
            'null="subsample" cannot keep to strata or units. Use null="auto", which permutes'
        )
    if size is None:
        return None
    if null != "subsample":
        raise ValueError(f'subsample_size applies only to null="subsample", not to null={null!r}')
    return check_count("subsample_size", size, FEWEST_SAMPLES)


def graph_subsample_null(statistic: SubsampledCorrelation, seed: Seed, n_resamples: int) -> Null:
    """MGC's null. A resample permutes the subsample, and apart from that all samples."""
    count = statistic.size + statistic.n
    bounds = beside(np.array([0, statistic.size, count], dtype=np.int64), statistic.x.words)
    with serial_blas():
        drawn = permutation_null(statistic, Shuffles(count, seed, bounds), n_resamples)
    return replace(drawn, name="subsample")


def _typical(measure: Dissimilarity, size: int) -> Dissimilarity:
    """A subsample with the whole's share of central and of outlying points."""
    rows = np.random.RandomState(0).permutation(measure.n)[:PROBED_SAMPLES]
    outlying: Array = sum(measure.block(slice(row, row + 1), ALL)[0, :] for row in map(int, rows))
    return measure.take(spread_subsample(outlying, size))


def dcor_subsample_null(
    x: Dissimilarity,
    y: Dissimilarity,
    observed: float,
    seed: Seed,
    n_resamples: int,
    size: int | None = None,
) -> Null:
    """The null of unbiased Dcor or HSIC, whose variance is 2 / (n (n - 3)) on any data."""
    n, m = x.n, min(size or 2 * DEFAULT_SIZE, x.n)
    part = DistanceCovariance(_typical(x, m), _typical(y, m), resamples=n_resamples)
    if part.constant and observed != 0:
        raise ValueError(
            f'x or y does not vary among {m:,} of its samples, so null="subsample" says nothing. '
            'Use null="auto"'
        )
    drawn: Array = permutation_null(part, Shuffles.of(m, seed, x.points), n_resamples).distribution
    return monte_carlo("subsample", drawn * math.sqrt(m * (m - 3) / (n * (n - 3))), observed)

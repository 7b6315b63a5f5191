"""Nulls drawn from permutations of a subsample, and scaled to the whole sample."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpudep.geometry.centring import u_centre
from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.inputs.options import check_count
from gpudep.nulls.permutation import Null, monte_carlo, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import Seed, fixed_order
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.runtime.memory import reserve
from gpudep.runtime.threads import serial_blas
from gpudep.statistics.distance_covariance import DistanceCovariance
from gpudep.statistics.grid_correlation import GridCorrelation
from gpudep.statistics.subsampled import SubsampledCorrelation, spread_subsample

GRAPH_SIZES, DCOR_SIZE = (1024, 2048), 2048
FEWEST_SAMPLES = 32
PROBED_SAMPLES, MOST_CHECKED = 16, 2048
ROUNDING = 1e-24  # of a sum of squares

# The check of the data. With fewer meetings of active samples the null is too coarse a lattice.
FEWEST_ACTIVE, FEWEST_MEETING = 8, 50
SHORTFALL = 1.5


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


def _typical(measure: Dissimilarity, size: int) -> Dissimilarity:
    """A subsample with the whole's share of central and of outlying points."""
    rows = fixed_order(measure.n)[:PROBED_SAMPLES]
    outlying: Array = sum(measure.block(slice(row, row + 1), ALL)[0, :] for row in map(int, rows))
    return measure.take(spread_subsample(outlying, size))


def _active_share(measure: Dissimilarity, size: int) -> float:
    """The share of samples that carry the distance variance: 1 if all do alike, 0 without any."""
    xp, block = namespace(measure.points), _typical(measure, size).block()
    carried = xp.sum(u_centre(block) ** 2, axis=1)
    total = float(xp.sum(carried))
    if total <= ROUNDING * float(xp.sum(block**2)):
        return 0.0
    return 1 / (size * float(xp.sum((carried / total) ** 2)))


def _spread_enough(x: Dissimilarity, y: Dissimilarity, size: int, permuted: int) -> bool:
    """Whether the subsample has enough active samples, and enough meet among `permuted` ones."""
    shares = [_active_share(measure, min(size, MOST_CHECKED)) for measure in (x, y)]
    return size * min(shares) >= FEWEST_ACTIVE and permuted * math.prod(shares) >= FEWEST_MEETING


def _warn(size: int, stacklevel: int) -> None:
    warnings.warn(
        f"a subsample of {size:,} does not represent these data, so the p-value may be too small: "
        "the samples are too few, or a few of them dominate, as they do with very heavy tails, "
        'rare values or rare labels. Use null="auto"',
        stacklevel=stacklevel + 1,
    )


def graph_sizes(x: Dissimilarity, y: Dissimilarity, size: int | None = None) -> Iterator[int]:
    """The subsample sizes for MGC that pass the part of the check that needs no pass over pairs."""
    sizes = sorted({min(m, x.n) for m in (GRAPH_SIZES if size is None else (size,))})
    return (m for m in sizes if _spread_enough(x, y, m, x.n))


def _subsampled(statistic: GridCorrelation, size: int) -> SubsampledCorrelation:
    reserve(16.0 * size**2, statistic.x.codes, "the subsample", "Lower subsample_size.")
    return SubsampledCorrelation(statistic, size)


def _drawn(statistic: SubsampledCorrelation, seed: Seed, n_resamples: int) -> Null:
    """A resample permutes the subsample, and apart from that all samples."""
    count = statistic.size + statistic.n
    bounds = beside(np.array([0, statistic.size, count], dtype=np.int64), statistic.x.words)
    drawn = permutation_null(statistic, Shuffles(count, seed, bounds), n_resamples)
    return replace(drawn, name="subsample")


def checked_graph_null(
    statistic: GridCorrelation, sizes: Iterable[int], seed: Seed, n_resamples: int
) -> Null | None:
    """MGC's null from the first of `graph_sizes` whose subsample has the whole's variance."""
    with serial_blas():
        for draws in (_subsampled(statistic, size) for size in sizes):
            if all(1 / SHORTFALL < side.shortfall < SHORTFALL for side in (draws.x, draws.y)):
                return _drawn(draws, seed, n_resamples)
    return None


def graph_subsample_null(
    statistic: GridCorrelation, seed: Seed, n_resamples: int, size: int | None
) -> Null:
    """MGC's null when it was asked for by name: with a warning, if the data fail the check."""
    sizes = graph_sizes(statistic.x.samples, statistic.y.samples, size)
    if null := checked_graph_null(statistic, sizes, seed, n_resamples):
        return null
    size = min(size or GRAPH_SIZES[-1], statistic.x.n)
    with serial_blas():
        null = _drawn(_subsampled(statistic, size), seed, n_resamples)
    if null.pvalue < 1:  # constant data give 1, which is not too small
        _warn(size, 5)
    return null


def dcor_subsample_null(
    x: Dissimilarity,
    y: Dissimilarity,
    observed: float,
    seed: Seed,
    n_resamples: int,
    size: int | None = None,
) -> Null:
    """The null of unbiased Dcor or HSIC, whose variance is 2 / (n (n - 3)) on any data."""
    n, m = x.n, min(size or DCOR_SIZE, x.n)
    part = DistanceCovariance(_typical(x, m), _typical(y, m), resamples=n_resamples)
    if part.constant and observed != 0:
        raise ValueError(
            f'x or y does not vary among {m:,} of its samples, so null="subsample" says nothing. '
            'Use null="auto"'
        )
    if not part.constant and not _spread_enough(x, y, m, m):
        _warn(m, 5)
    drawn: Array = permutation_null(part, Shuffles.of(m, seed, x.points), n_resamples).distribution
    return monte_carlo("subsample", drawn * math.sqrt(m * (m - 3) / (n * (n - 3))), observed)

"""MGC's null from permutations of a subsample, scaled to the whole sample."""

import warnings
from dataclasses import replace

import numpy as np

from gpudep.geometry.centring import u_centre
from gpudep.geometry.concentration import concentration
from gpudep.geometry.dissimilarity import ALL, Dissimilarity
from gpudep.inputs.options import check_count
from gpudep.nulls.permutation import Null, permutation_null
from gpudep.nulls.resampling import Shuffles
from gpudep.primitives.shuffle import Seed, fixed_order
from gpudep.runtime.arrays import Array, beside, namespace
from gpudep.statistics.mgc.subsample import SubsampleDraws, spread_subsample

FEWEST_SAMPLES = 32
PROBED_SAMPLES = 16
MOST_CHECKED = 2048
ROUNDING = 1e-24  # of a sum of squares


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


def active_share(measure: Dissimilarity, size: int) -> float:
    """The share of samples that carry the distance variance: 1 if all do alike, 0 without any."""
    xp = namespace(measure.points)
    size = min(size, MOST_CHECKED)
    block = _typical(measure, size).block()
    carried = xp.sum(u_centre(block) ** 2, axis=1)
    if float(xp.sum(carried)) <= ROUNDING * float(xp.sum(block**2)):
        return 0.0
    return 1 / (size * float(concentration(carried)))


def mgc_subsample_null(draws: SubsampleDraws, seed: Seed, n_resamples: int, typical: bool) -> Null:
    """MGC's null on a grid, with a warning unless the subsample is `typical` of the data."""
    # A resample permutes the subsample, and apart from that all samples.
    count = draws.size + draws.n
    bounds = beside(np.array([0, draws.size, count], dtype=np.int64), draws.x.matrix)
    null = permutation_null(draws, Shuffles(count, seed, bounds), n_resamples)
    if not typical and null.pvalue < 1:  # constant data give 1, which is not too small
        warnings.warn(
            f"a subsample of {draws.size:,} does not represent these data, so the p-value may be "
            "too small: the samples are too few, or a few of them dominate, as they do with very "
            'heavy tails, rare values or rare labels. Use null="auto"',
            stacklevel=5,
        )
    return replace(null, name="subsample")

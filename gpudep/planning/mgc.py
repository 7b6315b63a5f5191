"""The rules that choose MGC's method and its null, and every size that changes its results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gpudep.planning.rules import RESOLUTION, Rule, always

PERMUTES_FULLY = 2_000  # samples, up to which every permutation is drawn
IS_EXACT = 4_000  # up to which every scale is tried
PERMUTES_ALL_PAIRS = 10_000  # up to which plain permutation is affordable, if it stops early
NARROW_COLUMNS = 100  # beyond these, y's distances cost more than the rest of a permutation

SUBSAMPLE_SIZES = (1024, 2048)  # the first that passes its check is used
# *Active* samples carry a variable's distance variance, and one of x's *meets* one of y's when a
# permutation pairs them. With fewer of either, the null is too coarse a lattice.
FEWEST_ACTIVE = 8
FEWEST_MEETING = 50
VARIANCE_RATIO = 1.5  # the most by which a subsample's distance variance may miss the whole's
FEWEST_MOVING = 50  # samples. Fewer may lie in one or two blocks, whose copies are soon used up

# The block-permutation null visits every pair copies² times, so the copies fall as n grows. Each
# one fewer costs the power of under 2% of the samples.
FEWEST_COPIES = 8
MOST_COPIES = 16
COPIED_SAMPLES = 160_000
CHOICES_PER_RESAMPLE = 100  # so that draws seldom repeat, or restore the given pairing
ALL_COPIES = 80  # over all blocks: with fewer, the null's spread is too uncertain
# A first look costs 16 passes over the pairs, and ends most tests of independent data.
FIRST_COPIES = 4
FIRST_RESAMPLES = 99
PLAINLY_LARGE = 0.3  # a p-value

# For method="blocks". Larger blocks have more power, so they shrink only to keep to the pairs.
PAIRS_IN_BLOCKS = 2 * 10**9
BLOCK_SIZES = (2000, 8000)
FEWEST_BLOCKS = 4
SMALLEST_BLOCK = 32

# Centring keeps an effect for each sample and stratum. Beyond this many, like strata are pooled.
MOST_EFFECTS = 1 << 25
FEWEST_POOLS = 64

# A screen's permutations round a column to the most of these values whose table is cheap, or else
# to the last. With 64, a wave of 16 periods loses about half of its power, and one of 8 a tenth.
ROUNDED_VALUES = (256, 128, 64)
CHEAP_PAIRS = 400**2  # in one permutation


@dataclass(frozen=True)
class Facts:
    """What the rules know about a call. The functions cost a look at the data."""

    n: int
    y_columns: int  # 0 for a precomputed matrix
    has_strata: bool
    has_scales: bool
    names_method: bool
    n_resamples: int
    points: Callable[[], tuple[int, int]]  # x's and y's distinct values, once for each stratum
    # Whether a few samples hold the evidence: outliers, rare values, or all that can move.
    few_decide: Callable[[], bool]
    method: str | None = None  # once it is chosen

    def costs_at_most(self, n: int) -> bool:
        """Whether an exact permutation costs no more than that of n untied samples."""
        return self.n <= n or table_pairs(*self.points()) <= n**2


def table_pairs(x_points: int, y_points: int) -> float:
    """The work of a permutation from a contingency table, as a number of pairs of samples."""
    few, many = sorted((x_points, y_points))
    return few * many**2 * (30 + few) / 12


def most_centred_strata(n: int) -> int:
    return max(MOST_EFFECTS // n, FEWEST_POOLS)


def subsample_sizes(n: int, asked: int | None) -> list[int]:
    sizes = (asked,) if asked else SUBSAMPLE_SIZES
    return sorted({min(size, n) for size in sizes})


def is_spread(n: int, size: int, x_share: float, y_share: float) -> bool:
    """Whether no few samples dominate a subsample, where these shares of them are active."""
    return size * min(x_share, y_share) >= FEWEST_ACTIVE and n * x_share * y_share >= FEWEST_MEETING


def keeps_variance(*ratios: float) -> bool:
    return all(1 / VARIANCE_RATIO < ratio < VARIANCE_RATIO for ratio in ratios)


def copies(facts: Facts) -> int:
    """Of each block. Evidence in k samples gives at best p = copies⁻ᵏ, so that gets the most."""
    if facts.few_decide():
        return MOST_COPIES
    return min(max(round(COPIED_SAMPLES / facts.n), FEWEST_COPIES), MOST_COPIES)


class Look(NamedTuple):
    """One run of the block-permutation null."""

    copies: int
    n_resamples: int

    @property
    def blocks(self) -> int:
        for_variety = math.log(CHOICES_PER_RESAMPLE * self.n_resamples, self.copies)
        return math.ceil(max(ALL_COPIES / self.copies, for_variety))


def looks(copies: int, n_resamples: int) -> list[Look]:
    full = Look(copies, n_resamples)
    if copies < 2 * FIRST_COPIES:
        return [full]
    return [Look(FIRST_COPIES, min(n_resamples, FIRST_RESAMPLES)), full]


def copies_of_disjoint_blocks(blocks: int, n_resamples: int) -> int:
    """Enough that the null keeps its power, and that draws seldom repeat."""
    for_power = 32 if blocks <= 8 else 16
    for_variety = math.ceil((CHOICES_PER_RESAMPLE * n_resamples) ** (1 / blocks))
    return max(for_power, min(for_variety, 4 * n_resamples))


def block_size(n: int) -> int:
    smallest, largest = BLOCK_SIZES
    affordable = min(max(PAIRS_IN_BLOCKS // n, smallest), largest)
    share = max(math.ceil(n / FEWEST_BLOCKS), SMALLEST_BLOCK)
    return min(affordable, share)


class PointCount(NamedTuple):
    """What rounding would do to one variable of a screen."""

    points: int
    strata: int
    is_number: bool  # only one column of numbers is rounded

    def after_rounding(self, values: int) -> int:
        """At most."""
        return min(self.points, values * self.strata) if self.is_number else self.points

    def is_cut_by(self, values: int) -> bool:
        return self.after_rounding(values) < self.points


def rounded_values(n: int, x: PointCount, y: PointCount) -> int | None:
    """How many values a screen's permutations keep of x and of y, or None for all."""
    work = min(n**2, table_pairs(x.points, y.points))
    chosen = None
    for values in ROUNDED_VALUES:
        rounded_work = table_pairs(x.after_rounding(values), y.after_rounding(values))
        if work > max(CHEAP_PAIRS, rounded_work):
            chosen = values
            work = rounded_work
    return chosen


def _permutes_fully(facts: Facts) -> bool:
    if facts.method == "exact":
        return facts.costs_at_most(PERMUTES_FULLY)
    return facts.n <= PERMUTES_FULLY


def _takes_subsample(facts: Facts) -> bool:
    # A table at any n is cheaper to permute than a grid is to compute.
    if facts.method == "exact" and (facts.names_method or facts.n > IS_EXACT):
        return False
    return not facts.has_strata and not facts.few_decide()


def _needs_permutations(facts: Facts) -> bool:
    if facts.method == "exact" or facts.n_resamples <= copies(facts) ** 2:
        return True
    weight = max((1 + facts.y_columns / NARROW_COLUMNS) / 2, 1)  # of a pair
    return weight * facts.n**2 <= PERMUTES_ALL_PAIRS**2 and facts.few_decide()


# The null plays no part in these, so naming one never changes the statistic.
METHODS: tuple[Rule[Facts], ...] = (
    Rule(
        "exact",
        f"n is at most {IS_EXACT:,} or the distinct values are few, and no scales are given",
        lambda facts: not facts.has_scales and facts.costs_at_most(IS_EXACT),
        "",
    ),
    Rule(
        "grid",
        "every scale would take too much time and memory, or scales are given",
        always,
        "scales between those of the grid are not tried, which moves power by about 0.02",
    ),
    Rule(
        "blocks",
        "it is asked for",
        None,
        "pairs between blocks are left out, which loses much power for fine patterns",
    ),
)

NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "block-permutation",
        "the method is blocks",
        lambda facts: facts.method == "blocks",
        "a resample leaves one block in 16 or 32 as it was given",
    ),
    Rule(
        "permutation",
        f"n is at most {PERMUTES_FULLY:,}, or exact MGC has few distinct values",
        _permutes_fully,
        RESOLUTION,
    ),
    Rule(
        "subsample",
        "a subsample represents the data, there are no strata, and the method is the grid or was "
        f"left to choose at n up to {IS_EXACT:,}",
        _takes_subsample,
        "the p-value is that of MGC on a grid of scales, whatever the method. It is approximate, "
        "and validated to 0.001",
    ),
    Rule(
        "permutation",
        "the method is exact, the resamples are few, or a few samples hold the evidence and n is "
        f"at most {PERMUTES_ALL_PAIRS:,}",
        _needs_permutations,
        "a p-value above 20 / n_resamples is known to about a fifth of itself",
        stops_early=True,
    ),
    Rule(
        "block-permutation",
        "full permutations are too slow",
        always,
        f"the power of 1/{MOST_COPIES} to 1/{FEWEST_COPIES} of the samples, more on sparse data",
    ),
)

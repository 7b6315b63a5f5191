"""The rules that choose MGC's method and its null."""

import math
from abc import ABC, abstractmethod

from gpudep.planning.rules import RESOLUTION, Rule, always

# The largest n whose pairs "auto" still ...
PERMUTES_FULLY = 2_000
IS_EXACT = 4_000
PERMUTES_ALL_PAIRS = 10_000
NARROW_COLUMNS = 100  # beyond these, y's distances cost more than the rest of a permutation

SUBSAMPLE_SIZES = (1024, 2048)  # the first that passes its check is used
VARIANCE_RATIO = 1.5  # the most by which a subsample's distance variance may miss the whole's
FEWEST_MOVING = 50  # samples. Fewer may lie in one or two blocks, whose copies are soon used up

# The block-permutation null visits every pair copies² times, so the copies fall as n grows. Each
# one fewer costs the power of under 2% of the samples.
FEWEST_COPIES = 8
MOST_COPIES = 16
COPIED_SAMPLES = 160_000

# For method="blocks". Larger blocks have more power, so they shrink only to keep to the pairs.
PAIRS_IN_BLOCKS = 2 * 10**9
BLOCK_SIZES = (2000, 8000)
FEWEST_BLOCKS = 4
SMALLEST_BLOCK = 32


class Facts(ABC):
    """What the rules know about a call. The methods cost a look at the data."""

    n: int
    y_columns: int  # 0 for a precomputed matrix
    has_strata: bool
    has_scales: bool
    names_method: bool
    n_resamples: int
    method: str | None  # once it is chosen

    @abstractmethod
    def table_pairs(self) -> float:
        """The work of a contingency table of the distinct values, as a number of pairs."""

    @abstractmethod
    def few_decide(self) -> bool:
        """Whether a few samples hold the evidence: outliers, rare values, or all that can move."""

    def costs_at_most(self, n: int) -> bool:
        """Whether an exact permutation costs no more than that of n untied samples."""
        return self.n <= n or self.table_pairs() <= n**2


def copies(facts: Facts) -> int:
    """Of each block. Evidence in k samples gives at best p = copies⁻ᵏ, so that gets the most."""
    if facts.few_decide():
        return MOST_COPIES
    return min(max(round(COPIED_SAMPLES / facts.n), FEWEST_COPIES), MOST_COPIES)


def block_size(n: int) -> int:
    smallest, largest = BLOCK_SIZES
    affordable = min(max(PAIRS_IN_BLOCKS // n, smallest), largest)
    share = max(math.ceil(n / FEWEST_BLOCKS), SMALLEST_BLOCK)
    return min(affordable, share)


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
        "it tests the statistic on a grid of scales, and is approximate, validated to 0.001",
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

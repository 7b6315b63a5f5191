"""The rules by which `dcor`, `hsic` and the tests built on them choose a method and a null.

*Orbits* are groups of up to 64 samples. Moving y only within them gives an exact null whose
resamples together cost one pass over the pairs (`nulls/orbits.py`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gpudep.planning.dcor_work import SHUFFLE, Shape, Work, cheapest, strata_work
from gpudep.planning.rules import EARLY_RESOLUTION, RESOLUTION, Rule, always
from gpudep.runtime.caching import cached_property
from gpudep.runtime.groups import Codes

# In the steps of `dcor_work`. One core takes some three billion a second.
CHEAP_PERMUTATION = 3e6
DEAREST_PERMUTATION = 9e8
DEAREST_STATISTIC = 6e10
DEAREST_ORBITS = 1.8e11
ORBIT_STEPS = 3.3  # for each pair, beyond its two distances
WORTH_ORBITS = 500  # the most permutations that the orbits' pass may cost as much as

CHEAPLY_PERMUTED = 3000  # samples
CHEAPLY_PERMUTED_IN_GROUPS = 1500
# With fewer samples away from the commonest value, the null can be too lumpy for a smooth fit.
FEWEST_OTHERS = 1000
FEW_STRATA = 64
LINEAR = ("table", "two lines", "line and labels", "two labels")  # algorithms
MOST_STRATA_BYTES = 1 << 30
LEAST_HELD = 0.75  # of a centred matrix's sum of squares, by its embedding
ONE_BLOCK = 8192  # samples, up to which method="blocks" is exact

# The most `dominance` that each limit law bears. The bound is conservative, and has room to spare.
MATCHED_DOMINANCE = 0.01
BOUND_DOMINANCE = 0.05

# Orbits that give up more of the freedom to permute, or have fewer shifts in all, cost power.
MOST_LOST = 0.1
FEWEST_SHIFTS = 256
# A sample stays in place in one shift of 64, so fewer than this cannot give a small p-value.
FEWEST_SHIFTED = 3


def method_meant(asked: str, n: int) -> str:
    """MGC's "blocks" stands for an estimate in linear time."""
    if asked != "blocks":
        return asked
    return "embedding" if n > ONE_BLOCK else "exact"


@dataclass(frozen=True)
class Facts:
    """What the rules know. The checks read the data, so they run only if a rule needs them."""

    x: Shape
    y: Shape
    strata: Codes | None  # their sizes
    orbits_keep_power: Callable[[], bool]
    dominance: Callable[[], float] = lambda: math.inf  # see `statistics.dcor.spectrum`
    held: Callable[[], float] = lambda: 1.0  # by the poorer of the two embeddings
    embedded: bool = False  # whether the method is the embedding

    @cached_property
    def _alone(self) -> Work:
        return cheapest(self.x, self.y, 0, most_groups=2)

    @cached_property
    def _for_strata(self) -> Work:
        if self.strata is None:
            return Work("strata", 0, 0)
        return strata_work(self.x, self.y, self.strata)

    @property
    def statistic_steps(self) -> float:
        # Streaming can centre both matrices in the pass that sums their products.
        is_dense = not (self.x.sparse or self.y.sparse)
        passes = 0.5 if self._alone.algorithm == "streamed" and is_dense else 1
        return passes * (self._alone.setup + self._alone.each) + self._for_strata.setup

    @cached_property
    def permutation_steps(self) -> float:
        # The sum for many groups is left out: where it applies, orbits are faster still.
        each = cheapest(self.x, self.y, 999, most_groups=2).each
        return each + self._for_strata.each + SHUFFLE * self.x.n

    @property
    def orbit_steps(self) -> float:
        return self.x.n**2 / 2 * (self.x.distance + self.y.distance + ORBIT_STEPS)

    @property
    def permutes_cheaply(self) -> bool:
        return not self.embedded and self.permutation_steps <= CHEAP_PERMUTATION

    @property
    def is_small(self) -> bool:
        return self.permutes_cheaply and self.x.n <= CHEAPLY_PERMUTED

    @property
    def is_smooth(self) -> bool:
        return self.strata is None and min(self.x.others, self.y.others) >= FEWEST_OTHERS

    @property
    def orbits_pay(self) -> bool:
        pays = self.embedded or self.orbit_steps < WORTH_ORBITS * self.permutation_steps
        return pays and self.orbits_keep_power()

    @property
    def suits_orbits(self) -> bool:
        return not self.permutes_cheaply and self.orbits_pay

    @property
    def has_dear_groups(self) -> bool:
        return self.y.m > 2 and self.is_small and self.x.n > CHEAPLY_PERMUTED_IN_GROUPS

    @property
    def is_linear(self) -> bool:
        """Whether the work on all pairs grows about as n does."""
        few_strata = self.strata is None or len(self.strata) <= FEW_STRATA
        return few_strata and self._alone.algorithm in LINEAR

    @property
    def strata_fit(self) -> bool:
        return self._for_strata.stored_bytes <= MOST_STRATA_BYTES

    @property
    def is_affordable(self) -> bool:
        """Whether the exact statistic and its default null are within their limits."""
        if self.statistic_steps > DEAREST_STATISTIC or not self.strata_fit:
            return False
        if self.is_smooth or self.permutation_steps <= DEAREST_PERMUTATION:
            return True
        return self.orbit_steps <= DEAREST_ORBITS and self.suits_orbits

    def __str__(self) -> str:
        strata = "" if self.strata is None else f" in {len(self.strata):,} strata"
        return (
            f"{self.x.n:,} samples{strata}. x has {self.x}, and y has {self.y}. The exact "
            f"statistic takes {self.statistic_steps:,.0f} steps, and a permutation "
            f"{self.permutation_steps:,.0f}. A step is one product of two stored distances"
        )


_CHEAP = f"{CHEAP_PERMUTATION / 1e6:g} million steps"

# The null that is asked for is not among the facts, so it never changes the statistic.
METHODS: tuple[Rule[Facts], ...] = (
    Rule(
        "exact",
        f"all pairs take at most {DEAREST_STATISTIC / 1e9:g} billion steps (about 180,000 "
        "samples in 10 columns), and their default null and their strata are affordable too",
        lambda facts: facts.is_affordable,
        "none",
    ),
    Rule(
        "exact",
        f"x and y are single columns, labels or heavily tied, in at most {FEW_STRATA} strata",
        lambda facts: facts.is_linear,
        "none",
    ),
    Rule(
        "embedding",
        f"up to 256 coordinates hold {LEAST_HELD:.0%} of each centred matrix's sum of squares, or "
        "the strata's tables would take over 1 GB",
        lambda facts: not facts.strata_fit or facts.held() >= LEAST_HELD,
        "the statistic is an estimate, and misses dependence that is too fine for the coordinates. "
        'method="exact" keeps it',
    ),
    Rule(
        "exact",
        "an embedding would lose power",
        always,
        'time grows with n². method="embedding" is quick',
    ),
)

ORBITS: Rule[Facts] = Rule(
    "orbit-permutation",
    f"plain permutation is slow (the method is the embedding, or each takes over {_CHEAP} and "
    f"{WORTH_ORBITS} cost more than one pass over the pairs), and moving samples only within small "
    "groups keeps nine tenths of the freedom to permute",
    lambda facts: facts.suits_orbits,
    f"{RESOLUTION}, or far below 0.01 if the dependence rests on one sample",
)

NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "permutation",
        f"there are at most {CHEAPLY_PERMUTED:,} samples, and a permutation takes at most "
        f"{_CHEAP} (about 2,400 samples in several columns)",
        lambda facts: facts.is_small,
        RESOLUTION,
    ),
    Rule(
        "chi2-matched",
        f"there are no strata, x and y each have {FEWEST_OTHERS:,} samples away from their "
        "commonest value, and no few samples dominate",
        lambda facts: facts.is_smooth and facts.dominance() <= MATCHED_DOMINANCE,
        "the p-value comes from a limit law, checked down to 1e-5",
    ),
    ORBITS,
    Rule(
        "permutation",
        f"a permutation takes at most {_CHEAP}",
        lambda facts: facts.permutes_cheaply,
        RESOLUTION,
    ),
    Rule(
        "permutation",
        "no faster null holds",
        always,
        EARLY_RESOLUTION,
        stops_early=True,
    ),
    Rule(
        "chi2",
        "it is asked for",
        None,
        "it is a bound for levels up to 0.05, and too small if a few samples dominate",
    ),
)

ENERGY_NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "orbit-permutation",
        f"there are over two groups and {CHEAPLY_PERMUTED_IN_GROUPS:,} samples, the next rule "
        "would permute, and orbits are faster and keep their power",
        lambda facts: facts.has_dear_groups and facts.orbits_pay,
        ORBITS.cost,
    ),
    *NULLS,
)

# Partial Dcor is a sum of four terms, which has no matched chi-square.
PARTIAL_NULLS: tuple[Rule[Facts], ...] = (
    ORBITS,
    Rule("permutation", "no faster null holds", always, RESOLUTION),
)

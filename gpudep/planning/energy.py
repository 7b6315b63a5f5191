"""How `energy_distances` tests a group against the reference."""

from typing import NamedTuple

from gpudep.planning.rules import Rule, always

FEW_SAMPLES = 1000  # or units, in one comparison
MOST_PERMUTED = 8192
RESAMPLES = 999


class Facts(NamedTuple):
    n: int
    is_wide: bool  # whether x has more columns than its embedding
    is_adjusted: bool


NULLS: tuple[Rule[Facts], ...] = (
    Rule(
        "permutation",
        f"there are no covariates, and at most {FEW_SAMPLES:,} samples in the comparison, or "
        f"{MOST_PERMUTED:,} if x has more columns than its embedding",
        lambda facts: (
            not facts.is_adjusted and facts.n <= (MOST_PERMUTED if facts.is_wide else FEW_SAMPLES)
        ),
        "below 0.001, the p-value is that of the embedded statistic",
        stops_early=True,
    ),
    Rule(
        "chi2",
        "one embedding serves every group",
        always,
        "a change outside the leading coordinates is missed",
    ),
)
